"""The final test, the row exports and the prediction intervals of a regression."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import root_mean_squared_error

from engine.evaluation.predictions import Predictions
from engine.schema.exceptions import UsageError
from tests.benchmarks.bench_coverage import measure_prediction_coverage
from tests.support import tables
from tests.support.engine import get_finding, get_finding_codes

OPTIONS = {"target": "label", "model": "linear"}


def test_holdout_scores_and_coverage_match_exported_rows(engine, write_table):
    path = write_table(tables.make_regression_table(400))
    response = engine.run_step("final", path, **OPTIONS, coverage=0.8)
    rows, result = engine.export_rows("final", path, **OPTIONS, coverage=0.8).dropna(), response.result
    assert (result.actual, result.confusion) == (rows.label.tolist(), None)
    assert result.metrics["rmse"].value == pytest.approx(root_mean_squared_error(rows.label, rows.prediction))
    assert result.intervals.coverage.value == rows.label.between(rows.prediction_low, rows.prediction_high).mean()
    assert result.intervals.coverage.low < 0.8 < result.intervals.coverage.high
    assert result.intervals.mean_width == pytest.approx((rows.prediction_high - rows.prediction_low).mean())
    assert get_finding(response, "interval-coverage").text.startswith("The 80% prediction intervals cover")
    assert engine.run_step("final", path, **OPTIONS).result.holdout_evaluation_count == 1
    with pytest.raises(UsageError, match="--false-alarm-cost does not apply to regression"):
        engine.run_step("final", path, **OPTIONS, false_alarm_cost=2)


def test_shifted_test_file_with_missing_and_negative_targets_has_low_coverage(engine, write_table):
    table = tables.make_regression_table(300)
    test_table = table[200:].assign(label=[None, "unknown", *(table.label[202:] - 200)])
    options = OPTIONS | {"test": str(write_table(test_table, "test.csv")), "log_target": True}
    response = engine.run_step("final", write_table(table[:200]), **options)
    assert (response.result.test_count, response.result.intervals.coverage.value) == (98, 0)
    assert {"low-coverage", "unlabelled-test-rows", "holdout-worse"} <= set(get_finding_codes(response))


@pytest.mark.parametrize("fold_indices", [np.arange(200) // 50, np.zeros(200, int), None], ids=["4", "1", "external"])
def test_residual_does_not_set_its_own_interval(fold_indices):
    y, y_pred = np.random.default_rng(0).normal(size=(2, 200))
    predictions = Predictions(np.arange(200), y, np.arange(200), y_pred[:, None], y_pred, 0, "value", fold_indices)
    changed = replace(predictions, y=np.append(1e3, y[1:]))
    bounds, changed_bounds = (np.array(item.compute_bounds(0.99)) for item in (predictions, changed))
    assert bounds[:, 0].tolist() == changed_bounds[:, 0].tolist()
    assert (bounds[:, -1] != changed_bounds[:, -1]).all()


@pytest.mark.parametrize(
    ("file_name", "options"),
    [
        ("california_housing.csv", {}),
        ("kc_house_data.csv", {"model": "linear"}),
        ("abalone.csv", {"log_target": True}),
    ],
    ids=str,
)
@pytest.mark.usefixtures("public_data_directory")
def test_intervals_cover_unseen_rows_of_public_tables(engine, tmp_path, file_name, options):
    """The benchmark measures every combination of these tables and options."""
    coverage, lowest_coverage = measure_prediction_coverage(engine, tmp_path, file_name, options)
    assert 0.87 <= coverage <= 0.93
    assert lowest_coverage >= 0.8


def test_time_ordered_holdout_states_its_coverage(engine, public_data_directory):
    path = public_data_directory / "SeoulBikeData.csv"
    response = engine.run_step("final", path, target="Rented Bike Count", time="Date")
    (finding,) = (finding for finding in response.findings if finding.code.endswith("-coverage"))
    assert f"cover {response.result.intervals.coverage.value:.0%}" in finding.text
