"""Simulations with known ground truth that measure the coverage of regression intervals and the baseline test."""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np
import sklearn
from scipy.signal import lfilter
from sklearn.linear_model import LinearRegression
from sklearn.tree import DecisionTreeRegressor

from engine.evaluation import scoring
from engine.evaluation.predictions import Predictions
from engine.problem import splitters
from tests.support.coverage import FOLD_COUNT, HOLDOUT_FRACTION, WEIGHTS

METRICS = ("rmse", "mae", "r2")
BASELINE_METRICS = (*METRICS, "median_ae", "mape")
MODELS = (LinearRegression, lambda: DecisionTreeRegressor(max_depth=4, min_samples_leaf=5, random_state=0))
TRUTH_ROW_COUNT = 2000
# Each has a mean of 0 and a variance of 1, so that the true MSE needs no sample of a heavy tail.
ERROR_DISTRIBUTIONS = {
    "normal": lambda rng, size: rng.normal(size=size),
    "lognormal": lambda rng, size: (rng.lognormal(size=size) - np.e**0.5) / (np.e**2 - np.e) ** 0.5,
    "zero-inflated": lambda rng, size: (rng.exponential(size=size) * (rng.random(size) < 0.4) - 0.4) / 0.8,
}


@dataclass(frozen=True)
class RegressionScenario:
    """A linear signal of variance `signal` squared, plus errors of variance 1."""

    row_count: int
    errors: str = "normal"
    signal: float = 1.0
    group_size: int = 1  # The rows of a larger group share half of the error variance.
    autocorrelation: float = 0.0  # Of consecutive errors. Folds and holdout are then split by time.

    def sample_rows(self, rng):
        """Return (x, y, groups)."""
        groups = np.arange(self.row_count) // self.group_size
        x = rng.normal(size=(self.row_count, len(WEIGHTS)))
        errors, group_errors = ERROR_DISTRIBUTIONS[self.errors](rng, (2, self.row_count))
        if self.group_size > 1:
            errors = (errors + group_errors[groups]) / 2**0.5
        if rho := self.autocorrelation:
            errors, _ = lfilter([(1 - rho**2) ** 0.5], [1, -rho], errors, zi=[rho * group_errors[0]])
        return x, self.compute_mean(x) + errors, groups

    def compute_mean(self, x):
        return 1 + self.signal * x @ WEIGHTS / np.linalg.norm(WEIGHTS)

    def compute_true_scores(self, rng, estimators):
        """Return the scores of `estimators` together on new rows from new groups and periods."""
        new_rows = replace(self, row_count=TRUTH_ROW_COUNT, autocorrelation=0, group_size=min(self.group_size, 2))
        squared_errors, absolute_errors = [], []
        for estimator in estimators:
            x, y, _ = new_rows.sample_rows(rng)
            y_pred = estimator.predict(x)
            squared_errors.append(1 + np.mean((self.compute_mean(x) - y_pred) ** 2))
            absolute_errors.append(np.mean(np.abs(y - y_pred)))
        mse = np.mean(squared_errors)
        return {"rmse": mse**0.5, "mae": np.mean(absolute_errors), "r2": 1 - mse / (1 + self.signal**2)}


SCENARIOS = {
    "normal, 100 rows": RegressionScenario(100),
    "normal, 500 rows": RegressionScenario(500),
    "lognormal, 100 rows": RegressionScenario(100, "lognormal"),
    "lognormal, 500 rows": RegressionScenario(500, "lognormal"),
    "lognormal, strong signal": RegressionScenario(200, "lognormal", signal=3),
    "100 groups": RegressionScenario(500, group_size=5),
    "20 groups": RegressionScenario(200, group_size=10),
    "100 groups, lognormal": RegressionScenario(500, "lognormal", group_size=5),
    "autocorrelated in time": RegressionScenario(500, autocorrelation=0.8),
}
NOISE_SCENARIOS = {name: RegressionScenario(200, name, signal=0) for name in ERROR_DISTRIBUTIONS}


def make_predictions(y, y_pred):
    """Return the external predictions `y_pred` of independent rows."""
    return Predictions(np.arange(len(y)), y, np.arange(len(y)), y_pred[:, None], y_pred, 0, "value")


def simulate_study(scenario, seed):
    """Return (predictions, true scores) for cross-validation and for the holdout. Seeds alternate between models."""
    rng = np.random.default_rng([3, seed])
    x, y, groups = scenario.sample_rows(rng)
    row_indices = np.arange(len(y))
    times = row_indices if scenario.autocorrelation else None
    if times is None:
        strata = splitters.bin_by_quantile(y)
        split = splitters.split_stratified(row_indices, strata, groups, HOLDOUT_FRACTION, seed)
        folds = splitters.make_stratified_folds(split[0], strata, groups, FOLD_COUNT, seed)
    else:
        split = splitters.split_by_time(row_indices, times, groups, HOLDOUT_FRACTION)
        folds = splitters.make_time_folds(split[0], times, groups, FOLD_COUNT)

    def predict_folds(test_folds):
        y_pred, fold_indices, estimators = np.zeros(len(y)), np.full(len(y), -1), []
        for fold in test_folds:
            estimators.append(MODELS[seed % len(MODELS)]().fit(x[fold.train_indices], y[fold.train_indices]))
            y_pred[fold.test_indices] = estimators[-1].predict(x[fold.test_indices])
            fold_indices[fold.test_indices] = fold.index
        predictions = replace(make_predictions(y, y_pred), groups=groups, fold_indices=fold_indices, table_times=times)
        return predictions.select_rows(fold_indices >= 0), scenario.compute_true_scores(rng, estimators)

    with sklearn.config_context(assume_finite=True, skip_parameter_validation=True):
        oof_result, (predictions, true_scores) = predict_folds(folds), predict_folds([splitters.Fold(0, *split)])
    return {"folds": oof_result, "holdout": (predictions.as_test_set(oof_result[0]), true_scores)}


def measure_coverage(scenario, seeds):
    """Return the coverage by scored rows ("folds" or "holdout") and metric."""

    def is_covered(predictions, true_scores, metric):
        interval = scoring.estimate_metric(predictions, metric)
        return interval.low <= true_scores[metric] <= interval.high

    return _measure_rates(scenario, seeds, METRICS, is_covered)


def measure_beats_baseline_rate(scenario, seeds):
    """Return how often the model beats the baseline, by scored rows and metric."""
    return _measure_rates(
        scenario, seeds, BASELINE_METRICS, lambda predictions, _, metric: scoring.beats_baseline(predictions, metric)
    )


def _measure_rates(scenario, seeds, metrics, predicate):
    outcomes = defaultdict(list)
    for seed in seeds:
        for scored_on, result in simulate_study(scenario, seed).items():
            outcomes[scored_on].append([predicate(*result, metric) for metric in metrics])
    return {
        scored_on: dict(zip(metrics, np.mean(values, axis=0).tolist(), strict=True))
        for scored_on, values in outcomes.items()
    }
