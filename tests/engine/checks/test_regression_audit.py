"""The audit of a numeric target."""

import numpy as np
import pandas as pd
import pytest

from engine.checks import audit
from tests.support import tables
from tests.support.problems import load_problem

ROW_COUNT = 600
TABLE = tables.make_regression_table(ROW_COUNT)
Y, NOISE = TABLE["label"], np.random.default_rng(1).normal(size=ROW_COUNT).round(3)


@pytest.fixture
def run_audit(write_table):
    def get_findings(table, **options):
        problem = load_problem(write_table(table), **options)
        return {finding.code: finding for finding in audit.run_full_audit(problem)}

    return get_findings


LEAKY_COLUMNS = {
    "copy": Y,
    "noisy copy": Y + 0.25 * Y.std() * NOISE,
    "logarithm": np.log(Y - Y.min() + 1),
    "decreasing": np.exp(-Y / 10),
    "fine categories": pd.qcut(Y, 26, labels=list("qwertyuiopasdfghjklzxcvbnm")),
    "median split": np.where(Y.median() < Y, "high", "low"),
    "missing": np.where(Y.quantile(0.7) < Y, np.nan, NOISE),
    "partly filled": np.where((Y.median() < Y) & (NOISE > -0.5), NOISE, np.nan),
}


@pytest.mark.parametrize("leak_type", LEAKY_COLUMNS)
def test_leaky_column_is_flagged(run_audit, leak_type):
    assert run_audit(TABLE.assign(after=LEAKY_COLUMNS[leak_type]))["leak"].columns == ["after"]


def test_strong_predictor_and_random_missingness_are_not_leaks(run_audit):
    findings = run_audit(TABLE.assign(size=Y + 0.5 * Y.std() * NOISE, x1=TABLE["x1"].mask(NOISE > 0)))
    assert list(findings) == ["strong-column"]
    assert findings["strong-column"].columns == ["size"]


@pytest.mark.parametrize("scale", [1e-9, 1e9])
@pytest.mark.parametrize(
    ("y", "expected_codes"),
    [
        (Y, set()),
        (np.exp(NOISE / 2), {"target-skew"}),
        (np.where(NOISE > -0.5, Y, 0), {"target-zeros"}),
        (Y.clip(upper=Y.quantile(0.95)), {"capped-target"}),
        (Y.mask(Y.index % 200 == 7, 9999), {"target-outliers"}),
        (np.sort(NOISE), {"sorted-by-label"}),
    ],
    ids=["normal", "skew", "zeros", "cap", "outliers", "sorted"],
)
def test_target_shape_has_only_its_own_finding(run_audit, y, expected_codes, scale):
    assert run_audit(TABLE.assign(label=y * scale)).keys() - {"strong-column"} == expected_codes


@pytest.mark.parametrize(("step_size", "other_task"), [(20, "regression"), (3, "classification")])
def test_integer_target_has_hint_unless_task_is_explicit(run_audit, step_size, other_task):
    table = TABLE.assign(label=Y // step_size)
    assert run_audit(table)["task-hint"].suggested_fix.study == {"task": other_task}
    assert "task-hint" not in run_audit(table, task=other_task)


def test_entities_and_duplicates_of_noise_are_grouped_and_are_not_leaks(run_audit):
    table = tables.make_entity_table().assign(label=lambda table: NOISE[table["who"] - 1001])
    findings = run_audit(pd.concat([table, table[::3].assign(label=lambda table: table["label"] + 0.001)]))
    assert findings["inferred-group"].columns == ["who"]
    assert {"copies", "conflicting-labels"} <= findings.keys()
    assert not {"leak", "strong-column"} & findings.keys()


@pytest.mark.parametrize(
    ("file_name", "target", "expected_group", "expected_leaks"),
    [
        ("parkinsons_updrs.data", "total_UPDRS", "subject#", ["motor_UPDRS"]),
        ("ENB2012_data.xlsx", "Y1", None, ["Y2"]),
        ("abalone.csv", "column_9", None, []),
        ("SeoulBikeData.csv", "Rented Bike Count", None, []),
    ],
)
def test_public_table_groups_and_leaks(public_data_directory, file_name, target, expected_group, expected_leaks):
    problem = load_problem(public_data_directory / file_name, target)
    leaks = [name for finding in audit.run_full_audit(problem) if finding.code == "leak" for name in finding.columns]
    assert (problem.is_regression, problem.study.group_column, leaks) == (True, expected_group, expected_leaks)
