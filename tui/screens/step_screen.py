"""The base class of step screens. A subclass adds layouts, bindings and help text; the view supplies the content."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from textual.binding import Binding

from engine.schema.base import FrozenStruct
from engine.schema.findings import PREVIEW_CODE, SuggestedFix
from engine.schema.protocol import StepRequest, StepResponse
from engine.schema.recipe import Recipe
from engine.schema.step_registry import EXPLORE_SECTION, get_step, list_steps
from tui import bindings
from tui.actions import command_palette, derive_and_filter, export, options_form, report, select_model_and_target
from tui.history import SessionState
from tui.screens.guide import ExplanationScreen
from tui.screens.row_browser import RowBrowserScreen
from tui.screens.step_view_screen import StepViewScreen


class StepScreen[R, S: FrozenStruct](StepViewScreen[R, S]):
    """The screen of a step with result type `R` and view-state type `S`.

    A view-state field whose default is None overrides the recipe or parameter field of the same name.
    The overridden values are the ones that `a` adopts, `y` copies, `e` exports and Enter opens.
    """

    BINDINGS = [*bindings.STEP_BINDINGS]

    # Hooks for subclasses to override.

    def move_cursor(self, result: R, dx: int, dy: int) -> S:
        """Return the view state after moving the cursor by (`dx`, `dy`)."""
        self.show_message("This step has no cursor, and the focused panel has nothing to scroll.", "warning")
        return self.state

    def get_recipe_to_adopt(self, response: StepResponse[R]) -> Recipe | None:
        """Return the recipe that `a` would adopt, or None."""
        return response.recipe.with_values(self._get_view_overrides(Recipe))

    def ensure_started(self) -> None:
        """Start the step unless its run is up to date. Called when the screen opens or the session state changes."""
        if self.session.get_status(self.step.name) in (None, "stale"):
            self.state = self.state.with_values(
                dict.fromkeys(self._get_view_overrides(Recipe) | self._get_view_overrides(self.step.spec.Params))
            )
            self.session.start_step(self.step.name)

    # Helpers for subclasses.

    @property
    def params(self) -> Any:
        """The step's current `Params`."""
        return msgspec.convert(self.session.build_request(self.step.name).params, self.step.spec.Params)

    def get_displayed_request(self) -> StepRequest:
        """Return the step's request with the view overrides applied."""
        request = self.session.build_request(self.step.name)
        recipe = request.recipe.with_values(self._get_view_overrides(Recipe))
        return request.replace(recipe=recipe, params=request.params | self._get_view_overrides(self.step.spec.Params))

    def set_state(self, **changes: Any) -> None:
        """Replace the view-state fields in `changes`, keyed by Python name, and repaint."""
        self.state = self.state.replace(**changes)
        self.repaint()

    def set_state_values(self, values: Mapping[str, Any]) -> None:
        """Replace the state fields in `values`, keyed by external name, and repaint."""
        self.state = self.state.with_values(values)
        self.repaint()

    def set_params(self, label: str, **changes: Any) -> None:
        """Change the step's parameters. The keywords of `changes` are external names."""
        self.apply_fix(SuggestedFix(label, params=changes))

    def apply_fix(self, fix: SuggestedFix) -> None:
        """Apply the study, recipe and parameter changes of `fix`, and discard the view overrides that it replaces."""
        overrides = self._get_view_overrides(Recipe) | self._get_view_overrides(self.step.spec.Params)
        self.set_state_values(dict.fromkeys(overrides.keys() & (fix.recipe | fix.params).keys()))
        self.update_session_state(self.session.state.apply_fix(fix, self.step.name))

    def update_session_state(self, new_state: SessionState) -> None:
        """Push `new_state` onto the undo history and restart the step, unless nothing changed."""
        old_state = self.session.state
        if self.session.push_state(new_state):
            message = f"{new_state.label[:1].upper()}{new_state.label[1:]}."
            was_reset = old_state.recipe.threshold is not None and new_state.recipe.threshold is None
            if was_reset and new_state.recipe.cost_ratio is None:
                message += " The threshold is reset."
            self._handle_state_change(f"{message} Press u to undo.")

    def open_rows(self, title: str, row_selector: Sequence[int] = ()) -> None:
        """Open the row browser on the rows that the step returns for `row_selector`."""
        self.app.push_screen(RowBrowserScreen(title, self.get_displayed_request(), list(row_selector)))

    def list_active_bindings(self) -> list[Binding]:
        """Return the enabled bindings. A lesson's come first, so that a narrow footer keeps them."""
        return sorted(super().list_active_bindings(), key=lambda binding: binding not in bindings.LESSON_BINDINGS)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        """Return whether `action` is enabled."""
        response = self.response
        if action == "adopt":
            return response is not None and self.get_recipe_to_adopt(response) not in (None, response.recipe)
        if action in ("cycle_panel", "toggle_zoom"):
            return self.panel_grid.is_zoomed or len(self.get_view().panels) > 1
        if action in ("show_explanation", "cycle_lesson"):
            return self.lesson_session is not None
        if action == "select_target":  # Without a summary, the data step can only replace a target that it failed on.
            has_failed = self.session.study.target is not None and self.session.get_status("data") == "failed"
            return self.session.summary is not None or self.step.name != "data" or has_failed
        if action == "apply_fix":
            return any(finding.recommended_fix for finding in self.get_findings())
        has_non_preview_response = response is not None and all(
            finding.code != PREVIEW_CODE for finding in response.findings
        )
        return {
            "cancel": self.session.get_status(self.step.name) == "running" or bool(self.session.report_cancel_event),
            "undo": len(self.session.history) > 1,
            "select_model": self.step.is_supervised and not self.session.study.has_external_predictions,
            "improve_recipe": self.session.study.target is not None and not self.session.study.has_external_predictions,
            "show_run_history": self.session.study.target is not None
            and not (self.session.study.has_external_predictions or self.lesson_session),
            "show_findings": response is not None and bool(self.get_findings(include_dismissed=True)),
            "select_positive_class": bool(self.session.summary and self.session.summary.classes),
            "switch_task": select_model_and_target.can_switch_task(self.session, self.session.study.target),
            "write_report": response is not None and (self.step.section == EXPLORE_SECTION or self.step.is_supervised),
            "open": has_non_preview_response,
            "export": has_non_preview_response,
        }.get(action, True)

    def action_move(self, dx: int, dy: int) -> None:
        """Scroll the focused panel if it overflows; otherwise move the cursor by (`dx`, `dy`)."""
        if not (dy and self.panel_grid.scroll_panel(dy)) and self.response:
            self.state = self.move_cursor(self.response.result, dx, dy)
        self.repaint()

    def action_adopt(self) -> None:
        """Adopt the selection into the recipe."""
        if self.response and (adopted := self.get_recipe_to_adopt(self.response)):
            session_state = self.session.state
            recipe = (
                adopted.replace(k=session_state.recipe.k)
                if self.step.is_supervised
                else session_state.recipe.replace(k=adopted.k)
            )
            description = recipe.describe() if self.step.is_supervised else f"k = {recipe.k}"
            self.update_session_state(session_state.replace(label=f"adopted {description}", recipe=recipe))

    def action_apply_fix(self) -> None:
        """Apply the first suggested fix."""
        self.apply_fix(next(finding.recommended_fix for finding in self.get_findings() if finding.recommended_fix))

    def action_undo(self) -> None:
        """Undo the last change."""
        self._handle_state_change(f"Undone: {self.session.undo()}.")

    def action_cancel(self) -> None:
        """Cancel the report that is being written, or else this step."""
        if cancel_event := self.session.report_cancel_event:
            cancel_event.set()
        else:
            self.session.stop_step(self.step.name)
        self.repaint()

    def action_rerun(self) -> None:
        """Reload the file and rerun."""
        self.session.start_step(self.step.name, reread=True)
        self.repaint()

    def action_cycle_step(self, direction: int) -> None:
        """Go to the next or previous step."""
        steps = list_steps(self.session.task)
        has_no_target = self.session.summary is not None and self.session.study.target is None
        if has_no_target:  # The model that `predict` needs can then come only from the Explore steps.
            steps.sort(key=lambda step: step.name == "predict")
        if self.step not in steps:  # An unlisted step follows the others of its section.
            section_indices = [index for index, step in enumerate(steps) if step.section == self.step.section]
            steps.insert(section_indices[-1] + 1, self.step)
        step_index = steps.index(self.step)
        following_steps = (steps[(step_index + direction * offset) % len(steps)] for offset in range(1, len(steps) + 1))
        self.tenfold_app.show_step(next(step for step in following_steps if not (has_no_target and step.is_supervised)))

    def action_cycle_panel(self, direction: int) -> None:
        """Focus the next panel."""
        self.panel_grid.cycle_focus(direction)
        self.repaint()

    def action_toggle_zoom(self) -> None:
        """Toggle full-screen zoom of the focused panel."""
        self.panel_grid.is_zoomed = not self.panel_grid.is_zoomed
        self.repaint()

    def action_go_back(self) -> None:
        """Leave the zoomed view, or else the lesson."""
        if self.panel_grid.is_zoomed:
            self.action_toggle_zoom()
        elif self.lesson_session:
            self.action_show_guide()

    def action_show_explanation(self) -> None:
        """Show the lesson's explanation and checks."""
        if self.lesson_session:
            self.app.push_screen(ExplanationScreen(self.lesson_session))

    def action_show_findings(self) -> None:
        """List all findings and their suggested fixes."""
        command_palette.show_findings(self)

    def action_show_palette(self) -> None:
        """Find a step, action, term, model or lesson."""
        command_palette.show_palette(self)

    def action_show_options(self) -> None:
        """Edit the options of this step, the study and the recipe."""
        options_form.show_options(self)

    def action_derive_and_filter(self) -> None:
        """Edit the derived columns and the row filter."""
        derive_and_filter.show_expressions(self)

    def action_edit_option(self, name: str) -> None:
        """Open the editor for the option with external name `name`."""
        options_form.edit_option(self, name)

    def action_select_model(self) -> None:
        """Select the model."""
        select_model_and_target.select_model(self)

    def action_improve_recipe(self) -> None:
        """Improve the recipe automatically, within a time budget."""
        options_form.prompt_and_run_step(self, get_step("improve"), "budget", "Improve automatically")

    def action_show_run_history(self) -> None:
        """Compare every recipe and column set scored on this file."""
        self.tenfold_app.show_step(get_step("history"))

    def action_select_target(self) -> None:
        """Select the target."""
        select_model_and_target.select_target(self)

    def action_select_positive_class(self) -> None:
        """Select the positive class."""
        select_model_and_target.select_positive_class(self)

    def action_switch_task(self) -> None:
        """Switch between classification and regression."""
        select_model_and_target.switch_task(self)

    def action_export(self) -> None:
        """Export rows, the recipe or this result."""
        export.select_export(self)

    def action_write_report(self) -> None:
        """Write a report, as .html, .md or .json."""
        if self._report_requires_final_test():
            self.tenfold_app.show_step(get_step("final"))
            self.tenfold_app.show_message("A report ends with the final test. Once that is done, press R here.")
        else:
            report.prompt_report(self)

    def action_copy_command(self) -> None:
        """Show and copy the equivalent command."""
        export.show_command(self)

    def _handle_state_change(self, message: str) -> None:
        """Restart this step, or leave it if it does not apply to the new task, and show `message`."""
        if self.step.applies_to(self.session.task):
            self.ensure_started()
            self.show_message(message)
        else:
            self.tenfold_app.show_step(self.step)
            self.tenfold_app.show_message(message)

    def _report_requires_final_test(self) -> bool:
        """Return whether a report from this step would evaluate the holdout, which only the final test may do."""
        return self.step.is_supervised and self.step.name != "final" and not self.session.study.has_external_predictions

    def _get_view_overrides(self, struct_type: type[FrozenStruct]) -> dict[str, Any]:
        defaults, values = type(self.state)().to_dict(), self.state.to_dict()
        override_names = (name for name in struct_type.get_external_names() if defaults.get(name, "") is None)
        return {name: value for name in override_names if (value := values[name]) is not None}
