"""Estimates the time of a fit from the table's shape, corrected by the times measured so far."""

from collections import defaultdict
from dataclasses import dataclass

from engine.automl.portfolio import Configuration
from engine.preprocessing.feature_encoder import DATE_FIELDS, MAX_ONE_HOT_CATEGORIES
from engine.problem.problem import Problem
from engine.tables.column import Column

# The shape of the table on which `Configuration.seconds` were measured. It has one output.
_REFERENCE_ROWS, _REFERENCE_FEATURES = 2000, 20
_FEATURE_OFFSET = 10
_TEXT_FEATURE_COUNT = 300
_MIN_CONTINUOUS_VALUES = 200  # A numeric column with fewer distinct values counts partly as an indicator.
_SETUP_SECONDS = 0.006
_ENCODING_SECONDS_PER_CELL = 4e-8
_ENCODING_SECONDS_PER_TEXT = 4e-5
_MIN_PRIOR_RATIO = 0.5  # That one model was far faster than estimated says little about another.
_PRIOR_SECONDS = 0.05  # Measurements outweigh an estimate once they cover this much time.


@dataclass
class _Totals:
    estimated_seconds: float = 0.0
    measured_seconds: float = 0.0

    def compute_ratio(self, prior_ratio: float) -> float:
        return (self.measured_seconds + _PRIOR_SECONDS * prior_ratio) / (self.estimated_seconds + _PRIOR_SECONDS)


class CostModel:
    """Estimates fit times on `problem`, with the features in `column_names` or else all."""

    def __init__(self, problem: Problem, column_names: list[str]) -> None:
        columns = [
            column for column in problem.table.get_feature_columns() if column.name in column_names or not column_names
        ]
        self._output_count = problem.output_count if problem.output_count > 2 else 1
        self._feature_count = sum(self._count_features(column) for column in columns)
        self._continuous_count = sum(
            min(column.unique_count / _MIN_CONTINUOUS_VALUES, 1) for column in columns if column.is_numeric
        )
        text_count = sum(column.column_type == "text" for column in columns)
        self._encoding_seconds_per_row = (
            _ENCODING_SECONDS_PER_CELL * self._feature_count + _ENCODING_SECONDS_PER_TEXT * text_count
        )
        self._totals = _Totals()
        self._totals_by_model = defaultdict[str, _Totals](_Totals)

    def estimate_nominal_seconds(self, configuration: Configuration, size: int, row_count: float) -> float:
        """Return the time that a fit of `size` on `row_count` rows would take on the reference machine."""
        profile = configuration.profile
        row_factor = (min(row_count, profile.max_rows) + profile.row_offset) / (_REFERENCE_ROWS + profile.row_offset)
        indicator_count = self._feature_count - self._continuous_count
        feature_cost = self._continuous_count + profile.indicator_cost * indicator_count
        feature_ratio = (feature_cost + _FEATURE_OFFSET) / (_REFERENCE_FEATURES + _FEATURE_OFFSET)
        shape_factor: float = feature_ratio**profile.feature_exponent * self._output_count**profile.output_exponent
        fit_seconds = configuration.seconds * size / configuration.size * row_factor * shape_factor
        return _SETUP_SECONDS + self._encoding_seconds_per_row * row_count + fit_seconds

    def get_correction(self, model: str) -> float:
        """Return the ratio of measured to nominal time for `model`. Before its first fit, it is that of the others."""
        return self._totals_by_model[model].compute_ratio(max(self._totals.compute_ratio(1), _MIN_PRIOR_RATIO))

    def record_fit(self, model: str, nominal_seconds: float, measured_seconds: float) -> None:
        """Correct later estimates by one measured fit of `model`."""
        for totals in (self._totals, self._totals_by_model[model]):
            totals.estimated_seconds += nominal_seconds
            totals.measured_seconds += measured_seconds

    def _count_features(self, column: Column) -> int:
        if column.column_type == "category":
            return column.unique_count if column.unique_count <= MAX_ONE_HOT_CATEGORIES else self._output_count
        return {"text": _TEXT_FEATURE_COUNT, "date": len(DATE_FIELDS)}.get(column.column_type, 1)
