"""Findings: diagnostic messages that interpret a step's result."""

from typing import Any, Literal

import msgspec

from engine.schema.base import FrozenStruct

Severity = Literal["good", "info", "warning"]

PREVIEW_CODE = "preview"  # The code of the finding that marks a response as computed on a row sample.


class SuggestedFix(FrozenStruct, frozen=True, omit_defaults=True):
    """Replacement values for study, recipe or step parameter fields, keyed by flag name.

    `disables_safeguard` marks an opt-out from a default that prevents leakage, which is offered but not recommended.
    """

    label: str
    study: dict[str, Any] = {}
    recipe: dict[str, Any] = {}
    params: dict[str, Any] = {}
    disables_safeguard: bool = False


class Finding(FrozenStruct, frozen=True):
    """A diagnostic message about a result. `code` is stable across releases; `text` is not."""

    code: str
    level: Severity
    text: str
    columns: list[str] = []
    suggested_fix: SuggestedFix | None = msgspec.field(default=None, name="remedy")

    @property
    def recommended_fix(self) -> SuggestedFix | None:
        """The suggested fix, unless it disables a safeguard."""
        return None if self.suggested_fix and self.suggested_fix.disables_safeguard else self.suggested_fix
