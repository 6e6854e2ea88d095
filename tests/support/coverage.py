"""Simulations with known ground truth that measure confidence interval coverage and the type I error rate."""

from dataclasses import dataclass, replace

import numpy as np
import sklearn
from scipy.special import softmax
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.tree import DecisionTreeClassifier

from engine.evaluation import scoring
from engine.evaluation.predictions import Predictions
from engine.evaluation.scoring import compute_metric
from engine.problem import splitters
from engine.problem.response import apply_threshold, compute_response

FEATURE_COUNT, FOLD_COUNT, HOLDOUT_FRACTION, TRUTH_ROW_COUNT = 10, 5, 0.2, 8000
# Change a method only on the evidence of the tuning seeds. The documentation reports the others.
TUNING_SEEDS, REPORTING_SEEDS = range(400), range(100_000, 100_400)
METRICS = ("auc", "average_precision", "accuracy", "balanced_accuracy", "f1")
PAIRED_METRICS = ("auc", "accuracy", "f1")
MODELS = {
    "linear": lambda: LinearDiscriminantAnalysis(solver="lsqr"),
    "tree": lambda: DecisionTreeClassifier(max_depth=10, random_state=0),
}
# Both halves of the features have the same weights, so models fitted on either half have equal expected scores.
WEIGHTS = np.array([0.8, 0.5, 0.3, 0, 0])
FEATURE_HALVES = slice(FEATURE_COUNT // 2), slice(FEATURE_COUNT // 2, None)


@dataclass(frozen=True)
class Scenario:
    """A data-generating process. `signal` scales the feature weights, and `intercepts` set the class balance."""

    signal: float
    intercepts: tuple[float, ...] = (0.0,)  # The log odds of each other class against class 0.
    row_count: int = 500
    group_size: int = 1
    shared_feature_fraction: float = 0.0  # The fraction of the feature variance that the rows of a group share.
    intercept_std: float = 0.0  # Between groups.
    signal_std: float = 0.0  # Between groups.
    drift: float = 0.0  # From the first row to the last, the log odds rise by this much and the signal halves.

    @property
    def class_count(self):
        return len(self.intercepts) + 1

    def sample_rows(self, rng, times, group_size):
        """Return (x, y, groups) for rows at `times`, which range from 0 to 1."""
        row_count, fraction = len(times), self.shared_feature_fraction
        groups = np.arange(row_count) // group_size
        row_features, group_features = rng.normal(size=(2, row_count, FEATURE_COUNT))
        x = (1 - fraction) ** 0.5 * row_features + fraction**0.5 * group_features[groups]
        intercept_noise, signal_noise = rng.normal(size=(2, row_count))[:, groups]
        signal = self.signal * (1 - times / 2 * bool(self.drift)) + self.signal_std * signal_noise
        offset = self.intercept_std * intercept_noise + self.drift * (times - 0.5)
        weights = np.column_stack([np.tile(np.roll(WEIGHTS, shift), 2) for shift in range(len(self.intercepts))])
        log_odds = signal[:, None] * (x @ weights) + offset[:, None] + self.intercepts
        probabilities = softmax(np.column_stack([np.zeros(row_count), log_odds]), axis=1)
        return x, (rng.random((row_count, 1)) > probabilities.cumsum(axis=1)[:, :-1]).sum(axis=1), groups


SCENARIOS = {
    "no signal": Scenario(0),
    "signal": Scenario(1),
    "rare positives": Scenario(1, intercepts=(-3.7,)),
    "100 groups": Scenario(1, group_size=5, shared_feature_fraction=0.64, intercept_std=1.5),
    "20 groups": Scenario(1, group_size=25, shared_feature_fraction=0.2, intercept_std=0.7, signal_std=0.4),
    "6 groups": Scenario(1, row_count=600, group_size=100, intercept_std=0.7, signal_std=0.4),
    "time with drift": Scenario(1, drift=3),
    # About 60%, 30%, 5%, 3% and 2% of the rows, with a holdout of 80.
    "five uneven classes": Scenario(1, intercepts=(-0.9, -2.9, -3.5, -3.9), row_count=400),
}


def simulate_study(scenario, model, seed):
    """Return (predictions, true scores) for cross-validation and for the holdout.

    A true score is that of the same fitted model on new rows and new groups from the period that it was tested on,
    averaged over the folds.
    """
    rng = np.random.default_rng([1, seed])
    times = np.linspace(0, 1, scenario.row_count)
    x, y, groups = scenario.sample_rows(rng, times, scenario.group_size)
    if scenario.drift:
        split = splitters.split_by_time(np.arange(len(y)), times, groups, HOLDOUT_FRACTION)
    else:
        split = splitters.split_stratified(np.arange(len(y)), y, groups, HOLDOUT_FRACTION, seed)
    folds, holdout = _make_folds(scenario, split[0], y, groups, seed), splitters.Fold(0, *split)

    def compute_true_scores(test_folds, estimators):
        samples = [
            scenario.sample_rows(rng, rng.choice(times[fold.test_indices], TRUTH_ROW_COUNT // len(test_folds)), 1)
            for fold in test_folds
        ]
        scores = [_score_sample(scenario, *pair) for pair in zip(estimators, samples, strict=True)]
        return dict(zip(METRICS, np.mean(scores, axis=0), strict=True))

    oof_predictions, fold_estimators = _predict_folds(scenario, model, x, y, groups, folds)
    results = {"folds": (oof_predictions, compute_true_scores(folds, fold_estimators))}
    if len(holdout.test_indices):
        predictions, estimators = _predict_folds(scenario, model, x, y, groups, [holdout])
        results["holdout"] = (predictions.as_test_set(oof_predictions), compute_true_scores([holdout], estimators))
    return results


def measure_coverage(scenario, seeds):
    """Return the coverage by scored rows ("folds" or "holdout") and metric. Seeds alternate between the models."""
    covered = {scored_on: {metric: [] for metric in METRICS} for scored_on in ("folds", "holdout")}
    for seed in seeds:
        for scored_on, (predictions, true_scores) in simulate_study(scenario, _select_model(seed), seed).items():
            for metric in METRICS:
                if interval := scoring.estimate_metric(predictions, metric):
                    covered[scored_on][metric].append(interval.low <= true_scores[metric] <= interval.high)
    return {
        scored_on: {metric: float(np.mean(values)) for metric, values in by_metric.items()}
        for scored_on, by_metric in covered.items()
    }


def measure_type_i_error_rate(scenario, seeds):
    """Return, by metric, how often two models with the same expected score differ significantly."""
    is_significant = []
    for seed in seeds:
        times = np.linspace(0, 1, scenario.row_count)
        x, y, groups = scenario.sample_rows(np.random.default_rng([2, seed]), times, scenario.group_size)
        folds = _make_folds(scenario, np.arange(len(y)), y, groups, seed)
        pair = [
            _predict_folds(scenario, _select_model(seed), x[:, half], y, groups, folds)[0] for half in FEATURE_HALVES
        ]
        is_significant.append([scoring.compare_paired(*pair, metric).verdict != "tie" for metric in PAIRED_METRICS])
    return dict(zip(PAIRED_METRICS, np.mean(is_significant, axis=0).tolist(), strict=True))


def _select_model(seed):
    return list(MODELS)[seed % len(MODELS)]


def _make_folds(scenario, row_indices, y, groups, seed):
    if scenario.drift:
        return splitters.make_time_folds(row_indices, np.arange(len(y)), groups, FOLD_COUNT)
    fold_count = min(FOLD_COUNT, len(np.unique(groups[row_indices])))
    return splitters.make_stratified_folds(row_indices, y, groups, fold_count, seed)


def _predict_folds(scenario, model, x, y, groups, folds):
    with sklearn.config_context(assume_finite=True, skip_parameter_validation=True):
        estimators = [MODELS[model]().fit(x[fold.train_indices], y[fold.train_indices]) for fold in folds]
    probabilities = [
        compute_response(estimator, x[fold.test_indices], scenario.class_count)
        for estimator, fold in zip(estimators, folds, strict=True)
    ]
    row_indices = np.concatenate([fold.test_indices for fold in folds])
    fold_indices = np.concatenate([np.full(len(fold.test_indices), fold.index) for fold in folds])
    predictions = _make_predictions(y[row_indices], groups[row_indices], np.concatenate(probabilities))
    return replace(predictions, fold_indices=fold_indices), estimators


def _score_sample(scenario, estimator, sample):
    x, y, groups = sample
    predictions = _make_predictions(y, groups, compute_response(estimator, x, scenario.class_count))
    return [compute_metric(predictions, metric).value for metric in METRICS]


def _make_predictions(y, groups, probabilities):
    return Predictions(np.arange(len(y)), y, groups, probabilities, apply_threshold(probabilities, 1, None), 1)
