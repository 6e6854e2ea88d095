"""The `lift` step: precision, recall and lift among the rows with the highest scores."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from engine.evaluation.findings import compare_with_baseline
from engine.evaluation.predictions import Predictions
from engine.evaluation.threshold_curve import ThresholdCurve, iter_threshold_curves
from engine.schema.findings import Finding
from engine.schema.metrics import Estimate
from engine.schema.steps.lift import Decile, Params, Result, TopSelection
from engine.step_context import StepContext, StepOutput
from engine.tables.array_types import Array
from engine.tables.row_export import RowExport, expand_to_table

_FRACTIONS = np.r_[1:10, 10:1001:10] / 1000  # Steps of 1%, refined to 0.1% at the top for rare classes.
_DECILE_FRACTIONS = np.arange(1, 11) / 10


def run_step(context: StepContext, params: Params) -> Iterator[StepOutput[Result]]:
    """Yield the gains as folds complete."""
    problem = context.problem
    for predictions, curve in iter_threshold_curves(problem, context.iter_predictions()):
        result = _build_result(predictions, curve, params.top)
        findings = result.describe_selection(result.top, problem.positive_label, problem.target.name)
        if (baseline_finding := compare_with_baseline(problem, predictions)).level == "warning":
            findings.append(baseline_finding)
        if predictions.uneven_folds:
            text = (
                "The base rate differs between folds, and each fold's model scores on its own scale. All folds are "
                "ranked together, as a threshold ranks them, which can understate the lift."
            )
            findings.append(Finding("pooled-folds", "info", text))
        yield StepOutput(result, findings)


def select_rows(context: StepContext, params: Params, row_selector: list[int]) -> RowExport:
    """Return all rows with their ranks or, for any `row_selector`, the top `params.top`, highest score first."""
    *_, (predictions, curve) = iter_threshold_curves(context.problem, context.iter_predictions())
    scores = predictions.response[:, predictions.positive_index]
    ranks = np.searchsorted(-curve.scores, -scores) + 1
    selected_mask = ranks <= _count_top_rows(np.array(params.top), len(scores))
    order = np.argsort(ranks, kind="stable")[: selected_mask.sum()] if row_selector else None
    rows = predictions.to_rows(context.problem, order)
    deciles = (ranks - 1) * 10 // len(scores) + 1
    columns = {
        name: expand_to_table(values.astype(float), predictions.row_indices, context.table)
        for name, values in {"score": scores, "rank": ranks, "decile": deciles, "selected": selected_mask}.items()
    }
    return replace(rows, added_columns=columns | rows.added_columns)


def _count_top_rows(fractions: Array, row_count: int) -> Array:
    """Return each of `fractions` of `row_count`, rounded up. Floating-point error in the product adds no row."""
    return np.asarray(np.ceil(np.round(fractions * row_count, 6)).clip(1).astype(int))


def _build_result(predictions: Predictions, curve: ThresholdCurve, top_fraction: float) -> Result:
    row_count, fractions = len(predictions.y), np.union1d(_FRACTIONS, [top_fraction])
    untied_counts = _count_top_rows(fractions, row_count)
    cutoffs = curve.count_predicted_positives(curve.scores[untied_counts - 1])
    precisions, recalls = (curve.estimate_at_cutoffs(metric, cutoffs) for metric in ("precision", "recall"))
    base_rate, selections = precisions[-1], {}
    for index, (fraction, cutoff) in enumerate(zip(fractions.tolist(), cutoffs.tolist(), strict=True)):
        precision, recall = precisions[index], recalls[index]
        assert precision and recall and base_rate
        selections[fraction] = TopSelection(
            fraction,
            curve.get_threshold(cutoff),
            cutoff,
            cutoff - int(untied_counts[index]),
            int(curve.count_true_positives(cutoff)),
            precision,
            recall,
            _estimate_lift(precision, recall.value, base_rate) if cutoff < row_count else Estimate(1.0, 1.0, 1.0),
        )
    deciles = [
        Decile(top.fraction, top.precision.value, top.recall.value, top.lift.value, top.row_count, top.positive_count)
        for top in map(selections.__getitem__, _DECILE_FRACTIONS.tolist())
    ]
    return Result(
        row_count=row_count,
        positive_count=curve.positive_count,
        base_rate=selections[1.0].precision,
        predicted_positive_count=int(np.count_nonzero(predictions.y_pred == predictions.positive_index)),
        top=selections[top_fraction],
        deciles=deciles,
        selections=list(selections.values()),
    )


def _estimate_lift(precision: Estimate, recall: float, base_rate: Estimate) -> Estimate:
    """Return `precision` ÷ `base_rate`. Their correlated margins are combined on the log scale (MOVER)."""
    lift = precision.value / base_rate.value
    if not lift:
        return Estimate(0.0, 0.0, precision.high / base_rate.value)
    correlation = min(1.0, math.sqrt(recall * (1 - precision.value) / (1 - base_rate.value)))

    def compute_factor(precision_limit: float, base_rate_limit: float) -> float:
        first, second = math.log(precision_limit / precision.value), math.log(base_rate.value / base_rate_limit)
        return math.exp(math.sqrt((first - second) ** 2 + 2 * (1 - correlation) * abs(first * second)))

    return Estimate(
        lift, lift / compute_factor(precision.low, base_rate.high), lift * compute_factor(precision.high, base_rate.low)
    )
