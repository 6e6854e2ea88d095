"""Profiles of the training columns, and drift detection against them."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal

import msgspec
import numpy as np
import pyarrow as pa
from scipy.special import chdtri

from engine.array_models.base import require, require_count
from engine.preprocessing.rare_values import MIN_VALUE_COUNT, compute_min_count
from engine.schema import formatting
from engine.schema.base import FrozenStruct
from engine.schema.findings import Finding
from engine.schema.steps.predict import ColumnDrift
from engine.tables.array_types import Array
from engine.tables.column import Column, ColumnFormat
from engine.tables.parsing.missing_markers import blank_missing_cells
from engine.tables.parsing.strings import normalize_cells

_BIN_COUNT = 10
_RANGE_MARGIN_FRACTION = 0.5  # Tolerance beyond either end of the training range, as a fraction of its width.
_PSI_THRESHOLD = 0.2  # The conventional threshold for the population stability index.
_MIN_DRIFT_ROWS = 30
_SIGNIFICANCE_LEVEL = 0.001
_PREDICTION_MANTISSA_BITS = 40


class ColumnProfile(FrozenStruct, frozen=True, omit_defaults=True):
    """Histogram of a training column. The last of `counts` is the number of missing values.

    Numbers and text lengths are binned at `edges`. `categories` are in descending order of frequency; the most
    frequent have one bin each and the rest share one. `minimum` and `maximum` are rounded outward.
    """

    counts: list[int]
    edges: list[float] = []
    categories: list[str] = msgspec.field(default_factory=list, name="labels")
    minimum: float = msgspec.field(default=0.0, name="low")
    median: float = 0.0
    maximum: float = msgspec.field(default=0.0, name="high")

    def validate(self) -> None:
        """Raise `ValueError` if this is not a histogram of at least one row."""
        require_count("bin counts", len(self.counts), _BIN_COUNT + 1)
        require(min(self.counts) >= 0 < max(self.counts) and len(self.edges) <= _BIN_COUNT, "a profile is invalid")

    def get_category_indices(self, column: Column) -> Array:
        """Return each row's index in `categories`: `len(categories)` if unseen, -1 if missing."""
        return column.get_category_indices(self.categories, unseen_index=len(self.categories))

    def compute_bin_counts(self, column: Column) -> Array:
        """Return the histogram of `column` over this profile's bins, with missing values last."""
        if _is_categorical(column):
            bin_indices = np.minimum(self.get_category_indices(column), _BIN_COUNT - 1)
        else:
            bin_indices = np.searchsorted(self.edges, _get_numeric_values(column))
        return np.bincount(np.where(column.missing_mask, _BIN_COUNT, bin_indices), minlength=_BIN_COUNT + 1)

    def compute_outlier_mask(self, column: Column) -> Array:
        """Return a mask of the rows with an unseen category or a value far outside the training range."""
        if _is_categorical(column):
            return np.asarray(self.get_category_indices(column) == len(self.categories))
        margin = _RANGE_MARGIN_FRACTION * (self.maximum - self.minimum)
        out_of_range_mask = (column.values < self.minimum - margin) | (column.values > self.maximum + margin)
        return np.asarray(out_of_range_mask & column.is_numeric)


