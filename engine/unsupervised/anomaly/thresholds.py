"""Select the review and block thresholds, and evaluate anomaly scores against known labels."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from engine.evaluation import scoring
from engine.evaluation.predictions import Predictions
from engine.evaluation.threshold_curve import ThresholdCurve
from engine.problem.problem import Problem
from engine.problem.target import get_positive_index
from engine.runtime.job import Job
from engine.schema.exceptions import UsageError
from engine.schema.metrics import Estimate
from engine.schema.steps.anomaly import DetectionMetrics, Params
from engine.tables.array_types import Array
from engine.unsupervised.anomaly.detector import AnomalyDetector, AnomalyScores, score_dataset
from engine.unsupervised.dataset import UnsupervisedDataset

RARE_CLASS_FRACTION = 0.1
_MIN_INFORMATIVE_AUC = 0.7
_F_BETA = 2  # A false negative costs more than reviewing a false positive.


@dataclass(frozen=True)
class ScoreEvaluator:
    """Evaluates `scores` against the labels of the non-holdout rows. `anomalous_class_mask` is indexed by class."""

    problem: Problem
    anomalous_class_mask: Array
    scores: Array

    @cached_property
    def predictions(self) -> Predictions:
        row_indices = self.problem.development_indices
        y, scores = self.anomalous_class_mask[self.problem.y[row_indices]].astype(int), self.scores[row_indices]
        return Predictions(
            row_indices, y, self.problem.groups[row_indices], np.column_stack([-scores, scores]), y, 1, "score"
        )

    @cached_property
    def threshold_curve(self) -> ThresholdCurve:
        return ThresholdCurve(self.predictions)

    @cached_property
    def auc(self) -> Estimate | None:
        return scoring.estimate_metric(self.predictions, "auc")

    @cached_property
    def recommended_threshold(self) -> float | None:
        """The threshold with the best F2, or None if the AUC shows that the scores do not predict the labels."""
        if self.auc is None or self.auc.value < _MIN_INFORMATIVE_AUC or self.auc.low <= 0.5:
            return None
        curve = self.threshold_curve
        f_beta_scores = curve.count_true_positives(curve.cutoffs) / (_F_BETA**2 * curve.positive_count + curve.cutoffs)
        return curve.get_threshold(int(curve.cutoffs[np.argmax(f_beta_scores)]))

    def evaluate_thresholds(self, thresholds: Array) -> list[DetectionMetrics]:
        """Return the detection metrics of flagging scores at or above each of `thresholds`."""
        curve = self.threshold_curve
        predicted_positive_counts = curve.count_predicted_positives(thresholds)
        true_positives = curve.count_true_positives(predicted_positive_counts)
        rates = [
            curve.estimate_at_cutoffs(metric, predicted_positive_counts) for metric in ("precision", "recall", "f1")
        ]
        # The false positive rate equals the recall computed with inverted labels.
        rates.append(
            ThresholdCurve(replace(self.predictions, y=1 - self.predictions.y)).estimate_at_cutoffs(
                "recall", predicted_positive_counts
            )
        )
        false_positives = predicted_positive_counts - true_positives
        false_negatives, true_negatives = curve.positive_count - true_positives, curve.negative_count - false_positives
        counts = np.array([true_positives, false_positives, false_negatives, true_negatives]).tolist()
        return [DetectionMetrics(*fields) for fields in zip(*counts, *rates, strict=True)]


@dataclass(frozen=True)
class DetectionResult:
    """A fitted detector, the scores of the table's rows, and an evaluator if usable labels exist."""

    detector: AnomalyDetector
    scored: AnomalyScores
    evaluator: ScoreEvaluator | None


def detect_anomalies(job: Job, dataset: UnsupervisedDataset, params: Params) -> DetectionResult:
    """Score `dataset` and select the thresholds that `params` leaves unset."""
    hyperparameters = params.parse_hyperparameters(dataset.study.seed)
    review_threshold, block_threshold = hyperparameters.review, hyperparameters.block
    if review_threshold is not None and block_threshold is not None and block_threshold < review_threshold:
        raise UsageError(
            f"--block {block_threshold:g} is below --review {review_threshold:g}. "
            "The block threshold must be at least the review threshold.",
            option="review",
        )
    anomalous_class_mask = _find_anomalous_classes(dataset, params.normal_classes)
    scored = score_dataset(job, dataset, hyperparameters)
    evaluator = (
        ScoreEvaluator(dataset.problem, anomalous_class_mask, scored.scores)
        if dataset.problem and anomalous_class_mask is not None
        else None
    )
    if review_threshold is None:
        if hyperparameters.contamination != "auto":
            review_threshold = scored.get_contamination_threshold(hyperparameters.contamination)
        elif evaluator and evaluator.recommended_threshold is not None:
            review_threshold = evaluator.recommended_threshold
        else:
            review_threshold = scored.null_threshold
        review_threshold = review_threshold if block_threshold is None else min(review_threshold, block_threshold)
    if block_threshold is None:
        block_threshold = max(review_threshold, round(review_threshold + (1 - review_threshold) / 3, 2))
    return DetectionResult(
        AnomalyDetector(scored.column_statistics, scored.forest, review_threshold, block_threshold), scored, evaluator
    )


def _find_anomalous_classes(dataset: UnsupervisedDataset, normal_classes: list[str]) -> Array | None:
    """Return a mask of the anomalous classes, or None if the labels do not contain both normal and anomalous rows.

    In order of precedence: classes not in `normal_classes`, the configured positive class, rare classes, the rarest.
    """
    problem = dataset.problem
    if problem is None:
        if normal_classes:
            raise UsageError("--normal requires a target column. Set one with --target.", option="target")
        return None
    if problem.is_regression:
        if normal_classes:
            raise problem.problem_type.make_option_error("normal", problem.target.name)
        return None
    classes = np.arange(len(problem.classes))
    class_counts = np.bincount(problem.y[problem.development_indices], minlength=len(classes))
    anomalous_mask = (class_counts < RARE_CLASS_FRACTION * class_counts.sum()) & (class_counts < class_counts.max())
    if normal_classes:
        anomalous_mask = ~np.isin(classes, [get_positive_index(problem.target, label) for label in normal_classes])
        if not anomalous_mask.any():
            raise UsageError(f"--normal names every class of {problem.target.name!r}. Omit the anomalous classes.")
    elif (
        problem.study.positive is not None
        or not anomalous_mask.any()
        or class_counts[anomalous_mask].sum() > class_counts.sum() / 2
    ):
        anomalous_mask = classes == problem.positive_index
    return anomalous_mask if 0 < class_counts[anomalous_mask].sum() < class_counts.sum() else None
