"""Estimators and scoring for exported regressors. The index of `X` holds each row's group ID, and then its time."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn import metrics
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.ensemble import VotingRegressor

from engine.array_models.target_transform import TargetScaling, fit_target_transform
from engine.script_export.definitions.estimators import predict_out_of_fold, split_validation_rows
from engine.tables.array_types import Array
from engine.training.voting import fit_voting_weights


class ScaledTargetRegressor(RegressorMixin, BaseEstimator):
    """Fits `regressor` on the rescaled target or its logarithm, and predicts in the target's units."""

    def __init__(self, regressor: Any, log_target: bool, scaling: TargetScaling) -> None:
        self.regressor, self.log_target, self.scaling = regressor, log_target, scaling

    def fit(self, X: pd.DataFrame, y: Array) -> Self:
        self.target_transform_ = fit_target_transform(y, self.log_target, self.scaling)
        self.regressor_ = clone(self.regressor).fit(X, self.target_transform_.transform(y))
        return self

    def predict(self, X: pd.DataFrame) -> Array:
        return self.target_transform_.inverse_transform(np.ravel(self.regressor_.predict(X)))


class EarlyStoppingRegressor(RegressorMixin, BaseEstimator):
    """Fits `estimator` with early stopping on a group-disjoint validation set."""

    def __init__(self, preprocessor: Any, estimator: Any, *, random_state: int) -> None:
        self.preprocessor, self.estimator, self.random_state = preprocessor, estimator, random_state

    def fit(self, X: pd.DataFrame, y: Array) -> Self:
        self.preprocessor_ = clone(self.preprocessor)
        matrix = self.preprocessor_.fit_transform(X, y)
        train, validation = split_validation_rows(X, y, self.estimator.validation_fraction, self.random_state)
        validation_params = {"X_val": matrix[validation], "y_val": y[validation]} if len(validation) else {}
        self.estimator_ = clone(self.estimator).set_params(early_stopping=bool(validation_params))
        self.estimator_.fit(matrix[train], y[train], **validation_params)
        return self

    def predict(self, X: pd.DataFrame) -> Any:
        return self.estimator_.predict(self.preprocessor_.transform(X))


class WeightedVotingRegressor(VotingRegressor):
    """Weighted mean with weights fitted on out-of-fold predictions."""

    def __init__(self, estimators: list[tuple[str, Any]], cv: Any) -> None:
        super().__init__(estimators)
        self.cv = cv

    def fit(self, X: pd.DataFrame, y: Array) -> Any:
        outputs, test_indices = predict_out_of_fold([model for _, model in self.estimators], X, y, self.cv, "predict")
        self.weights = fit_voting_weights([output[:, None] for output in outputs], y[test_indices])
        return super().fit(X, y)


class TimeOrderedStackingRegressor(RegressorMixin, BaseEstimator):
    """Fits `final_estimator` on the predictions of `estimators` for the test rows of `cv`, which need not cover `X`."""

    def __init__(self, estimators: list[tuple[str, Any]], final_estimator: Any, cv: Any) -> None:
        self.estimators, self.final_estimator, self.cv = estimators, final_estimator, cv

    def fit(self, X: pd.DataFrame, y: Array) -> Self:
        models = [model for _, model in self.estimators]
        outputs, test_indices = predict_out_of_fold(models, X, y, self.cv, "predict")
        self.final_estimator_ = clone(self.final_estimator).fit(np.column_stack(outputs), y[test_indices])
        self.estimators_ = [clone(model).fit(X, y) for model in models]
        return self

    def predict(self, X: pd.DataFrame) -> Any:
        return self.final_estimator_.predict(np.column_stack([model.predict(X) for model in self.estimators_]))


def print_regression_scores(y: Array, y_pred: Array) -> None:
    """Print RMSE, MAE, the median absolute error and R², and MAPE unless a target is 0."""
    print(f"rmse {metrics.root_mean_squared_error(y, y_pred):.6g}")
    print(f"mae {metrics.mean_absolute_error(y, y_pred):.6g}")
    print(f"median_ae {metrics.median_absolute_error(y, y_pred):.6g}")
    print(f"r2 {metrics.r2_score(y, y_pred):.4f}")
    if y.all():
        print(f"mape {metrics.mean_absolute_percentage_error(y, y_pred):.4f}")
