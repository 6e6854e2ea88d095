"""Prediction and scoring for exported classifiers."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import accuracy_score, average_precision_score, classification_report, roc_auc_score

from engine.evaluation.ranking_strata import build_ranking_strata, find_uneven_folds
from engine.tables.array_types import Array


def predict_probabilities(model: Any, X: pd.DataFrame, class_count: int) -> Array:
    """Return `model.predict_proba(X)` with `class_count` columns. A class absent from training gets 0."""
    probabilities = np.zeros((len(X), class_count))
    probabilities[:, model.classes_] = model.predict_proba(X)
    return probabilities


def print_classification_scores(
    y: Array, y_pred: Array, probabilities: Array, fold_indices: Array, classes: list[str], positive_index: int
) -> None:
    """Print the per-class report, accuracy, AUC and average precision. Multiclass scores are macro averages."""
    print(classification_report(y, y_pred, labels=range(len(classes)), target_names=classes, digits=4, zero_division=0))
    print(f"accuracy {accuracy_score(y, y_pred):.4f}")
    class_indices = [positive_index] if len(classes) == 2 else np.unique(y).tolist()
    uneven_folds = find_uneven_folds(y, fold_indices)
    for name, score_function in (("auc", roc_auc_score), ("average_precision", average_precision_score)):
        class_scores = []
        for class_index in class_indices:
            strata = build_ranking_strata(y == class_index, uneven_folds)
            scores = [score_function(y[mask] == class_index, probabilities[mask, class_index]) for mask, _ in strata]
            class_scores.append(np.average(scores, weights=[weight for _, weight in strata]) if strata else np.nan)
        print(f"{name} {np.mean(class_scores):.4f}")
