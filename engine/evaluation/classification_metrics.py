"""The influence function of each classification metric, named `compute_<metric name>`.

Per-class metrics are averaged with `class_weights`. None means the positive class of a binary problem, and otherwise
the macro average.
"""

from dataclasses import dataclass, replace

import numpy as np

from engine.evaluation.metric_value import ClassTerm, MetricValue, average_row_losses
from engine.evaluation.predictions import Predictions
from engine.evaluation.ranking_metrics import (
    average_ranking_metric,
    compute_binary_auc,
    compute_binary_average_precision,
)
from engine.schema.exceptions import UndefinedMetricError
from engine.tables.array_types import Array

_COMPLEX_STEP = 1e-30  # Complex-step derivatives are exact to rounding error.


@dataclass(frozen=True)
class _ClassCounts:
    """The three counts per class that determine every label metric.

    Each array is perturbations × classes, with one count perturbed by an imaginary step in each row. A formula applied
    to them therefore gives its value in the real part and its gradient in the imaginary part.
    """

    predictions: Predictions
    true_positives: Array
    actual: Array
    predicted: Array

    @classmethod
    def from_predictions(cls, predictions: Predictions) -> _ClassCounts:
        confusion = predictions.compute_confusion_matrix()
        counts = np.concatenate([confusion.diagonal(), confusion.sum(axis=1), confusion.sum(axis=0)])
        perturbed_counts = counts + 1j * _COMPLEX_STEP * np.eye(len(counts))
        return cls(predictions, *np.split(perturbed_counts, 3, axis=1))

    @property
    def total(self) -> Array:
        return np.asarray(self.actual.sum(axis=1))

    @property
    def chance_agreement(self) -> Array:
        return np.asarray((self.actual * self.predicted).sum(axis=1))

    def to_metric_value(self, values: Array) -> MetricValue:
        """Convert `values`, one per perturbation, to the metric and each row's influence."""
        y, y_pred = self.predictions.y, self.predictions.y_pred
        true_positive_gradient, actual_gradient, predicted_gradient = np.split(values.imag / _COMPLEX_STEP, 3)
        influence = true_positive_gradient[y] * (y == y_pred) + actual_gradient[y] + predicted_gradient[y_pred]
        return MetricValue(float(values[0].real), influence)

    def average_ratios(
        self, numerator: Array, denominator: Array, class_weights: Array | None, undefined_reason: str
    ) -> MetricValue:
        """Return the weighted mean over classes of `numerator / denominator`."""
        weights = _normalize_class_weights(self.predictions, class_weights)
        # An undefined class counts as 0, as in scikit-learn: omitting it would bias the average upward.
        defined_mask = (denominator[0].real > 0) & (weights > 0)
        if not defined_mask.any():
            raise UndefinedMetricError(undefined_reason)
        ratios = numerator[:, defined_mask] / denominator[:, defined_mask]
        class_values = numerator[0].real / np.maximum(denominator[0].real, 1)
        fractions = np.column_stack([weights, class_values, denominator[0].real])[weights > 0]
        terms = [ClassTerm.from_fraction(*fraction) for fraction in fractions.tolist()]
        return replace(self.to_metric_value(ratios @ weights[defined_mask]), terms=terms)

    def normalize_agreement(self, normalizer: Array) -> MetricValue:
        """Return the agreement in excess of chance, divided by `normalizer`."""
        if normalizer[0].real < 0.5:
            predicted_class_count = np.count_nonzero(self.predicted[0].real)
            raise UndefinedMetricError("only one class is predicted" if predicted_class_count < 2 else "only one class")
        excess_agreement = self.true_positives.sum(axis=1) * self.total - self.chance_agreement
        return self.to_metric_value(excess_agreement / normalizer)


def compute_accuracy(predictions: Predictions, class_weights: Array | None) -> MetricValue:
    """Return the fraction of rows whose predicted class is correct."""
    counts = _ClassCounts.from_predictions(predictions)
    accuracy = counts.to_metric_value(counts.true_positives.sum(axis=1) / counts.total)
    return replace(accuracy, terms=[ClassTerm.from_fraction(1, accuracy.value, len(predictions.y))])


def compute_error_rate(predictions: Predictions, class_weights: Array | None) -> MetricValue:
    """Return 1 minus the accuracy."""
    accuracy = compute_accuracy(predictions, class_weights)
    error_rate = 1 - accuracy.value
    return MetricValue(error_rate, -accuracy.influence, [replace(accuracy.terms[0], value=error_rate)])


