"""The `roc` step: ROC, precision-recall and calibration curves, and confusion counts on a threshold grid."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from engine.evaluation import scoring
from engine.evaluation.confidence_intervals import estimate_fraction
from engine.evaluation.findings import compare_with_baseline
from engine.evaluation.predictions import Predictions
from engine.evaluation.ranking_curves import compute_ranking_curve
from engine.evaluation.threshold_curve import ThresholdCurve, iter_threshold_curves
from engine.models.recipe_editing import replace_model
from engine.problem.response import DEFAULT_THRESHOLD
from engine.schema import formatting
from engine.schema.exceptions import UsageError
from engine.schema.findings import Finding, SuggestedFix
from engine.schema.metrics import VERDICT_VERBS, Estimate
from engine.schema.steps.roc import CalibrationBin, CandidateThreshold, ModelCurve, Params, Result, ThresholdPoint
from engine.step_context import StepContext, StepOutput
from engine.tables.array_types import Array
from engine.tables.row_export import RowExport

_CURVE_POINTS = 200
_MIN_ROWS_PER_BIN = 10
_RATINGS = ((0.9, "excellent"), (0.8, "good"), (0.7, "fair"), (0.0, "poor"))
_MAX_CALIBRATION_ERROR = 0.04  # The mean absolute difference of predicted probability and observed frequency.


def run_step(context: StepContext, params: Params) -> Iterator[StepOutput[Result]]:
    """Yield the recipe's curves as folds complete, then add a curve for each model in `params.overlay`."""
    if params.overlay and context.study.has_external_predictions:
        raise UsageError(
            "--overlay cannot be used with --scores, which fits no model. Omit one of them.", option="scores"
        )
    for predictions, threshold_curve in iter_threshold_curves(context.problem, context.iter_predictions()):
        result = _build_result(context, params, predictions, threshold_curve)
        output = StepOutput(result, list(_generate_findings(context, params, predictions, threshold_curve, result)))
        yield output
    for name in params.overlay:
        overlay_predictions = context.get_predictions(replace_model(context.recipe, name))
        curve = _build_curve(name, overlay_predictions).replace(
            auc_difference=scoring.compare_paired(overlay_predictions, predictions, "auc")
        )
        output = StepOutput(
            output.result.replace(curves=[*output.result.curves, curve]), [*output.findings, *_report_overlay(curve)]
        )
        yield output


def select_rows(context: StepContext, params: Params, row_selector: list[int]) -> RowExport:
    """Return all rows or, for any non-empty `row_selector`, the misclassified rows, most confident first."""
    predictions = context.get_predictions()
    if not row_selector:
        return predictions.to_rows(context.problem)
    positive_mask = predictions.y == predictions.positive_index
    error_indices = np.flatnonzero(positive_mask != (predictions.y_pred == predictions.positive_index))
    distance = np.abs(predictions.response[error_indices, predictions.positive_index] - positive_mask[error_indices])
    return predictions.to_rows(context.problem, error_indices[np.argsort(-distance, kind="stable")])


def _build_result(
    context: StepContext, params: Params, predictions: Predictions, threshold_curve: ThresholdCurve
) -> Result:
    precision_cutoff = threshold_curve.find_cutoff_for_precision(params.target_precision)
    candidates = [
        CandidateThreshold("f1", threshold_curve.get_threshold(threshold_curve.find_max_f1_cutoff())),
        CandidateThreshold(
            "precision", None if precision_cutoff is None else threshold_curve.get_threshold(precision_cutoff)
        ),
        CandidateThreshold(
            "recall", threshold_curve.get_threshold(threshold_curve.find_cutoff_for_recall(params.target_recall))
        ),
        CandidateThreshold(
            "cost",
            threshold_curve.get_threshold(
                threshold_curve.find_min_cost_cutoff(params.false_negative_cost, params.false_positive_cost)
            ),
        ),
    ]
    current_threshold = DEFAULT_THRESHOLD if context.recipe.threshold is None else context.recipe.threshold
    candidate_thresholds = [candidate.threshold for candidate in candidates if candidate.threshold is not None]
    thresholds = np.unique(
        [*_build_threshold_grid(threshold_curve), *candidate_thresholds, current_threshold, DEFAULT_THRESHOLD]
    )
    cutoffs = threshold_curve.count_predicted_positives(thresholds)
    true_positives = threshold_curve.count_true_positives(cutoffs)
    scores = (threshold_curve.estimate_at_cutoffs(metric, cutoffs) for metric in ("precision", "recall", "f1"))
    false_positives = cutoffs - true_positives
    rates = (false_positives / threshold_curve.negative_count).tolist(), (cutoffs / len(predictions.y)).tolist()
    columns = zip(thresholds.tolist(), true_positives.tolist(), false_positives.tolist(), *scores, *rates, strict=True)
    auc = scoring.estimate_metric(predictions, "auc")
    name = context.study.score_column or context.recipe.model or ""
    weights_by_class = zip(context.problem.classes, np.eye(predictions.output_count), strict=True)
    curve = _build_curve(name, predictions)
    return Result(
        auc=auc,
        rating=_rate_auc(curve.auc),
        class_auc={
            label: scoring.estimate_metric(predictions, "auc", class_weights)
            for label, class_weights in weights_by_class
        },
        positive_count=threshold_curve.positive_count,
        negative_count=threshold_curve.negative_count,
        threshold=current_threshold,
        curves=[curve],
        threshold_points=[ThresholdPoint(*values) for values in columns],
        candidate_thresholds=candidates,
        calibration=_compute_calibration_bins(predictions) if predictions.response_method == "probability" else [],
    )


