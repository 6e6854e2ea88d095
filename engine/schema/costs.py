"""Misclassification costs."""

from typing import Annotated

import msgspec

from engine.schema.base import FrozenStruct, declare_option


class MisclassificationCosts(FrozenStruct, frozen=True):
    """The cost of one false negative and of one false positive."""

    false_negative_cost: Annotated[float, declare_option("Cost of a false negative", ge=0)] = msgspec.field(
        default=1.0, name="miss_cost"
    )
    false_positive_cost: Annotated[float, declare_option("Cost of a false positive", ge=0)] = msgspec.field(
        default=1.0, name="false_alarm_cost"
    )

    @property
    def ratio(self) -> float | None:
        """The cost of a false negative divided by that of a false positive, or None if the latter is 0."""
        return self.false_negative_cost / self.false_positive_cost if self.false_positive_cost else None

    @property
    def has_custom_costs(self) -> bool:
        return (self.false_negative_cost, self.false_positive_cost) != (1, 1)
