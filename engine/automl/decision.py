"""What a stage of automatic training returns."""

from collections.abc import Generator
from dataclasses import dataclass

from engine.model_selection.ranking import Candidate
from engine.schema.steps.improve import StageStatus


@dataclass(frozen=True)
class Decision:
    """`candidate`, if set, becomes the best. `is_truncated` means that the budget cut the stage short."""

    status: StageStatus
    text: str
    candidate: Candidate | None = None
    is_truncated: bool = False


type StageGenerator = Generator[str, None, Decision]  # It yields progress messages.

OUT_OF_TIME = Decision("skipped", "no time left", is_truncated=True)
SET_BY_USER = Decision("skipped", "set by the user")
BASELINE_NOT_BEATEN = Decision("skipped", "no model beats the baseline")
