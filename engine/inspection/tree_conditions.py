"""Tree splits as conditions on the original columns. Each partitions the table's rows exactly as its split does."""

import calendar
import math
import sys
from dataclasses import replace
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal
from itertools import count

import numpy as np
import pandas as pd

from engine.inspection import condition_formatting
from engine.inspection.rule_conditions import Bound, CategoryCondition, RangeCondition, RuleCondition, TermCondition
from engine.preprocessing.feature_encoder import CategoryEncoder, Columns, FeatureEncoder, extract_numeric_component
from engine.schema.category_order import get_display_order
from engine.tables.array_types import Array
from engine.tables.column import Column

_THRESHOLD_TOLERANCE = 1e-4  # In encoded units: how far a printed threshold may be from the tree's.


class SplitTranslator:
    """Converts splits to conditions. `encoder` must encode terms as binary features."""

    def __init__(self, encoder: FeatureEncoder, columns: Columns) -> None:
        self.features = encoder.get_features()
        self._encoder = encoder
        self._columns = columns
        self._unique_values: dict[int, tuple[Array, bool]] = {}
        self._category_encodings: dict[str, tuple[Array, Array]] = {}

    def translate_split(self, feature_index: int, threshold: float) -> tuple[RuleCondition, RuleCondition]:
        """Return the conditions under which feature `feature_index` is at most `threshold`, and above it."""
        feature = self.features[feature_index]
        column_name = feature.column
        if feature.component == "missing":
            missing_condition = RangeCondition(column_name, includes_values=False, includes_missing=True)
            return RangeCondition(column_name), missing_condition
        if feature.component == "term":
            is_word_analyzer = any(
                column_encoder.column == feature.column and column_encoder.analyzer == "word"
                for column_encoder in self._encoder.text_encoders
            )
            absent = TermCondition(
                column_name, f" {feature.category} " if is_word_analyzer else feature.category or "", is_present=False
            )
            return absent, replace(absent, is_present=True)
        if feature.component in ("is", "rate"):
            category_encoder = next(
                column_encoder
                for column_encoder in self._encoder.category_encoders
                if column_encoder.column == feature.column
            )
            categories, encoded = self._encode_categories(category_encoder)
            left_mask = _round_to_float32(encoded[:, category_encoder.features.index(feature)]) <= threshold
            subject = condition_formatting.format_subject(column_name)
            return CategoryCondition(subject, categories, left_mask), CategoryCondition(subject, categories, ~left_mask)
        return self._translate_numeric_split(feature_index, threshold)

    def translate_branch(self, feature_index: int, threshold: float, row_index: int, *, is_left: bool) -> RuleCondition:
        """Return the condition of the branch that row `row_index` takes. It needs no training rows in `columns`."""
        if feature_index >= len(self._encoder.numeric_encoder.sources):
            return self.translate_split(feature_index, threshold)[0 if is_left else 1]
        column, component = self._columns[self.features[feature_index].column], self.features[feature_index].component
        (value,) = extract_numeric_component(column, component, np.array([row_index])).tolist()
        low, center, high = self._encoder.numeric_encoder.unscale_values(
            threshold + _THRESHOLD_TOLERANCE * np.array([-1, 0, 1]), feature_index
        ).tolist()
        # The row's value must satisfy the printed condition, also if it is within the tolerance.
        if low <= value <= high:
            low, high = (value, value + high - low) if is_left else (value + low - high, value)
            center = low
        if column.column_type == "text":
            low = math.log1p(math.floor(math.expm1(center) + 1e-9))
        elif column.column_type == "date":  # Use whole days, or whole seconds if the row has a time of day.
            low = center = round(center * 86_400) / 86_400 if value % 1 > 0 else math.floor(center)
            high = low + 1
        bound = _build_bound(column, component, center, low, high)
        return RangeCondition(
            column.name, component, None if is_left else bound, bound if is_left else None, True, math.isnan(value)
        )

    def _translate_numeric_split(self, feature_index: int, threshold: float) -> tuple[RangeCondition, RangeCondition]:
        column, component = self._columns[self.features[feature_index].column], self.features[feature_index].component
        if feature_index not in self._unique_values:
            raw_values = extract_numeric_component(column, component, np.arange(len(column.values)))
            self._unique_values[feature_index] = (
                np.unique(raw_values[~np.isnan(raw_values)]),
                bool(np.isnan(raw_values).any()),
            )
        values, has_missing = self._unique_values[feature_index]
        numeric_encoder, feature = self._encoder.numeric_encoder, slice(feature_index, feature_index + 1)
        encoded = _round_to_float32(numeric_encoder.scale_values(values, feature))
        split_index = int(np.searchsorted(encoded, threshold, side="right"))
        left_max, right_min = values[split_index - 1 : split_index + 1].tolist()
        fraction = float(np.interp(threshold, encoded[split_index - 1 : split_index + 1], [0, 1]))
        original_threshold = float(f"{left_max * (1 - fraction) + right_min * fraction:.15g}")
        bound = _build_bound(column, component, original_threshold, left_max, right_min)
        encoded_fill_value = numeric_encoder.scale_values(numeric_encoder.fill_values[feature], feature)
        missing_go_left = bool(_round_to_float32(encoded_fill_value)[0] <= threshold)
        return (
            RangeCondition(column.name, component, upper_bound=bound, includes_missing=has_missing and missing_go_left),
            RangeCondition(
                column.name, component, lower_bound=bound, includes_missing=has_missing and not missing_go_left
            ),
        )

    def _encode_categories(self, category_encoder: CategoryEncoder) -> tuple[Array, Array]:
        if category_encoder.column not in self._category_encodings:
            column = self._columns[category_encoder.column]
            codes, first_indices = np.unique(column.values, return_index=True)
            categories = np.array(
                [
                    condition_formatting.quote_name(column.categories[code]) if code >= 0 else "missing"
                    for code in codes
                ],
                object,
            )
            ranks = np.argsort([*get_display_order(column.categories), len(column.categories)])
            order = np.argsort(ranks[codes])  # The code of a missing value, -1, has the last rank.
            self._category_encodings[column.name] = (
                categories[order],
                category_encoder.encode(column, first_indices[order]),
            )
        return self._category_encodings[category_encoder.column]


