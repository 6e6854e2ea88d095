"""Per-file session state and its undo history, persisted between runs of the app."""

import hashlib
import warnings
from collections.abc import Callable
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any

import msgspec

from engine.models.registry import FAMILIES
from engine.schema.base import FrozenStruct
from engine.schema.costs import MisclassificationCosts
from engine.schema.exceptions import UsageError
from engine.schema.findings import Finding, SuggestedFix
from engine.schema.protocol import StepRequest
from engine.schema.recipe import Recipe
from engine.schema.sample_datasets import SAMPLE_PREFIX
from engine.schema.step_registry import get_step
from engine.schema.study import DEFAULT_COVERAGE, STDIN_SOURCE, Study
from engine.system.directories import get_app_directory
from engine.system.temp_files import write_atomically

FORMAT_VERSION = 1
_MAX_HISTORY_LENGTH = 100
_MAX_ADOPTED_RECIPES = 6
_COST_SHARING_STEPS = ("roc", "improve", "final")  # These steps use the same misclassification costs.


class SessionState(FrozenStruct, frozen=True):
    """One history entry. `label` describes the change from the previous entry; `params` is keyed by step name."""

    label: str
    study: Study
    recipe: Recipe = msgspec.field(default_factory=Recipe)
    params: dict[str, dict[str, Any]] = {}
    dismissed_findings: list[tuple[str, list[str]]] = []  # The code and the columns of each.
    report_steps: dict[str, list[str]] = {}  # The step names chosen for a "supervised" and an "unsupervised" report.

    def toggle_finding(self, finding: Finding) -> SessionState:
        """Return this state with `finding` dismissed on every step, or restored if it was dismissed."""
        key = (finding.code, finding.columns)
        if self.is_dismissed(finding):
            remaining_keys = [other_key for other_key in self.dismissed_findings if other_key != key]
            return self.replace(label="restored a finding", dismissed_findings=remaining_keys)
        return self.replace(label="dismissed a finding", dismissed_findings=[*self.dismissed_findings, key])

    def is_dismissed(self, finding: Finding) -> bool:
        """Return whether a finding with the code and the columns of `finding` was dismissed."""
        return (finding.code, finding.columns) in self.dismissed_findings

    def with_study(self, study: Study) -> SessionState:
        """Return this state with `study`, dropping the options that a change of target, task or columns invalidates."""
        if _get_target_key(study) != _get_target_key(self.study):
            old_values, values = self.study.to_dict(), study.to_dict()
            defaults = {"task": None, "positive": None, "metric": None, "coverage": DEFAULT_COVERAGE}
            reset_values = {name: value for name, value in defaults.items() if values[name] == old_values[name]}
            # A recipe that precedes the first target, as from `--model`, is meant for that target.
            recipe = self.recipe if self.study.target is None else Recipe(k=self.recipe.k)
            return self.replace(study=study.with_values(reset_values), recipe=recipe, params={})
        excluded_columns = {*study.ignored_columns, study.id_column, study.group_column, study.time_column}
        recipe = self.recipe.replace(columns=[name for name in self.recipe.columns if name not in excluded_columns])
        if _get_feature_key(study) != _get_feature_key(self.study):  # Other features give scores on another scale.
            recipe = recipe.replace(threshold=None)
        return self.replace(
            study=study,
            recipe=recipe if study.positive == self.study.positive else recipe.replace(threshold=None, cost_ratio=None),
        )

    def build_request(self, step: str) -> StepRequest:
        """Return the request for `step` in this state."""
        return StepRequest(step, self.study, self.recipe, self.params.get(step, {})).normalize()

    def drop_model_params(self) -> SessionState:
        """Return this state without the step parameters that are specific to one model, such as a search grid."""

        def filter_params(step: str, values: dict[str, Any]) -> dict[str, Any]:
            model_specific_names = get_step(step).model_specific_params
            return {name: value for name, value in values.items() if name not in model_specific_names}

        return self.replace(params={step: filter_params(step, values) for step, values in self.params.items()})

    def build_ignore_fix(self, column_name: str) -> SuggestedFix:
        """Return the fix that ignores `column_name`, and removes it from the kept columns and the recipe's."""
        kept_columns = [name for name in self.study.kept_columns if name != column_name]
        return SuggestedFix(
            f"ignored {column_name}",
            study={"ignore": [*self.study.ignored_columns, column_name], "keep": kept_columns},
            recipe={"column": [name for name in self.recipe.columns if name != column_name]},
        )

    def apply_fix(self, fix: SuggestedFix, step: str) -> SessionState:
        """Return this state with `fix` applied. Its parameters go to `step`, and costs to all steps that use them."""
        study = msgspec.convert(msgspec.to_builtins(self.study) | fix.study, Study)
        updated = self.with_study(study)
        # A value that `fix` names is kept even if it equals that of the previous target.
        updated = updated.replace(study=updated.study.with_values({name: study.to_dict()[name] for name in fix.study}))
        recipe = msgspec.convert(msgspec.to_builtins(updated.recipe) | fix.recipe, Recipe)
        params = updated.params
        if fix.params:
            params = params | {step: params.get(step, {}) | msgspec.to_builtins(fix.params)}
        if costs := {
            name: value for name, value in fix.params.items() if name in MisclassificationCosts.get_external_names()
        }:
            params = params | {cost_step: params.get(cost_step, {}) | costs for cost_step in _COST_SHARING_STEPS}
        return updated.replace(label=fix.label, recipe=recipe, params=params)


