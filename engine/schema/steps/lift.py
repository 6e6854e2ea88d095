"""Parameters and result of the `lift` step (gains, lift and the top fraction of rows by score)."""

from typing import Annotated

import msgspec

from engine.schema import formatting
from engine.schema.base import FrozenStruct, declare_option
from engine.schema.findings import Finding
from engine.schema.metrics import Estimate


class Params(FrozenStruct, frozen=True):
    """The fraction of rows to select."""

    top: Annotated[
        float, declare_option("Select this fraction of rows by score, such as 5%", metavar="FRACTION", gt=0, le=1)
    ] = 0.1


class Decile(FrozenStruct, frozen=True):
    """The point estimates of the `TopSelection` at a multiple of 10%."""

    fraction: float
    precision: float
    recall: float
    lift: float
    row_count: int = msgspec.field(name="rows")
    positive_count: int = msgspec.field(name="positives")


class TopSelection(FrozenStruct, frozen=True):
    """The rows that score at least `threshold`: the top `fraction`, and `tied_count` more that tie with its last."""

    fraction: float
    threshold: float
    row_count: int = msgspec.field(name="rows")
    tied_count: int = msgspec.field(name="tied_rows")
    positive_count: int = msgspec.field(name="positives")
    precision: Estimate
    recall: Estimate
    lift: Estimate

    @property
    def title(self) -> str:
        return f"top {self.fraction * 100:g}%"


class Result(FrozenStruct, frozen=True):
    """The positive class against the rest. `selections` ascend by fraction, and `top` is the one at `Params.top`."""

    row_count: int = msgspec.field(name="rows")
    positive_count: int = msgspec.field(name="positives")
    base_rate: Estimate
    predicted_positive_count: int = msgspec.field(name="predicted_positives")  # By the recipe as it is.
    top: TopSelection
    deciles: list[Decile]
    selections: list[TopSelection] = msgspec.field(name="cuts")

    def find_selection(self, fraction: float | None) -> TopSelection:
        """Return the selection closest to `fraction`, or `top` if it is None."""
        if fraction is None:
            return self.top
        return min(self.selections, key=lambda selection: abs(selection.fraction - fraction))

    def describe_selection(self, selection: TopSelection, positive_label: str, target: str | None) -> list[Finding]:
        """Return the findings about `selection`."""
        is_significant = selection.lift.low > 1
        actual_percent = formatting.format_percent(selection.row_count / self.row_count)
        subject = f"With ties, the top {actual_percent}" if selection.tied_count else f"The {selection.title}"
        text = (
            f"{subject} ({formatting.format_count(selection.row_count, 'row')}) holds "
            f"{formatting.format_percent(selection.recall.value)} of the "
            f"{formatting.format_class_rows(positive_label, target)}. "
            f"Its precision is {formatting.format_percent(selection.precision.value)}, "
            f"{selection.lift.value:.1f} times the base rate of {formatting.format_percent(self.base_rate.value)}"
            f"{'' if is_significant else ': not significantly better than a random selection'}."
        )
        findings = [Finding("top-lift", "good" if is_significant else "info", text)]
        if selection.tied_count:
            text = (
                f"A threshold cannot separate equal scores, so the {selection.title} includes "
                f"{formatting.format_count(selection.tied_count, 'more row')} tied with its last row."
            )
            is_large = selection.tied_count > (selection.row_count - selection.tied_count) / 10
            findings.append(Finding("tied-scores", "warning" if is_large else "info", text))
        return findings
