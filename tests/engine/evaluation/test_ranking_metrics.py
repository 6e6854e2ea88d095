from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

from engine.evaluation import scoring
from engine.evaluation.predictions import Predictions
from engine.evaluation.ranking_curves import compute_ranking_curve

FOLD_INDICES = np.repeat(np.arange(4), 300)
REFERENCE_FUNCTIONS = {"auc": roc_auc_score, "average_precision": average_precision_score}


def make_predictions(base_rates, signal):
    """Return predictions whose scores are each fold's base rate, plus `signal` for a positive row, plus noise."""
    row_indices, rates = np.arange(1200), np.array(base_rates)[FOLD_INDICES]
    y = (row_indices % 300 < 300 * rates).astype(int)
    scores = 0.7 * rates + signal * y + 0.1 * np.random.default_rng(0).random(1200)
    probabilities = np.column_stack([1 - scores, scores])
    return Predictions(row_indices, y, row_indices, probabilities, y, 1, fold_indices=FOLD_INDICES)


@pytest.mark.parametrize("metric", REFERENCE_FUNCTIONS)
def test_uneven_folds_are_ranked_separately(metric):
    predictions = make_predictions([0, 0.2, 0.5, 0.9], signal=0.02)
    masks = [predictions.fold_indices == index for index in (1, 2, 3)]
    fold_scores = [REFERENCE_FUNCTIONS[metric](predictions.y[mask], predictions.response[mask, 1]) for mask in masks]
    expected = np.average(fold_scores, weights=[0.2 * 0.8, 0.5 * 0.5, 0.9 * 0.1])
    assert scoring.estimate_metric(predictions, metric).value == pytest.approx(expected)


@pytest.mark.parametrize("metric", REFERENCE_FUNCTIONS)
@pytest.mark.parametrize("base_rates", [[0.3] * 4, [0, 0, 1, 1]], ids=["stratified", "single-class"])
def test_stratified_or_single_class_folds_are_pooled(metric, base_rates):
    predictions = make_predictions(base_rates, signal=0.02)
    expected = REFERENCE_FUNCTIONS[metric](predictions.y, predictions.response[:, 1])
    assert scoring.estimate_metric(predictions, metric).value == pytest.approx(expected)


@pytest.mark.parametrize("metric", REFERENCE_FUNCTIONS)
def test_learning_only_base_rates_gains_nothing(metric):
    predictions = make_predictions([0.1, 0.2, 0.5, 0.9], signal=0)
    without_base_rates = predictions.with_response(make_predictions([0.3] * 4, signal=0).response)
    assert scoring.beats_baseline(replace(predictions, fold_indices=None), metric)
    assert not scoring.beats_baseline(predictions, metric)
    assert scoring.compare_paired(predictions, without_base_rates, metric).difference.value == pytest.approx(0)


@pytest.mark.parametrize("metric", REFERENCE_FUNCTIONS)
def test_influence_predicts_effect_of_removing_a_row(metric):
    predictions = make_predictions([0.1, 0.2, 0.5, 0.9], signal=0.02)
    full = scoring.compute_metric(predictions, metric)
    removed_indices = np.arange(5, 1200, 40)
    changes = [
        full.value - scoring.compute_metric(predictions.select_rows(predictions.row_indices != index), metric).value
        for index in removed_indices
    ]
    assert changes == pytest.approx(full.influence[removed_indices], rel=0.1, abs=3e-5)


@pytest.mark.parametrize("base_rates", [[0.3] * 4, [0.1, 0.2, 0.5, 0.9]])
def test_areas_under_curves_equal_scores(base_rates):
    predictions = make_predictions(base_rates, signal=0.02)
    curve, scores = compute_ranking_curve(predictions, 200), scoring.estimate_all_metrics(predictions)
    assert np.trapezoid(curve.recall, curve.false_positive_rate) == pytest.approx(scores["auc"].value, abs=0.005)
    assert np.trapezoid(curve.precision, curve.recall) == pytest.approx(scores["average_precision"].value, abs=0.005)
