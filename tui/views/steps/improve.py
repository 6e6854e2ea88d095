"""The view of the `improve` step."""

from engine.schema import formatting
from engine.schema.base import FrozenStruct
from engine.schema.metrics import METRICS, MetricName
from engine.schema.protocol import StepResponse
from engine.schema.steps.improve import Result, StageResult, StageStatus
from tui.views.blocks import Cell, ColorRole, Panel, Paragraph, Span, Table, View
from tui.views.leaderboard import build_leaderboard_table

_STAGE_STATUS_ICONS: dict[StageStatus, tuple[str, ColorRole]] = {
    "waiting": (" ", "muted"),
    "running": ("◐", "accent"),
    "changed": ("✓", "good"),
    "kept": ("=", "plain"),
    "skipped": ("–", "muted"),
}


class State(FrozenStruct, frozen=True):
    """View state. This view has none."""


def build_view(response: StepResponse[Result], state: State) -> View:
    """Build the improvement panels, with the best recipe below the stages."""
    panels, recipe = build_improvement_panels(response.result), response.result.recipe
    if recipe:
        decisions = panels["decisions"]
        panels["decisions"] = decisions.replace(
            blocks=[*decisions.blocks, Paragraph(recipe.describe(), "accent", bold=True)]
        )
    return View(panels)


def build_improvement_panels(result: Result) -> dict[str, Panel]:
    """Build the table of search stages and, once there is a recipe, the leaderboard."""
    rows = [_build_decision_row(decision, result.metric) for decision in result.stages]
    score_text = formatting.format_score_with_interval(result.score, result.metric)
    title = f"{METRICS[result.metric].title} {score_text} in cross-validation"
    panels = {
        "decisions": Panel(
            title if result.score else "Decisions",
            [Table([], rows, align="<<<>>", wrap_column=2, optional_columns=[4])],
        )
    }
    if result.recipe:
        panels["models"] = Panel(
            "Models", [build_leaderboard_table(result.models, result.metric, recommended=result.recommended)]
        )
    return panels


def _build_decision_row(decision: StageResult, metric: MetricName) -> list[Cell]:
    icon, icon_color = _STAGE_STATUS_ICONS[decision.status]
    text_color: ColorRole = "muted" if decision.status in ("waiting", "skipped") else "plain"
    score = formatting.format_score(decision.score, metric) if decision.status == "changed" else ""
    elapsed_text = f"{decision.seconds:.1f} s" if decision.seconds >= 0.05 else ""
    return [
        Span(icon, icon_color),
        Span(decision.stage, text_color, bold=True),
        Span(decision.text, text_color),
        score,
        Span(elapsed_text, "muted"),
    ]
