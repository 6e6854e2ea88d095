"""ROC and precision-recall curves whose areas are the AUC and the average precision that `scoring` reports."""

from dataclasses import dataclass

import numpy as np

from engine.evaluation.predictions import Predictions
from engine.evaluation.threshold_curve import ThresholdCurve
from engine.tables.array_types import Array


@dataclass(frozen=True)
class RankingCurve:
    """The points of both curves of the positive class, in ascending order of recall."""

    false_positive_rate: Array
    recall: Array
    precision: Array


def compute_ranking_curve(predictions: Predictions, point_count: int) -> RankingCurve:
    """Return about `point_count` points. Several ranking strata are averaged at each recall.

    `predictions` must have both positive and negative rows.
    """
    masks, weights = zip(*predictions.get_ranking_strata(predictions.positive_index), strict=True)
    curves = [_compute_full_curve(predictions.select_rows(mask)) for mask in masks]
    if len(curves) == 1:
        (curve,) = curves
        # Evenly spaced along the curve, so that its steep initial segment gets enough points.
        indices = np.unique(np.searchsorted(curve.recall + curve.false_positive_rate, np.linspace(0, 2, point_count)))
        return RankingCurve(curve.false_positive_rate[indices], curve.recall[indices], curve.precision[indices])
    recall = np.linspace(0, 1, point_count)
    false_positive_rates = [np.interp(recall, curve.recall, curve.false_positive_rate) for curve in curves]
    precisions = [curve.precision[np.searchsorted(curve.recall, recall)] for curve in curves]
    false_positive_rate = np.average(false_positive_rates, axis=0, weights=weights)
    false_positive_rate[0] = 0
    return RankingCurve(false_positive_rate, recall, np.average(precisions, axis=0, weights=weights))


def _compute_full_curve(predictions: Predictions) -> RankingCurve:
    curve = ThresholdCurve(predictions)
    true_positives = curve.count_true_positives(curve.cutoffs)
    precision = true_positives / np.maximum(curve.cutoffs, 1)
    precision[0] = precision[1]
    false_positive_rate = (curve.cutoffs - true_positives) / curve.negative_count
    return RankingCurve(false_positive_rate, true_positives / curve.positive_count, precision)
