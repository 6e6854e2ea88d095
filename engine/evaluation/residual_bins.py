"""Residuals summarized over ranges of the prediction or of a column."""

import numpy as np

from engine.evaluation.predictions import Predictions
from engine.schema import formatting
from engine.schema.metrics import ResidualBin
from engine.tables.array_types import Array

_PREDICTION_BIN_COUNT = 5
_MIN_ROWS_PER_BIN = 10


def split_by_quantile(values: Array, max_bin_count: int = _PREDICTION_BIN_COUNT) -> list[Array]:
    """Return the row masks of up to `max_bin_count` ascending ranges of `values`. NaN is in none of them."""
    if not len(present_values := values[~np.isnan(values)]):
        return []
    bin_count = max(1, min(max_bin_count, len(present_values) // _MIN_ROWS_PER_BIN))
    edges = np.unique(np.quantile(present_values, np.arange(1, bin_count + 1) / bin_count, method="lower"))
    bin_indices = np.searchsorted(edges, values)
    return [bin_indices == index for index in range(len(edges))]


def summarize_bin(predictions: Predictions, mask: Array, label: str, position: float | None) -> ResidualBin:
    """Return the residual statistics of the rows in `mask`, which must select at least one."""
    rows = predictions.select_rows(mask)
    y, y_pred = rows.y, rows.y_pred
    mae = rows.estimate_mean(rows.row_errors)
    return ResidualBin(
        label,
        position,
        len(y),
        float(y.mean()),
        float(y_pred.mean()),
        rows.estimate_mean(y - y_pred),
        mae.replace(low=max(0.0, mae.low)),
    )


def summarize_prediction_bins(predictions: Predictions) -> list[ResidualBin]:
    """Return the residual statistics of each fifth of the rows, ordered by prediction."""
    bins, magnitude = [], float(predictions.y.std())
    for mask in split_by_quantile(predictions.y_pred):
        values = predictions.y_pred[mask]
        limits = (formatting.format_quantity(limit, magnitude) for limit in (values.min(), values.max()))
        bins.append(summarize_bin(predictions, mask, " to ".join(dict.fromkeys(limits)), float(values.mean())))
    return bins
