"""The view of the `train` step."""

from engine.schema import formatting
from engine.schema.base import FrozenStruct
from engine.schema.protocol import StepResponse
from engine.schema.steps.train import Result
from tui.views.blocks import Bar, Cell, Panel, Table, View
from tui.views.steps.final import build_score_panels
from tui.views.steps.improve import build_improvement_panels


class State(FrozenStruct, frozen=True):
    """View state. `decisions_printed` omits the stages that were already printed as progress."""

    decisions_printed: bool = False


def build_view(response: StepResponse[Result], state: State) -> View:
    """Build the search and test panels of a supervised model, or the cluster sizes of an unsupervised model."""
    result, panels = response.result, dict[str, Panel]()
    if result.improvement:
        panels = build_improvement_panels(result.improvement)
        if state.decisions_printed:
            del panels["decisions"]
    if result.test:
        panels |= build_score_panels(result.test, response.study)
    if total := sum(cluster.size for cluster in result.clusters):
        rows: list[list[Cell]] = [
            [
                cluster.name,
                f"{cluster.size:,}",
                formatting.format_percent(cluster.size / total),
                Bar(cluster.size / total, index),
            ]
            for index, cluster in enumerate(result.clusters)
        ]
        panels["sizes"] = Panel("Training rows", [Table([], rows, align="<>>")])
    return View(panels)
