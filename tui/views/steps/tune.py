"""The view of the `tune` step."""

from itertools import combinations
from typing import Annotated

import msgspec

from engine.models.search_parameters import format_hyperparameters, format_param_value
from engine.schema import formatting
from engine.schema.base import FrozenStruct, declare_option
from engine.schema.metrics import METRICS
from engine.schema.protocol import StepResponse
from engine.schema.steps.tune import Candidate, Result
from tui.views.blocks import Cell, ColorRole, HeatMap, Panel, Span, Table, View, clamp_index
from tui.views.scores import build_error_bars, build_score_cells


class State(FrozenStruct, frozen=True):
    """View state: the number of candidates listed, the selected candidate and the heat map's axes."""

    top_n: Annotated[int, declare_option("Number of candidates to list", ge=1)] = msgspec.field(default=10, name="top")
    cursor: int = 0
    pair_index: int = 0  # Index into `list_parameter_pairs`, modulo its length.


def get_selected_candidate(result: Result, state: State) -> Candidate:
    """Return the candidate under the cursor."""
    return result.candidates[clamp_index(state.cursor, len(result.candidates))]


def list_parameter_pairs(result: Result) -> list[tuple[str, str]]:
    """Return all pairs of parameter names, those with the largest effect first."""
    return list(combinations([effect.name for effect in result.effects], 2))


def build_view(response: StepResponse[Result], state: State) -> View:
    """Build the candidate, gain, heat map, effect and failure panels."""
    result = response.result
    selected, title = get_selected_candidate(result, state), METRICS[result.metric].title
    progress_suffix = (
        f" · {result.evaluated_count:,} of {result.planned_count:,} evaluated"
        if result.evaluated_count < result.planned_count
        else ""
    )
    candidates_table = _build_candidates_table(result, state)
    panels = {
        "candidates": Panel(
            f"Top {len(candidates_table.rows):,} of {len(result.candidates):,}{progress_suffix} · optimistic",
            [candidates_table],
        )
    }
    if result.defaults:
        panels["gain"] = _build_gain_panel(result, result.defaults)
    if parameter_pairs := list_parameter_pairs(result):
        row_parameter, column_parameter = sorted(
            parameter_pairs[state.pair_index % len(parameter_pairs)], key=lambda name: -len(result.grid[name])
        )
        panels["heat_map"] = Panel(
            f"{row_parameter}↓ {column_parameter}→",
            [_build_heat_map(result, selected, row_parameter, column_parameter)],
        )
    if result.effects:
        panels["effects"] = Panel(f"Each parameter's effect on {title}", [_build_effects_table(result, selected)])
    if result.failed:
        rows: list[list[Cell]] = [
            [format_hyperparameters(failure.params), Span(failure.reason, "bad")] for failure in result.failed[:50]
        ]
        panels["failed"] = Panel(f"{len(result.failed):,} failed", [Table([], rows, wrap_column=1)])
    return View(panels)


def _build_candidates_table(result: Result, state: State) -> Table:
    cursor = clamp_index(state.cursor, len(result.candidates))
    candidates = result.candidates[: max(state.top_n, cursor + 1)]
    verdicts = [_build_verdict_cell(candidate, rank) for rank, candidate in enumerate(candidates)]
    gains = [candidate.difference_from_best for candidate in candidates]
    colors: list[ColorRole] = ["muted" if gain and gain.verdict == "worse" else 0 for gain in gains]
    reference = result.defaults.score.value if result.defaults else None
    error_bars = build_error_bars([candidate.score for candidate in candidates], colors, reference)
    rows: list[list[Cell]] = [
        [
            *map(format_param_value, candidate.params.values()),
            *build_score_cells(candidate.score, result.metric),
            error_bar,
            verdict,
            Span(formatting.format_duration(candidate.fit_seconds + candidate.predict_seconds), "muted"),
            Span(_get_candidate_tag(candidate), "accent"),
        ]
        for candidate, error_bar, verdict in zip(candidates, error_bars, verdicts, strict=True)
    ]
    parameter_count = len(result.grid)
    header = [*result.grid, METRICS[result.metric].title, "", "", "", "time", ""]
    optional_columns = [parameter_count + 2, parameter_count + 4, parameter_count + 1, parameter_count + 5]
    return Table(header, rows, "<" * parameter_count + ">><<><", optional_columns, cursor=cursor)