class SavedSession(FrozenStruct, frozen=True):
    """Contents of a session file. The last entry of `history` is current; the others are the undo stack."""

    format_version: int = msgspec.field(name="format")
    source: str
    step: str
    history: Annotated[list[SessionState], msgspec.Meta(min_length=1)]


def _get_target_key(study: Study) -> tuple[str | None, ...]:
    """Return the options that decide what is predicted. The target's type can change the inferred task."""
    return study.target, study.task, study.column_types.get(study.target or "")


def _get_feature_key(study: Study) -> list[Any]:
    """Return the options that decide which features a model reads."""
    values = study.to_dict()
    return [values[name] for name in ("ignore", "keep", "kind", "derive", "id", "group", "time")]


def list_change_labels(history: list[SessionState]) -> list[str]:
    """Return the labels of the changes to the study, recipe or costs, in order."""
    snapshots = [(state.study, state.recipe, state.params.get("final", {})) for state in history]
    return [state.label for state, (old, new) in zip(history[1:], pairwise(snapshots), strict=True) if old != new]


def list_adopted_recipes(history: list[SessionState]) -> list[str]:
    """Return, as JSON, the most recent non-default recipes in `history` that are valid for the current study."""
    current = history[-1]
    recipes = [
        state.with_study(current.study).recipe.replace(k=None)
        for state in history
        if _get_target_key(state.study) == _get_target_key(current.study)
    ]
    customized_recipes = [recipe for recipe in recipes if recipe.model and recipe not in map(Recipe, FAMILIES)]
    encoded_recipes = dict.fromkeys(msgspec.json.encode(recipe).decode() for recipe in customized_recipes)
    return list(encoded_recipes)[-_MAX_ADOPTED_RECIPES:]


def load_session(source: str, warn: Callable[[str], object] = warnings.warn) -> SavedSession | None:
    """Return the saved session of `source`, or None. A damaged session file is renamed and reported to `warn`."""
    path = _get_session_path(source)
    if source == STDIN_SOURCE or not path.exists():
        return None
    if saved := _read_session_file(path):
        return saved
    with suppress(OSError):
        path = path.replace(path.with_suffix(".damaged"))
    warn(f"The saved choices for this file are damaged and were not restored. They are kept in {path}")
    return None


def save_session(step: str, history: list[SessionState]) -> bool:
    """Save `history` and the current `step`. Return False if the file cannot be written."""
    source = history[-1].study.source
    return source == STDIN_SOURCE or _write_session_file(
        SavedSession(FORMAT_VERSION, _resolve_source(source), step, history[-_MAX_HISTORY_LENGTH:])
    )


def save_current_step(step: str, history: list[SessionState], warn: Callable[[str], object]) -> None:
    """Save `step` without overwriting the saved history, which another instance may have updated."""
    if saved := load_session(history[-1].study.source, warn):
        _write_session_file(saved.replace(step=step))
    else:
        save_session(step, history)


def _write_session_file(saved: SavedSession) -> bool:
    try:
        write_atomically(_get_session_path(saved.source), [msgspec.json.encode(saved)])
    except OSError, UnicodeError:
        return False
    return True


def list_recent_sessions(max_count: int) -> list[SavedSession]:
    """Return up to `max_count` sessions whose source file still exists, most recent first."""
    paths = sorted(get_app_directory("state").glob("choices-*.json"), key=lambda path: -path.stat().st_mtime)
    sessions = []
    for path in paths[: 3 * max_count]:
        with suppress(UsageError):
            if (saved := _read_session_file(path)) and Path(saved.source).is_file():
                sessions.append(saved)
    return sessions[:max_count]


def _read_session_file(path: Path) -> SavedSession | None:
    try:
        fields = msgspec.json.decode(path.read_bytes(), type=dict[str, Any])
        if msgspec.convert(fields.get("format"), int) > FORMAT_VERSION:
            raise UsageError(f"A newer Tenfold saved the session state for this file. Upgrade, or remove {path}")
        saved = msgspec.convert(fields, SavedSession)
    except OSError, ValueError, RecursionError, msgspec.MsgspecError:
        return None
    try:
        for state in saved.history:
            for step_name, params in state.params.items():
                msgspec.convert(params, get_step(step_name).spec.Params)
    except UsageError, msgspec.MsgspecError:
        return None
    return saved


def _resolve_source(source: str) -> str:
    return source if source.startswith(SAMPLE_PREFIX) else str(Path(source).absolute())


def _get_session_path(source: str) -> Path:
    digest = hashlib.sha256(_resolve_source(source).encode(errors="replace")).hexdigest()
    return get_app_directory("state") / f"choices-{digest[:24]}.json"
