import pandas as pd

from tests.support import tables
from tests.support.engine import get_finding, get_finding_codes


def test_audit_reports_each_issue_with_warnings_first(engine, write_table):
    table = tables.make_mixed_table(200).sort_values("label")
    table = table.assign(ref=[f"R{n}" for n in range(200)], site="same", outcome=table["label"].str.upper())
    path = write_table(table)
    response = engine.run_step("data", path, target="label")
    assert get_finding_codes(response)[0] == "leak"
    columns_by_code = {
        code: get_finding(response, code).columns
        for code in ("leak", "id-column", "constant-column", "sorted-by-label")
    }
    assert list(columns_by_code.values()) == [["outcome"], ["ref"], ["site"], ["label"]]
    assert (
        get_finding(engine.run_step("metrics", path, target="label", model="logistic"), "leak") == response.findings[0]
    )


def test_duplicate_rows_are_listed_by_set_with_conflicts_first(engine, write_table):
    table = tables.make_noise_table(60, 3).assign(label=["yes", "no"] * 30)
    path = write_table(pd.concat([table, table[:1], table[4:5].assign(label="no")]))
    assert [row[0] for row in engine.fetch_rows("data", path, [1], target="label").rows] == ["6", "63", "2", "62"]
    assert get_finding(engine.run_step("data", path, ignore=["label"]), "copies").text.startswith("2 rows")