def build_column_profile(column: Column, category_codes: Array | None = None) -> ColumnProfile:
    """Profile a training column: decile bins for numbers and text lengths, frequency order for categories.

    Only the categories in `category_codes` are listed, or all if it is None.
    """
    present_mask = ~column.missing_mask
    if _is_categorical(column):
        order = np.argsort(-np.bincount(column.values[present_mask], minlength=len(column.categories)), kind="stable")
        order = order if category_codes is None else order[np.isin(order, category_codes)]
        profile = ColumnProfile([], categories=[column.categories[code] for code in order])
    else:
        values = np.sort(_get_numeric_values(column)[present_mask]) if present_mask.any() else np.zeros(1)
        minimum, maximum = _round_range_outward(float(values[0]), float(values[-1]), len(values))
        profile = ColumnProfile([], [], [], minimum, minimum, maximum)
        if len(values) >= compute_min_count(len(column.values)):
            profile = profile.replace(edges=_compute_bin_edges(values), median=float(values[(len(values) - 1) // 2]))
    return profile.replace(counts=profile.compute_bin_counts(column).tolist())


def build_prediction_column(y_pred: Array) -> Column:
    """Return `y_pred` as a column to profile, rounded so that a rounding error moves no repeated value off its bin."""
    mantissas, exponents = np.frexp(y_pred)
    rounded_mantissas = np.ldexp(mantissas, _PREDICTION_MANTISSA_BITS).round()
    values = np.ldexp(rounded_mantissas, exponents - _PREDICTION_MANTISSA_BITS)
    return Column("prediction", ColumnFormat("number"), values)


def _round_range_outward(minimum: float, maximum: float, value_count: int) -> tuple[float, float]:
    """Round both ends outward to a multiple of a power of ten, since each may be the value of a single row."""
    if minimum == maximum and value_count >= MIN_VALUE_COUNT:
        return minimum, maximum
    low, high = Decimal(repr(minimum)), Decimal(repr(maximum))
    exponent = ((high - low or high) / 2).adjusted()
    low, high = (
        bound.scaleb(-exponent).to_integral_value(rounding).scaleb(exponent)
        for bound, rounding in ((low, ROUND_FLOOR), (high, ROUND_CEILING))
    )
    return max(float(low), -sys.float_info.max), min(float(high), sys.float_info.max)


def _compute_bin_edges(sorted_values: Array) -> list[float]:
    """Return the inclusive upper edges of decile bins.

    A value that spans two deciles, or that reaches the maximum, gets a bin of its own, so that a shift in either
    direction leaves that bin. Any other edge lies between two values rather than on one.
    """
    deciles = np.quantile(sorted_values, np.linspace(0, 1, _BIN_COUNT + 1)[1:-1], method="lower")
    edges = []
    for value, decile_count in zip(*np.unique(deciles, return_counts=True), strict=True):
        next_index = np.searchsorted(sorted_values, value, side="right")
        if decile_count > 1:
            edges += [np.nextafter(value, -np.inf), value]
        elif next_index == len(sorted_values):
            edges.append(np.nextafter(value, -np.inf))
        else:
            edges.append(value / 2 + sorted_values[next_index] / 2)
    return sorted(set(map(float, edges)))


def _is_categorical(column: Column) -> bool:
    return column.column_type in ("category", "boolean")


def _get_numeric_values(column: Column) -> Array:
    return column.values if column.is_numeric else np.array([*map(len, column.categories), 0])[column.values]


@dataclass
class DriftMonitor:
    """Accumulates drift statistics for one input column, batch by batch."""

    profile: ColumnProfile
    bin_counts: Array = field(default_factory=lambda: np.zeros(_BIN_COUNT + 1, int))
    issues: dict[str, tuple[int, str]] = field(default_factory=dict)  # Finding code -> (row count, first example).
    training_range: str = ""

    def update(self, column: Column, cells: pa.Array, line_numbers: Array) -> dict[str, Array]:
        """Add a batch, and return the indices of its flagged rows, keyed by flag text."""
        self.bin_counts += self.profile.compute_bin_counts(column)
        if column.is_numeric:
            self.training_range = " to ".join(map(column.format_value, (self.profile.minimum, self.profile.maximum)))
        unparsable_indices = np.flatnonzero(column.missing_mask)
        missing_cells = normalize_cells(blank_missing_cells(cells.take(unparsable_indices), column.column_format))
        unparsable_indices = unparsable_indices[missing_cells.is_valid().to_numpy(zero_copy_only=False)]
        outlier_indices = np.flatnonzero(self.profile.compute_outlier_mask(column))
        indices_by_code = {
            "out-of-range" if column.is_numeric else "unseen-category": outlier_indices,
            "unreadable-value": unparsable_indices,
        }
        indices_by_code = {code: row_indices for code, row_indices in indices_by_code.items() if len(row_indices)}
        for code, row_indices in indices_by_code.items():
            example = f"{cells[row_indices[0]].as_py().strip()[:40]!r} on line {line_numbers[row_indices[0]]}"
            count, first_example = self.issues.get(code, (0, example))
            self.issues[code] = count + len(row_indices), first_example
        return {
            f"{column.name}: {code.replace('-', ' ')}": row_indices for code, row_indices in indices_by_code.items()
        }

    def compute_drift(self, name: str) -> ColumnDrift:
        """Return the PSI, issue counts and histograms of column `name` over all batches so far."""
        training_counts, current_counts = np.array(self.profile.counts), self.bin_counts
        nonempty_mask = (training_counts + current_counts) > 0
        expected, observed = (
            (counts[nonempty_mask] + 0.5) / (counts[nonempty_mask] + 0.5).sum()
            for counts in (training_counts, current_counts)
        )
        psi = float((observed - expected) @ np.log(observed / expected))
        # For samples of sizes n and m from one distribution, the PSI is approximately χ² × (1/n + 1/m).
        chi_squared = psi / (1 / training_counts.sum() + 1 / current_counts.sum())
        degrees_of_freedom = max(nonempty_mask.sum() - 1, 1)
        has_enough_rows = current_counts.sum() >= _MIN_DRIFT_ROWS
        is_large = has_enough_rows and psi > _PSI_THRESHOLD
        issue_counts = {code: count for code, (count, _) in self.issues.items()}
        return ColumnDrift(
            name,
            psi=psi if has_enough_rows else None,
            has_drift=bool(is_large and chi_squared > chdtri(degrees_of_freedom, _SIGNIFICANCE_LEVEL)),
            unseen_count=issue_counts.get("unseen-category", 0),
            out_of_range_count=issue_counts.get("out-of-range", 0),
            unparsable_count=issue_counts.get("unreadable-value", 0),
            missing_count=int(current_counts[-1]),
            train_histogram=(training_counts / training_counts.sum())[nonempty_mask].round(4).tolist(),
            new_histogram=(current_counts / current_counts.sum())[nonempty_mask].round(4).tolist(),
        )


def build_drift_findings(monitors: dict[str, DriftMonitor], column_drifts: list[ColumnDrift]) -> Iterator[Finding]:
    """Yield warnings for out-of-range values, unseen categories, unparsable values and drift."""
    descriptions = {
        "out-of-range": "Far outside the training range, so check the units",
        "unseen-category": "Categories unseen or rare in training, of which the model knows nothing",
        "unreadable-value": "Not in the training format, so treated as missing values",
    }
    for code, description in descriptions.items():
        affected_monitors = {name: monitor for name, monitor in monitors.items() if code in monitor.issues}
        parts = []
        for name, monitor in affected_monitors.items():
            count, first_example = monitor.issues[code]
            range_note = f"; trained within {monitor.training_range}" if code == "out-of-range" else ""
            parts.append(f"{name} in {formatting.format_count(count, 'row')} ({first_example}{range_note})")
        if affected_monitors:
            yield Finding(
                code, "warning", f"{description}: {formatting.format_list(parts, 6)}.", list(affected_monitors)
            )
    if drifted_names := [column_drift.name for column_drift in column_drifts if column_drift.has_drift]:
        text = f"Drift: the distribution differs from training in {formatting.format_list(drifted_names, 6)}."
        yield Finding("drift", "warning", f"{text} The model may perform below its test score.", drifted_names)