def compute_balanced_accuracy(predictions: Predictions, class_weights: Array | None) -> MetricValue:
    """Return the macro-averaged recall, for binary problems too."""
    return compute_recall(predictions, _get_present_mask(predictions) if class_weights is None else class_weights)


def compute_precision(predictions: Predictions, class_weights: Array | None) -> MetricValue:
    """Return TP / (TP + FP)."""
    counts = _ClassCounts.from_predictions(predictions)
    return counts.average_ratios(counts.true_positives, counts.predicted, class_weights, "the class is never predicted")


def compute_recall(predictions: Predictions, class_weights: Array | None) -> MetricValue:
    """Return TP / (TP + FN)."""
    counts = _ClassCounts.from_predictions(predictions)
    return counts.average_ratios(counts.true_positives, counts.actual, class_weights, "no row has the class")


def compute_f1(predictions: Predictions, class_weights: Array | None) -> MetricValue:
    """Return the harmonic mean of precision and recall."""
    counts = _ClassCounts.from_predictions(predictions)
    reason = "the class neither occurs nor is predicted"
    f1 = counts.average_ratios(2 * counts.true_positives, counts.actual + counts.predicted, class_weights, reason)
    # A true positive counts twice in the denominator, so F1 has the variance of a fraction of fewer rows.
    terms = [ClassTerm.from_fraction(term.weight, term.value, term.sample_size / (2 - term.value)) for term in f1.terms]
    return replace(f1, terms=terms)


def compute_specificity(predictions: Predictions, class_weights: Array | None) -> MetricValue:
    """Return TN / (TN + FP)."""
    counts = _ClassCounts.from_predictions(predictions)
    negatives = counts.total[:, None] - counts.actual
    true_negatives = negatives - (counts.predicted - counts.true_positives)
    return counts.average_ratios(true_negatives, negatives, class_weights, "every row has the class")


def compute_mcc(predictions: Predictions, class_weights: Array | None) -> MetricValue:
    """Return the Matthews correlation coefficient."""
    counts = _ClassCounts.from_predictions(predictions)
    actual_variance = counts.total**2 - (counts.actual**2).sum(axis=1)
    predicted_variance = counts.total**2 - (counts.predicted**2).sum(axis=1)
    return counts.normalize_agreement(np.sqrt(actual_variance * predicted_variance))


def compute_kappa(predictions: Predictions, class_weights: Array | None) -> MetricValue:
    """Return Cohen's kappa."""
    counts = _ClassCounts.from_predictions(predictions)
    return counts.normalize_agreement(counts.total**2 - counts.chance_agreement)


def compute_auc(predictions: Predictions, class_weights: Array | None) -> MetricValue:
    """Return the one-vs-rest area under the ROC curve."""
    return average_ranking_metric(predictions, compute_binary_auc, _normalize_class_weights(predictions, class_weights))


def compute_average_precision(predictions: Predictions, class_weights: Array | None) -> MetricValue:
    """Return the one-vs-rest average precision."""
    weights = _normalize_class_weights(predictions, class_weights)
    return average_ranking_metric(predictions, compute_binary_average_precision, weights)


def compute_log_loss(predictions: Predictions, class_weights: Array | None) -> MetricValue:
    """Return the mean negative log probability of the actual class."""
    epsilon = np.finfo(float).eps
    return average_row_losses(-np.log(np.clip(_get_actual_class_probability(predictions), epsilon, 1 - epsilon)))


def compute_brier(predictions: Predictions, class_weights: Array | None) -> MetricValue:
    """Return the mean squared error of the probabilities, halved for a binary problem as in scikit-learn."""
    losses = (predictions.response**2).sum(axis=1) - 2 * _get_actual_class_probability(predictions) + 1
    return average_row_losses(np.maximum(losses, 0) / (2 if predictions.output_count == 2 else 1))


def _get_actual_class_probability(predictions: Predictions) -> Array:
    return np.asarray(predictions.response[np.arange(len(predictions.y)), predictions.y])


def _get_present_mask(predictions: Predictions) -> Array:
    """Return which classes occur in `predictions.y`."""
    return np.bincount(predictions.y, minlength=predictions.output_count) > 0


def _normalize_class_weights(predictions: Predictions, class_weights: Array | None) -> Array:
    """Return `class_weights`, or the default weights if it is None, scaled to sum to 1."""
    if class_weights is None:
        is_binary = predictions.output_count == 2
        class_weights = np.arange(2) == predictions.positive_index if is_binary else _get_present_mask(predictions)
    weights: Array = class_weights / class_weights.sum()
    return weights
