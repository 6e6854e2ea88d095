"""Tests that a row export escapes formulas, and that it reads back unchanged."""

import numpy as np
import pytest

from engine.tables.row_export import RowExport, encode_csv_rows
from tests.support import tables
from tests.support.problems import load_problem
from tests.support.reading import decode_table, make_string_array, parse_table


@pytest.mark.parametrize(
    "text", ["-₹54", "-4 020,00", "+1'234.5", "-USD 5", "-5 kr", "-3 °C", "-0:05:00", " -1e-3", "-"]
)
def test_numbers_are_written_untouched(text):
    assert encode_csv_rows([make_string_array([text])]).decode().strip('"\n') == text


@pytest.mark.parametrize("text", ["=1+1", "+ve", "-2+3", "@SUM(A1)", "-1+cmd|' /C calc'!A0", " =A1", "\tx", "-1 f(x)"])
def test_formulas_are_escaped(text):
    assert encode_csv_rows([make_string_array([text])]).decode().strip('"\n') == f"'{text}"


def test_export_reads_back_unchanged():
    labels = ["+ve", "-ve", "='a'", "@home", "'tis", "-"]
    table = parse_table(
        "-log10(p);balance;total;rupees;=label\n"
        + "".join(f"{index},5;-4 02{index},00;1.25{index};-₹5{index};{label}\n" for index, label in enumerate(labels))
    )
    probabilities = np.linspace(0.11, 0.91, len(labels))
    exported = b"".join(RowExport(table, dict.fromkeys(("p_a", "p_b", "p_c"), probabilities)).iter_csv_chunks())
    reread_table = parse_table(exported)
    assert decode_table(table).items() <= decode_table(reread_table).items()
    assert b"".join(RowExport(reread_table).iter_csv_chunks()) == exported


@pytest.mark.parametrize(("value", "expected"), [(0.12345, "0.123"), (1.2345e-9, "1.23e-9"), (1026518.054, "1026518")])
def test_page_rounds_an_added_column_by_its_magnitude(write_table, value, expected):
    table = load_problem(write_table(tables.make_mixed_table(30))).table
    page = RowExport(table, {"prediction": np.full(30, value)}).get_page(0, 0, 1)
    assert page.rows[0][2] == expected
