"""The metrics of one subgroup, with their intervals."""

from dataclasses import replace

import numpy as np
import pandas as pd

from engine.evaluation import scoring
from engine.evaluation.confidence_intervals import estimate_fraction
from engine.evaluation.predictions import Predictions
from engine.schema.metrics import Estimate, MetricName
from engine.subgroups.gap_tests import build_statistics
from engine.tables.array_types import Array

_MIN_ROWS_FOR_VARIANCE = 30  # A regression's smaller subgroups get at least the variance per row of all rows.
_MAX_REFERENCE_ROWS = 2000


def estimate_subgroup_metrics(
    predictions: Predictions, row_mask: Array
) -> tuple[dict[str, Estimate | None], dict[MetricName, str]]:
    """Return every metric and statistic of the rows in `row_mask`, and the reason for each undefined metric."""
    rows, reference = _pool_folds(predictions.select_rows(np.flatnonzero(row_mask))), None
    if rows.is_regression and len(rows.y) < min(_MIN_ROWS_FOR_VARIANCE, len(predictions.y)):
        sample_indices = np.arange(0, len(predictions.y), 1 + len(predictions.y) // _MAX_REFERENCE_ROWS)
        reference = _pool_folds(predictions.select_rows(sample_indices))
    metrics = scoring.estimate_all_metrics(replace(rows, variance_reference=reference) if reference else rows)
    estimates: dict[str, Estimate | None] = {str(name): estimate for name, estimate in metrics.items()}
    reference_statistics = build_statistics(reference) if reference else {}
    for name, statistic in build_statistics(rows).items():
        if name in estimates:
            continue
        if not len(statistic.values):
            estimates[name] = None
        elif rows.is_regression:
            mean = rows.estimate_mean(statistic.values)
            min_margin = 2 * float(reference_statistics[name].values.std()) / len(rows.y) ** 0.5 if reference else 0
            margin = max(mean.high - mean.value, min_margin)
            estimates[name] = Estimate(mean.value, mean.value - margin, mean.value + margin)
        else:
            fold_indices = None if rows.fold_indices is None else rows.fold_indices[statistic.scope_mask]
            estimates[name] = estimate_fraction(statistic.values, statistic.groups, fold_indices)
    if rows.output_count == 2:
        estimates["true_positive_rate"] = estimates["recall"]
    return estimates, scoring.get_undefined_reasons(rows, metrics)


def _pool_folds(predictions: Predictions) -> Predictions:
    """Return `predictions` as one fold, with dense group IDs.

    A subgroup's base rate varies between folds by chance, which must not make AUC rank each fold separately.
    """
    fold_indices = None if predictions.fold_indices is None else np.zeros(len(predictions.y), int)
    return replace(predictions, groups=pd.factorize(predictions.groups)[0], fold_indices=fold_indices)
