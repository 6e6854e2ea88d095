"""The decision paths of new rows through a saved decision tree."""

import numpy as np

from engine.array_models.estimators import ArrayRegressor, ProbabilityClassifier
from engine.array_models.trees import TreeEnsemble
from engine.inspection.tree_conditions import SplitTranslator
from engine.persistence.predictors import ClassifierPredictor, Predictor, RegressorPredictor
from engine.preprocessing.feature_encoder import Columns
from engine.tables.array_types import Array

_MAX_DISPLAYED_CATEGORIES = 5


def trace_decision_paths(predictor: Predictor, columns: Columns, row_indices: Array) -> list[list[str]]:
    """Return each row's conditions from the root to its leaf, or empty paths if `predictor` is not one tree."""
    paths: list[list[str]] = [[] for _ in row_indices]
    if (
        not isinstance(predictor, ClassifierPredictor | RegressorPredictor)
        or (tree := _find_single_tree(predictor)) is None
    ):
        return paths
    translator = SplitTranslator(predictor.model.encoder, columns)
    matrix = predictor.model.encoder.encode(columns, row_indices).astype(np.float32)
    for path, row_index, features in zip(paths, row_indices.tolist(), matrix, strict=True):
        node = tree.roots[0]
        while node >= 0:
            feature_index, threshold = int(tree.features[node]), float(tree.thresholds[node])
            is_left = float(features[feature_index]) <= threshold
            condition = translator.translate_branch(feature_index, threshold, row_index, is_left=is_left)
            path.append(condition.describe(_MAX_DISPLAYED_CATEGORIES))
            node = tree.children[node, 0 if is_left else 1]
    return paths


def _find_single_tree(predictor: ClassifierPredictor | RegressorPredictor) -> TreeEnsemble | None:
    estimator = predictor.model.inner_estimator
    model = estimator.model if isinstance(estimator, ProbabilityClassifier | ArrayRegressor) else None
    return model if isinstance(model, TreeEnsemble) and len(model.roots) == 1 else None