def _build_threshold_grid(threshold_curve: ThresholdCurve) -> Array:
    """Return steps of 0.01, refined to 0.001 near 0 and 1 for rare classes; or quantiles if scores are unbounded."""
    if threshold_curve.scores[-1] >= 0 and threshold_curve.scores[0] <= 1:
        return np.concatenate([np.arange(101) / 100, np.r_[1:10, 991:1000] / 1000])
    indices = np.linspace(1, len(threshold_curve.cutoffs) - 1, 100).astype(int)
    return np.array([threshold_curve.get_threshold(cutoff) for cutoff in threshold_curve.cutoffs[indices]])


def _build_curve(name: str, predictions: Predictions) -> ModelCurve:
    curve = compute_ranking_curve(predictions, _CURVE_POINTS)
    class_weights = np.arange(predictions.output_count) == predictions.positive_index
    return ModelCurve(
        name,
        scoring.estimate_metric(predictions, "auc", class_weights),
        scoring.estimate_metric(predictions, "average_precision", class_weights),
        *(values.round(5).tolist() for values in (curve.false_positive_rate, curve.recall, curve.precision)),
    )


def _rate_auc(auc: Estimate | None) -> str:
    if auc is None or auc.low <= 0.5:
        return "no better than chance"
    return next(name for min_auc, name in _RATINGS if auc.value >= min_auc)


def _compute_calibration_bins(predictions: Predictions) -> list[CalibrationBin]:
    scores = predictions.response[:, predictions.positive_index]
    bin_indices = np.minimum(scores * 10, 9).astype(int)
    # A bin with few rows would make the curve noisy, so it is merged into the nearest bin with enough rows.
    if len(populated_bins := np.flatnonzero(np.bincount(bin_indices) >= _MIN_ROWS_PER_BIN)):
        bin_indices = populated_bins[np.abs(np.arange(10)[:, None] - populated_bins).argmin(axis=1)][bin_indices]
    bins = []
    for bin_mask in (bin_indices == index for index in np.unique(bin_indices)):
        rows = predictions.select_rows(bin_mask)
        observed = estimate_fraction(rows.y == rows.positive_index, rows.groups, rows.fold_indices)
        bins.append(CalibrationBin(float(scores[bin_mask].mean()), observed, len(rows.y)))
    return bins


