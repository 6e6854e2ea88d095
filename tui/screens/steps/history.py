"""The screen of the `history` step."""

from engine import run_history
from engine.schema.step_registry import get_step
from engine.schema.steps.history import Result, ScoredRun
from tui import bindings
from tui.actions import export
from tui.cli.command_builder import build_run_command
from tui.screens.step_screen import StepScreen
from tui.views.blocks import clamp_index
from tui.views.steps.history import State, apply_edited_note, get_selected_index
from tui.widgets.dialogs import InputDialog
from tui.widgets.layout import vsplit


class Screen(StepScreen[Result, State]):
    """Lists the runs scored on this file, and restores one."""

    HELP = """Every recipe and column set that was cross-validated on this file is a run, whether in the app or on the
    command line. Each row says what changed from the run before it. ● marks the current run, and * a note.

    The effect is the verdict of a paired comparison with the run before: whether that change helped. The next columns
    give the paired difference from the reference run, which is the current one until you press c on another.

    Two runs are compared on the rows that both scored, so after a filter the difference is not that of the two scores.
    Runs with different targets, or on another version of the file, are not compared.

    The best of many tries has optimistic bias. Only the final test gives a score to report."""
    NARROW_PAGES = (vsplit("runs", "run", weights=(3, 2)),)
    BINDINGS = [
        *bindings.create_vertical_bindings("run", "Select a run"),
        bindings.create_binding("enter", "restore_run", "restore", "Go back to the study and the recipe of this run"),
        bindings.create_binding("c", "set_reference", "compare", "Compare every run with this one, or stop doing so"),
        bindings.create_binding("n", "edit_note", "note", "Edit the note of this run"),
        bindings.create_binding("y", "copy_command", "", "Show and copy the command that repeats this run"),
        bindings.create_binding("escape", "go_back", "back", "Back to the step"),
    ]

    def ensure_started(self) -> None:
        """Start the step even if its request is unchanged, because other steps and instances add runs."""
        is_stale = self.session.get_status(self.step.name) == "stale"
        self.state = State(is_interactive=True, selected_number=self.state.selected_number if is_stale else None)
        self.session.start_step(self.step.name)

    def move_cursor(self, result: Result, dx: int, dy: int) -> State:
        if not result.entries:
            return self.state
        index = clamp_index(get_selected_index(result, self.state) + dy, len(result.entries))
        return self.state.replace(selected_number=result.entries[index].run.number)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action in ("restore_run", "set_reference", "edit_note", "copy_command"):
            return bool(self.response and self.response.result.entries)
        return action != "show_run_history" and super().check_action(action, parameters)

    def action_restore_run(self) -> None:
        """Go back to the study and the recipe of this run."""
        run, state = self._get_selected_run(), self.session.state
        study = run.study.replace(source=state.study.source)
        if self.response and run.number == self.response.result.current_number:
            self.show_message(f"Run {run.number} is already the current run.", "accent")
            return
        self.update_session_state(
            state.with_study(study).replace(
                label=f"restored run {run.number}", study=study, recipe=run.recipe.replace(k=state.recipe.k)
            )
        )

    def action_set_reference(self) -> None:
        """Compare every run with this one, or stop doing so."""
        number = self._get_selected_run().number
        if number == self.params.reference_number:
            self.set_params("comparing with the current run", reference=None)
        else:
            self.set_params(f"comparing with run {number}", reference=number)

    def action_edit_note(self) -> None:
        """Edit the note of this run."""
        run = self._get_selected_run()

        def save_note(text: str) -> None:
            run_history.set_note(run, text.strip())
            self.set_state(edited_notes=self.state.edited_notes | {run.number: text.strip()})

        self.app.push_screen(InputDialog(f"Note on run {run.number}", "Reports include the note.", run.note, save_note))

    def action_copy_command(self) -> None:
        """Show and copy the command that repeats this run."""
        export.copy_command(self, build_run_command(self._get_selected_run()))

    def action_go_back(self) -> None:
        """Leave the zoomed view, or else the history."""
        if self.panel_grid.is_zoomed:
            super().action_go_back()
        else:
            self.tenfold_app.show_step(get_step(self.session.previous_step or "metrics"))

    def _get_selected_run(self) -> ScoredRun:
        assert self.response
        result = self.response.result
        return apply_edited_note(result.entries[get_selected_index(result, self.state)].run, self.state)
