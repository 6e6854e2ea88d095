"""Compares the rows that a model gets wrong with the other rows, column by column."""

from collections.abc import Iterator

import numpy as np

from engine.evaluation.predictions import Predictions
from engine.preprocessing import text
from engine.problem.problem import Dataset
from engine.schema import formatting
from engine.schema.steps.errors import Contrast
from engine.tables.array_types import MAX_FEATURE_MAGNITUDE, Array
from engine.tables.column import Column

_MAX_CONTRASTS = 30


def contrast_columns(dataset: Dataset, predictions: Predictions, error_mask: Array) -> list[Contrast]:
    """Return each column's statistic with the largest standardized difference, in decreasing order."""
    if error_mask.all() or not error_mask.any():
        return []
    by_column = (_iter_contrasts(column, predictions.row_indices, error_mask) for column in dataset.columns.values())
    best = [max(candidates, key=_get_effect_size) for contrasts in by_column if (candidates := list(contrasts))]
    return sorted(best, key=_get_effect_size, reverse=True)[:_MAX_CONTRASTS]


def _get_effect_size(contrast: Contrast) -> float:
    return abs(contrast.effect_size)


def _iter_contrasts(column: Column, row_indices: Array, error_mask: Array) -> Iterator[Contrast]:
    values, missing_mask = column.values[row_indices], column.missing_mask[row_indices]
    if column.is_numeric:
        yield from _contrast_means(column, "mean", values[~missing_mask], error_mask[~missing_mask])
        yield from _contrast_proportions(column, ["missing"], np.where(missing_mask, 0, -1), error_mask)
    elif column.column_type == "text":
        for component in text.COUNTED_PATTERNS:
            yield from _contrast_means(
                column,
                f"mean {component}",
                np.expm1(text.compute_log_count(column, component)[row_indices]),
                error_mask,
            )
    else:
        yield from _contrast_proportions(
            column, [*column.categories, "missing"], values % (len(column.categories) + 1), error_mask
        )


def _contrast_means(column: Column, statistic: str, values: Array, error_mask: Array) -> Iterator[Contrast]:
    values = np.clip(values, -MAX_FEATURE_MAGNITUDE, MAX_FEATURE_MAGNITUDE)
    if error_mask.any() and not error_mask.all() and np.ptp(values):
        format_value = column.format_value if column.is_numeric else formatting.format_number
        error_mean, correct_mean = values[error_mask].mean(), values[~error_mask].mean()
        yield Contrast(
            column.name,
            statistic,
            format_value(error_mean),
            format_value(correct_mean),
            float((error_mean - correct_mean) / values.std()),
        )


def _contrast_proportions(column: Column, categories: list[str], codes: Array, error_mask: Array) -> Iterator[Contrast]:
    """Yield the category that is most overrepresented among the errors. Code -1 belongs to no category."""
    error_fractions, correct_fractions = (
        np.bincount(codes[mask] + 1, minlength=len(categories) + 1)[1:] / mask.sum()
        for mask in (error_mask, ~error_mask)
    )
    overall_fractions = error_fractions * error_mask.mean() + correct_fractions * (1 - error_mask.mean())
    differences = (error_fractions - correct_fractions) / np.sqrt(
        np.maximum(overall_fractions * (1 - overall_fractions), 1 / len(codes))
    )
    if differences[best_index := int(differences.argmax())] > 0:
        percentages = (
            formatting.format_percent(error_fractions[best_index]),
            formatting.format_percent(correct_fractions[best_index]),
        )
        yield Contrast(column.name, f"is {categories[best_index]}", *percentages, float(differences[best_index]))
