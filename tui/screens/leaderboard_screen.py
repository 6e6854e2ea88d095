"""The base screen of steps whose result is a leaderboard. The cursor is stored as an entry name."""

from collections.abc import Sequence
from typing import Any

from engine.schema.base import FrozenStruct
from engine.schema.leaderboard import LeaderboardEntry
from engine.schema.protocol import StepResponse
from engine.schema.recipe import Recipe
from tui import bindings
from tui.screens.step_screen import StepScreen
from tui.views.blocks import clamp_index
from tui.views.leaderboard import find_entry


class LeaderboardScreen[R, S: FrozenStruct](StepScreen[R, S]):
    """A step screen whose result has `models` and `recommended`, and whose state has `selected_name`."""

    BINDINGS = [*bindings.create_vertical_bindings("select", "Select an entry")]

    def list_entries(self, result: Any) -> Sequence[LeaderboardEntry]:
        """Return the entries in display order."""
        models: Sequence[LeaderboardEntry] = result.models
        return models

    def get_selected_entry(self, result: Any) -> LeaderboardEntry:
        """Return the entry under the cursor, by default the recommended one."""
        state: Any = self.state
        models: Sequence[LeaderboardEntry] = result.models
        return find_entry(models, state.selected_name, result.recommended)

    def move_cursor(self, result: R, dx: int, dy: int) -> S:
        entries = self.list_entries(result)
        return self.state.replace(
            selected_name=entries[clamp_index(entries.index(self.get_selected_entry(result)) + dy, len(entries))].name
        )

    def get_recipe_to_adopt(self, response: StepResponse[R]) -> Recipe | None:
        selected = self.get_selected_entry(response.result)
        return selected.recipe if selected.metrics else None
