"""The points of a scatter plot of two columns."""

import numpy as np

from engine.relations.binning import bin_categories
from engine.relations.correlations import compute_spearman, is_ordered
from engine.relations.sample import RelationSample
from engine.schema.steps.relations import Scatter, ScatterAxis
from engine.tables.array_types import Array
from engine.tables.column import Column

_MAX_POINTS = 600
_MAX_CATEGORIES = 12
_DATE_TICK_COUNT = 3
_JITTER = 0.25  # Spreads the rows of a category, whose positions are 1 apart.


def build_scatter(sample: RelationSample, x_column: Column, y_column: Column, seed: int) -> Scatter:
    """Return random rows in which neither column is missing."""
    rng, target = np.random.default_rng(seed), sample.target
    complete_indices = np.flatnonzero(~x_column.missing_mask & ~y_column.missing_mask)
    row_indices = np.sort(rng.permutation(complete_indices)[:_MAX_POINTS])
    return Scatter(
        _build_axis(x_column, row_indices, rng),
        _build_axis(y_column, row_indices, rng),
        len(complete_indices),
        [target.categories[code] for code in target.values[row_indices]] if target and target.categories else [],
        compute_spearman(x_column, y_column) if is_ordered(x_column) and is_ordered(y_column) else None,
    )


def _build_axis(column: Column, row_indices: Array, rng: np.random.Generator) -> ScatterAxis:
    values = column.values[row_indices]
    if column.is_numeric:
        has_ticks = column.column_type == "date" and len(values)
        tick_values = np.linspace(values.min(), values.max(), _DATE_TICK_COUNT).tolist() if has_ticks else []
        return ScatterAxis(column.name, values.tolist(), [(value, column.format_value(value)) for value in tick_values])
    binning = bin_categories(column, _MAX_CATEGORIES)
    positions = binning.bin_indices[row_indices] + rng.uniform(-_JITTER, _JITTER, len(row_indices)).round(2)
    labels = binning.labels[:-1] if column.missing_mask.any() else binning.labels
    return ScatterAxis(column.name, positions.tolist(), [(float(index), label) for index, label in enumerate(labels)])
