"""Per-column reference statistics, deviations from them, and text explanations of anomalous values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from engine.schema import formatting
from engine.tables.array_types import Array
from engine.tables.column import Column
from engine.unsupervised.dataset import take_rows

RARE_MISSING_FRACTION = 0.01
_CENTRAL_FRACTION = 0.9  # The central range runs from the 5th to the 95th percentile.
_MAX_MAGNITUDE = 1e150  # Prevents overflow in differences and squares.
_ASINH_SCALE_FACTOR = 6  # In median absolute deviations; about four standard deviations of a Gaussian.
_MIN_TAIL_EXTENT = 2.25  # In interquartile ranges; about three standard deviations of a Gaussian.
_TAIL_FRACTION = 0.01
_TAIL_BREAK_RATIO = 1.5
# In a small table, a few extreme values already exceed `_TAIL_FRACTION`. Up to this many count, beyond a wider jump.
_MAX_EXTREME_COUNT, _WIDE_BREAK_RATIO = 10, 10
_MAX_IQR_TO_MAD_RATIO = 10  # It is 2 in a symmetric distribution.
_MIN_ROWS_FOR_IQR = 16  # The IQR of fewer values is often far too small, so it is enlarged.
_MAX_REASONS = 3
_MIN_SECONDARY_DEVIATION = 1.2


@dataclass(frozen=True)
class NumericStatistics:
    """Reference statistics of a numeric column.

    `central_extent` and `tail_extent` are (below, above) distances from the median: to the ends of the central 90%
    range, and to the last value of each tail that is not extreme.
    """

    column: str
    median: float
    asinh_scale: float
    central_extent: tuple[float, float]
    tail_extent: tuple[float, float]
    missing_fraction: float
    significant_digits: int
    central_range_text: str

    def transform_column(self, column: Column) -> Array:
        """Apply an asinh transform without clipping, so that one extreme value cannot dominate the range."""
        fill_value = self.tail_extent[1] if self.missing_fraction < RARE_MISSING_FRACTION else 0.0
        return np.asarray(
            np.arcsinh(np.where(column.missing_mask, fill_value, self._compute_offsets(column)) / self.asinh_scale)
        )

    def compute_extreme_ratios(self, column: Column) -> Array:
        """Return each distance from the median divided by `tail_extent`. A ratio above 1 is an extreme value."""
        offsets = self._compute_offsets(column)
        return np.abs(offsets) / np.where(offsets > 0, self.tail_extent[1], self.tail_extent[0])

    def compute_deviations(self, column: Column) -> Array:
        """Return a deviation score for each value, above 1 outside the central range."""
        offsets = self._compute_offsets(column)
        bounds = np.where(offsets > 0, self.central_extent[1], self.central_extent[0])
        excess = np.arcsinh(np.abs(offsets) / self.asinh_scale) - np.arcsinh(bounds / self.asinh_scale)
        deviations = 1 + excess / np.arcsinh(
            (max(self.central_extent) or self.asinh_scale / _ASINH_SCALE_FACTOR) / self.asinh_scale
        )
        missing_deviation = (
            _frequency_to_deviation(np.array(max(self.missing_fraction, 1e-6)))
            if self.missing_fraction < RARE_MISSING_FRACTION
            else 0
        )
        return np.where(column.missing_mask, missing_deviation, np.where(offsets == 0, 0, deviations))

    def format_value(self, column: Column, row_index: int) -> str:
        """Format the value at `row_index` with enough digits to compare it with the central range."""
        return _format_number(column, float(column.values[row_index]), self.significant_digits)

    def format_reference(self, column: Column, row_index: int) -> str:
        """Describe the central range, for display after an anomalous value."""
        return f"typical {self.central_range_text}"

    def _compute_offsets(self, column: Column) -> Array:
        return np.asarray(np.nan_to_num(column.values.clip(-_MAX_MAGNITUDE, _MAX_MAGNITUDE) - self.median))


@dataclass(frozen=True)
class CategoricalStatistics:
    """`frequencies` has one entry per category, then one for missing values, then one for unseen categories."""

    column: str
    categories: list[str]
    frequencies: Array

    def transform_column(self, column: Column) -> Array:
        """Encode as negative log frequency. One-hot columns would outnumber the numeric features."""
        return np.asarray(-np.log(self._get_frequencies(column)))

    def compute_extreme_ratios(self, column: Column) -> Array:
        """Return zeros: a category is never an extreme value."""
        return np.zeros(len(column.values))

    def compute_deviations(self, column: Column) -> Array:
        """Score rarity relative to the mode, so that equally rare categories are not anomalous."""
        return _frequency_to_deviation(self._get_frequencies(column) / self.frequencies.max())

    def format_value(self, column: Column, row_index: int) -> str:
        """Format the category at `row_index`."""
        return column.format_value(column.values[row_index])

    def format_reference(self, column: Column, row_index: int) -> str:
        """Describe the frequency, in the fitted table, of the category at `row_index`."""
        code = column.values[row_index]
        if code >= 0 and column.categories[code] not in self.categories:
            return "unseen category"
        frequency = self.frequencies[self.categories.index(column.categories[code]) if code >= 0 else -2]
        return f"in {formatting.format_percent(frequency)} of rows"

    def _get_frequencies(self, column: Column) -> Array:
        return np.asarray(self.frequencies[column.get_category_indices(self.categories, missing_index=-2)])


ColumnStatistics = NumericStatistics | CategoricalStatistics


def fit_column_statistics(column: Column) -> ColumnStatistics:
    """Compute the reference statistics of `column`."""
    if column.is_numeric:
        return _fit_numeric_statistics(column)
    code_count = len(column.categories) + 1
    counts = np.append(np.bincount(column.values % code_count, minlength=code_count), 0)
    return CategoricalStatistics(column.name, list(column.categories), np.maximum(counts, 0.5) / len(column.values))


def explain_anomalies(
    column_statistics: Sequence[ColumnStatistics], columns: Mapping[str, Column], row_indices: Array
) -> list[list[str]]:
    """Describe the most anomalous values of each row in `row_indices`, with extreme values first."""
    selected_columns = [
        (statistics, take_rows(columns[statistics.column], row_indices)) for statistics in column_statistics
    ]
    deviations = np.column_stack([statistics.compute_deviations(column) for statistics, column in selected_columns])
    extreme_ratios = np.column_stack(
        [statistics.compute_extreme_ratios(column) for statistics, column in selected_columns]
    )
    top_columns = np.lexsort((-deviations, -np.maximum(extreme_ratios, 1)))[:, :_MAX_REASONS]
    reasons = []
    for row_index, column_indices in enumerate(top_columns.tolist()):
        deviating_indices = [
            column_index
            for column_index in column_indices
            if deviations[row_index, column_index]
            > (1 if column_index == column_indices[0] else _MIN_SECONDARY_DEVIATION)
        ]
        row_reasons = [
            f"{statistics.column} {statistics.format_value(column, row_index)}"
            + (f"; {statistics.format_reference(column, row_index)}" if deviating_indices else "")
            for statistics, column in (
                selected_columns[column_index] for column_index in deviating_indices or column_indices
            )
        ]
        reasons.append(
            row_reasons
            if deviating_indices
            else [f"the combination of {formatting.format_list(row_reasons)}" if row_reasons[1:] else row_reasons[0]]
        )
    return reasons


def _frequency_to_deviation(frequencies: Array) -> Array:
    """Convert `frequencies` to two-sided normal quantiles, on the scale of numeric deviation scores."""
    return np.asarray(ndtri(frequencies / 2) / ndtri((1 - _CENTRAL_FRACTION) / 2))


def _format_number(column: Column, value: float, significant_digits: int) -> str:
    return (
        formatting.format_number(value, significant_digits)
        if column.column_type == "number" and abs(value) < 1000
        else column.format_value(value)
    )


def _fit_numeric_statistics(column: Column) -> NumericStatistics:
    values = np.sort(column.values[~column.missing_mask].clip(-_MAX_MAGNITUDE, _MAX_MAGNITUDE))
    values = values if len(values) else np.zeros(1)
    quantile_levels = [(1 - _CENTRAL_FRACTION) / 2, 0.25, 0.5, 0.75, (1 + _CENTRAL_FRACTION) / 2]
    low, first_quartile, median, third_quartile, high = np.quantile(values, quantile_levels, method="nearest").tolist()
    offsets = values - median
    tail_size = max(3, round(_TAIL_FRACTION * len(values)))
    # In a tiny table a quartile can itself be an extreme value, which the median absolute deviation resists.
    iqr, mad = third_quartile - first_quartile, float(np.median(np.abs(offsets)))
    min_extent = _MIN_TAIL_EXTENT * (2 * mad if 0 < _MAX_IQR_TO_MAD_RATIO * mad < iqr else iqr)
    lower_extent, upper_extent = (
        _compute_tail_extent(side_offsets, tail_size, min_extent) for side_offsets in (-offsets[::-1], offsets)
    )
    # A nearly constant column has zero extent, so fall back to a scale derived from its outliers.
    fallback_extent = (
        max(lower_extent, upper_extent) or min(float(np.abs(offsets).max()) / 2, max(abs(median), 1)) or 1.0
    )
    tail_extent = (lower_extent or fallback_extent, upper_extent or fallback_extent)
    ordinary_values = values[(offsets >= -tail_extent[0]) & (offsets <= tail_extent[1])]
    low, high = max(low, float(ordinary_values[0])), min(high, float(ordinary_values[-1]))
    nonzero_offsets = offsets[offsets != 0]
    distances = np.abs(nonzero_offsets)
    asinh_scale = (
        _ASINH_SCALE_FACTOR * min(float(np.median(distances)), fallback_extent) if len(nonzero_offsets) else 1.0
    )
    # A narrow range far from zero, such as a latitude, needs more significant digits.
    significant_digits = 3 + int(np.log10(np.clip(abs(median) / ((high - low) or fallback_extent), 1, 1e9)))
    bound_texts = dict.fromkeys(_format_number(column, bound, significant_digits) for bound in (low, high))
    central_range_text = (" to " if low < 0 or column.column_type == "date" else "–").join(bound_texts)
    central_extent = (median - low, high - median)
    return NumericStatistics(
        column.name,
        median,
        asinh_scale,
        central_extent,
        tail_extent,
        float(column.missing_mask.mean()),
        significant_digits,
        central_range_text,
    )


def _compute_tail_extent(offsets: Array, tail_size: int, min_extent: float) -> float:
    """Return the last of the sorted `offsets` before a jump, by `_TAIL_BREAK_RATIO` among the last `tail_size`.

    A long continuous tail is not extreme; only values beyond such a jump are.
    """
    inner_size = min(_MAX_EXTREME_COUNT, (len(offsets) - 1) // 2) + 1
    inner_distances = np.maximum(offsets[-inner_size : 1 - tail_size], min_extent)
    wide_breaks = np.flatnonzero(inner_distances[1:] > _WIDE_BREAK_RATIO * inner_distances[:-1])
    if min_extent and len(wide_breaks):
        return float(inner_distances[wide_breaks[0]])
    distances = offsets[-tail_size:]
    min_extent *= max(1, _MIN_ROWS_FOR_IQR / len(offsets))
    if distances[0] <= 0 and not min_extent and np.count_nonzero(distances > 0) < 3:
        return 0.0
    distances = np.maximum(distances, min_extent)
    distances = distances[distances > 0]
    breaks = np.flatnonzero(distances[1:] > _TAIL_BREAK_RATIO * distances[:-1])
    return float(distances[breaks[0] if len(breaks) else -1])
