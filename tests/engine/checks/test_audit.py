import numpy as np
import pandas as pd
import pytest

from engine.checks import audit
from engine.schema.recipe import Recipe
from engine.schema.sample_datasets import find_sample
from tests.support import tables
from tests.support.problems import load_problem

ROW_COUNT = 600


@pytest.fixture
def make_problem(write_table):
    def load_table_problem(table, **options):
        return load_problem(table if isinstance(table, str) else write_table(table), **options)

    return load_table_problem


@pytest.fixture
def run_audit(make_problem):
    def get_findings(table, **options):
        return {finding.code: finding for finding in audit.run_full_audit(make_problem(table, **options))}

    return get_findings


def make_leaky_table(leak_type, positive_fraction=0.3):
    table, rng = tables.make_mixed_table(ROW_COUNT, positive_fraction=positive_fraction), np.random.default_rng(1)
    is_positive, amount = (table["label"] == "yes").to_numpy(), rng.normal(size=ROW_COUNT).round(3)
    table["after"] = {
        "copy": np.where(is_positive, "gone", "here"),
        "noisy copy": (is_positive ^ (rng.random(ROW_COUNT) < 0.04)).astype(int),
        "shifted number": amount + 8 * is_positive,
        "band": np.where(is_positive, amount / 10, np.sign(amount) + amount),
        "many labels": [f"reason {'abcdefghijkl'[n]}" for n in rng.integers(0, 6, ROW_COUNT) + 6 * is_positive],
        "missing": np.where(is_positive, np.nan, amount),
        "partly filled": np.where(is_positive & (rng.random(ROW_COUNT) < 0.7), amount, np.nan),
        "word": [
            f"call {n} was {'refunded' if y else rng.choice(['fine', 'long'])} today" for n, y in enumerate(is_positive)
        ],
    }[leak_type]
    return table


@pytest.mark.parametrize(
    ("leak_type", "expected_text"),
    [
        ("copy", "balanced accuracy 1.00"),
        ("noisy copy", "alone"),
        ("shifted number", "alone"),
        ("band", "alone"),
        ("many labels", "alone"),
        ("missing", "missing for 100% of yes"),
        ("partly filled", "present for"),
        ("word", "'refunded'"),
    ],
)
@pytest.mark.parametrize("positive_fraction", [0.3, 0.05])
def test_injected_leak_is_reported_and_suggested_fix_removes_it(run_audit, leak_type, expected_text, positive_fraction):
    leak = run_audit(make_leaky_table(leak_type, positive_fraction))["leak"]
    assert (leak.columns, leak.level) == (["after"], "warning")
    assert expected_text in leak.text
    assert "leak" not in run_audit(make_leaky_table(leak_type, positive_fraction), **leak.suggested_fix.study)


def test_all_leaks_are_detected_with_three_classes(run_audit):
    table = tables.make_mixed_table(ROW_COUNT, class_count=3)
    table = table.assign(grade=table["label"].str[-1], note=np.where(table["label"] == "class 2", "x", ""))
    assert set(run_audit(table)["leak"].columns) == {"grade", "note"}


def test_common_findings_include_leak_only_if_recipe_uses_column(make_problem):
    problem = make_problem(make_leaky_table("copy"))
    for columns, expected in (([], ["leak"]), (["x0", "after"], ["leak"]), (["x0"], [])):
        assert [finding.code for finding in audit.get_common_findings(problem, Recipe(columns=columns))] == expected


def test_leak_detection_ignores_holdout_rows(make_problem, run_audit):
    table = tables.make_noise_table(ROW_COUNT, 3).assign(id=np.arange(ROW_COUNT))
    holdout_indices = make_problem(table, holdout=0.9).holdout_indices
    table.loc[holdout_indices, "x0"] = 100.0 * (table["label"][holdout_indices] == "yes") + 50
    assert not {"leak", "strong-column"} & run_audit(table, holdout=0.9).keys()
    assert {"leak", "strong-column"} & run_audit(table, holdout=0).keys()


