"""The view of the `select` step."""

import math

from engine.schema import formatting
from engine.schema.base import FrozenStruct
from engine.schema.metrics import METRICS
from engine.schema.protocol import StepResponse
from engine.schema.steps.select import FeatureSubset, Result
from tui.views.blocks import Axis, Bar, Cell, ColorRole, Marker, Panel, Plot, Series, Span, Table, View, clamp_index
from tui.views.leaderboard import RECOMMENDED_GLYPH
from tui.views.scores import build_score_cells

_VERDICT_COLORS: dict[str, ColorRole] = {"best": "good", "tie": "plain"}
_SCROLL_THRESHOLD = 12  # For larger subsets, the ranking scrolls to the last selected feature.


class State(FrozenStruct, frozen=True):
    """View state: the selected feature subset."""

    subset_index: int | None = None  # Index into `Result.subsets`. None selects the recommended subset.


def get_selected_index(result: Result, state: State) -> int:
    """Return the index of the selected subset in `result.subsets`."""
    return (
        result.recommended_index if state.subset_index is None else clamp_index(state.subset_index, len(result.subsets))
    )


def build_view(response: StepResponse[Result], state: State) -> View:
    """Build the score plot, feature ranking, before-and-after and subset panels."""
    result, index = response.result, get_selected_index(response.result, state)
    subset, title = result.subsets[index], METRICS[result.metric].title
    verdict = f" · {subset.difference_from_all.verdict}" if subset.difference_from_all else ""
    fraction_header = "impurity" if response.params.get("rank_by") == "impurity" else "fraction"
    return View(
        {
            "curve": Panel(f"{title} by number of features", [_build_score_plot(result, subset)]),
            "columns": Panel(
                f"Keep {subset.size:,} of {len(result.ranking):,}",
                [_build_ranking_table(result, subset, fraction_header)],
            ),
            "change": Panel(f"Before and after{verdict}", [_build_before_after_table(result, subset)]),
            "subsets": Panel("Feature subsets", [_build_subsets_table(response, index)]),
        }
    )


def _build_score_plot(result: Result, selected: FeatureSubset) -> Plot:
    """Plot score against subset size, on a log scale because the sizes grow geometrically."""
    subsets = [subset for subset in result.subsets if not subset.is_from_importance_threshold]
    x, scores = [math.log(subset.size) for subset in subsets], [subset.score for subset in subsets]
    series = Series(
        "",
        x,
        [score.value for score in scores],
        low=[score.low for score in scores],
        high=[score.high for score in scores],
    )
    marker = Marker(
        math.log(selected.size), selected.score.value, formatting.format_score(selected.score, result.metric)
    )
    ticks = [(math.log(size), f"{size:,}") for size in sorted({subset.size for subset in result.subsets})]
    return Plot([series], Axis("features", ticks[0][0] - 0.05, ticks[-1][0] + 0.05, ticks), Axis(), [marker])


def _build_ranking_table(result: Result, subset: FeatureSubset, fraction_header: str) -> Table:
    max_fraction = result.ranking[0].importance_fraction or 1
    rows: list[list[Cell]] = []
    for rank, (column, fold_count) in enumerate(zip(result.ranking, subset.fold_selection_counts, strict=True)):
        color: ColorRole = "plain" if rank < subset.size else "muted"
        cells = (
            column.name,
            formatting.format_percent(column.importance_fraction),
            f"{fold_count}/{result.fold_count}",
        )
        name, fraction_cell, folds_cell = (Span(text, color) for text in cells)
        check_mark = Span("✓" if rank < subset.size else "", "good")
        rows.append(
            [
                check_mark,
                name,
                fraction_cell,
                Bar(column.importance_fraction / max_fraction, 0 if rank < subset.size else "muted"),
                folds_cell,
            ]
        )
    cursor = subset.size - 1 if subset.size > _SCROLL_THRESHOLD else None
    return Table(["", "", fraction_header, "", "folds"], rows, "<<><>", optional_columns=[3, 4], cursor=cursor)


def _build_before_after_table(result: Result, subset: FeatureSubset) -> Table:
    def build_row(name: str, row_subset: FeatureSubset) -> list[Cell]:
        return [
            name,
            *build_score_cells(row_subset.score, result.metric),
            formatting.format_duration(row_subset.fit_seconds),
            formatting.format_duration(row_subset.predict_seconds),
        ]

    full_set = result.subsets[-1]
    rows = [build_row(f"all {full_set.size:,}", full_set), build_row(f"top {subset.size:,}", subset)]
    return Table(["", METRICS[result.metric].title, "", "fit", "predict"], rows, "<>>>>", optional_columns=[2])


def _build_subsets_table(response: StepResponse[Result], selected_index: int) -> Table:
    result, rule = response.result, f"importance ≥ {100 * response.params['least_share']:g}%"
    rows: list[list[Cell]] = []
    for subset_index, subset in enumerate(result.subsets):
        verdict = subset.difference_from_best.verdict if subset.difference_from_best else "best"
        verdict_cell = Span(verdict, _VERDICT_COLORS.get(verdict, "muted"))
        note = RECOMMENDED_GLYPH if subset_index == result.recommended_index else ""
        if subset.is_from_importance_threshold:
            criterion = rule
        elif subset is result.subsets[-1]:
            criterion = "all"
        else:
            criterion = "top"
        rows.append(
            [
                Span(criterion, "muted"),
                f"{subset.size:,}",
                *build_score_cells(subset.score, result.metric),
                verdict_cell,
                Span(note, "accent"),
            ]
        )
    return Table(
        ["", "features", METRICS[result.metric].title, "", "", ""],
        rows,
        "<>>><<",
        optional_columns=[3],
        cursor=selected_index,
    )
