"""Non-interactive views for plain text and reports."""

from typing import Any

from engine.schema.base import FrozenStruct
from engine.schema.protocol import StepResponse
from engine.schema.step_registry import get_step
from tui.views.blocks import HeatMap, Panel, Table, View


def build_static_view(response: StepResponse[Any], state: FrozenStruct) -> View:
    """Return the view without cursors, plus the distinct panels of the view module's extra states (one per cluster)."""
    step = get_step(response.step)
    view_module = step.import_module("tui.views.steps")
    initial_view: View = view_module.build_view(response, state)
    variants_by_name = {name: [_remove_cursors(panel)] for name, panel in initial_view.panels.items()}
    extra_states = view_module.iter_static_states(response, state) if step.repeated_panels else ()
    for extra_state in extra_states:
        for name, panel in view_module.build_view(response, extra_state).panels.items():
            if name in step.repeated_panels and _remove_cursors(panel) not in variants_by_name.setdefault(name, []):
                variants_by_name[name].append(_remove_cursors(panel))
    numbered_panels = (
        (f"{name}{index or ''}", panel)
        for name, panels in variants_by_name.items()
        for index, panel in enumerate(panels)
    )
    return initial_view.replace(panels=dict(numbered_panels))


def _remove_cursors(panel: Panel) -> Panel:
    blocks = [block.replace(cursor=None) if isinstance(block, Table | HeatMap) else block for block in panel.blocks]
    return panel.replace(blocks=blocks)
