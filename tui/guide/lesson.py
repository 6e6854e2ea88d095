"""The lesson file format and the catalog of lessons. `docs/guide.md` documents the format."""

from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from engine.schema.base import FrozenStruct
from engine.schema.exceptions import make_unknown_name_error

COURSE_TITLES = {"evaluation": "Model evaluation and improvement", "advanced": "Trees, ensembles and clustering"}
_LESSON_DIRECTORY = Path(__file__).with_name("lessons")
_EXERCISE_PREFIX = "ex"


class Explanation(FrozenStruct, frozen=True, forbid_unknown_fields=True):
    """The sections of a lesson's text. Each is a Jinja template."""

    idea: str
    formula: str
    usage: str = msgspec.field(name="when")
    experiment: str = msgspec.field(name="try")


class Check(FrozenStruct, frozen=True, forbid_unknown_fields=True):
    """`value` and `condition` are Jinja expressions, and `display` is a template. The last two can use `value`."""

    text: str
    value: str
    condition: str = msgspec.field(name="pass")
    display: str = "{{ value | auto }}"


class ComparisonRun(FrozenStruct, frozen=True, forbid_unknown_fields=True):
    """A further run of a lesson. It inherits the lesson's step, source and options unless it sets them.

    `save_options` are for a `predict` run: the `final` step first saves a model with them, which the run then loads.
    """

    step: str | None = None
    source: str | None = msgspec.field(default=None, name="sample")
    options: dict[str, Any] = {}
    save_options: dict[str, Any] | None = msgspec.field(default=None, name="save")


class Lesson(FrozenStruct, frozen=True, forbid_unknown_fields=True):
    """One lesson file. `id` is the file's stem, and `options` are keyed by flag name."""

    id: str
    title: str
    summary: str
    step: str
    source: str = msgspec.field(name="sample")
    explanation: Explanation
    checks: list[Check]
    keywords: str = ""
    focused_panel: str = msgspec.field(default="", name="panel")
    options: dict[str, Any] = {}
    runs: dict[str, ComparisonRun] = {}
    values: dict[str, str] = {}  # Named Jinja expressions, evaluated in order.

    @property
    def course(self) -> str:
        return self.id.partition("-")[0]


@cache
def list_lesson_ids() -> list[str]:
    """Return all lesson IDs in course order. A course's exercises follow its lessons."""

    def get_sort_key(lesson_id: str) -> tuple[int, bool, int]:
        course, _, number = lesson_id.partition("-")
        is_exercise = number.startswith(_EXERCISE_PREFIX)
        return list(COURSE_TITLES).index(course), is_exercise, int(number.removeprefix(_EXERCISE_PREFIX))

    return sorted((path.stem for path in _LESSON_DIRECTORY.glob("*.toml")), key=get_sort_key)


@cache
def load_lesson(lesson_id: str) -> Lesson:
    """Return the lesson `lesson_id`, or raise `UsageError` if there is none."""
    if lesson_id not in list_lesson_ids():
        raise make_unknown_name_error("lesson", lesson_id, list_lesson_ids())
    fields = msgspec.toml.decode((_LESSON_DIRECTORY / f"{lesson_id}.toml").read_bytes())
    return msgspec.convert(fields | {"id": lesson_id}, Lesson)


def load_lessons() -> list[Lesson]:
    """Return all lessons in course order."""
    return [load_lesson(lesson_id) for lesson_id in list_lesson_ids()]
