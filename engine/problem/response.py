"""Converts the output of any fitted estimator to a matrix of rows × outputs, and that to predictions."""

from typing import Any

import numpy as np

from engine.schema.problem_types import ResponseMethod
from engine.tables.array_types import Array

DEFAULT_THRESHOLD = 0.5


def get_response_method(estimator: Any) -> ResponseMethod:
    """Return the most informative output of the fitted `estimator`: values, probabilities, scores or labels."""
    if not hasattr(estimator, "classes_"):
        return "value"
    if hasattr(estimator, "predict_proba"):
        return "probability"
    return "score" if hasattr(estimator, "decision_function") else "label"


def compute_response(estimator: Any, matrix: Any, output_count: int) -> Array:
    """Return the response of `estimator` with `output_count` columns. Classes absent from training get 0."""
    if (response_method := get_response_method(estimator)) == "value":
        return np.asarray(estimator.predict(matrix), float).reshape(-1, 1)
    seen_classes = estimator.classes_
    if response_method == "probability":
        output = estimator.predict_proba(matrix)
    elif response_method == "score":
        from sklearn.utils.extmath import softmax

        margins = estimator.decision_function(matrix)
        output = softmax(margins.astype(float) if margins.ndim == 2 else np.outer(margins, [-0.5, 0.5]))
    else:
        output = np.asarray(estimator.predict(matrix))[:, None] == seen_classes
    response = np.zeros((matrix.shape[0], output_count))
    response[:, seen_classes] = output
    return response


def compute_predictions(response: Array, positive_index: int, threshold: float | None) -> Array:
    """Return the predicted value of each row of a one-column `response`, or else its predicted class."""
    return response[:, 0] if response.shape[1] == 1 else apply_threshold(response, positive_index, threshold)


def apply_threshold(probabilities: Array, positive_index: int, threshold: float | None) -> Array:
    """Predict `positive_index` where its probability is at least `threshold`, else the most probable other class.

    If `threshold` is None, binary problems use `DEFAULT_THRESHOLD` and multiclass problems use the argmax.
    """
    if threshold is None and probabilities.shape[1] > 2:
        return np.asarray(probabilities.argmax(axis=1))
    best_other_class = np.where(np.arange(probabilities.shape[1]) == positive_index, -np.inf, probabilities).argmax(
        axis=1
    )
    positive_mask = probabilities[:, positive_index] >= (DEFAULT_THRESHOLD if threshold is None else threshold)
    return np.where(positive_mask, positive_index, best_other_class)