def _get_candidate_tag(candidate: Candidate) -> str:
    if candidate.is_current:
        return "current"
    return "default" if candidate.is_default else ""


def _build_verdict_cell(candidate: Candidate, rank: int) -> Span:
    if rank == 0:
        return Span("best", "good", bold=True)
    verdict = candidate.difference_from_best.verdict if candidate.difference_from_best else ""
    return Span(verdict, "plain" if verdict == "tie" else "muted")


def _build_gain_panel(result: Result, defaults: Candidate) -> Panel:
    best, gain = result.candidates[0], result.difference_from_defaults
    candidates_by_label = {"best": best, "defaults": defaults}
    if result.current and not result.current.is_default and not best.is_current:
        candidates_by_label["current"] = result.current
    rows: list[list[Cell]] = [
        [
            name,
            *build_score_cells(candidate.score, result.metric),
            *(Span("fit per fold", "muted"), formatting.format_duration(candidate.fit_seconds)),
            *(Span("predict", "muted"), formatting.format_duration(candidate.predict_seconds)),
        ]
        for name, candidate in candidates_by_label.items()
    ]
    gain_text = (
        f"{formatting.format_score_with_interval(gain.difference, result.metric)}, {gain.verdict}"
        if gain and not best.is_default
        else "none"
    )
    return Panel(f"Gain over the defaults: {gain_text}", [Table([], rows, "<>><><>", optional_columns=[2])])


def _build_heat_map(result: Result, selected: Candidate, row_parameter: str, column_parameter: str) -> HeatMap:
    levels = {effect.name: [format_param_value(level.value) for level in effect.levels] for effect in result.effects}
    best_scores: dict[tuple[str, str], float] = {}
    for candidate in result.candidates:
        best_scores.setdefault(
            (
                format_param_value(candidate.params[row_parameter]),
                format_param_value(candidate.params[column_parameter]),
            ),
            candidate.score.value,
        )
    # Shade by rank, because one outlying score would compress a linear scale.
    ranked_scores = sorted(set(best_scores.values()), reverse=not METRICS[result.metric].greater_is_better)
    intensities = {score: rank / max(len(ranked_scores) - 1, 1) for rank, score in enumerate(ranked_scores)}

    def build_cell(row: str, column: str) -> tuple[Span, float]:
        if (score := best_scores.get((row, column))) is None:
            return Span("·", "muted"), 0
        return Span(
            formatting.format_metric_value(score, result.metric), "good", bold=score == ranked_scores[-1]
        ), intensities[score]

    cells = [[build_cell(row, column) for column in levels[column_parameter]] for row in levels[row_parameter]]
    row, column = (
        levels[name].index(format_param_value(selected.params[name])) for name in (row_parameter, column_parameter)
    )
    return HeatMap("", levels[row_parameter], levels[column_parameter], cells, (row, column))


def _build_effects_table(result: Result, selected: Candidate) -> Table:
    error_bars = iter(build_error_bars([level.best_score for effect in result.effects for level in effect.levels]))
    rows: list[list[Cell]] = []
    for effect in result.effects:
        for index, level in enumerate(effect.levels):
            is_selected = format_param_value(level.value) == format_param_value(selected.params[effect.name])
            value = Span(format_param_value(level.value), "accent" if is_selected else "plain", bold=is_selected)
            mean = Span(formatting.format_metric_value(level.mean_score, result.metric), "muted")
            rows.append(
                [
                    effect.name if index == 0 else "",
                    value,
                    formatting.format_score(level.best_score, result.metric),
                    mean,
                    next(error_bars),
                ]
            )
    return Table(["", "", "best", "mean", ""], rows, "<<>>", optional_columns=[3, 4])
