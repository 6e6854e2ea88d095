import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics

from engine.schema.exceptions import UsageError
from engine.subgroups.gap_tests import RowStatistic
from tests.support import subgroup_noise, tables
from tests.support.engine import get_finding, get_finding_codes


def get_values(subgroup, names):
    return {name: subgroup.metrics[name].value for name in names}


def test_classification_figures_equal_pandas(engine, write_table):
    table = tables.make_mixed_table(400, missing_fraction=0.1).assign(code=[1, 2, 10, 2] * 100)
    path, options = write_table(table), {"target": "label", "model": "logistic", "ignore": ["code"]}
    options |= {"by": ["code", "c0", "x1", "high"], "derive": ["high=x2 > 20"], "threshold": 0.4}
    response, rows = engine.run_step("subgroups", path, **options), engine.export_rows("subgroups", path, **options)
    result = response.result
    assert [subgroup.value for subgroup in result.list_subgroups("code")] == ["1", "2", "10"]
    assert [subgroup.value for subgroup in result.list_subgroups("c0")] == ["a", "b", "c", "(missing)"]
    assert sum(subgroup.row_count for subgroup in result.list_subgroups("x1")) == 400 - response.study.holdout_count
    rows = rows.dropna(subset="prediction").astype({"subgroup_code": int}).astype({"subgroup_code": str})
    for subgroup in result.groups:
        members = rows[rows[f"subgroup_{subgroup.column}"] == subgroup.value]
        actual, selected = members["label"] == "yes", members["prediction"] == "yes"
        expected = {
            "base_rate": actual.mean(),
            "selection_rate": selected.mean(),
            "recall": selected[actual].mean(),
            "false_positive_rate": selected[~actual].mean(),
            "accuracy": (actual == selected).mean(),
            "auc": metrics.roc_auc_score(actual, members["p_yes"]),
        }
        assert subgroup.row_count == len(members)
        assert get_values(subgroup, expected) == pytest.approx(expected)
    second_bin = result.list_subgroups("x1")[1]
    limits = map(float, second_bin.value.strip("(]").split(", "))
    assert rows["x1"].between(*limits, inclusive="right").sum() == second_bin.row_count
    assert len(engine.fetch_rows("subgroups", path, [2, 1], **options).rows) == second_bin.row_count


def test_regression_names_a_planted_gap_and_pools_rare_values(engine, write_table):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"site": rng.choice(list("abc"), 600), "p": rng.normal(50, 10, 600).round(2)})
    table["y"] = table["p"] + rng.normal(0, 1, 600) + 2 * (table["site"] == "b")
    table["town"] = [f"town {index}" for index in rng.integers(0, 70, 600)]
    table["day"] = pd.date_range("2020-01-01", periods=600)
    path, options = write_table(table), {"target": "y", "scores": "p"}
    response = engine.run_step("subgroups", path, **options, by=["site", "town", "day"])
    for subgroup in response.result.list_subgroups("site"):
        residuals = table.eval("y - p")[table["site"] == subgroup.value]
        expected = {"mean_residual": residuals.mean(), "mae": residuals.abs().mean()}
        assert get_values(subgroup, expected) == pytest.approx(expected)
    assert get_finding_codes(response).count("subgroup-gap") == 1
    assert get_finding(response, "subgroup-gap").text.startswith("site: b")
    assert get_finding(response, "pooled-values").columns == ["town"]
    towns = response.result.list_subgroups("town")
    assert (len(towns), sum(subgroup.row_count for subgroup in towns)) == (50, 600)
    assert response.result.list_subgroups("day")[0].value == "≤ 2020-04-29"
    with pytest.raises(UsageError, match="Did you mean 'site'"):
        engine.run_step("subgroups", path, **options, by=["sight"])


def test_default_columns_start_with_ignored_ones_and_omit_the_scores(engine, write_table):
    table = tables.make_mixed_table(200, numeric_count=2, categorical_count=1).assign(p=np.linspace(0, 1, 200) ** 2)
    response = engine.run_step("subgroups", write_table(table), target="label", scores="p", ignore=["x1"])
    assert [column.name for column in response.result.columns] == ["x1", "c0", "x0"]


@pytest.mark.parametrize("options", subgroup_noise.SCENARIOS.values(), ids=subgroup_noise.SCENARIOS)
def test_noise_rarely_has_a_gap(options):
    assert subgroup_noise.measure_alarm_rate(10, **{"row_count": 400} | options) <= 0.1


def test_planted_recall_gap_is_found():
    assert (1, 1, "true_positive_rate") in subgroup_noise.find_gaps(0, effect=1.5)


def test_rates_of_independent_rows_use_fishers_exact_test():
    values, row_mask = np.arange(100) < 12, (np.arange(100) >= 7) & (np.arange(100) < 16)
    z_score = RowStatistic(np.ones(100, bool), values, np.arange(100)).compute_z_score(row_mask)
    assert stats.norm.sf(z_score) == pytest.approx(stats.fisher_exact([[5, 4], [7, 84]], "greater").pvalue)
