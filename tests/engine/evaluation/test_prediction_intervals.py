from dataclasses import replace

import numpy as np
import pytest

from engine.array_models.prediction_intervals import fit_conformal_intervals


def simulate_predictions(row_count, seed):
    """Return positive targets with right-skewed errors that grow with the prediction, and the predictions."""
    rng = np.random.default_rng(seed)
    y_pred = rng.lognormal(0, 0.8, row_count)
    return y_pred * rng.lognormal(0, 0.4, row_count), y_pred


@pytest.mark.parametrize("coverage", [0.5, 0.9, 0.975])
@pytest.mark.parametrize("unit", [1e-9, 1, -1e9])
def test_intervals_cover_unseen_rows_at_every_prediction(coverage, unit):
    intervals = fit_conformal_intervals(*(unit * values for values in simulate_predictions(4000, 0)))
    intervals.validate()
    y, y_pred = (unit * values for values in simulate_predictions(20_000, 1))
    low, high = intervals.compute_bounds(y_pred, coverage)
    covered_mask = (low <= y) & (y <= high)
    assert covered_mask.mean() == pytest.approx(coverage, abs=0.02)
    assert covered_mask[np.argsort(y_pred)].reshape(5, -1).mean(axis=1) == pytest.approx([coverage] * 5, abs=0.06)
    assert ((low <= y_pred) & (y_pred <= high)).all()


def test_few_calibration_rows_still_reach_the_coverage():
    y, y_pred = simulate_predictions(1000, 1000)
    bounds = [
        fit_conformal_intervals(*simulate_predictions(25, seed)).compute_bounds(y_pred, 0.9) for seed in range(100)
    ]
    assert 0.89 < np.mean([(low <= y) & (y <= high) for low, high in bounds]) < 0.96


def test_bounds_are_nested_asymmetric_and_non_negative():
    intervals = fit_conformal_intervals(*simulate_predictions(500, 0))
    y_pred = np.array([0.01, 1, 50])
    coverages = (0.001, 0.9, 0.99, 0.999999)
    lows, highs = np.stack([intervals.compute_bounds(y_pred, coverage) for coverage in coverages], axis=1)
    assert (np.diff(lows, axis=0) <= 0).all()
    assert (np.diff(highs, axis=0) > 0).all()
    assert lows.min() == 0
    assert highs[1, 1] - 1 > 1.3 * (1 - lows[1, 1])


@pytest.mark.parametrize("y", [np.array([1.0, 2.0]), np.repeat([0.0, 5.0], 400)])
def test_exact_predictions_have_zero_width(y):
    intervals = fit_conformal_intervals(y, y)
    intervals.validate()
    np.testing.assert_array_equal(intervals.compute_bounds(y, 0.9), [y, y])


def test_invalid_arrays_and_coverages_are_refused():
    intervals = fit_conformal_intervals(*simulate_predictions(500, 0))
    for name in ("knots", "lower_scales", "upper_scales", "coverages", "score_quantiles"):
        values = getattr(intervals, name)
        for invalid_values in (values[1:], -values, values * np.nan):
            with pytest.raises(ValueError, match="interval"):
                replace(intervals, **{name: invalid_values}).validate()
    with pytest.raises(ValueError, match="got 90"):
        intervals.compute_bounds(np.ones(1), 90)
