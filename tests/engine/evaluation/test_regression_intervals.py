from dataclasses import replace

import numpy as np
import pytest

from engine.evaluation import scoring
from tests.support.regression_coverage import SCENARIOS, make_predictions


def make_scenario_predictions(name, seed):
    """Return the true regression function as predictions, so that the true RMSE is 1 and the true R² is 0.5."""
    scenario = SCENARIOS[name]
    x, y, groups = scenario.sample_rows(np.random.default_rng([4, seed]))
    times = np.arange(len(y)) if scenario.autocorrelation else None
    return replace(make_predictions(y, scenario.compute_mean(x)), groups=groups, table_times=times)


@pytest.mark.parametrize("name", ["normal, 100 rows", "lognormal, 500 rows", "20 groups", "autocorrelated in time"])
def test_intervals_cover_the_true_scores(name):
    samples = [make_scenario_predictions(name, seed) for seed in range(200)]
    for metric, true_score in (("rmse", 1), ("r2", 0.5)):
        intervals = [scoring.estimate_metric(predictions, metric) for predictions in samples]
        assert np.mean([interval.low <= true_score <= interval.high for interval in intervals]) >= 0.9, metric


def test_interval_of_normal_errors_is_close_to_the_textbook_one():
    rmse = scoring.estimate_metric(make_scenario_predictions("normal, 500 rows", 0), "rmse")
    assert (rmse.high - rmse.low) / rmse.value == pytest.approx(2 * 1.96 / (2 * 500) ** 0.5, rel=0.2)


@pytest.mark.parametrize("outlier_prediction", [0, 40], ids=["missed", "predicted"])
def test_one_outlier_does_not_hide_a_clear_signal(outlier_prediction):
    x, noise = np.random.default_rng(0).normal(size=(2, 200))
    y, y_pred = np.append(x + noise / 3, 40), np.append(x, outlier_prediction)
    assert scoring.beats_baseline(make_predictions(y, y_pred), "rmse")


def test_verdict_agrees_with_the_r2_interval():
    verdicts = set()
    for x, noise in np.random.default_rng(1).normal(size=(40, 2, 60)):
        predictions = make_predictions(x + 2 * noise, x)
        verdicts.add((scoring.beats_baseline(predictions, "rmse"), scoring.estimate_metric(predictions, "r2").low > 0))
    assert verdicts == {(True, True), (False, False)}


def test_forest_fires_cannot_be_predicted(engine, public_data_directory):
    response = engine.run_step("metrics", public_data_directory / "forestfires.csv", target="area")
    assert response.findings[0].code == "no-better-than-baseline"
