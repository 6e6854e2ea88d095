"""Simulates the gap tests of `subgroups` in this process. Run it as a module for the rates in `docs/methods.md`."""

import numpy as np
from scipy.special import expit

from engine.evaluation.predictions import Predictions
from engine.subgroups.gap_tests import GapTester

SCENARIOS = {
    "independent rows": {},
    "60 rows": {"row_count": 60},
    "rare class": {"intercept": -4},
    "groups of 10 rows": {"group_size": 10},
    "fitted on the columns": {"is_fitted": True},
    "fitted, weak signal": {"is_fitted": True, "slope": 0.4, "intercept": 0},
    "fitted, no signal": {"is_fitted": True, "slope": 0, "intercept": 0},
    "heavy-tailed regression": {"is_regression": True},
    "regression, groups of 10 rows": {"is_regression": True, "group_size": 10},
}


def find_gaps(
    seed, row_count=1000, group_size=1, intercept=-1, slope=1.5, effect=0, is_fitted=False, is_regression=False
):
    """Return each gap's (column index, value, statistic). Only `effect`, on value 1 of column 1, makes a real one."""
    rng, groups = np.random.default_rng(seed), np.arange(row_count) // group_size
    rare_weights = 0.5 ** np.arange(10)
    columns = [
        rng.choice(len(weights), row_count, p=weights / weights.sum())[groups]
        for weights in (np.ones(2), np.ones(4), rare_weights)
    ]
    signal, shift = rng.normal(size=row_count)[groups], effect * (columns[1] == 1)
    fold_indices = groups % 5 if is_fitted else None
    if is_regression:
        y = signal + rng.lognormal(0, 1.2, row_count)[groups] * (1 + shift)
        predictions = Predictions(np.arange(row_count), y, groups, signal[:, None], signal, 0, "value")
    else:
        y = (rng.random(row_count)[groups] < expit(intercept + slope * signal)).astype(int)
        scores = expit(intercept + slope * signal - shift)
        if is_fitted:
            features = np.column_stack([signal, *(codes[:, None] == np.unique(codes) for codes in columns)])
            for test_mask in fold_indices == np.arange(5)[:, None]:
                scores[test_mask] = expit(features[test_mask] @ fit_logistic(features[~test_mask], y[~test_mask]))
        response, y_pred = np.column_stack([1 - scores, scores]), (scores >= 0.5).astype(int)
        predictions = Predictions(np.arange(row_count), y, groups, response, y_pred, 1, fold_indices=fold_indices)
    tester = GapTester(predictions, None, [len(np.unique(codes)) for codes in columns])
    return [
        (column_index, value, gap.statistic)
        for column_index, codes in enumerate(columns)
        for value in np.unique(codes).tolist()
        for gap in tester.find_gaps(codes == value, is_feature=is_fitted)
    ]


def fit_logistic(features, y):
    """Return the coefficients of a logistic regression with C = 1, by Newton's method."""
    coefficients = np.zeros(features.shape[1])
    for _ in range(5):
        scores = expit(features @ coefficients)
        hessian = (features.T * scores * (1 - scores)) @ features + np.eye(len(coefficients))
        coefficients += np.linalg.solve(hessian, features.T @ (y - scores) - coefficients)
    return coefficients


def measure_alarm_rate(run_count, **options):
    """Return the fraction of `run_count` runs that have any gap."""
    return np.mean([bool(find_gaps(seed, **options)) for seed in range(run_count)])


if __name__ == "__main__":
    for name, options in SCENARIOS.items():
        print(f"{name}: {measure_alarm_rate(200, **options):.1%}")
    print(f"planted shift of 1 in log odds: {measure_alarm_rate(200, effect=1):.1%}")
    print(f"planted doubling of the errors: {measure_alarm_rate(200, effect=1, is_regression=True):.1%}")