@pytest.mark.parametrize(
    ("row_count", "column_count", "positive_fraction"), [(24, 100, 0.5), (300, 200, 0.5), (200, 200, 0.03)]
)
def test_noise_produces_no_false_positives(run_audit, row_count, column_count, positive_fraction):
    for seed in range(3):
        table = tables.make_noise_table(row_count, column_count, positive_fraction, seed)
        table["x0"] = table["x0"].where(table["x1"] > 0)
        table["x2"] = (table["x2"].rank() % 40).map("place {:.0f}th".format)
        assert run_audit(table).keys() <= {"no-holdout", "tiny-class"}


@pytest.mark.parametrize("name", ["churn", "spam", "cancer", "wine"])
def test_samples_with_strong_legitimate_features_have_no_warning(run_audit, name):
    findings = run_audit(f"sample:{name}", target=find_sample(f"sample:{name}").target)
    assert all(finding.level != "warning" for finding in findings.values())


@pytest.mark.parametrize(
    ("name", "target", "expected"),
    [
        ("bank.csv", "y", {"strong-column": "duration"}),
        ("SMSSpamCollection", "column_1", {"copies": "duplicate an earlier"}),
        ("penguins.csv", "species", {"sorted-by-label": "species"}),
        ("spambase.csv", "class", {"copies": "391 rows", "conflicting-labels": "line", "sorted-by-label": "class"}),
    ],
)
def test_public_dataset_findings(run_audit, public_data_directory, name, target, expected):
    findings = run_audit(str(public_data_directory / name), target=target)
    assert findings.keys() == expected.keys()
    assert all(expected_text in findings[code].text for code, expected_text in expected.items())


def test_sparse_column_present_only_in_majority_class_is_a_leak(run_audit):
    table = tables.make_noise_table(ROW_COUNT, 3, positive_fraction=0.38)
    is_filled = table["x0"] > 0.9
    assert "leak" not in run_audit(table.assign(body=table["x1"].where(is_filled)))
    leak = run_audit(table.assign(body=table["x1"].where(is_filled & (table["label"] == "no"))))["leak"]
    assert leak.columns == ["body"]


def test_titanic_leaks_are_named(run_audit, public_data_directory):
    findings = run_audit(str(public_data_directory / "titanic3.csv"), target="survived")
    assert set(findings["leak"].columns) == {"boat", "body"}


def test_kept_entity_column_is_reported_as_bias_and_not_as_leak(run_audit):
    findings = run_audit(tables.make_entity_table(), keep=["who"])
    assert "leak" not in findings
    finding = findings["repeated-entities"]
    assert (finding.level, finding.suggested_fix.study) == ("warning", {"group": "who"})
    assert "repeated-entities" not in run_audit(tables.make_entity_table(), group="who")


def test_uncorrelated_group_candidate_appears_only_in_full_audit(make_problem, run_audit):
    table = tables.make_noise_table(ROW_COUNT, 4).assign(patient=np.arange(ROW_COUNT) // 5)
    assert run_audit(table)["repeated-entities"].level == "info"
    assert audit.get_common_findings(make_problem(table), Recipe()) == []


def test_duplicates_and_conflicts_are_reported_with_line_numbers(run_audit):
    table = tables.make_noise_table(200, 4)
    flipped = table[:10].assign(label=np.where(table["label"][:10] == "yes", "no", "yes"))
    findings = run_audit(pd.concat([table, flipped, table[50:55]]), holdout=0)
    assert findings["copies"].text.startswith(
        "5 rows duplicate an earlier row and 10 rows differ from another only in the label"
    )
    assert findings["conflicting-labels"].text.startswith("20 rows")
    assert all(line in findings["conflicting-labels"].text for line in ("line 2 ", "line 202 "))


def test_tiny_positive_class_suggests_another_class(run_audit):
    table = tables.make_mixed_table(150, class_count=3)
    table.loc[:2, "label"] = "odd"
    finding = run_audit(table)["tiny-class"]
    assert "odd (3 rows)" in finding.text
    assert finding.suggested_fix.study["positive"].startswith("class")


def test_date_column_suggests_time_folds_that_report_unscored_rows(run_audit):
    table = tables.make_mixed_table(120).assign(day=pd.date_range("2024-01-01", periods=120), shop=np.arange(120) % 100)
    assert run_audit(table)["date-column"].suggested_fix.study == {"time": "day"}
    findings = run_audit(table, time="day", group="shop", holdout=0)
    assert "date-column" not in findings
    assert "the first 20 rows are for training only, and 20 are not scored" in findings["time-folds"].text
