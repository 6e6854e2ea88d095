"""Converts a lesson's options into session states and step requests."""

from collections.abc import Mapping
from typing import Any

import msgspec

from engine.schema.base import FrozenStruct
from engine.schema.exceptions import make_unknown_name_error
from engine.schema.output_file import OutputFile
from engine.schema.protocol import StepRequest
from engine.schema.recipe import Recipe
from engine.schema.sample_datasets import make_default_study
from engine.schema.step_registry import get_step
from engine.schema.study import Study
from engine.system.directories import get_app_directory
from tui.cli.flags import MemberOptions, ParsedArguments
from tui.guide.lesson import ComparisonRun, Lesson
from tui.history import SessionState
from tui.options import filter_option_values, get_options

_HOLDOUT_NAMESPACE = "guide"


def build_initial_state(lesson: Lesson) -> SessionState:
    """Return the state in which `lesson` opens. Another step's screen gets the parameters of its first run."""
    state = _apply_options(_build_default_state(lesson.source), lesson.step, lesson.options)
    params = dict(state.params)
    for run in lesson.runs.values():
        if run.step and not run.source:
            params.setdefault(run.step, _apply_options(state, run.step, _get_run_options(lesson, run)).params[run.step])
    return state.replace(params=params)


def build_run_request(lesson: Lesson, run: ComparisonRun, state: SessionState) -> StepRequest:
    """Return the request of `run`: the learner's current `state`, overridden by the run's options."""
    step = run.step or lesson.step
    if run.source:
        return _apply_options(_build_default_state(run.source), step, _get_run_options(lesson, run)).build_request(step)
    # Parameters that were preset on another step's screen follow the learner's changes there.
    preset_params = build_initial_state(lesson).params[step] if step != lesson.step else {}
    options = {
        flag: value
        for flag, value in _get_run_options(lesson, run).items()
        if preset_params.get(flag.replace("-", "_")) != value
    }
    return _apply_options(state, step, options).build_request(step)


def build_save_requests(lesson: Lesson, state: SessionState) -> dict[OutputFile, StepRequest]:
    """Return the `final` request that saves each model file which the runs of `lesson` load."""
    return {
        _get_model_file(lesson, run): _apply_options(state, "final", run.save_options).build_request("final")
        for run in lesson.runs.values()
        if run.save_options is not None
    }


def build_view_state(step: str, options: Mapping[str, Any]) -> FrozenStruct:
    """Return the view state of `step` with the view options in `options`."""
    state_type: type[FrozenStruct] = get_step(step).import_module("tui.views.steps").State
    return state_type.from_dict(filter_option_values(state_type, _convert_options(step, options)))


def _get_model_file(lesson: Lesson, run: ComparisonRun) -> OutputFile:
    """Return the model file of `run`. Runs with equal `save_options` share one."""
    index = [other_run.save_options for other_run in lesson.runs.values()].index(run.save_options)
    return OutputFile(str(get_app_directory("cache") / f"{lesson.id}-{index}.tenfold"), force=True)


def _get_run_options(lesson: Lesson, run: ComparisonRun) -> dict[str, Any]:
    return run.options if run.save_options is None else run.options | {"model-file": _get_model_file(lesson, run).path}


def _build_default_state(source: str) -> SessionState:
    return SessionState("opened", make_default_study(source).replace(holdout_namespace=_HOLDOUT_NAMESPACE))


def _apply_options(state: SessionState, step: str, options: Mapping[str, Any]) -> SessionState:
    arguments = ParsedArguments(_convert_options(step, options), {})
    params = msgspec.to_builtins(filter_option_values(get_step(step).spec.Params, arguments.values))
    return state.replace(
        study=arguments.build_study(state.study.source, state.study),
        recipe=arguments.build_step_recipe([get_step(step)], state.recipe),
        params=state.params | {step: state.params.get(step, {}) | params},
    )


def _convert_options(step_name: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """Validate `options`, keyed by flag name, and return their typed values keyed by external name."""
    step = get_step(step_name)
    struct_types = (Recipe, Study, MemberOptions, step.import_module("tui.views.steps").State, step.spec.Params)
    option_by_flag = {
        option.flag.removeprefix("--"): option for struct_type in struct_types for option in get_options(struct_type)
    }
    values = {}
    for flag, value in options.items():
        if flag not in option_by_flag:
            raise make_unknown_name_error("option", flag, option_by_flag)
        values[option_by_flag[flag].name] = msgspec.convert(value, option_by_flag[flag].annotation)
    return values