def _report_min_cost(params: Params, result: Result, label: str) -> Finding:
    """Compare the minimum cost with predicting all or no rows positive, a strong baseline under asymmetric costs."""
    best, current = (
        result.find_nearest_point(result.candidate_thresholds[-1].threshold),
        result.find_nearest_point(None),
    )
    min_cost, current_cost, threshold_text = (
        result.compute_cost(best, params),
        result.compute_cost(current, params),
        formatting.format_threshold(best.threshold),
    )
    trivial_costs = {
        "every": result.negative_count * params.false_positive_cost,
        "no": result.positive_count * params.false_negative_cost,
    }
    quantifier, trivial_cost = min(trivial_costs.items(), key=lambda item: item[1])
    comparisons = []
    if current_cost > min_cost:
        current_threshold_text = formatting.format_threshold(current.threshold)
        comparisons.append(f"{formatting.format_number(current_cost)} at {current_threshold_text}")
    comparisons.append(f"{formatting.format_number(trivial_cost)} for predicting {quantifier} row as {label}")
    text = (
        f"Cost is lowest at threshold {threshold_text}: {formatting.format_number(min_cost)}, "
        f"against {formatting.format_list(comparisons)}."
    )
    if min_cost >= trivial_cost:
        return Finding("least-cost", "warning", f"{text} At these costs the scores save nothing.")
    suggested_fix = (
        SuggestedFix(
            f"adopt threshold {threshold_text}", recipe={"threshold": best.threshold, "cost_ratio": params.ratio}
        )
        if current_cost > min_cost
        else None
    )
    return Finding("least-cost", "info" if suggested_fix else "good", text, suggested_fix=suggested_fix)


def _generate_findings(
    context: StepContext, params: Params, predictions: Predictions, threshold_curve: ThresholdCurve, result: Result
) -> Iterator[Finding]:
    problem = context.problem
    label, auc = problem.format_class(problem.positive_index), result.curves[0].auc
    if params.has_custom_costs:
        yield _report_min_cost(params, result, label)
    if auc and auc.low > 0.5:
        text = (
            f"A {problem.format_class_rows(problem.positive_index, 'row')} outscores another row "
            f"{formatting.format_percent(auc.value)} of the time: {result.rating}."
        )
        yield Finding("auc-rating", "good" if auc.value >= 0.7 else "info", text)
    elif predictions.output_count > 2 and result.auc and result.auc.low > 0.5:
        text = (
            f"These rows do not show that it separates {label} from the other classes, "
            f"though its macro-averaged AUC is {formatting.format_score(result.auc)}."
        )
        yield Finding("auc-rating", "info", text)
    else:
        yield compare_with_baseline(replace(context.problem, study=context.study.replace(metric="auc")), predictions)
    if len(predictions.get_ranking_strata(predictions.positive_index)) > 1:
        text = (
            f"The fraction of {label} differs between folds, so the curves are averages of each fold's curve. "
            "A threshold's counts pool all folds and may lie off them."
        )
        yield Finding("within-folds", "info", text)
    if any(candidate.threshold is None for candidate in result.candidate_thresholds):
        max_precision = threshold_curve.compute_precisions()[1].max()
        yield Finding(
            "target-out-of-reach",
            "info",
            f"No threshold reaches {formatting.format_percent(params.target_precision)} precision with enough "
            f"predicted positives; the best is about {formatting.format_percent(max_precision)}.",
        )
    miscalibrated = [
        calibration_bin
        for calibration_bin in result.calibration
        if not calibration_bin.observed_frequency.low
        <= calibration_bin.mean_predicted_probability
        <= calibration_bin.observed_frequency.high
    ]
    calibration_error = sum(
        calibration_bin.row_count
        * abs(calibration_bin.mean_predicted_probability - calibration_bin.observed_frequency.value)
        for calibration_bin in miscalibrated
    ) / len(predictions.y)
    if calibration_error > _MAX_CALIBRATION_ERROR:
        worst = max(
            miscalibrated,
            key=lambda calibration_bin: (
                calibration_bin.row_count
                * abs(calibration_bin.mean_predicted_probability - calibration_bin.observed_frequency.value)
            ),
        )
        method = "isotonic" if result.positive_count >= 1000 else "sigmoid"
        can_fix = not context.study.has_external_predictions and context.recipe.calibration != method
        yield Finding(
            "miscalibrated",
            "info",
            "Its probabilities are miscalibrated: of rows predicted at about "
            f"{formatting.format_percent(worst.mean_predicted_probability)}, "
            f"{formatting.format_percent(worst.observed_frequency.value)} are {label}.",
            suggested_fix=SuggestedFix("calibrate", recipe={"calibration": method, "threshold": None})
            if can_fix
            else None,
        )


def _report_overlay(curve: ModelCurve) -> Iterator[Finding]:
    if curve.auc_difference:
        verb = VERDICT_VERBS[curve.auc_difference.verdict]
        difference_text = formatting.format_score_with_interval(curve.auc_difference.difference)
        text = f"{curve.name} {verb} the current recipe: AUC differs by {difference_text}."
        yield Finding(f"overlay-{curve.auc_difference.verdict}", "info", text)
