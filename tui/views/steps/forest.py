"""The view of the `forest` step."""

from engine.schema import formatting
from engine.schema.base import FrozenStruct
from engine.schema.protocol import StepResponse
from engine.schema.steps.forest import Result
from tui.views.blocks import Axis, Cell, Panel, Paragraph, Plot, Series, View
from tui.views.leaderboard import build_leaderboard_table, find_entry


class State(FrozenStruct, frozen=True):
    """View state. `selected_name` is the entry under the cursor; empty selects the default entry."""

    selected_name: str = ""


def build_view(response: StepResponse[Result], state: State) -> View:
    """Build the leaderboard and the out-of-bag error plot."""
    result = response.result
    models = result.models
    extra_columns: dict[str, list[Cell]] = {
        "train": [
            formatting.format_score(model.train_score, result.metric) if model.train_score else "" for model in models
        ],
        "gap": [
            ""
            if model.generalization_gap is None
            else formatting.format_metric_value(model.generalization_gap, result.metric)
            for model in models
        ],
        "fit": [
            formatting.format_duration(model.resource_usage.fit_seconds) if model.resource_usage else ""
            for model in models
        ],
    }
    cursor = models.index(find_entry(models, state.selected_name, result.recommended))
    table = build_leaderboard_table(models, result.metric, cursor, result.recommended, extra_columns)
    title = "Out-of-bag RMSE" if result.oob_metric == "rmse" else "Out-of-bag error"
    if result.oob_curve:
        tree_count, error = result.oob_curve[-1]
        title += f" {result.format_error(error)} at {formatting.format_count(tree_count, 'tree')}"
    return View(
        {
            "models": Panel(f"Single tree vs {result.tree_count:,} trees", [table]),
            "out_of_bag": Panel(title, [_build_out_of_bag_plot(result)]),
        }
    )


def _build_out_of_bag_plot(result: Result) -> Plot | Paragraph:
    if not result.oob_curve:
        return Paragraph(
            "No out-of-bag rows" + (": every tree uses all rows." if result.recommended else " yet."), "muted"
        )
    tree_counts, errors = zip(*result.oob_curve, strict=True)
    series = [Series("out-of-bag", tree_counts, errors, 0)]
    forest = next(model for model in result.models if model.name == "forest")
    if error := forest.metrics.get(result.oob_metric):
        name = f"cross-validated {result.format_error(error.value)}"
        series.insert(0, Series(name, [0, result.tree_count], [error.value] * 2, 1, "dotted"))
    y_axis = Axis("", unit="number" if result.oob_metric == "rmse" else "percent")
    return Plot(series, Axis("trees", 0, result.tree_count, unit="integer"), y_axis)
