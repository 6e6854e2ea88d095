"""The learner's progress. Each completed lesson is an empty file, so concurrent instances need no lock."""

from contextlib import suppress
from pathlib import Path

from engine.system.directories import get_app_directory


def list_completed_lessons() -> set[str]:
    """Return the IDs of the lessons whose checks have all passed in the app."""
    return {path.name for path in _get_progress_directory().glob("*")}


def record_completed_lesson(lesson_id: str) -> None:
    """Mark `lesson_id` as completed."""
    with suppress(OSError):  # A read-only filesystem is not an error.
        _get_progress_directory().mkdir(exist_ok=True)
        (_get_progress_directory() / lesson_id).touch()


def _get_progress_directory() -> Path:
    return get_app_directory("state") / "completed-lessons"
