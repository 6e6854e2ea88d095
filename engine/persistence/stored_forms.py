"""Converts fitted estimators to array models.

Conversion only reads attributes, so it applies equally to an estimator and to its state in a format 1 file.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from engine.array_models import estimators
from engine.array_models.parametric import GaussianComponents
from engine.array_models.trees import average_trees, extract_tree
from engine.models import registry
from engine.persistence.skops_reader import EstimatorState
from engine.sklearn_internals import fitted_state

_DECISION_TREES = ("sklearn.tree:DecisionTreeClassifier", "sklearn.tree:DecisionTreeRegressor")


def build_stored_form(estimator: Any) -> Any | None:
    """Return the array model that predicts as `estimator` does, or None if it has none."""
    import_path = _get_import_path(estimator)
    for family in registry.FAMILIES.values():
        if import_path in family.list_estimator_paths():
            return family.build_stored_form(estimator)
    return _CONVERTERS[import_path](estimator) if import_path in _CONVERTERS else None


def _get_import_path(estimator: Any) -> str:
    """Return the class of `estimator` as `module:name`, without the private part of the module's name."""
    if isinstance(estimator, EstimatorState):
        module_name, class_name = estimator.module_name, estimator.class_name
    else:
        module_name, class_name = type(estimator).__module__, type(estimator).__qualname__
    return f"{module_name.partition('._')[0]}:{class_name}"


def _convert_bagging(bagging: Any) -> Any | None:
    members = list(zip(bagging.estimators_, bagging.estimators_features_, strict=True))
    if _get_import_path(members[0][0]) in _DECISION_TREES:  # One ensemble is traversed faster.
        trees = [extract_tree(tree.tree_, _get_node_values(tree, bagging), features) for tree, features in members]
        return estimators.wrap_array_model(average_trees(trees), bagging)
    stored_members = [estimators.BaggingMember(build_stored_form(member), features) for member, features in members]
    if any(member.estimator is None for member in stored_members):
        return None
    if not hasattr(bagging, "classes_"):
        return estimators.BaggedRegressor(stored_members)
    if hasattr(stored_members[0].estimator, "decision_function"):
        return estimators.BaggedMarginClassifier(stored_members, bagging.classes_)
    return estimators.BaggedClassifier(stored_members, bagging.classes_)


def _get_node_values(tree: Any, bagging: Any) -> Any:
    """Return nodes × outputs of `bagging` for its member `tree`, which may have seen only some of the classes."""
    values = tree.tree_.value[:, 0]
    return values @ np.eye(len(bagging.classes_))[tree.classes_] if hasattr(bagging, "classes_") else values


def _convert_isotonic(calibrator: Any) -> estimators.IsotonicCalibrator:
    return estimators.IsotonicCalibrator(calibrator.X_thresholds_, calibrator.y_thresholds_)


def _convert_mixture(mixture: Any) -> GaussianComponents:
    factors, (component_count, feature_count) = mixture.precisions_cholesky_, mixture.means_.shape
    if mixture.covariance_type == "tied":
        factors = np.tile(factors, (component_count, 1, 1))
    elif mixture.covariance_type == "spherical":
        factors = np.tile(factors[:, None], feature_count)
    return GaussianComponents(mixture.weights_, mixture.means_, factors)


# The estimators that belong to no model family.
_CONVERTERS: dict[str, Callable[[Any], Any]] = {
    "sklearn.calibration:_SigmoidCalibration": fitted_state.extract_sigmoid,
    "sklearn.ensemble:BaggingClassifier": _convert_bagging,
    "sklearn.ensemble:BaggingRegressor": _convert_bagging,
    "sklearn.ensemble:IsolationForest": fitted_state.extract_isolation_trees,
    "sklearn.isotonic:IsotonicRegression": _convert_isotonic,
    "sklearn.linear_model:LinearRegression": estimators.convert_linear_regressor,
    "sklearn.mixture:GaussianMixture": _convert_mixture,
}
