"""The view of the `ensemble` step."""

import statistics
from collections.abc import Sequence

from engine.models.registry import FAMILIES
from engine.schema import formatting
from engine.schema.base import FrozenStruct
from engine.schema.ensemble_methods import BAGGING, ENSEMBLE_METHODS
from engine.schema.leaderboard import LeaderboardEntry
from engine.schema.metrics import METRICS, MetricName
from engine.schema.protocol import StepResponse
from engine.schema.steps.ensemble import BaggingResult, Member, Result
from tui.views.blocks import Axis, Block, Cell, ColorRole, HeatMap, Panel, Paragraph, Plot, Series, Span, Table, View
from tui.views.leaderboard import build_leaderboard_table, find_entry, format_prediction_time

MEMBER_KEYS = "1234567890-"  # The keyboard's number row. Any further model is toggled in the list that + opens.


class State(FrozenStruct, frozen=True):
    """View state. `selected_name` is the entry under the cursor; empty selects the default entry."""

    selected_name: str = ""


def list_member_candidates(result: Result) -> list[str]:
    """Return the names of the models that the number keys toggle."""
    problem_type = METRICS[result.metric].problem_type
    family_names = [
        name for name, family in FAMILIES.items() if problem_type in family.estimators and not family.is_baseline
    ]
    return list(dict.fromkeys([*family_names, *(member.name for member in result.members)]))


def build_view(response: StepResponse[Result], state: State) -> View:
    """Build the leaderboard, member, error diversity and bagging panels."""
    result = response.result
    cursor = result.models.index(find_entry(result.models, state.selected_name, result.recommended))
    is_regression = response.study.task == "regression"
    second_metric: MetricName = "r2" if is_regression else "accuracy"
    extra_columns = {
        "predict": list(map(format_prediction_time, result.models)),
        METRICS[second_metric].title: [
            formatting.format_score(model.metrics[second_metric]) if model.metrics else "" for model in result.models
        ],
    }
    table = build_leaderboard_table(result.models, result.metric, cursor, result.recommended, extra_columns)
    blocks: list[Block] = [table, _describe_entry(result.models[cursor], result)]
    if prediction_time := format_prediction_time(result.models[cursor]):  # A narrow table omits that column.
        blocks.append(Paragraph(f"Prediction time: {prediction_time} per row.", "muted"))
    panels = {
        "models": Panel("Ensembles and single models", blocks),
        "members": Panel("Members", [_build_members_table(result), *_describe_joint_error_rate(result)]),
        "errors": Panel(
            "Residual correlation" if is_regression else "Error overlap",
            [_build_similarity_heat_map(result, is_regression)],
        ),
    }
    if result.bagging:
        title = METRICS[result.metric].title
        panels["bagging"] = Panel(
            f"Bagging {result.bagging.model} · {title} by size", [_build_bagging_plot(result.bagging)]
        )
        panels["folds"] = Panel(
            f"{title[0].upper()}{title[1:]} across folds", [_build_fold_statistics_table(result.bagging, result.metric)]
        )
    elif bagging_entry := next((entry for entry in result.models if entry.name == BAGGING.name), None):
        panels["bagging"] = Panel("Bagging", [Paragraph(bagging_entry.unscored_reason or "Fitting…", "muted")])
    return View(panels)


def _describe_entry(entry: LeaderboardEntry, result: Result) -> Paragraph:
    if entry.unscored_reason:
        return Paragraph(entry.unscored_reason, "warning")
    if method := ENSEMBLE_METHODS.get(entry.name):
        is_cross_fitted = method.learns_weights and "weights" in entry.recipe.params
        suffix = " Each fold is scored with the other folds' weights." if is_cross_fitted else ""
        return Paragraph(f"{method.get_description(METRICS[result.metric].problem_type)}.{suffix}", "muted")
    family = FAMILIES.get(entry.recipe.describe())
    return Paragraph(f"{family.description}." if family else entry.recipe.describe(), "muted")


