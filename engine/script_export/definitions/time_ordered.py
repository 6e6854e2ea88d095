"""Stacking and calibration on time-ordered inner folds. scikit-learn's versions need folds that test every row."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator

from engine.problem.splitters import make_inner_time_folds
from engine.script_export.definitions.estimators import GroupedStratifiedKFold, predict_out_of_fold
from engine.tables.array_types import Array


class TimeOrderedKFold(GroupedStratifiedKFold):
    """Expanding-window splitter, which is stratified if the times allow no fold. `X` is indexed by (group, time)."""

    def split(self, X: pd.DataFrame, y: Any, groups: Any = None) -> Iterator[tuple[Array, Array]]:
        group_ids, times = (np.asarray(X.index.get_level_values(level)) for level in (0, 1))
        strata = np.zeros(len(y), int) if y.dtype == float else y  # Only a classifier must train on every stratum.
        folds = make_inner_time_folds(np.arange(len(X)), strata, group_ids, times, self.n_splits)
        return ((fold.train_indices, fold.test_indices) for fold in folds) if folds else super().split(X, y)


class TimeOrderedStacking(ClassifierMixin, BaseEstimator):
    """Fits `final_estimator` on the probabilities that `estimators` give to the test rows of `cv`."""

    def __init__(self, estimators: list[tuple[str, Any]], final_estimator: Any, cv: Any) -> None:
        self.estimators, self.final_estimator, self.cv = estimators, final_estimator, cv

    def fit(self, X: pd.DataFrame, y: Array) -> Self:
        models, self.classes_ = [model for _, model in self.estimators], np.unique(y)
        outputs, test_indices = predict_out_of_fold(models, X, y, self.cv)
        self.final_estimator_ = clone(self.final_estimator).fit(self._stack_outputs(outputs), y[test_indices])
        self.estimators_ = [clone(model).fit(X, y) for model in models]
        return self

    def predict_proba(self, X: pd.DataFrame) -> Any:
        outputs = [model.predict_proba(X) for model in self.estimators_]
        return self.final_estimator_.predict_proba(self._stack_outputs(outputs))

    def _stack_outputs(self, outputs: list[Array]) -> Array:
        return np.hstack([output[:, 1:] if len(self.classes_) == 2 else output for output in outputs])


class TimeOrderedCalibration(ClassifierMixin, BaseEstimator):
    """Calibrates `estimator` on its output for the test rows of `cv`."""

    def __init__(self, estimator: Any, method: str, cv: Any) -> None:
        self.estimator, self.method, self.cv = estimator, method, cv

    def fit(self, X: pd.DataFrame, y: Array) -> Self:
        self.estimator_, self.classes_ = clone(self.estimator).fit(X, y), np.unique(y)
        self.method_name_ = "decision_function" if hasattr(self.estimator_, "decision_function") else "predict_proba"
        (output,), test_indices = predict_out_of_fold([self.estimator], X, y, self.cv, self.method_name_)
        scores, all_indices = self._select_scores(output), np.arange(len(test_indices))
        identity = FrozenEstimator(IdentityClassifier().fit(scores, y))
        self.calibrator_ = CalibratedClassifierCV(identity, method=self.method, cv=[(all_indices, all_indices)])
        self.calibrator_.fit(scores, y[test_indices])
        return self

    def predict_proba(self, X: pd.DataFrame) -> Any:
        return self.calibrator_.predict_proba(self._select_scores(getattr(self.estimator_, self.method_name_)(X)))

    def _select_scores(self, output: Array) -> Array:
        scores = output.reshape(len(output), -1)
        return scores[:, -1:] if len(self.classes_) == 2 else scores


class IdentityClassifier(ClassifierMixin, BaseEstimator):
    """A classifier whose input already is its decision values."""

    def fit(self, scores: Array, y: Array) -> Self:
        self.classes_ = np.unique(y)
        return self

    def decision_function(self, scores: Array) -> Array:
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, scores: Array) -> Array:
        class_indices = (scores[:, 0] > 0).astype(int) if scores.shape[1] == 1 else scores.argmax(axis=1)
        return np.asarray(self.classes_[class_indices])
