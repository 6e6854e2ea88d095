"""Confusion counts and metrics at every threshold, from one sort of the positive-class scores."""

from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np
import pandas as pd

from engine.evaluation.confidence_intervals import Variance
from engine.evaluation.metric_value import ClassTerm
from engine.evaluation.predictions import Predictions
from engine.problem.problem import Problem
from engine.schema.exceptions import UsageError
from engine.schema.metrics import Estimate, MetricName
from engine.tables.array_types import Array

_MIN_PREDICTED_POSITIVES = 10


class ThresholdCurve:
    """Rows sorted by descending score. A threshold corresponds to a cutoff: the number of rows predicted positive."""

    def __init__(self, predictions: Predictions) -> None:
        scores = predictions.response[:, predictions.positive_index]
        order = np.argsort(-scores, kind="stable")
        self.scores: Array = scores[order]
        self.is_positive: Array = (predictions.y[order] == predictions.positive_index).astype(float)
        self.positive_count = int(self.is_positive.sum())
        self.negative_count = len(order) - self.positive_count
        self._groups = pd.factorize(predictions.groups[order])[0]
        self._predictions = predictions
        self._cumulative_true_positives = np.append(0, np.cumsum(self.is_positive)).astype(int)
        # Every predicted-positive count that a threshold can produce, from 0 to all rows.
        self.cutoffs: Array = np.concatenate([[0], np.flatnonzero(np.diff(self.scores)) + 1, [len(order)]])

    def count_predicted_positives(self, thresholds: Array) -> Array:
        """Return the number of rows with a score at or above each of `thresholds`."""
        return np.searchsorted(-self.scores, -thresholds, side="right")

    def count_true_positives(self, cutoffs: Array) -> Array:
        """Return the number of true positives at each of `cutoffs`."""
        return np.asarray(self._cumulative_true_positives[cutoffs])

    def get_threshold(self, cutoff: int) -> float:
        """Return the threshold with the fewest digits that predicts exactly the first `cutoff` rows as positive."""
        if cutoff == 0:
            return float(np.floor(self.scores[0] * 100 + 1) / 100)
        lowest = float(self.scores[cutoff - 1])
        next_lower = self.scores[cutoff] if cutoff < len(self.scores) else -np.inf
        for digits in range(2, 16):
            rounded = round(float(np.floor(lowest * 10**digits) / 10**digits), digits)
            if next_lower < rounded <= lowest:
                return rounded
        return lowest

    def find_max_f1_cutoff(self) -> int:
        """Return the cutoff with the highest F1 score."""
        return int(
            self.cutoffs[np.argmax(self.count_true_positives(self.cutoffs) / (self.cutoffs + self.positive_count))]
        )

    def find_min_cost_cutoff(self, false_negative_cost: float, false_positive_cost: float) -> int:
        """Return the cutoff with the lowest total cost of false negatives and false positives."""
        true_positives = self.count_true_positives(self.cutoffs)
        return int(
            self.cutoffs[
                np.argmin(false_positive_cost * (self.cutoffs - true_positives) - false_negative_cost * true_positives)
            ]
        )

    def compute_precisions(self) -> tuple[Array, Array]:
        """Return the cutoffs with enough predicted positives for a reliable precision, and the precision at each."""
        cutoffs = self.cutoffs[self.cutoffs >= min(_MIN_PREDICTED_POSITIVES, self.positive_count)]
        return cutoffs, self.count_true_positives(cutoffs) / cutoffs

    def find_cutoff_for_precision(self, min_precision: float) -> int | None:
        """Return the cutoff with the highest recall among those that reach `min_precision`, or None if none does."""
        cutoffs, precisions = self.compute_precisions()
        feasible = cutoffs[precisions >= min_precision]
        return int(feasible[np.argmax(self.count_true_positives(feasible))]) if len(feasible) else None

    def find_cutoff_for_recall(self, min_recall: float) -> int:
        """Return the smallest cutoff that reaches `min_recall`."""
        return int(self.cutoffs[np.argmax(self.count_true_positives(self.cutoffs) / self.positive_count >= min_recall)])

    def estimate_at_cutoffs(self, metric: MetricName, cutoffs: Array) -> list[Estimate | None]:
        """Return precision, recall or F1 at each of `cutoffs`, with the same intervals as `scoring.estimate_metric`.

        Each metric is a ratio of two sums over groups. The sums of squares in its variance are cumulative sums over
        the sorted rows, so all cutoffs take one pass.
        """
        group_positives = np.bincount(self._groups, self.is_positive)
        true_positive_weight, denominator_step, positive_weight = {
            "precision": (1, 1, 0),
            "recall": (1, 0, 1),
            "f1": (2, 1, 1),
        }[metric]
        initial_denominators = positive_weight * group_positives
        numerator_step = true_positive_weight * self.is_positive
        numerator_before = true_positive_weight * self._preceding_group_counts[0]
        denominator_before = initial_denominators[self._groups] + denominator_step * self._preceding_group_counts[1]

        def accumulate(increments: Array) -> Array:
            return np.asarray(np.append(0, np.cumsum(increments))[cutoffs])

        numerator_squares = accumulate(numerator_step * (2 * numerator_before + numerator_step))
        denominator_squares = initial_denominators @ initial_denominators + accumulate(
            denominator_step * (2 * denominator_before + denominator_step)
        )
        cross_products = accumulate(
            numerator_step * (denominator_before + denominator_step) + denominator_step * numerator_before
        )
        denominator = initial_denominators.sum() + denominator_step * cutoffs
        ratio = true_positive_weight * self.count_true_positives(cutoffs) / np.maximum(denominator, 1)
        variance = (numerator_squares - 2 * ratio * cross_products + ratio**2 * denominator_squares) / np.maximum(
            denominator, 1
        ) ** 2
        sample_sizes = denominator / (2 - ratio) if metric == "f1" else denominator
        return [
            self._estimate_fraction(value, group_variance, size) if size else None
            for value, group_variance, size in zip(
                ratio.tolist(), variance.tolist(), sample_sizes.tolist(), strict=True
            )
        ]

    def _estimate_fraction(self, value: float, group_variance: float, sample_size: float) -> Estimate:
        design, term = self._predictions.design, ClassTerm.from_fraction(1, value, sample_size)
        return design.compute_interval([term], Variance(term.variance, group_variance, design.group_count))

    @cached_property
    def _preceding_group_counts(self) -> tuple[Array, Array]:
        """For each row, the number of positives and the number of rows that precede it in its group."""
        grouped = pd.Series(self.is_positive).groupby(self._groups, sort=False)
        return grouped.cumsum().to_numpy() - self.is_positive, grouped.cumcount().to_numpy()


