"""Tests the `relations` step in this process."""

import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from engine.schema.exceptions import UsageError
from engine.schema.steps.relations import Params
from engine.steps import relations
from tests.support import tables
from tests.support.engine import get_finding
from tests.support.problems import load_problem

ROW_COUNT = 1500
SIGNAL_NAMES = ["linear", "u_shape", "missingness", "category", "day", "text"]


def make_context(problem):
    job = SimpleNamespace(raise_if_cancelled=lambda: None)
    return SimpleNamespace(study=problem.study, table=problem.table, problem=problem, job=job)


def run_relations(problem, **params):
    (output,) = relations.run_step(make_context(problem), Params(**params))
    return output


def get_relations(output):
    return {relation.name: relation for relation in output.result.columns}


def make_signal_table():
    """Return a table in which each of `SIGNAL_NAMES` encodes one binary signal, which agrees with 85% of labels."""
    rng = np.random.default_rng(0)
    signal, uniform = rng.random(ROW_COUNT) < 0.5, rng.random(ROW_COUNT)
    table = {
        "linear": np.where(signal, uniform + 1, 0),
        "u_shape": (uniform + signal) * rng.choice([-1, 1], ROW_COUNT),
        "missingness": np.where(signal, np.nan, uniform),
        "category": np.where(signal, rng.choice(["Feb", "June"], ROW_COUNT), rng.choice(["Mar", "Aug"], ROW_COUNT)),
        "day": np.datetime64("2020-01-01") + (365 * (uniform + signal)).astype("timedelta64[D]"),
        "text": [
            f"we wrote to you about {'refund' if flag else 'order'} n{index} today" for index, flag in enumerate(signal)
        ],
        "noise": rng.normal(size=ROW_COUNT),
        "code": [f"c{code}" for code in rng.integers(300, size=ROW_COUNT)],
        "key": [f"k{code}" for code in rng.permutation(ROW_COUNT)],
        "label": np.where(signal ^ (rng.random(ROW_COUNT) < 0.15), "yes", "no"),
    }
    return pd.DataFrame(table)


@pytest.fixture(scope="module")
def signal_problem(tmp_path_factory):
    make_signal_table().to_csv(path := tmp_path_factory.mktemp("relations") / "signal.csv", index=False)
    return load_problem(path, keep=["code", "key"], positive="yes")


def test_association_is_comparable_across_types_and_near_zero_for_noise(signal_problem):
    output = run_relations(signal_problem)
    associations = {name: relation.association for name, relation in get_relations(output).items()}
    assert list(associations.values()) == sorted(associations.values(), reverse=True)
    assert [associations[name] for name in SIGNAL_NAMES] == pytest.approx([0.7**2] * len(SIGNAL_NAMES), abs=0.1)
    assert max(associations[name] for name in ("noise", "code", "key")) < 0.03
    assert set(get_finding(output, "weak-association").columns) == {"noise", "code", "key"}


def test_profile_matches_pandas_on_the_training_rows(signal_problem):
    table = make_signal_table().iloc[signal_problem.development_indices]
    is_positive, columns = table["label"] == "yes", get_relations(run_relations(signal_problem))
    expected = is_positive.groupby(table["category"]).agg(["size", "mean"]).loc[["Feb", "Mar", "June", "Aug"]]
    bins = columns["category"].profile.bins
    assert [(item.label, item.row_count, item.target.value) for item in bins] == list(expected.itertuples(name=None))
    assert all(item.target.low < item.target.value < item.target.high for item in bins)
    low, high = is_positive.groupby(table["linear"] > 0).mean()
    prefix, suffix = f"{high:.0%} of rows have label = yes when", f"{low:.0%} otherwise."
    assert columns["linear"].profile.summary == f"{prefix} linear > 0, {suffix}"
    assert columns["missingness"].profile.summary == f"{prefix} missingness is missing, {suffix}"
    rows = relations.select_rows(make_context(signal_problem), Params(detail="category"), [2])
    assert rows.row_indices.tolist() == table.index[table["category"] == "June"].tolist()


@pytest.mark.parametrize("make_table", [tables.make_mixed_table, tables.make_regression_table])
def test_holdout_labels_do_not_affect_the_result(write_table, make_table):
    problem = load_problem(write_table(make_table(300)))
    y = problem.y.copy()
    y[problem.holdout_indices] = y[problem.development_indices[0]]
    target = replace(problem.target, values=y)
    table = replace(problem.table, columns=problem.table.columns | {"label": target})
    assert (y != problem.y).any()
    assert run_relations(replace(problem, target=target, table=table), scatter_y="label") == run_relations(
        problem, scatter_y="label"
    )


def test_grouped_noise_has_no_significant_association(write_table):
    rng = np.random.default_rng(1)
    table = pd.DataFrame(rng.normal(size=(150, 6)), columns=[*"abcde", "label"])
    table = table.assign(city=[f"c{code}" for code in rng.integers(40, size=150)], person=range(150))
    output = run_relations(load_problem(write_table(table.loc[table.index.repeat(8)]), group="person"))
    assert output.findings[0].code == "no-association"
    assert np.mean([relation.association for relation in output.result.columns]) < 0.05


def test_spearman_equals_scipy_with_ties_and_missing_values(write_table):
    table = tables.make_mixed_table(300, missing_fraction=0.2).round(1)
    problem = load_problem(write_table(table))
    result = run_relations(problem, scatter_x="x1", scatter_y="x0").result
    rows = table.iloc[problem.development_indices]
    expected = stats.spearmanr(rows[result.matrix.columns], nan_policy="omit").statistic
    np.testing.assert_allclose(result.matrix.values, expected, atol=1e-12)
    assert result.scatter.spearman == pytest.approx(
        stats.spearmanr(rows["x1"], rows["x0"], nan_policy="omit").statistic
    )


def test_large_table_is_sampled_with_a_finding(signal_problem, monkeypatch):
    monkeypatch.setattr("engine.relations.sample._MAX_ROWS", 1000)
    output = run_relations(signal_problem)
    assert output.result.row_count == 1000
    assert "1,000 of the" in get_finding(output, "sampled").text


@pytest.mark.parametrize(("params", "message"), [({"scatter_x": "text"}, "is text"), ({"detail": "linea"}, "linear")])
def test_unsuitable_column_raises_usage_error(signal_problem, params, message):
    with pytest.raises(UsageError, match=message):
        run_relations(signal_problem, **params)


def test_without_target_only_correlations_are_computed(engine, write_table):
    cities = np.random.default_rng(2).integers(12, size=200)
    table = pd.DataFrame({"country": [f"n{city // 4}" for city in cities], "city": [f"c{city}" for city in cities]})
    result = engine.run_step("relations", write_table(table)).result
    (pair,) = result.correlations
    assert (result.columns, pair.first, pair.second, pair.value) == ([], "city", "country", pytest.approx(1))


def test_step_imports_no_scikit_learn():
    code = "import sys, engine.steps.relations; sys.exit('sklearn' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
