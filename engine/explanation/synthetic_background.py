"""Background rows for a saved model, drawn from its column profiles, since a model file stores no training row."""

from collections.abc import Mapping

import numpy as np

from engine.explanation.shapley import get_background_size
from engine.persistence.drift import ColumnProfile
from engine.tables.array_types import Array
from engine.tables.column import Column, ColumnFormat


def build_synthetic_background(
    profiles: Mapping[str, ColumnProfile], column_formats: Mapping[str, ColumnFormat], seed: int
) -> dict[str, Column]:
    """Return a Latin hypercube sample: each column has evenly spaced quantiles of its profile, in random order."""
    row_count, rng = get_background_size(len(column_formats)), np.random.default_rng(seed)
    return {
        name: _build_column(name, column_format, profiles[name], (rng.permutation(row_count) + 0.5) / row_count)
        for name, column_format in column_formats.items()
    }


def _build_column(name: str, column_format: ColumnFormat, profile: ColumnProfile, quantiles: Array) -> Column:
    if column_format.column_type == "text":
        return Column(name, column_format, np.full(len(quantiles), -1))
    counts = np.array(profile.counts)
    ranks, upper_ranks = quantiles * counts.sum(), counts.cumsum()
    bin_indices = np.searchsorted(upper_ranks, ranks)
    fractions = 1 - (upper_ranks[bin_indices] - ranks) / counts[bin_indices]  # The quantile within the bin.
    missing_mask = bin_indices == len(counts) - 1
    column = Column(name, column_format, np.full(len(quantiles), np.nan))
    if column.is_numeric:
        for index in np.flatnonzero(~missing_mask):
            column.values[index] = _interpolate_value(profile, bin_indices[index], fractions[index], column_format)
        return column
    # The last bin holds all infrequent categories. One that the file omits is represented by the mode.
    last_bin_index = len(counts) - 2
    offsets = (fractions * max(len(profile.categories) - last_bin_index - 1, 0)).astype(int)
    codes = bin_indices + np.where(bin_indices == last_bin_index, offsets, 0)
    codes[codes >= len(profile.categories)] = 0 if profile.categories else -1
    column = Column(name, column_format, np.where(missing_mask, -1, codes), tuple(profile.categories))
    return column.select_rows(np.arange(len(codes)))


def _interpolate_value(profile: ColumnProfile, bin_index: int, fraction: float, column_format: ColumnFormat) -> float:
    """Return the value at quantile `fraction` of a bin: uniform between two edges, and exponential in the tails."""
    if not (edges := profile.edges):
        return profile.median
    bin_index, widths = min(bin_index, len(edges)), np.diff(edges)
    low, high = [profile.minimum, *edges, profile.maximum][bin_index : bin_index + 2]
    if 0 < bin_index < len(edges):
        value = low * (1 - fraction) + high * fraction
    else:
        # The range alone would let one outlier stretch the tail, so the nearest bin of nonzero width also limits it.
        wide_widths = widths[np.nextafter(edges[:-1], np.inf) < edges[1:]]
        scale = max(high / 2 - low / 2, 0) * 2 / np.log(profile.counts[bin_index] + 2)
        if len(wide_widths):
            scale = min(scale, wide_widths[-1 if bin_index else 0] / np.log(2))
        value = low - scale * np.log1p(-min(fraction, 0.99)) if bin_index else high + scale * np.log(fraction)
    min_value = np.nextafter(low, np.inf) if bin_index else low  # Only a bin's upper edge is inclusive.
    if column_format.is_integer:
        value, min_value, high = np.round(value), np.ceil(min_value), np.floor(high)
    return float(min(max(value, min_value), high))