def _round_to_float32(values: Array) -> Array:
    """Round `values` to float32, the precision at which scikit-learn's trees compare them."""
    return values.astype(np.float32).astype(float)


def _build_bound(column: Column, component: str, threshold: float, left_max: float, right_min: float) -> Bound:
    if column.column_type == "text":
        return left_max, f"{round(math.expm1(left_max)):,}"
    if component in ("month", "weekday"):
        return left_max, (calendar.month_name if component == "month" else calendar.day_name)[int(left_max)]
    if column.column_type == "date" and component == "value":
        timestamp = pd.Timestamp(round(left_max * 86_400_000), unit="ms")
        return left_max, str(timestamp).removesuffix(" 00:00:00")
    return left_max, format_shortest_bound(threshold, left_max, right_min)


def format_shortest_bound(threshold: float, low: float, high: float) -> str:
    """Format a short number near `threshold` in [`low`, `high`): 14 rather than 14.5 for [14, 15)."""
    target = Decimal(repr(threshold if low <= threshold < high else low))
    for exponent in count(math.floor(math.log10(min(high - low, sys.float_info.max)) + 1e-6), -1):
        for rounding in (ROUND_FLOOR, ROUND_CEILING):
            number = target.scaleb(-exponent).to_integral_value(rounding).scaleb(exponent).normalize() + 0
            if low <= float(number) < high:
                if number and not 1e-6 <= abs(float(number)) < 1e15:
                    return repr(float(number))
                return f"{number:,f}" if abs(number) >= 10_000 else f"{number:f}"
    raise AssertionError
