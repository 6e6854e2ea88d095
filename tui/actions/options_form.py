"""The options form, which lists every command-line flag with its editable value."""

import os
import shlex
from collections.abc import Callable
from typing import Any

import msgspec

from engine.schema.exceptions import UsageError
from engine.schema.findings import SuggestedFix
from engine.schema.recipe import Recipe
from engine.schema.steps.base import Step
from engine.schema.study import Study
from tui.actions import derive_and_filter
from tui.actions.select_model_and_target import build_column_cells, select_model
from tui.options import Option, filter_option_values, get_options
from tui.protocols import StepController
from tui.views.blocks import Span
from tui.widgets.dialogs import InputDialog, MenuItems, SelectDialog
from tui.widgets.path_dialog import PathDialog


def show_options(screen: StepController, initial_option: str | None = None) -> None:
    """Open the options list, with the cursor on `initial_option` or on the option that an error suggests."""
    fields = _collect_options(screen)
    items: MenuItems[str] = []
    for name, (option, value) in fields.items():
        if not option.applies_to(screen.session.task) and value == option.default:
            continue  # An option that is set stays listed, so that it can be cleared.
        value_cell = Span(_format_value(option, value)[:24] or "–", "muted" if value == option.default else "accent")
        description = screen.tenfold_app.format_advice(option.description)
        items.append((name, [option.flag[2:], value_cell, Span(description, "muted")]))
    initial_option = initial_option or find_suggested_option(screen)
    screen.app.push_screen(
        SelectDialog("Options", items, lambda name: edit_option(screen, name), initial_option, wrap_column=2)
    )


def find_suggested_option(screen: StepController) -> str | None:
    """Return the name of the option that the current step's error suggests changing, or None."""
    run = screen.session.runs.get(screen.step.name)
    return run.failure.option if run and run.failure else None


def edit_option(screen: StepController, name: str, effective_value: Any = None) -> None:
    """Open the editor for option `name`. `effective_value` is the initial value if the option is unset."""
    option, value = _collect_options(screen)[name]
    value = value if effective_value is None else value or effective_value
    summary = screen.session.summary

    def apply_value(new_value: Any) -> None:
        if option.is_repeatable and not isinstance(new_value, list | tuple | dict):
            new_value = [item for item in value if item != new_value] if new_value in value else [*value, new_value]
        _set_option(screen, option, new_value)

    items: MenuItems[Any] = [(choice, [choice]) for choice in option.list_choices(screen.session.task)]
    if option.metavar == "COL" and summary:
        items = [(column.name, build_column_cells(column)) for column in summary.columns]
    if name == "model":
        select_model(screen)
    elif name == "derive":
        derive_and_filter.show_expressions(screen)
    elif name == "where":
        derive_and_filter.edit_filter(screen)
    elif option.is_boolean:
        apply_value(not value)
    elif items and not option.is_mapping:
        if option.is_repeatable:
            items = [(choice, [*cells, "✓" if choice in value else ""]) for choice, cells in items]
        elif option.default is None:
            items.insert(0, (None, [Span("(not set)", "accent")]))
        screen.app.push_screen(SelectDialog(option.description, items, apply_value, value))
    else:
        screen.app.push_screen(_build_input_dialog(option.flag[2:], option, value, apply_value))


def prompt_option_value(screen: StepController, name: str, title: str, on_submit: Callable[[Any], object]) -> None:
    """Prompt for a value of option `name`, validate it and pass it to `on_submit` without applying it."""
    screen.app.push_screen(_build_input_dialog(title, *_collect_options(screen)[name], on_submit))


def prompt_and_run_step(screen: StepController, step: Step, name: str, title: str) -> None:
    """Prompt for the parameter `name` of another `step`, starting from its last value, and then open that step."""
    option = next(option for option in get_options(step.spec.Params) if option.name == name)
    session = screen.session
    last_value = session.state.params.get(step.name, {}).get(name, option.default)

    def run_step(value: Any) -> None:
        if value != last_value:
            fix = SuggestedFix(f"{name} {_format_value(option, value)}", params={name: value})
            session.push_state(session.state.apply_fix(fix, step.name))
        screen.tenfold_app.show_step(step)

    screen.app.push_screen(_build_input_dialog(title, option, last_value, run_step))


def _build_input_dialog(title: str, option: Option, value: Any, on_submit: Callable[[Any], object]) -> InputDialog:
    multiple_hint = f" Separate multiple {option.metavar} values with spaces." if option.is_repeatable else ""
    hint = f"{option.description}.{multiple_hint} Leave it empty for the default."
    dialog_class = PathDialog if option.is_path else InputDialog
    return dialog_class(title, hint, _format_value(option, value), lambda text: on_submit(_parse_value(option, text)))


def _collect_options(screen: StepController) -> dict[str, tuple[Option, Any]]:
    """Map each option name to (option, current value), with the step's own options first."""
    fields: dict[str, tuple[Option, Any]] = {}
    for owner in (screen.params, screen.state, screen.session.study, screen.session.recipe):
        values = owner.to_dict()
        for option in get_options(type(owner)):
            fields.setdefault(option.name, (option, values[option.name]))
    return fields


def _format_value(option: Option, value: Any) -> str:
    if isinstance(value, float):
        return str(value).removesuffix(".0")
    return shlex.join(option.format_value(value)) if option.is_repeatable else "".join(option.format_value(value))


def _parse_value(option: Option, text: str) -> Any:
    if not text.strip():
        return option.default
    if option.is_path:
        text = os.path.expanduser(text.strip())  # noqa: PTH111 (pathlib can raise)
    try:
        return option.parse(shlex.split(text) if option.is_repeatable else [text.strip()])
    except ValueError as error:
        raise UsageError(f"{error}.") from None


def _set_option(screen: StepController, option: Option, value: Any) -> None:
    changes = {option.name: msgspec.to_builtins(value)}
    screen.set_state_values(filter_option_values(type(screen.state), {option.name: value}))
    study, recipe, params = (filter_option_values(owner, changes) for owner in (Study, Recipe, screen.step.spec.Params))
    if params and option.name not in screen.step.recipe_options:  # `param` of an Explore step is not the classifier's.
        recipe = {}
    if recipe.get("param"):  # Without a model, the parameters could select another default than the one in view.
        recipe["model"] = screen.session.recipe.model
    screen.apply_fix(
        SuggestedFix(f"{option.flag[2:]} {_format_value(option, value) or 'not set'}", study, recipe, params)
    )
