"""The `anomaly` step: the most anomalous rows with reasons, and the rows flagged at each threshold."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from sklearn.ensemble import IsolationForest  # noqa: F401  The fork server preloads it with this module.

from engine.evaluation import scoring
from engine.persistence import model_export
from engine.schema import formatting
from engine.schema.findings import Finding
from engine.schema.steps.anomaly import (
    ACTIONS,
    FALSE_NEGATIVE_ROWS,
    AnomalousRow,
    CandidateThreshold,
    DetectionMetrics,
    Evaluation,
    Params,
    Result,
    ThresholdPoint,
)
from engine.step_context import StepContext, StepOutput
from engine.tables.array_types import Array
from engine.tables.row_export import RowExport
from engine.unsupervised.anomaly.baselines import VERDICT_VERBS, compare_with_rule, evaluate_baselines, evaluate_rule
from engine.unsupervised.anomaly.column_statistics import RARE_MISSING_FRACTION, NumericStatistics, explain_anomalies
from engine.unsupervised.anomaly.detector import MAX_FIT_ROWS
from engine.unsupervised.anomaly.thresholds import (
    RARE_CLASS_FRACTION,
    DetectionResult,
    ScoreEvaluator,
    detect_anomalies,
)
from engine.unsupervised.dataset import UnsupervisedDataset

_THRESHOLD_GRID_STEPS = 200
_HISTOGRAM_BIN_COUNT = 100
_CONTAMINATIONS = (0.05, 0.1, 0.15, 0.2)


def run_step(context: StepContext, params: Params) -> Iterator[StepOutput[Result]]:
    """Yield the top anomalies and, for each threshold, the flagged row count and the detection metrics."""
    dataset = context.unsupervised_dataset
    rule_masks = {params.rule: evaluate_rule(dataset, params.rule)} if params.rule else {}
    detection = detect_anomalies(context.job, dataset, params)
    detector, scores, evaluator = detection.detector, detection.scored.scores, detection.evaluator
    rule_comparison, rule_findings = None, []
    if params.rule:
        rule_comparison, rule_finding = compare_with_rule(detection, params.rule, rule_masks[params.rule])
        rule_findings = [rule_finding]
    hyperparameters = params.parse_hyperparameters(context.study.seed)
    contaminations = [] if hyperparameters.contamination == "auto" else [hyperparameters.contamination]
    candidates = _build_candidate_thresholds(detection, sorted({*_CONTAMINATIONS, *contaminations}))
    thresholds = np.unique(
        [
            *np.arange(_THRESHOLD_GRID_STEPS + 1) / _THRESHOLD_GRID_STEPS,
            *(candidate.threshold for candidate in candidates),
            detector.review_threshold,
            detector.block_threshold,
        ]
    )
    flagged_counts = len(scores) - np.searchsorted(np.sort(scores), thresholds)
    metrics_by_threshold = evaluator.evaluate_thresholds(thresholds) if evaluator else [None] * len(thresholds)
    grid_points = [
        ThresholdPoint(*grid_point)
        for grid_point in zip(thresholds.tolist(), flagged_counts.tolist(), metrics_by_threshold, strict=True)
    ]
    review_metrics = next(
        grid_point.metrics for grid_point in grid_points if grid_point.threshold == detector.review_threshold
    )
    result = Result(
        review_threshold=detector.review_threshold,
        block_threshold=detector.block_threshold,
        recommended_threshold=evaluator.recommended_threshold if evaluator else None,
        action_counts=dict(
            zip(ACTIONS, np.bincount(detector.assign_actions(scores), minlength=3).tolist(), strict=True)
        ),
        top_anomalies=_rank_anomalies(dataset, detection, params.top_n),
        evaluation=_evaluate_detector(dataset, detection, evaluator, review_metrics, rule_masks)
        if evaluator and review_metrics
        else None,
        candidate_thresholds=candidates,
        histogram=np.histogram(scores, _HISTOGRAM_BIN_COUNT, (0, 1))[0].tolist(),
        threshold_points=grid_points,
        tree_count=detection.scored.forest.n_estimators,
        rows_per_tree=int(detection.scored.forest.max_samples_),
        expected_path_length=detection.scored.expected_path_length,
        rule=rule_comparison,
    )
    findings = [
        *rule_findings,
        *_check_contamination(detection, contaminations),
        *_build_label_findings(dataset, params, result),
        *_check_extreme_values(dataset, detection),
        *_describe_preprocessing(dataset, detection),
    ]
    yield StepOutput(result, findings)


def select_rows(context: StepContext, params: Params, row_selector: list[int]) -> RowExport:
    """Return the scored rows. `row_selector` selects the flagged rows or the false negatives, by descending score."""
    dataset = context.unsupervised_dataset
    detection = detect_anomalies(context.job, dataset, params)
    scores, selected_indices = detection.scored.scores, None
    if row_selector:
        flagged_mask = scores >= detection.detector.review_threshold
        selected_indices = np.flatnonzero(flagged_mask)
        if row_selector == [FALSE_NEGATIVE_ROWS] and detection.evaluator:
            predictions = detection.evaluator.predictions
            selected_indices = predictions.row_indices[(predictions.y == 1) & ~flagged_mask[predictions.row_indices]]
        selected_indices = selected_indices[np.argsort(-scores[selected_indices], kind="stable")]
    return RowExport(
        dataset.table,
        detection.detector.build_output_columns(dataset.columns, scores, selected_indices),
        selected_indices,
    )


def _export_top_anomalies(context: StepContext, params: Params) -> Iterator[bytes]:
    dataset = context.unsupervised_dataset
    detection = detect_anomalies(context.job, dataset, params)
    top_indices = detection.scored.get_top_indices(params.top_n)
    output_columns = detection.detector.build_output_columns(dataset.columns, detection.scored.scores, top_indices)
    return RowExport(
        dataset.table, {"line": dataset.table.raw_table.line_numbers, **output_columns}, top_indices
    ).iter_csv_chunks()


def _check_contamination(detection: DetectionResult, contaminations: list[float]) -> Iterator[Finding]:
    for contamination in contaminations:
        if detection.scored.get_contamination_threshold(contamination) != detection.detector.review_threshold:
            text = f"Contamination {contamination:g} is not applied, since --review or --block sets the threshold."
            yield Finding("contamination-unused", "warning", text)


def _build_candidate_thresholds(detection: DetectionResult, contaminations: list[float]) -> list[CandidateThreshold]:
    candidates = []
    if (evaluator := detection.evaluator) and evaluator.recommended_threshold is not None:
        best_f1 = evaluator.threshold_curve.get_threshold(evaluator.threshold_curve.find_max_f1_cutoff())
        candidates += [
            CandidateThreshold("recommended", evaluator.recommended_threshold, True),
            CandidateThreshold("best F1", best_f1, True),
        ]
    candidates.append(CandidateThreshold("unusual", detection.scored.null_threshold))
    return candidates + [
        CandidateThreshold(f"top {100 * fraction:g}%", detection.scored.get_contamination_threshold(fraction))
        for fraction in contaminations
    ]


def _rank_anomalies(dataset: UnsupervisedDataset, detection: DetectionResult, count: int) -> list[AnomalousRow]:
    table, problem, scores = dataset.table, dataset.problem, detection.scored.scores
    top_indices = detection.scored.get_top_indices(count)
    labels = (
        {
            row_index: problem.classes[problem.y[row_index]]
            for row_index in np.intersect1d(top_indices, problem.development_indices)
        }
        if problem and not problem.is_regression
        else {}
    )
    return [
        AnomalousRow(
            int(table.raw_table.line_numbers[row_index]),
            table.format_row_name(row_index),
            float(scores[row_index]),
            reasons,
            labels.get(row_index, ""),
            detection.scored.compute_path_length(row_index),
            float(detection.scored.forest_scores[row_index]),
        )
        for row_index, reasons in zip(
            top_indices.tolist(),
            explain_anomalies(detection.scored.column_statistics, dataset.columns, top_indices),
            strict=True,
        )
    ]


def _evaluate_detector(
    dataset: UnsupervisedDataset,
    detection: DetectionResult,
    evaluator: ScoreEvaluator,
    review_metrics: DetectionMetrics,
    rule_masks: dict[str, Array],
) -> Evaluation:
    problem = evaluator.problem
    class_order = np.argsort(
        -np.bincount(problem.y[problem.development_indices], minlength=len(evaluator.anomalous_class_mask)),
        kind="stable",
    )
    return Evaluation(
        normal_classes=[problem.classes[code] for code in class_order if not evaluator.anomalous_class_mask[code]],
        anomalous_classes=[problem.classes[code] for code in class_order if evaluator.anomalous_class_mask[code]],
        positive_count=evaluator.threshold_curve.positive_count,
        negative_count=evaluator.threshold_curve.negative_count,
        auc=evaluator.auc,
        forest_auc=replace(evaluator, scores=detection.scored.forest_scores).auc,
        metrics=review_metrics,
        baselines=evaluate_baselines(dataset, evaluator, rule_masks),
    )


def _build_label_findings(dataset: UnsupervisedDataset, params: Params, result: Result) -> Iterator[Finding]:
    evaluation, target = result.evaluation, dataset.study.target or ""
    if evaluation is None:
        if target:
            text = f"{target} is excluded, and cannot evaluate the scores: that needs normal and anomalous classes."
            yield Finding("labels-unused", "info", text, [target])
        return
    auc = formatting.format_score_with_interval(evaluation.auc)
    anomalous = formatting.format_list(evaluation.anomalous_classes, 3)
    if result.recommended_threshold is None:
        text = f"Anomaly scores barely predict {target} = {anomalous} (AUC {auc}), so the labels set no threshold."
        yield Finding("labels-not-odd", "info", f"{text} To predict them, fit a classifier.", [target])
    elif evaluation.baselines:
        best_baseline = max(evaluation.baselines, key=lambda baseline: scoring.get_signed_score(baseline.auc, "auc"))
        verdict = best_baseline.auc_difference.verdict if best_baseline.auc_difference else "tie"
        text = (
            f"Without using {target}, AUC {auc} {VERDICT_VERBS[verdict]} the best baseline "
            f"({best_baseline.name}: {formatting.format_score(best_baseline.auc)})."
        )
        yield Finding(f"rules-{verdict}", "good" if verdict == "better" else "info", text)
    if len(evaluation.normal_classes) + len(evaluation.anomalous_classes) > 2:
        reason = (
            "the rarest class"
            if len(evaluation.anomalous_classes) == 1
            else f"each under {RARE_CLASS_FRACTION:.0%} of the rows"
        )
        inference_text = (
            ""
            if params.normal_classes or dataset.study.positive
            else f" ({reason}). Set the normal classes with --normal"
        )
        normal = formatting.format_list(evaluation.normal_classes)
        text = f"Normal classes: {normal}. Anomalous: {anomalous}{inference_text}."
        yield Finding("normal-classes", "info", text, [target])


def _check_extreme_values(dataset: UnsupervisedDataset, detection: DetectionResult) -> Iterator[Finding]:
    if extreme_row_count := int(np.sum(detection.scored.extreme_ratios > 1)):
        max_ratios = {
            statistics.column: statistics.compute_extreme_ratios(dataset.columns[statistics.column]).max()
            for statistics in detection.scored.column_statistics
        }
        names = sorted((name for name in max_ratios if max_ratios[name] > 1), key=lambda name: -max_ratios[name])
        text = (
            f"{formatting.format_count(extreme_row_count, 'row has', 'rows have')} extreme values in "
            f"{formatting.format_list(names, 3)}. Check for typing errors or other units."
        )
        yield Finding("extreme-values", "info", text, names)


def _describe_preprocessing(dataset: UnsupervisedDataset, detection: DetectionResult) -> Iterator[Finding]:
    table = dataset.table
    missing_fractions = {
        statistics.column: statistics.missing_fraction
        for statistics in detection.scored.column_statistics
        if isinstance(statistics, NumericStatistics)
    }
    templates = {
        "Rare categories of {} count as anomalous.": [
            name for name in dataset.columns if name not in missing_fractions
        ],
        "Rare missing values in {} count as anomalous.": [
            name for name, fraction in missing_fractions.items() if 0 < fraction < RARE_MISSING_FRACTION
        ],
        "Missing values in {} are imputed with the median.": [
            name for name, fraction in missing_fractions.items() if fraction >= RARE_MISSING_FRACTION
        ],
        "Excluded as text or high-cardinality: {}.": [
            column.name for column in table.get_feature_columns() if column.name not in dataset.columns
        ],
        "Excluded as IDs: {}.": [column.name for column in table.get_columns_by_role("id")],
    }
    sample_text = f", fitted on {MAX_FIT_ROWS:,} sampled rows," if dataset.row_count > MAX_FIT_ROWS else ""
    column_count_text = formatting.format_count(len(dataset.columns), "column")
    tree_count_text = formatting.format_count(detection.scored.forest.n_estimators, "tree")
    sentences = [f"An isolation forest of {tree_count_text}{sample_text} scores every row on {column_count_text}."]
    sentences += [template.format(formatting.format_list(names, 3)) for template, names in templates.items() if names]
    yield Finding("preparation", "info", " ".join(sentences))


def _export_model(context: StepContext, params: Params) -> list[bytes]:
    return [model_export.build_anomaly_model(context.job, context.unsupervised_dataset, params).to_bytes()]


EXPORTS = {"oddest": _export_top_anomalies, "save": _export_model}
