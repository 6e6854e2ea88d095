"""AUC and average precision of one class against the rest, averaged over the ranking strata."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from engine.evaluation.metric_value import ClassTerm, MetricValue
from engine.evaluation.predictions import Predictions
from engine.schema.exceptions import UndefinedMetricError
from engine.tables.array_types import Array


@dataclass(frozen=True)
class RankingScore:
    """A ranking metric of one class. `influence` is indexed by [is positive, rank of the score], or by row."""

    value: float
    influence: Array
    sample_size: float


# Takes the counts of positive and of negative rows per distinct score, in ascending order of score.
BinaryMetric = Callable[[Array, Array], RankingScore]


def average_ranking_metric(predictions: Predictions, binary_metric: BinaryMetric, weights: Array) -> MetricValue:
    """Return the mean of `binary_metric` over each class against the rest. The class `weights` sum to 1."""
    influence, terms, extra_variance = np.zeros(len(predictions.y)), [], 0.0
    for class_index in np.flatnonzero(weights).tolist():
        score, weight = _average_strata(predictions, binary_metric, class_index), float(weights[class_index])
        variance = float(score.influence @ score.influence)
        # Influences are centered in each class, which loses 1/n of its variance: all of it for a single row.
        sample_size = score.sample_size / predictions.design.label_design_effect
        lost_variance = score.value * (1 - score.value) / sample_size**2 if variance > 1e-24 else 0.0
        terms.append(ClassTerm(weight, score.value, variance + lost_variance, score.sample_size))
        influence += weight * score.influence
        extra_variance += weight**2 * lost_variance
    return MetricValue(sum(term.weight * term.value for term in terms), influence, terms, extra_variance)


def _average_strata(predictions: Predictions, binary_metric: BinaryMetric, class_index: int) -> RankingScore:
    """Return the weighted mean score of the ranking strata of `class_index`, with an influence per row."""
    if not (strata := predictions.get_ranking_strata(class_index)):
        raise UndefinedMetricError("the rows hold only one class")
    total_weight = sum(weight for _, weight in strata)
    influence, stratum_values, weight_gradient = np.zeros((3, len(predictions.y)))
    value, sample_size = 0.0, 0.0
    for mask, weight in strata:
        positive_mask, fraction = predictions.y[mask] == class_index, weight / total_weight
        scores, score_rank = predictions.response[:, class_index][mask], np.zeros(len(positive_mask), int)
        if (scores != scores[0]).any():  # The baseline's need no sorting.
            _, score_rank = np.unique(scores, return_inverse=True)
        score = binary_metric(np.bincount(score_rank, positive_mask), np.bincount(score_rank, ~positive_mask))
        value += fraction * score.value
        sample_size += score.sample_size
        influence[mask] = fraction * score.influence[positive_mask.astype(int), score_rank]
        stratum_values[mask] = score.value
        weight_gradient[mask] = (positive_mask - positive_mask.mean()) ** 2 / total_weight
    # A row also changes the weight of its stratum. This term carries the variance between strata.
    return RankingScore(value, influence + weight_gradient * (stratum_values - value), sample_size)


def compute_binary_auc(positives: Array, negatives: Array) -> RankingScore:
    """Return the AUC, with influences by DeLong's method."""
    positive_count, negative_count = float(positives.sum()), float(negatives.sum())
    positive_placements = (np.cumsum(negatives) - negatives / 2) / negative_count
    negative_placements = 1 - (np.cumsum(positives) - positives / 2) / positive_count
    auc = float(positives @ positive_placements / positive_count)
    influence = np.array([(negative_placements - auc) / negative_count, (positive_placements - auc) / positive_count])
    # Hanley and McNeil's variance implies this sample size as the AUC approaches 1.
    return RankingScore(auc, influence, 2 * min(positive_count, negative_count))


def compute_binary_average_precision(positives: Array, negatives: Array) -> RankingScore:
    """Return the average precision, with its exact influences."""
    positive_count = float(positives.sum())
    predicted_positive_counts = np.cumsum((positives + negatives)[::-1])[::-1]
    precision = np.cumsum(positives[::-1])[::-1] / predicted_positive_counts
    average_precision = float(positives @ precision / positive_count)
    denominator_effect = np.cumsum(positives * precision / predicted_positive_counts)
    numerator_effect = np.cumsum(positives / predicted_positive_counts)
    positive_effect = precision - average_precision + numerator_effect - denominator_effect
    influence = np.array([-denominator_effect, positive_effect]) / positive_count
    return RankingScore(average_precision, influence, min(positive_count, float(negatives.sum())))
