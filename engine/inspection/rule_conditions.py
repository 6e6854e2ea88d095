"""The conditions of a printed rule, shared by tree rules and error slices. Those on one subject intersect."""

from dataclasses import dataclass, replace
from typing import Any, Self

from engine.inspection import condition_formatting
from engine.tables.array_types import Array

Bound = tuple[float, str]  # The numeric value and its formatted text.


@dataclass(frozen=True)
class RangeCondition:
    """`lower_bound < value ≤ upper_bound` on a numeric `component` of `column`. Either bound may be None."""

    column: str
    component: str = "value"
    lower_bound: Bound | None = None
    upper_bound: Bound | None = None
    includes_values: bool = True
    includes_missing: bool = False

    @property
    def subject(self) -> str:
        return condition_formatting.format_subject(self.column, self.component)

    def __and__(self, other: Self) -> RangeCondition:
        return replace(
            self,
            lower_bound=max(filter(None, (self.lower_bound, other.lower_bound)), default=None),
            upper_bound=min(filter(None, (self.upper_bound, other.upper_bound)), default=None),
            includes_values=self.includes_values and other.includes_values,
            includes_missing=self.includes_missing and other.includes_missing,
        )

    def describe(self, max_categories: int | None = None) -> str:
        """Format the range, stating whether it includes missing values."""
        if not self.includes_values or not (self.lower_bound or self.upper_bound):
            return condition_formatting.format_membership(self.subject, ["missing"], not self.includes_values)
        lower_bound, upper_bound = (bound[1] if bound else None for bound in (self.lower_bound, self.upper_bound))
        description = condition_formatting.format_range(self.column, self.component, lower_bound, upper_bound)
        return f"{description} (or missing)" if self.includes_missing else description


@dataclass(frozen=True)
class CategoryCondition:
    """Membership in the `categories` that `included_mask` selects."""

    subject: str
    categories: Array  # Every category of the column, quoted for display.
    included_mask: Array

    def __and__(self, other: Self) -> CategoryCondition:
        return replace(self, included_mask=self.included_mask & other.included_mask)

    def describe(self, max_categories: int | None = None) -> str:
        """List the included categories, or the excluded ones if they are fewer."""
        is_included = bool(0 < self.included_mask.sum() <= len(self.categories) / 2 or self.included_mask.all())
        return condition_formatting.format_membership(
            self.subject, self.categories[self.included_mask == is_included].tolist(), is_included, max_categories
        )


@dataclass(frozen=True)
class TermCondition:
    """The presence or absence of `term` in a text column."""

    column: str
    term: str  # A leading or trailing space is a word boundary.
    is_present: bool

    @property
    def subject(self) -> str:
        return f"{self.column}\0{self.term}"

    def __and__(self, other: Self) -> TermCondition:
        return self

    def describe(self, max_categories: int | None = None) -> str:
        """Format the condition. `max_categories` is unused and exists for the common signature."""
        return condition_formatting.format_term_presence(self.column, self.term, self.is_present)


RuleCondition = RangeCondition | CategoryCondition | TermCondition


def add_condition(path: dict[str, RuleCondition], condition: Any) -> dict[str, RuleCondition]:
    """Return `path` with `condition` added, intersected with any existing condition on the same subject."""
    existing = path.get(condition.subject)
    return path | {condition.subject: condition if existing is None else existing & condition}