def _build_members_table(result: Result) -> Table:
    members_by_name = {member.name: member for member in result.members}

    def build_row(index: int, name: str) -> list[Cell]:
        key = Span(MEMBER_KEYS[index : index + 1] or "+", "accent")
        if name not in members_by_name:
            return [key, Span(f"○ {name}", "muted")]
        member = members_by_name[name]
        weight = "" if member.weight is None else formatting.format_percent(member.weight)
        return [key, Span(f"● {name}", bold=True), weight, _build_contribution_cell(member, result.metric)]

    rows = [build_row(index, name) for index, name in enumerate(list_member_candidates(result))]
    return Table(["", "", "weight", "gain"], rows, "><>>")


def _build_contribution_cell(member: Member, metric: MetricName) -> Cell:
    if member.contribution is None:
        return ""
    colors: dict[str, ColorRole] = {"better": "good", "tie": "muted", "worse": "bad"}
    text = formatting.format_score(member.contribution.difference, metric)
    return Span(text if text.startswith("-") else f"+{text}", colors[member.contribution.verdict])


def _describe_joint_error_rate(result: Result) -> list[Paragraph]:
    text = (
        f"All misclassify {formatting.format_percent(result.joint_error_rate)} of rows; "
        f"if independent, {formatting.format_percent(result.independent_joint_error_rate)}."
    )
    return [] if result.joint_error_rate is None else [Paragraph(text, "muted")]


def _build_similarity_heat_map(result: Result, is_regression: bool) -> HeatMap | Paragraph:
    fitted_indices = [index for index, member in enumerate(result.members) if member.similarities]
    if len(fitted_indices) < 2:
        return Paragraph("Comparing errors needs at least 2 fitted members.", "muted")

    def build_cell(row: int, column: int) -> tuple[Span, float]:
        if row == column:
            return Span("·", "muted"), 0
        if (similarity := result.members[row].similarities[column]) is None:
            return Span("n/a", "warning"), 0
        text = f"{similarity:z.2f}" if is_regression else formatting.format_percent(similarity)
        return Span(text, "warning"), max(similarity, 0)

    members = [result.members[index] for index in fitted_indices]
    names = [member.name for member in members]
    cells = [[build_cell(row, column) for column in fitted_indices] for row in fitted_indices]
    if is_regression:
        return HeatMap("", names, names, cells)
    rows = [f"{member.name} {formatting.format_percent(member.error_rate)}" for member in members]
    return HeatMap("error rate", rows, names, cells)


def _build_bagging_plot(bagging: BaggingResult) -> Plot | Paragraph:
    score_by_size = {
        count: score for count, score in zip(bagging.estimator_counts, bagging.scores, strict=True) if score
    }
    if not score_by_size:
        return Paragraph("The metric is undefined for the bagged model.", "muted")
    scores = score_by_size.values()
    low, high = [score.low for score in scores], [score.high for score in scores]
    series = [Series("bagged", list(score_by_size), [score.value for score in scores], low=low, high=high)]
    if bagging.single_score:
        x_range = [bagging.estimator_counts[0], bagging.estimator_counts[-1]]
        series.append(Series(f"one {bagging.model}", x_range, [bagging.single_score.value] * 2, 1, "dotted"))
    return Plot(series, Axis("members", unit="integer"), Axis())


def _build_fold_statistics_table(bagging: BaggingResult, metric: MetricName) -> Table | Paragraph:
    if len(bagging.single_fold_scores) < 2:
        return Paragraph("A standard deviation needs at least 2 scored folds.", "muted")

    def build_row(name: str, scores: Sequence[float]) -> list[Cell]:
        values = (statistics.mean(scores), statistics.stdev(scores), min(scores), max(scores))
        return [name, *(formatting.format_metric_value(value, metric, values[0]) for value in values)]

    rows = [
        build_row(f"one {bagging.model}", bagging.single_fold_scores),
        build_row("bagged", bagging.bagged_fold_scores),
    ]
    return Table(["", "mean", "SD", "min", "max"], rows, "<>>>>", optional_columns=[4, 3])
