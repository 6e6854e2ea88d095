from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from engine.evaluation.residual_bins import summarize_bin
from engine.schema.exceptions import UsageError
from engine.steps import residuals
from tests.support import tables
from tests.support.engine import get_finding, get_finding_codes
from tests.support.problems import load_problem
from tests.support.regression_coverage import make_predictions

PATTERN_CODES = {"biased", "growing-spread", "shrinking-spread", "skewed-residuals", "capped-target", "floored-target"}


@pytest.fixture
def find_patterns(write_table):
    problem = load_problem(write_table(tables.make_regression_table(100)))

    def find_codes(y, y_pred):
        output = residuals._build_output(problem, make_predictions(y, y_pred), [])
        return PATTERN_CODES & set(get_finding_codes(output))

    return find_codes


@pytest.mark.parametrize(
    ("make_target", "expected_code"),
    [
        (lambda x, noise: x + noise + 0.4, "biased"),
        (lambda x, noise: 5 + 2 * (x - 5) + noise, "biased"),
        (lambda x, noise: x + noise * np.exp((x - 5) / 2), "growing-spread"),
        (lambda x, noise: x + np.exp(noise) - np.exp(0.5), "skewed-residuals"),
        (lambda x, noise: np.minimum(x + noise, 7.5), "capped-target"),
        (lambda x, noise: np.maximum(x + noise, 2.5), "floored-target"),
    ],
)
def test_each_pattern_is_named_in_any_unit(find_patterns, make_target, expected_code):
    x, noise = np.random.default_rng(0).normal([[5], [0]], size=(2, 2000))
    for scale in (1e-9, 1, 1e9):
        assert find_patterns(scale * make_target(x, noise), scale * x) == {expected_code}


def test_interval_of_the_mean_residual_allows_for_correlation_in_time():
    rng, covered_count = np.random.default_rng(0), 0
    for _ in range(100):
        residuals_by_row = np.repeat(rng.normal(size=20), 25) + rng.normal(size=500)
        predictions = replace(make_predictions(residuals_by_row, np.zeros(500)), table_times=np.arange(500))
        estimate = summarize_bin(predictions, np.ones(500, bool), "all", 0).mean_residual
        covered_count += estimate.low < 0 < estimate.high
    assert covered_count >= 90


def test_clean_residuals_rarely_show_a_pattern(find_patterns):
    samples = np.random.default_rng(1).normal(size=(100, 2, 200))
    assert sum(bool(find_patterns(x + noise, x)) for x, noise in samples) <= 5


def test_log_target_is_suggested_only_where_it_helps(engine, write_table):
    x, noise = np.random.default_rng(0).normal(size=(2, 400))
    options = {"target": "label", "model": "linear", "folds": 3}
    path = write_table({"x": x, "label": np.exp(0.7 * x + 0.1 * noise)})
    first, *_, last = engine.collect_responses("residuals", path, **options)
    fix = get_finding(last, "log-target-helps").suggested_fix
    assert first.result.log_target_difference is None
    assert engine.run_step("residuals", path, **options, **fix.recipe).result.rmse.value < last.result.rmse.value / 2
    additive_path = write_table({"x": np.exp(x), "label": 1 + np.exp(x) + 0.1 * noise}, "additive.csv")
    assert not get_finding(engine.run_step("residuals", additive_path, **options), "log-target-unproven").suggested_fix


def test_external_predictions_by_column_and_worst_rows(engine, write_table):
    table = tables.make_regression_table(1500, missing_fraction=0.1)
    table["p"] = (table.label - 8 * (table.c1 == "b") + np.random.default_rng(5).normal(size=1500)).round(3)
    path, options, expected = write_table(table), {"target": "label", "scores": "p"}, table.label - table.p
    response = engine.run_step("residuals", path, **options)
    result = response.result
    assert (len(result.actual), sum(result.histogram.counts)) == (1000, 1500)
    assert "sampled" in get_finding_codes(response)
    assert {item.label: item.mean_residual.value for item in result.column.bins} == pytest.approx(
        expected.groupby(table.c1.fillna("(missing)")).mean().to_dict()
    )
    column = engine.run_step("residuals", path, **options, against="x1").result.column
    assert (column.name, sum(item.row_count for item in column.bins)) == ("x1", 1500)
    page = engine.fetch_rows("residuals", path, [0], **options)
    assert int(page.rows[0][0]) == expected.abs().idxmax() + 2
    pd.testing.assert_series_equal(
        engine.export_rows("residuals", path, **options).residual, expected.rename("residual")
    )
    with pytest.raises(UsageError, match="Did you mean 'x1'"):
        engine.run_step("residuals", path, **options, against="x11")
