"""Tests for rendering blocks as text."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tui.render import axes
from tui.render.lines import measure_line, wrap_text
from tui.render.panels import render_panel
from tui.render.sanitize import UNPRINTABLE_PATTERN
from tui.render.text import format_lines
from tui.views.blocks import (
    Axis,
    Bar,
    Dendrogram,
    DendrogramNode,
    Marker,
    Panel,
    Paragraph,
    Plot,
    ReferenceLine,
    Series,
    Table,
)

point_lists = st.lists(st.tuples(st.floats(), st.floats()), max_size=8)
series_styles = st.sampled_from(["line", "dotted", "points", "columns"])


def render_block_text(block, width=60, height=12):
    """Render `block` alone in a panel, as uncolored text."""
    return format_lines(render_panel(Panel("", [block]), width, height), use_color=False)


@given(point_lists, series_styles, st.floats(), st.integers(10, 90), st.integers(4, 30))
def test_plot_renders_any_float_without_aborting(points, style, value, width, height):
    x_values, y_values = [x for x, _ in points], [y for _, y in points]
    series = Series("s", x_values, y_values, 0, style, low=y_values, high=x_values)
    plot = Plot(
        [series],
        Axis(low=value),
        Axis(),
        [Marker(value, value, "m")],
        [ReferenceLine("x", value, "r"), ReferenceLine("y", value)],
    )
    assert render_panel(Panel("", [plot]), width, height)


@given(st.text(), st.integers(30, 80))
def test_user_text_is_sanitized_and_fits_width(text, width):
    table = Table([text, "n"], [[text, "1", Bar(0.5)]], "<>", cursor=0)
    lines = render_panel(Panel("", [Paragraph(text), table, table.replace(wrap_column=0)]), width)
    assert not any(UNPRINTABLE_PATTERN.search(segment.text) for line in lines for segment in line)
    assert max(map(measure_line, lines)) <= width


@pytest.mark.parametrize("label", ["", " ", "\x1b[31m\n", "漢字" * 40])
def test_plot_renders_any_label_without_escape_codes(label):
    axis = Axis(label, ticks=[(0.5, label)])
    assert "\x1b" not in render_block_text(Plot([Series(label, [0, 1], [0, 1])], axis, axis, [Marker(0.9, 0.5, label)]))


def test_markup_is_rendered_literally():
    assert render_block_text(Paragraph("p[usd] [/] [@click=quit]x")) == "p[usd] [/] [@click=quit]x\n"


def test_wrap_text_counts_wide_characters_as_two_cells():
    assert wrap_text("漢字 漢字 漢字", 9) == ["漢字 漢字", "漢字"]


@pytest.mark.parametrize(
    ("low", "high", "expected_labels"),
    [(0, 210, "0 50 100 150 200"), (0.81, 0.97, "0.85 0.90 0.95"), (0, 4e5, "0 100k 200k 300k 400k")],
)
def test_ticks_are_round_numbers(low, high, expected_labels):
    assert [label for _, label in axes.compute_ticks(Axis(), low, high, 5)] == expected_labels.split()


def test_overlapping_explicit_ticks_are_dropped():
    axis = Axis(ticks=[(position, str(position)) for position in (3, 7, 15, 16)])
    assert [label for _, label in axes.compute_ticks(axis, 3, 16, 6)] == ["3", "7", "16"]


def test_long_table_scrolls_to_cursor():
    text = render_block_text(Table(["n"], [[f"row {index}"] for index in range(5000)], cursor=2500), height=6)
    assert "▸row 2500" in text
    assert text.endswith("↑ 2,498 more  ↓ 2,498 more\n")


def test_dendrogram_draws_merges_on_correct_side_of_cut():
    leaf = DendrogramNode(0, 1, 0)
    branches = [DendrogramNode(10, 3, "muted", (1, 2)), DendrogramNode(9.9, 2, 0, (3, 4)), leaf, leaf, leaf]
    lines = render_block_text(Dendrogram(branches, 0, 9.95)).splitlines()
    assert ["╭" in line for line in lines[:3]] == [True, False, True]
    assert "╌│╌" in lines[1]
