"""Compares confidence intervals with reference methods, and runs a short `tests/benchmarks/bench_coverage.py`."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from engine.evaluation import scoring
from engine.evaluation.confidence_intervals import compute_critical_value
from engine.evaluation.predictions import Predictions
from engine.problem.response import apply_threshold
from tests.support.coverage import SCENARIOS, TUNING_SEEDS, measure_coverage, measure_type_i_error_rate


def make_predictions(y, scores, groups=None):
    probabilities, row_indices = np.column_stack([1 - scores, scores]), np.arange(len(y))
    return Predictions(
        row_indices,
        y,
        row_indices if groups is None else groups,
        probabilities,
        apply_threshold(probabilities, 1, None),
        1,
    )


@pytest.fixture
def labels_and_scores():
    rng = np.random.default_rng(0)
    scores = rng.random(400)
    return (rng.random(400) < scores).astype(int), scores


def test_accuracy_interval_matches_wilson(labels_and_scores):
    y, scores = labels_and_scores
    wilson = stats.binomtest(int((y == (scores >= 0.5)).sum()), 400).proportion_ci(method="wilson")
    actual = scoring.estimate_metric(make_predictions(y, scores), "accuracy")
    assert (actual.low, actual.high) == pytest.approx(tuple(wilson), abs=5e-4)


@pytest.mark.parametrize("metric", ["auc", "average_precision", "f1", "mcc", "log_loss"])
def test_interval_width_matches_bootstrap(labels_and_scores, metric):
    y, scores = labels_and_scores
    bootstrap_indices = np.random.default_rng(1).integers(0, 400, (400, 400))
    values = [
        scoring.estimate_metric(make_predictions(y[indices], scores[indices]), metric).value
        for indices in bootstrap_indices
    ]
    actual = scoring.estimate_metric(make_predictions(y, scores), metric)
    assert actual.high - actual.low == pytest.approx(2 * 1.96 * np.std(values), rel=0.12)


def test_duplicate_rows_do_not_narrow_interval(labels_and_scores):
    y, scores = labels_and_scores
    original = scoring.estimate_metric(make_predictions(y, scores), "auc")
    triplicated = scoring.estimate_metric(
        make_predictions(np.tile(y, 3), np.tile(scores, 3), np.tile(np.arange(400), 3)), "auc"
    )
    assert (triplicated.low, triplicated.high) == pytest.approx((original.low, original.high))


def test_paired_comparison_distinguishes_difference_from_tie(labels_and_scores):
    y, scores = labels_and_scores
    informative, uninformative = make_predictions(y, scores), make_predictions(y, scores[::-1])
    pairs = ((informative, uninformative), (uninformative, informative), (informative, informative))
    for metric in ("auc", "log_loss"):
        assert [scoring.compare_paired(*pair, metric).verdict for pair in pairs] == ["better", "worse", "tie"]


def test_intervals_cover_generalization_score():
    cases = ["no signal", "rare positives", "6 groups", "time with drift", "five uneven classes"]
    coverage = [measure_coverage(SCENARIOS[case], TUNING_SEEDS[:16]) for case in cases]
    for scored_on in ("folds", "holdout"):
        coverage_rates = [list(rates[scored_on].values()) for rates in coverage]
        assert np.mean(coverage_rates, axis=0).min() >= 0.90
        assert np.mean(coverage_rates) <= 0.99


def test_equivalent_models_have_low_false_positive_rate():
    false_positive_rates = [
        list(measure_type_i_error_rate(SCENARIOS[case], TUNING_SEEDS[:30]).values())
        for case in ("no signal", "100 groups")
    ]
    assert np.mean(false_positive_rates, axis=0).max() <= 0.10


def test_auc_interval_stays_wide_with_one_discordant_pair():
    y = np.repeat([0, 1, 0, 1], [49, 1, 1, 49])
    actual = scoring.estimate_metric(make_predictions(y, np.linspace(0, 1, 100)), "auc")
    assert actual.value == pytest.approx(1 - 1 / 2500)
    assert actual.low < 0.99


def test_single_row_class_widens_macro_auc_interval():
    y, row_indices = np.repeat([0, 1, 2], [500, 500, 1]), np.arange(1001)
    probabilities = np.eye(3)[y % 2] * 0.9 + np.random.default_rng(0).random((1001, 3)) * 0.05
    actual = scoring.estimate_metric(Predictions(row_indices, y, row_indices, probabilities, y % 2, 2), "auc")
    assert actual.high - actual.low > 0.1


@pytest.mark.parametrize("metric", ["auc", "average_precision", "accuracy", "f1", "mcc", "log_loss"])
@pytest.mark.parametrize("group_count", [1, 2, 6, 40])
def test_grouped_interval_contains_row_level_interval(labels_and_scores, metric, group_count):
    by_row = scoring.estimate_metric(make_predictions(*labels_and_scores), metric)
    by_group = scoring.estimate_metric(make_predictions(*labels_and_scores, np.arange(400) % group_count), metric)
    assert by_group.low <= by_row.low + 1e-12
    assert by_group.high >= by_row.high - 1e-12


def test_few_large_similar_groups_give_a_narrow_interval():
    rng = np.random.default_rng(0)
    scores = rng.random(30_000)
    predictions = make_predictions((rng.random(30_000) < scores).astype(int), scores, np.arange(30_000) % 6)
    actual = scoring.estimate_metric(predictions, "auc")
    assert actual.high - actual.low < 0.03


def test_one_group_per_class_does_not_beat_baseline():
    y = np.repeat([0, 1], 50)
    scores = 0.3 * y + 0.5 * np.random.default_rng(0).random(100)
    assert scoring.beats_baseline(make_predictions(y, scores), "auc")
    assert not scoring.beats_baseline(make_predictions(y, scores, groups=y), "auc")


def test_single_test_group_takes_between_group_variance_from_folds(labels_and_scores):
    y, scores = labels_and_scores
    groups = np.arange(400) % 8
    test_predictions = make_predictions(y, scores, np.zeros(400, int))

    def measure_width(oof_scores):
        oof_predictions = replace(make_predictions(y, oof_scores, groups), fold_indices=groups % 4)
        estimate = scoring.estimate_metric(test_predictions.as_test_set(oof_predictions), "auc")
        return estimate.high - estimate.low

    assert measure_width(np.where(groups < 3, 1 - scores, scores)) > 4 * measure_width(scores)


def test_macro_interval_allows_for_tiny_and_absent_classes():
    def estimate_balanced_accuracy(class_counts):
        y, row_indices = np.repeat(np.arange(5), class_counts), np.arange(sum(class_counts))
        y_pred = np.where(y > 1, 0, y)
        predictions = Predictions(row_indices, y, row_indices, np.eye(5)[y_pred], y_pred, 1)
        return scoring.estimate_metric(predictions, "balanced_accuracy")

    # A recall of 0 in 1 or 2 rows is compatible with a true recall of 0.5.
    tiny = estimate_balanced_accuracy([48, 25, 4, 2, 1])
    assert tiny.value == pytest.approx(0.4)
    assert tiny.high > 0.6
    assert estimate_balanced_accuracy([4800, 2500, 400, 200, 100]).high < 0.42
    assert estimate_balanced_accuracy([4800, 2500, 400, 200, 0]).high == pytest.approx(0.6, abs=0.005)


@pytest.mark.parametrize("metric", ["auc", "average_precision", "accuracy", "kappa", "log_loss"])
def test_baseline_verdict_agrees_with_interval(metric):
    verdicts = set()
    for seed in range(40):
        rng = np.random.default_rng(seed)
        scores = rng.random(rng.choice([6, 30, 300])) ** rng.choice([1, 8])
        y = np.append([0, 1], rng.random(len(scores) - 2) < scores[2:])
        predictions = make_predictions(y, scores)
        score = scoring.estimate_metric(predictions, metric)
        baseline = scoring.estimate_metric(predictions.build_baseline(), metric).value
        expected = score.high < baseline if metric == "log_loss" else score.low > baseline
        assert scoring.beats_baseline(predictions, metric) == expected
        assert (
            scoring.compare_paired(predictions.build_baseline(), predictions, metric).verdict == "worse"
        ) == expected
        verdicts.add(expected)
    assert verdicts == {True, False}


@pytest.mark.parametrize("metric", ["precision", "recall", "f1", "specificity", "mcc"])
def test_degenerate_baseline_score_does_not_decide_verdict(labels_and_scores, metric):
    y, scores = labels_and_scores
    assert scoring.beats_baseline(make_predictions(y, scores), metric)
    assert not scoring.beats_baseline(make_predictions(y, scores[::-1]), metric)


@pytest.mark.parametrize("group_count", [2, 30, 500, 501, 10_000, 10**7])
def test_critical_value_is_the_corrected_t_quantile(group_count):
    expected = stats.t.ppf(0.975, group_count - 1) * np.sqrt(group_count / (group_count - 1))
    assert compute_critical_value(group_count, cross_validated=False) == pytest.approx(expected, abs=1e-13)