def iter_threshold_curves(
    problem: Problem, partial_predictions: Iterable[Predictions]
) -> Iterator[tuple[Predictions, ThresholdCurve]]:
    """Yield each of `partial_predictions` that has both classes, with its curve. Raise `UsageError` if none does."""
    curve = None
    for predictions in partial_predictions:
        if predictions.response_method == "label":
            raise UsageError(
                "A curve needs scores, and there are only labels. Set --scores, or use another model.", option="scores"
            )
        if 0 < np.count_nonzero(predictions.y == predictions.positive_index) < len(predictions.y):
            curve = ThresholdCurve(predictions)
            yield predictions, curve
    if curve is None:
        raise UsageError(
            f"The scored rows are all or none {problem.positive_label}. Add rows, or choose another --positive.",
            option="positive",
        )


def find_min_cost_threshold(
    predictions: Predictions, false_negative_cost: float, false_positive_cost: float
) -> float | None:
    """Return the threshold with the lowest total cost, or None unless there are scores for rows of both classes."""
    curve = ThresholdCurve(predictions)
    if predictions.response_method == "label" or not (curve.positive_count and curve.negative_count):
        return None
    return min(1.0, curve.get_threshold(curve.find_min_cost_cutoff(false_negative_cost, false_positive_cost)))
