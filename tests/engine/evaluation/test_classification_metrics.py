import numpy as np
import pytest
from sklearn import metrics as sk

from engine.evaluation import scoring
from engine.evaluation.predictions import Predictions
from engine.evaluation.threshold_curve import ThresholdCurve
from engine.problem.response import apply_threshold


def make_predictions(class_count, row_count=400, seed=0, group_size=1):
    rng = np.random.default_rng(seed)
    y = rng.choice(class_count, row_count, p=np.arange(class_count, 0, -1) / sum(range(class_count + 1)))
    raw_scores = (
        np.round(rng.random((row_count, class_count)) + 0.4 * np.eye(class_count)[y], 1) + 0.05
    )  # Rounded, to have ties.
    probabilities = raw_scores / raw_scores.sum(axis=1, keepdims=True)
    row_indices = np.arange(row_count)
    y_pred = apply_threshold(probabilities, class_count - 1, None)
    return Predictions(row_indices, y, row_indices // group_size, probabilities, y_pred, class_count - 1)


def compute_sklearn_metrics(predictions):
    y, y_pred, is_binary = predictions.y, predictions.y_pred, predictions.output_count == 2
    scores = predictions.response[:, 1] if is_binary else predictions.response
    average = {"average": "binary" if is_binary else "macro"}
    specificities = [
        sk.recall_score(y != label, y_pred != label) for label in range(is_binary, predictions.output_count)
    ]
    return {
        "accuracy": sk.accuracy_score(y, y_pred),
        "error_rate": sk.zero_one_loss(y, y_pred),
        "balanced_accuracy": sk.balanced_accuracy_score(y, y_pred),
        "precision": sk.precision_score(y, y_pred, **average),
        "recall": sk.recall_score(y, y_pred, **average),
        "f1": sk.f1_score(y, y_pred, **average),
        "specificity": np.mean(specificities),
        "mcc": sk.matthews_corrcoef(y, y_pred),
        "kappa": sk.cohen_kappa_score(y, y_pred),
        "auc": sk.roc_auc_score(y, scores, multi_class="ovr"),
        "average_precision": sk.average_precision_score(y, scores),
        "log_loss": sk.log_loss(y, scores),
        "brier": sk.brier_score_loss(y, scores),
    }


@pytest.mark.parametrize("class_count", [2, 3, 7])
def test_all_metrics_match_sklearn(class_count):
    predictions = make_predictions(class_count)
    actual = scoring.estimate_all_metrics(predictions)
    assert {name: estimate.value for name, estimate in actual.items()} == pytest.approx(
        compute_sklearn_metrics(predictions)
    )
    assert all(estimate.low < estimate.value < estimate.high for estimate in actual.values())


@pytest.mark.parametrize("metric", ["precision", "recall", "f1"])
@pytest.mark.parametrize("group_size", [1, 5])
def test_threshold_curve_matches_per_threshold_estimates(metric, group_size):
    predictions = make_predictions(2, group_size=group_size)
    curve, thresholds = ThresholdCurve(predictions), np.array([0.2, 0.45, 0.5, 0.7])
    for threshold, actual in zip(
        thresholds, curve.estimate_at_cutoffs(metric, curve.count_predicted_positives(thresholds)), strict=True
    ):
        expected = scoring.estimate_metric(predictions.with_response(predictions.response, threshold), metric)
        assert (actual.value, actual.low, actual.high) == pytest.approx((expected.value, expected.low, expected.high))


def test_max_f1_matches_sklearn_precision_recall_curve():
    predictions = make_predictions(2)
    precision, recall, _ = sk.precision_recall_curve(predictions.y, predictions.response[:, 1])
    curve = ThresholdCurve(predictions)
    y_pred = predictions.response[:, 1] >= curve.get_threshold(curve.find_max_f1_cutoff())
    assert sk.f1_score(predictions.y, y_pred) == pytest.approx(np.max(2 * precision * recall / (precision + recall)))
