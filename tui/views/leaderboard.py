"""The leaderboard table."""

from collections.abc import Mapping, Sequence

from engine.models.registry import BASELINE_MODELS
from engine.schema import formatting
from engine.schema.leaderboard import LeaderboardEntry, ProfiledEntry
from engine.schema.metrics import METRICS, MetricName
from tui.views.blocks import Cell, ColorRole, Span, Table, clamp_index
from tui.views.scores import build_error_bars, build_score_cells, get_short_metric_title

RECOMMENDED_GLYPH = "★"
_MAX_VERDICT_LENGTH = 10


def build_leaderboard_table(
    entries: Sequence[LeaderboardEntry],
    metric: MetricName,
    cursor: int | None = None,
    recommended: str | None = None,
    extra_columns: Mapping[str, Sequence[Cell]] | None = None,
    name_header: str = "model",
) -> Table:
    """Return the leaderboard. `extra_columns` maps headers to cells; the last are dropped first if space is short.

    A failure reason longer than `_MAX_VERDICT_LENGTH` is shown as n/a, so callers must report it elsewhere.
    """
    extra_columns = extra_columns or {}
    scores = [entry.metrics.get(metric) for entry in entries]
    colors: list[ColorRole] = ["good" if entry.is_tied_with_best else "muted" for entry in entries]
    best = next((entry for entry in entries if is_best(entry)), None)
    # Omit the baseline, whose score would compress the scale of the other error bars.
    plotted_scores = [
        None
        if candidate.recipe.model in BASELINE_MODELS and not candidate.is_tied_with_best
        else candidate.metrics.get(metric)
        for candidate in entries
    ]
    rows: list[list[Cell]] = []
    for index, (entry, error_bar) in enumerate(zip(entries, build_error_bars(plotted_scores, colors), strict=True)):
        is_recommended = entry.name == recommended
        name = Span(
            f"{entry.name} {RECOMMENDED_GLYPH}" if is_recommended else entry.name,
            "plain" if scores[index] else "muted",
            bold=is_recommended,
        )
        score = build_score_cells(scores[index], metric) if entry.metrics else ["", ""]
        rows.append(
            [
                name,
                *score,
                error_bar,
                _build_verdict_cell(entry, best, metric),
                *(cells[index] for cells in extra_columns.values()),
            ]
        )
    return Table(
        [name_header, get_short_metric_title(metric), "95% CI", "", "vs best", *extra_columns],
        rows,
        align="<>><>" + ">" * len(extra_columns),
        optional_columns=[*range(4 + len(extra_columns), 4, -1), 3, 2],
        cursor=None if cursor is None else clamp_index(cursor, len(rows)),
    )


def format_prediction_time(entry: ProfiledEntry) -> str:
    """Format the prediction time per row of `entry`, or return "" if it was not measured."""
    if entry.resource_usage is None:
        return ""
    seconds = entry.resource_usage.predict_seconds_per_row
    return f"{formatting.format_number(seconds * 1e6, 2)} µs" if seconds < 1e-3 else formatting.format_duration(seconds)


def find_entry[S: LeaderboardEntry](entries: Sequence[S], *names: str | None) -> S:
    """Return the entry for the first of `names` that is in `entries`, or else the first entry."""
    return next((entry for name in names for entry in entries if entry.name == name), entries[0])


def is_best(entry: LeaderboardEntry) -> bool:
    """Return whether `entry` is scored and has no difference from the best score."""
    return entry.difference_from_best is not None and entry.difference_from_best.difference.value == 0


def _build_verdict_cell(entry: LeaderboardEntry, best: LeaderboardEntry | None, metric: MetricName) -> Span:
    if entry.difference_from_best is None:
        reason = entry.unscored_reason or "…"
        return Span(reason if len(reason) <= _MAX_VERDICT_LENGTH else "n/a", "muted")
    if entry.is_tied_with_best:
        return Span("best" if entry is best else "tie", "good", bold=entry is best)
    difference, best_score = entry.difference_from_best.difference.value, best.metrics[metric] if best else None
    if METRICS[metric].problem_type == "regression" and not METRICS[metric].greater_is_better:
        # The excess error, to the precision of the scores.
        return Span(
            f"+{formatting.format_metric_value(-difference, metric, best_score.value if best_score else None)}", "muted"
        )
    return Span(formatting.format_metric_value(difference, metric), "muted")
