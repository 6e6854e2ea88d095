"""Single-column conditions, such as `age > 60`. A slice is a conjunction of them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from engine.inspection import condition_formatting
from engine.inspection.rule_conditions import RangeCondition, RuleCondition, add_condition
from engine.preprocessing import text
from engine.tables.array_types import Array
from engine.tables.column import Column

Relation = Literal["≤", ">", "is", "is not", "is missing", "has"]

_QUANTILES = np.array([2.5, 5, 10, 15, 20, 25, 33, 40, 50, 60, 67, 75, 80, 85, 90, 95, 97.5]) / 100
_COMPARISONS: dict[Relation, np.ufunc] = {"≤": np.less_equal, ">": np.greater, "is": np.equal, "is not": np.not_equal}
_MAX_CATEGORIES = 200
_MAX_WORDS = 300


@dataclass(frozen=True)
class Condition:
    """A test of `column` against `value`, which is a number, a category code or a word.

    For a text column, `component` names the count feature to test.
    """

    column: str
    relation: Relation
    value: float | str = 0
    component: str = ""

    def evaluate(self, column: Column, row_indices: Array) -> Array:
        """Return a mask of the `row_indices` whose value in `column` satisfies the condition."""
        if self.relation == "is missing":
            return np.asarray(column.missing_mask[row_indices])
        if isinstance(self.value, str):
            return np.asarray(text.contains_word(column, self.value)[row_indices])
        return np.asarray(_COMPARISONS[self.relation](_extract_values(column, self.component, row_indices), self.value))

    def describe(self, column: Column) -> str:
        """Format the condition with the categories and number format of `column`."""
        if isinstance(self.value, str):
            return condition_formatting.format_term_presence(self.column, f" {self.value} ")
        if self.relation in ("≤", ">"):
            return self.build_range(column).describe()
        category = "missing" if self.relation == "is missing" else self.format_value(column)
        return condition_formatting.format_membership(self.subject, [category], self.relation != "is not")

    def build_range(self, column: Column) -> RangeCondition:
        """Convert a condition whose `relation` is ≤ or > to a range with one bound."""
        bound = (float(self.value), self.format_value(column))
        if self.relation == "≤":
            return RangeCondition(self.column, self.component, upper_bound=bound)
        return RangeCondition(self.column, self.component, lower_bound=bound)

    @property
    def subject(self) -> str:
        return condition_formatting.format_subject(self.column, self.component)

    def format_value(self, column: Column) -> str:
        """Format `value` at full precision, so that the printed rule selects exactly the same rows."""
        assert not isinstance(self.value, str)
        if column.column_type == "number" or self.component:
            return f"{self.value:,.15g}" if abs(self.value) >= 10_000 else f"{self.value:.15g}"
        return condition_formatting.quote_name(column.format_value(self.value))


def generate_conditions(column: Column, row_indices: Array) -> tuple[list[Condition], Array]:
    """Return the candidate conditions on `column`, and their masks (conditions × `row_indices`)."""
    conditions = [Condition(column.name, "is missing")] if column.missing_mask[row_indices].any() else []
    masks = [condition.evaluate(column, row_indices) for condition in conditions]
    for component in text.COUNTED_PATTERNS if column.column_type == "text" else [""]:
        values = _extract_values(column, component, row_indices)
        for relation, value in (
            _generate_numeric_tests(column, component, values)
            if column.is_numeric or component
            else _generate_category_tests(values)
        ):
            conditions.append(Condition(column.name, relation, value, component))
            masks.append(_COMPARISONS[relation](values, value))
    if column.column_type == "text":
        term_matrix, words = text.build_word_matrix(column, row_indices)
        counts = np.bincount(term_matrix.indices, minlength=len(words))
        frequent_indices = np.argsort(-counts, kind="stable")[:_MAX_WORDS]
        conditions += [Condition(column.name, "has", words[index]) for index in frequent_indices]
        masks += list(term_matrix[:, frequent_indices].T.toarray() > 0)
    return conditions, np.array(masks, bool).reshape(len(conditions), len(row_indices))


def format_conjunction(conditions: list[Condition], columns: dict[str, Column]) -> str:
    """Join `conditions` with "and", merging a lower and an upper bound on one subject into a range."""
    ranges: dict[str, RuleCondition] = {}
    clauses: dict[str | int, str] = {}
    for index, condition in enumerate(conditions):
        column = columns[condition.column]
        if condition.relation in ("≤", ">"):
            ranges = add_condition(ranges, condition.build_range(column))
            clauses[condition.subject] = ranges[condition.subject].describe()
        else:
            clauses[index] = condition.describe(column)
    return " and ".join(clauses.values())


def _extract_values(column: Column, component: str, row_indices: Array) -> Array:
    if component:
        return np.asarray(np.rint(np.expm1(text.compute_log_count(column, component)[row_indices])))
    return np.asarray(
        np.floor(column.values[row_indices]) if column.column_type == "date" else column.values[row_indices]
    )


def _generate_category_tests(codes: Array) -> Iterator[tuple[Relation, float]]:
    counts = np.bincount(codes[codes >= 0])
    for code in np.argsort(-counts, kind="stable")[: min(_MAX_CATEGORIES, np.count_nonzero(counts))].tolist():
        yield "is", code
        if np.count_nonzero(counts) > 2 and counts[code] > len(codes) / 4:
            yield "is not", code


def _generate_numeric_tests(column: Column, component: str, values: Array) -> Iterator[tuple[Relation, float]]:
    finite_values = np.sort(values[np.isfinite(values)])
    if not len(finite_values) or finite_values[0] == finite_values[-1]:
        return
    thresholds = (
        [0.0]
        if component in condition_formatting.TEXT_INDICATORS
        else finite_values[(_QUANTILES * (len(finite_values) - 1)).astype(int)].tolist()
    )
    if component not in condition_formatting.TEXT_INDICATORS and len(unique_values := np.unique(finite_values)) <= 12:
        yield from (("is", value) for value in unique_values.tolist())
        thresholds = unique_values[1:-2].tolist()
    elif column.column_type != "date":
        thresholds = (
            [round_threshold(threshold, thresholds[-3] - thresholds[2]) for threshold in thresholds]
            if thresholds[1:]
            else thresholds
        )
    for threshold in sorted(set(thresholds)):
        yield "is" if threshold == finite_values[0] and not component else "≤", threshold
        yield ">", threshold


def round_threshold(value: float, value_range: float) -> float:
    """Round `value` to two significant digits of itself or of `value_range`, whichever is more precise."""
    scale = min(abs(value), value_range)
    return round(value, 1 - math.floor(math.log10(scale))) + 0.0 if scale else value
