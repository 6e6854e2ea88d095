"""Summarizes a column's SHAP values: their size, their direction and their dependence on the column's value."""

import numpy as np
from scipy.optimize import isotonic_regression

from engine.checks.sample_statistics import compute_percentile_ranks
from engine.schema import formatting
from engine.schema.steps.explain import CategoryEffect, ColumnEffect, Direction
from engine.tables.array_types import Array
from engine.tables.column import Column

_MAX_BINS = 8
_MIN_ROWS_PER_BIN = 10
_MIN_EXPLAINED_FRACTION = 0.25  # Of the variance of the SHAP values, by the bins of the column's value.
_MIN_MONOTONIC_FRACTION = 0.8  # Of the variance between the bins, by an isotonic fit.
_MIN_CATEGORY_ROWS = 3
_MIN_CATEGORY_EFFECT_RATIO = 0.25  # Of the mean absolute SHAP value.
_MAX_CATEGORIES = 20


def summarize_column(column: Column, row_indices: Array, shap_values: Array, positive_values: Array) -> ColumnEffect:
    """Summarize `column` at `row_indices`: the size of `shap_values`, and the direction of `positive_values`."""
    effect = ColumnEffect(column.name, float(np.abs(shap_values).mean()), "none", "no effect")
    if column.column_type == "text":
        return effect.replace(direction="mixed", description="depends on the text") if shap_values.any() else effect
    values = column.values[row_indices]
    if column.is_numeric:
        present_mask = ~np.isnan(values)
        effect = effect.replace(
            values=values[present_mask].tolist(),
            shap_values=positive_values[present_mask].tolist(),
            categories=_average_categories(column, values[~present_mask], positive_values[~present_mask]),
        )
    else:
        effect = effect.replace(categories=_average_categories(column, values, positive_values))
    if not (magnitude := float(np.abs(positive_values).mean())):
        return effect
    min_effect = magnitude * (1 if column.is_numeric else _MIN_CATEGORY_EFFECT_RATIO)
    categories = sorted(
        (item for item in effect.categories if item.row_count >= _MIN_CATEGORY_ROWS),
        key=lambda item: -abs(item.mean_shap),
    )
    labels_by_verb = {
        verb: [item.label for item in categories if sign * item.mean_shap > min_effect]
        for verb, sign in (("raise", 1), ("lower", -1))
    }
    clauses = [
        f"{formatting.format_list(labels, 3)} {verb}{'s' if len(labels) == 1 else ''} it"
        for verb, labels in labels_by_verb.items()
        if labels
    ]
    direction: Direction = "categorical"
    if column.is_numeric:
        direction, clause = _describe_trend(column, np.array(effect.values), np.array(effect.shap_values) / magnitude)
        clauses.insert(0, clause)
    return effect.replace(direction=direction, description="; ".join(clauses) or "no consistent direction")


def _average_categories(column: Column, values: Array, shap_values: Array) -> list[CategoryEffect]:
    """Return the mean SHAP value of the most frequent of `values`, largest first."""
    codes, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    means = np.bincount(inverse, shap_values) / counts
    effects = (
        CategoryEffect(column.format_value(codes[index]), int(counts[index]), float(means[index]))
        for index in np.argsort(-counts, kind="stable")[:_MAX_CATEGORIES]
    )
    return sorted(effects, key=lambda effect: -effect.mean_shap)


def _describe_trend(column: Column, values: Array, shap_values: Array) -> tuple[Direction, str]:
    """Return the direction of the mean of `shap_values` over quantile bins of `values`, and its description."""
    bin_count = int(np.clip(len(values) // _MIN_ROWS_PER_BIN, 2, _MAX_BINS))
    quantiles = compute_percentile_ranks(values)
    _, bin_indices, counts = np.unique((quantiles * bin_count).astype(int), return_inverse=True, return_counts=True)
    if len(counts) < 2:
        return "mixed", "no consistent direction"
    deviations = shap_values - shap_values.mean()
    means = np.bincount(bin_indices, deviations) / counts
    explained_sum = counts @ means**2
    if explained_sum <= _MIN_EXPLAINED_FRACTION * (deviations @ deviations):
        return "mixed", "no consistent direction"
    subject = "later dates" if column.column_type == "date" else "higher values"
    for is_increasing in (True, False):
        fitted_means = isotonic_regression(means, weights=counts, increasing=is_increasing).x
        if counts @ fitted_means**2 >= _MIN_MONOTONIC_FRACTION * explained_sum:
            if is_increasing:
                return "increasing", f"{subject} raise it"
            return "decreasing", f"{subject} lower it"
    peak, trough = (
        column.format_value(np.quantile(values[bin_indices == index], 0.5, method="lower"))
        for index in (means.argmax(), means.argmin())
    )
    return "mixed", f"highest near {peak}, lowest near {trough}"
