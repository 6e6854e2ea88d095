"""Describes what changed from one scored run to the next."""

from collections.abc import Iterator
from typing import Any

from engine.schema import formatting
from engine.schema.metrics import METRICS
from engine.schema.steps.history import ScoredRun
from engine.schema.study import split_derivation

# These study options have their own wording, take effect through the columns, or do not affect the score.
_UNLISTED_OPTIONS = ("source", "ignore", "keep", "id", "derive", "where", "metric", "coverage", "scale")
_MAX_NAMED_COLUMNS = 4


def describe_changes(run: ScoredRun, previous: ScoredRun | None) -> str:
    """Return the differences of `run` from `previous`, such as "+ family, − boat", or else a summary of `run`."""
    if previous is None:
        summary = f"{run.recipe.replace(columns=[]).describe()}, {formatting.format_count(len(run.columns), 'column')}"
        return f"{summary}, where {run.study.row_filter}" if run.study.row_filter else summary
    if run.study.target != previous.study.target:
        return f"target {run.study.target}, {describe_changes(run, None)}"
    changes = [
        *_iter_column_changes(run, previous),
        *_iter_study_changes(run, previous),
        *_iter_recipe_changes(run, previous),
    ]
    return ", ".join(changes) or "other column options"


def _iter_column_changes(run: ScoredRun, previous: ScoredRun) -> Iterator[str]:
    for sign, columns, other_columns in (("+", run.columns, previous.columns), ("−", previous.columns, run.columns)):
        names = sorted(set(columns) - set(other_columns))
        if len(names) > _MAX_NAMED_COLUMNS:
            yield f"{sign} {len(names):,} columns"
        else:
            yield from (f"{sign} {name}" for name in names)
    previous_expressions = dict(map(split_derivation, previous.study.derivations))
    for name, expression in map(split_derivation, run.study.derivations):
        if previous_expressions.get(name, expression) != expression:
            yield f"{name} = {expression}"


def _iter_study_changes(run: ScoredRun, previous: ScoredRun) -> Iterator[str]:
    if run.digest != previous.digest:
        yield "file changed"
    if run.study.row_filter != previous.study.row_filter:
        yield f"where {run.study.row_filter}" if run.study.row_filter else "no filter"
    if run.metric != previous.metric:
        yield f"metric {METRICS[run.metric].title}"
    options = {name: value for name, value in run.study.to_dict().items() if name not in _UNLISTED_OPTIONS}
    yield from _iter_option_changes(options, previous.study.to_dict())


def _iter_recipe_changes(run: ScoredRun, previous: ScoredRun) -> Iterator[str]:
    recipe, previous_recipe = run.recipe.replace(columns=[]), previous.recipe.replace(columns=[])
    if (recipe.model, recipe.members) != (previous_recipe.model, previous_recipe.members):
        yield recipe.describe()
    else:
        yield from _iter_option_changes(recipe.to_dict(), previous_recipe.to_dict())


def _iter_option_changes(values: dict[str, Any], previous_values: dict[str, Any]) -> Iterator[str]:
    for name, value in values.items():
        previous_value = previous_values.get(name)
        if value == previous_value:
            continue
        if isinstance(value, dict) and isinstance(previous_value, dict):
            yield from _iter_option_changes(dict.fromkeys(previous_value) | value, previous_value)
        elif isinstance(value, bool):
            yield name if value else f"no {name}"
        elif value is None or value == ():
            yield f"default {name}"
        elif isinstance(value, float):
            yield f"{name} {formatting.format_threshold(value)}"
        else:
            yield f"{name} {' '.join(value) if isinstance(value, tuple) else value}"
