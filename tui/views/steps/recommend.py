"""View of the `recommend` step."""

from engine.schema import formatting
from engine.schema.base import FrozenStruct
from engine.schema.protocol import StepResponse
from engine.schema.steps.recommend import HitRateEvaluation, Result, Segment, User
from tui.views.blocks import Bar, Block, Cell, Panel, Paragraph, Span, Table, View, clamp_index, get_series_glyph

_USERS_PER_PAGE = 20
_METHOD_TITLES = {"these picks": "personalized", "segment alone": "segment only"}


class State(FrozenStruct, frozen=True):
    """If `segment` is None, the segment of the user at `cursor` is selected."""

    cursor: int = 0
    segment: int | None = None


def get_selected_segment(result: Result, state: State) -> int:
    """Return the index of the displayed segment."""
    user_segment = result.users[clamp_index(state.cursor, len(result.users))].cluster
    return user_segment if state.segment is None else clamp_index(state.segment, len(result.clusters))


def build_view(response: StepResponse[Result], state: State) -> View:
    """Build the hit rate, user, recommendation, segment and top item panels."""
    result = response.result
    cursor, segment = clamp_index(state.cursor, len(result.users)), get_selected_segment(result, state)
    user = result.users[cursor]
    listed_suffix = " listed" if len(result.users) < response.study.kept_row_count else ""
    panels = {
        "recommendations": Panel(f"Recommended for {_format_user_name(user)}", _build_recommendation_blocks(user)),
        "users": Panel(
            f"Users · {cursor + 1} of {len(result.users)}{listed_suffix}",
            [_build_user_table(result, cursor)],
        ),
        "segments": Panel(
            formatting.format_count(len(result.clusters), "segment"), [_build_segment_table(result, segment)]
        ),
        "top_items": Panel(
            f"Top items of {get_series_glyph(segment)} {segment}",
            [_build_top_item_table(result.clusters[segment], segment)],
        ),
    }
    if evaluation := result.evaluation:
        title = f"Hit rate in the top {evaluation.top_n} · {formatting.format_count(evaluation.user_count, 'user')}"
        panels = {"hit_rate": Panel(title, [_build_hit_rate_table(evaluation)])} | panels
    return View(panels)


def _format_user_name(user: User) -> str:
    return user.name.removeprefix(f"{formatting.format_line_label(user.line_number)} ")


def _build_hit_rate_table(evaluation: HitRateEvaluation) -> Table:
    rows: list[list[Cell]] = [
        [
            _METHOD_TITLES.get(method.name, method.name),
            Span(formatting.format_percent(method.hit_rate.value), bold=not index),
            Span(
                f"{formatting.format_percent(method.hit_rate.low)}–{formatting.format_percent(method.hit_rate.high)}",
                "muted",
            ),
            Bar(method.hit_rate.value, "muted" if index else 0),
        ]
        for index, method in enumerate(evaluation.methods)
    ]
    return Table(
        [],
        [
            *rows,
            [
                "random",
                formatting.format_percent(evaluation.random_hit_rate),
                "",
                Bar(evaluation.random_hit_rate, "muted"),
            ],
        ],
        "<>>",
    )


def _build_recommendation_blocks(user: User) -> list[Block]:
    overflow = [f"{user.item_count - len(user.top_items):,} more"] if user.item_count > len(user.top_items) else []
    history_note = Paragraph(
        f"History: {formatting.format_list([*user.top_items, *overflow], len(user.top_items) + 1) or 'no items'}.",
        "muted",
    )
    if not user.recommendations:
        return [history_note, Paragraph("There is no item left to recommend.")]
    rows: list[list[Cell]] = [
        [
            Span(recommendation.item, bold=True),
            formatting.format_percent(recommendation.confidence),
            Bar(recommendation.confidence, user.cluster),
            Span(recommendation.source_item or "", "muted"),
        ]
        for recommendation in user.recommendations
    ]
    has_source_items = any(recommendation.source_item for recommendation in user.recommendations)
    related_header = "based on" if has_source_items else ""
    return [Table(["", "confidence", "", related_header], rows, "<>", optional_columns=[2]), history_note]


def _build_user_table(result: Result, cursor: int) -> Table:
    """Tabulate only the page that contains `cursor`, so that plain-text output does not list every user."""
    start = cursor - cursor % _USERS_PER_PAGE
    rows: list[list[Cell]] = [
        [
            _format_user_name(user),
            Span(f"{get_series_glyph(user.cluster)} {user.cluster}", user.cluster),
            ", ".join(recommendation.item for recommendation in user.recommendations[:2]),
        ]
        for user in result.users[start : start + _USERS_PER_PAGE]
    ]
    return Table(["", "", "recommended"], rows, cursor=cursor - start)


def _build_segment_table(result: Result, cursor: int) -> Table:
    sizes = [segment.size for segment in result.clusters]
    rows: list[list[Cell]] = [
        [
            Span(f"{get_series_glyph(index)} {index}", index),
            segment.name,
            f"{segment.size:,}",
            Span(formatting.format_percent(segment.size / sum(sizes)), "muted"),
            Bar(segment.size / max(sizes), index),
        ]
        for index, segment in enumerate(result.clusters)
    ]
    return Table(["", "top items", "users", "", ""], rows, "<<>>", optional_columns=[4], wrap_column=1, cursor=cursor)


def _build_top_item_table(segment: Segment, color: int) -> Table:
    rows: list[list[Cell]] = [
        [
            top_item.item,
            formatting.format_percent(top_item.segment_fraction),
            Span(formatting.format_percent(top_item.overall_fraction), "muted"),
            Bar(top_item.segment_fraction, color),
        ]
        for top_item in segment.popular_items
    ]
    return Table(["", "segment", "all users", ""], rows, "<>>", optional_columns=[3])
