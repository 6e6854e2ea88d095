"""Selects the steps that the engine runs in advance, while the user reads a screen."""

from engine.schema.step_registry import can_prefetch, list_steps
from engine.schema.study import StudySummary

_MAX_STEP_COUNT = 3
# On a larger table, few steps would finish within the engine's time limit, and their fits would fill the cache.
_MAX_ROW_COUNT = 100_000
_MAX_CELL_COUNT = 3_000_000


def list_steps_to_prefetch(current_step: str, summary: StudySummary) -> list[str]:
    """Return the names of the steps that follow `current_step` in the step list, or [] for a large table."""
    if summary.row_count > _MAX_ROW_COUNT or summary.row_count * len(summary.columns) > _MAX_CELL_COUNT:
        return []
    names = [step.name for step in list_steps(summary.task) if summary.target or not step.is_supervised]
    following_names = names[names.index(current_step) + 1 :] if current_step in names else []
    return list(filter(can_prefetch, following_names))[:_MAX_STEP_COUNT]
