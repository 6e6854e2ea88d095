"""Tests that months and weekdays are listed in calendar order, while their codes stay alphabetical."""

import numpy as np
import pandas as pd
import pytest

from engine.inspection.feature_effects import select_grid_rows
from engine.schema.category_order import move_in_display_order, sort_for_display
from engine.schema.metrics import ConfusionMatrix
from engine.subgroups.partition import partition_rows
from tests.support.reading import parse_table
from tui.views.scores import build_confusion_heat_map

MONTHS = ["Feb", "Mar", "May", "June", "Jul", "Aug", "Sept", "Oct", "Nov", "Dec"]


@pytest.mark.parametrize(
    "expected",
    [
        MONTHS,
        ["JANUARY", "feb.", "April", "unknown"],
        ["Mo", "Tues", "wednesday", "THURS", "Fri", "Sat", "Sun"],
        ["April", "June", "Kim", "Lee", "May", "Zoe"],
        ["rain", "snow", "sun"],
        [],
    ],
)
def test_only_calendar_names_are_reordered(expected):
    assert sort_for_display(sorted(expected)) == expected


def test_partial_dependence_and_subgroups_are_in_calendar_order_and_codes_are_not():
    column = parse_table("month,x\n" + "".join(f"{month},1\n" for month in sorted(MONTHS) * 3)).columns["month"]
    assert list(column.categories) == sorted(MONTHS)
    assert [column.format_value(column.values[row]) for row in select_grid_rows(column, np.arange(30))] == MONTHS
    partition = partition_rows(column, np.arange(30))
    assert partition.labels == MONTHS
    assert [MONTHS[code] for code in partition.codes] == sorted(MONTHS) * 3


def test_confusion_matrix_and_its_cursor_follow_calendar_order():
    labels = ["Fri", "Mon", "Wed"]
    heat_map = build_confusion_heat_map(ConfusionMatrix(labels, [[1, 2, 3], [4, 5, 6], [7, 8, 9]]), None, cursor=(0, 1))
    assert heat_map.rows == heat_map.columns == ["Mon", "Wed", "Fri"]
    assert [[span.text for span, _ in row] for row in heat_map.cells] == [list("564"), list("897"), list("231")]
    assert heat_map.cursor == (2, 0)
    assert [labels[move_in_display_order(labels, 2, offset)] for offset in (-5, 0, 1)] == ["Mon", "Wed", "Fri"]


def test_data_and_tree_list_months_in_calendar_order(engine, write_table):
    table = pd.DataFrame({"month": MONTHS * 30, "x": np.random.default_rng(0).integers(10**6, size=300) / 7})
    path = write_table(table.assign(label=table["month"].isin(["Feb", "Aug", "Dec"])))
    profile = engine.run_step("data", path, target="label").result.columns[0]
    assert [count.label for count in profile.histogram] == MONTHS
    conditions = " ".join(
        part for node in engine.run_step("tree", path, target="label").result.nodes for part in node.rule
    )
    assert "Feb, Aug, Dec" in conditions
