"""The data, errors and Explore steps with a numeric target."""

import numpy as np
import pandas as pd
import pytest

from engine.schema.exceptions import UsageError
from tests.support import tables
from tests.support.engine import get_finding, get_finding_codes
from tests.support.problems import load_problem


def make_sliced_table(row_count=1200):
    """Return a label that is linear in x, noisy where plan is b, and 3 higher where age is over 65."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"age": rng.integers(18, 80, row_count), "plan": rng.choice(list("abcde"), row_count)})
    table["x"] = rng.normal(size=row_count).round(4)
    noise = rng.normal(size=row_count) * np.where(table["plan"] == "b", 5, 1)
    return table.assign(label=(100 + 10 * table["x"] + 3 * (table["age"] > 65) + noise).round(3))


def test_errors_finds_large_and_biased_slices(engine, write_table):
    path, options = write_table(make_sliced_table()), {"target": "label", "model": "linear", "column": ["x"]}
    response = engine.run_step("errors", path, **options)
    slices = {entry.error_type: entry for entry in response.result.slices}
    assert slices["large error"].rule.startswith("plan is b")
    assert slices["large error"].residuals.mae.value == pytest.approx(4, rel=0.2)
    assert slices["under-predicted"].rule.startswith("age > 6")
    assert slices["under-predicted"].residuals.mean_residual.value == pytest.approx(2.3, rel=0.3)
    assert {"bad-slice", "biased-slice", "largest-errors"} <= {*get_finding_codes(response)}
    rows = engine.export_rows("errors", path, **options).dropna(subset="residual")
    np.testing.assert_allclose(rows["residual"], rows["label"] - rows["prediction"], atol=1e-2)
    assert rows["mistake"].notna().sum() == response.result.error_count
    assert rows["mistake"][rows["residual"].idxmax()] == "under-predicted"


def test_errors_confirms_no_slice_in_noise(engine, write_table):
    table = tables.make_noise_table(600, 4).assign(label=np.random.default_rng(1).lognormal(size=600))
    response = engine.run_step("errors", write_table(table), target="label", model="knn")
    assert response.result.slices == []
    assert {"no-better-than-baseline", "no-slices"} <= {*get_finding_codes(response)}


def test_data_describes_target_outside_holdout(engine, write_table):
    path = write_table(make_sliced_table())
    problem, result = load_problem(path), engine.run_step("data", path, target="label").result
    assert result.target_distribution.mean == pytest.approx(problem.y[problem.development_indices].mean())
    assert sum(count.row_count for count in result.target_distribution.histogram) == len(problem.development_indices)


def test_clusters_have_mean_target_outside_holdout(engine, write_table):
    table = tables.make_blobs()
    path = write_table(table.assign(label=table["x0"] + np.random.default_rng(1).normal(size=len(table))))
    response = engine.run_step("kmeans", path, target="label", k=3)
    rows = engine.export_rows("kmeans", path, target="label", k=3).iloc[load_problem(path).development_indices]
    means = rows.groupby("cluster")["label"].mean()
    assert [cluster.target_mean.value for cluster in response.result.clusters] == pytest.approx(means.tolist())
    r2 = means[rows["cluster"]].var() / rows["label"].var()
    assert f"explain {r2:.0%} of its variance" in get_finding(response, "target-agreement").text


def test_anomaly_does_not_treat_values_as_classes(engine, write_table):
    path = write_table(tables.make_regression_table())
    assert engine.run_step("anomaly", path, target="label").result.evaluation is None
    with pytest.raises(UsageError, match="--normal does not apply to regression"):
        engine.run_step("anomaly", path, target="label", normal=["200"])
