"""Simple rules to compare the isolation forest with: z-score, IQR and the user's own."""

from dataclasses import replace

import numpy as np

from engine.evaluation import scoring
from engine.schema import formatting
from engine.schema.exceptions import UsageError
from engine.schema.findings import Finding
from engine.schema.steps.anomaly import Baseline, RuleComparison
from engine.tables.array_types import MAX_FEATURE_MAGNITUDE, Array
from engine.tables.derived_roles import list_target_dependents
from engine.tables.expressions import parse_expression
from engine.unsupervised.anomaly.thresholds import DetectionResult, ScoreEvaluator
from engine.unsupervised.dataset import UnsupervisedDataset

VERDICT_VERBS = {"better": "beats", "tie": "does not differ significantly from", "worse": "is worse than"}


def evaluate_rule(dataset: UnsupervisedDataset, rule: str) -> Array:
    """Return a mask of the rows that the expression `rule` flags."""
    raw_table, target = dataset.table.raw_table, dataset.study.target
    try:
        expression = parse_expression(rule, dataset.table.columns, raw_table.derived_columns)
        for name in list_target_dependents(raw_table, target):
            if name in expression.column_names:
                relation = "is the target" if name == target else f"reveals the target {target!r}"
                raise UsageError(f"{name!r} {relation}, which a baseline cannot use.")
        expression.validate_on_sample(dataset.table.columns, dataset.row_count)
        return expression.evaluate_condition(dataset.table.columns, dataset.row_count)[0]
    except UsageError as error:
        raise UsageError(f"--rule: {error}", option="rule") from None


def evaluate_baselines(
    dataset: UnsupervisedDataset, evaluator: ScoreEvaluator, rule_masks: dict[str, Array]
) -> list[Baseline]:
    """Evaluate the z-score rule, the IQR rule and `rule_masks`, which has the flagged rows of each expression."""
    rules = [*_compute_distance_rules(dataset), *((name, mask.astype(float), 0.5) for name, mask in rule_masks.items())]
    baselines = []
    for name, distances, limit in rules:
        rule_evaluator = replace(evaluator, scores=distances)
        metrics = rule_evaluator.evaluate_thresholds(np.nextafter([limit], np.inf))[0]
        auc_difference = scoring.compare_paired(evaluator.predictions, rule_evaluator.predictions, "auc")
        baselines.append(Baseline(name, int(np.sum(distances > limit)), metrics, rule_evaluator.auc, auc_difference))
    return baselines


def compare_with_rule(detection: DetectionResult, rule: str, rule_mask: Array) -> tuple[RuleComparison, Finding]:
    """Compare the rows in `rule_mask` with those that `detection` flags at its review threshold."""
    threshold, evaluator = detection.detector.review_threshold, detection.evaluator
    flagged_mask = detection.scored.scores >= threshold
    comparison = RuleComparison(rule, int(rule_mask.sum()), int(np.sum(rule_mask & flagged_mask)))
    rule_text = formatting.truncate_text(rule, 40)
    if evaluator is None:
        text = (
            f"The rule {rule_text} flags {formatting.format_count(comparison.flagged_count, 'row')}, "
            f"of which threshold {threshold:g} flags {comparison.overlap_count:,}."
        )
        return comparison, Finding("rule-overlap", "info", text)
    forest_predictions, rule_predictions = (
        replace(evaluator.predictions, y_pred=mask[evaluator.predictions.row_indices].astype(int))
        for mask in (flagged_mask, rule_mask)
    )
    difference = scoring.compare_paired(forest_predictions, rule_predictions, "f1")
    verdict = difference.verdict if difference else "tie"
    forest_f1, rule_f1 = (
        formatting.format_score(scoring.estimate_metric(predictions, "f1"))
        for predictions in (forest_predictions, rule_predictions)
    )
    bias_text = " (optimistic)" if threshold == evaluator.recommended_threshold else ""
    text = f"At {threshold:g}, F1 {forest_f1}{bias_text} {VERDICT_VERBS[verdict]} the rule {rule_text} ({rule_f1})."
    finding = Finding(f"rule-f1-{verdict}", "good" if verdict == "better" else "info", text)
    return comparison.replace(f1_difference=difference), finding


def _compute_distance_rules(dataset: UnsupervisedDataset) -> list[tuple[str, Array, float]]:
    """Return (name, maximum distance per row, threshold) for the z-score rule and the IQR rule."""
    numeric_columns = [column for column in dataset.columns.values() if column.is_numeric and column.unique_count > 1]
    z_scores, iqr_distances = np.zeros(dataset.row_count), np.zeros(dataset.row_count)
    for column in numeric_columns:
        values = column.values.clip(-MAX_FEATURE_MAGNITUDE, MAX_FEATURE_MAGNITUDE)
        first_quartile, third_quartile = np.nanquantile(values, [0.25, 0.75])
        z_scores = np.fmax(z_scores, np.abs(values - np.nanmean(values)) / (np.nanstd(values) or 1))
        if third_quartile > first_quartile:  # With an IQR of 0, every value except the mode would be flagged.
            distances = np.maximum(first_quartile - values, values - third_quartile)
            iqr_distances = np.fmax(iqr_distances, distances / (third_quartile - first_quartile))
    return [("z-score > 3", z_scores, 3.0), ("1.5 × IQR", iqr_distances, 1.5)] if numeric_columns else []
