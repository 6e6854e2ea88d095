"""Estimators that scikit-learn lacks. Those that split rows read the group IDs from the first index level of `X`."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin, clone
from sklearn.ensemble import VotingClassifier
from sklearn.feature_selection import chi2
from sklearn.model_selection import BaseCrossValidator

from engine.preprocessing.quantization import quantize_columns
from engine.preprocessing.samplers import remove_tomek_links
from engine.problem.response import compute_response
from engine.problem.splitters import compute_strata, make_stratified_folds, split_stratified
from engine.tables.array_types import Array
from engine.training.voting import apply_temperature, compute_vote_fractions, fit_voting_weights


class GroupedStratifiedKFold(BaseCrossValidator):
    """Stratified k-fold splitter that never divides a group. The index of `X` holds the group IDs."""

    def __init__(self, n_splits: int, random_state: int) -> None:
        self.n_splits, self.random_state = n_splits, random_state

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return self.n_splits

    def split(self, X: pd.DataFrame, y: Any, groups: Any = None) -> Iterator[tuple[Array, Array]]:
        strata, group_ids = compute_strata(np.asarray(y)), np.asarray(X.index.get_level_values(0))
        folds = make_stratified_folds(np.arange(len(X)), strata, group_ids, self.n_splits, self.random_state)
        return ((fold.train_indices, fold.test_indices) for fold in folds if len(fold.test_indices))


class CardinalityEncoder(TransformerMixin, BaseEstimator):
    """Selects one of two encoders by the number of categories in the training rows."""

    def __init__(self, low_cardinality: Any, high_cardinality: Any, max_categories: int) -> None:
        self.max_categories = max_categories
        self.low_cardinality, self.high_cardinality = low_cardinality, high_cardinality

    def fit_transform(self, X: pd.DataFrame, y: Array) -> Any:
        self.encoder_ = clone(
            self.high_cardinality if X.nunique(dropna=False).max() > self.max_categories else self.low_cardinality
        )
        return self.encoder_.fit_transform(X, y)

    def transform(self, X: pd.DataFrame) -> Any:
        return self.encoder_.transform(X)


class EarlyStoppingClassifier(ClassifierMixin, BaseEstimator):
    """Fits `estimator` with early stopping on a group-disjoint validation set that is not resampled."""

    def __init__(self, preprocessor: Any, estimator: Any, sampler: Any = None, *, random_state: int) -> None:
        self.random_state = random_state
        self.preprocessor, self.estimator, self.sampler = preprocessor, estimator, sampler

    def fit(self, X: pd.DataFrame, y: Array) -> Self:
        self.preprocessor_, self.classes_ = clone(self.preprocessor), np.unique(y)
        matrix, fraction = self.preprocessor_.fit_transform(X, y), self.estimator.validation_fraction
        train_indices, validation_indices = split_validation_rows(X, y, fraction, self.random_state)
        X_train, y_train = matrix[train_indices], y[train_indices]
        if self.sampler:
            X_train, y_train = self.sampler.fit_resample(X_train, y_train)
        if self.estimator.class_weight and hasattr(
            self.estimator, "max_bins"
        ):  # scikit-learn bins weighted rows slowly.
            X_train = quantize_columns(X_train, y_train, self.estimator.max_bins)
        # Weight the validation rows to match the class distribution used in training.
        class_counts = np.ones(y.max() + 1) if self.estimator.class_weight else np.bincount(y_train)
        weights = (class_counts / class_counts.sum() * len(train_indices) / np.bincount(y[train_indices]).clip(1))[
            y[validation_indices]
        ]
        validation_params = {
            "X_val": matrix[validation_indices],
            "y_val": y[validation_indices],
            "sample_weight_val": weights,
        }
        self.estimator_ = clone(self.estimator).fit(X_train, y_train, **validation_params)
        return self

    def predict_proba(self, X: pd.DataFrame) -> Any:
        return self.estimator_.predict_proba(self.preprocessor_.transform(X))

    def decision_function(self, X: pd.DataFrame) -> Any:
        return self.estimator_.decision_function(self.preprocessor_.transform(X))

    def predict(self, X: pd.DataFrame) -> Any:
        return self.estimator_.predict(self.preprocessor_.transform(X))


class ScoreAdapter(ClassifierMixin, BaseEstimator):
    """Adds `predict_proba` to a classifier that lacks it, using its decision values or predicted labels."""

    def __init__(self, model: Any) -> None:
        self.model = model

    def fit(self, X: pd.DataFrame, y: Array) -> Self:
        self.model_, self.classes_ = clone(self.model).fit(X, y), np.unique(y)
        return self

    def predict_proba(self, X: pd.DataFrame) -> Array:
        return compute_response(self.model_, X, self.classes_.max() + 1)[:, self.classes_]

    def predict(self, X: pd.DataFrame) -> Any:
        return self.model_.predict(X)


class HardVotingClassifier(VotingClassifier):
    """Majority vote that reports vote fractions as probabilities."""

    def predict_proba(self, X: pd.DataFrame) -> Array:
        return compute_vote_fractions([member.predict_proba(X) for member in self.estimators_])


class TemperedVotingClassifier(VotingClassifier):
    """Soft vote with given weights, followed by temperature scaling."""

    def __init__(self, estimators: list[tuple[str, Any]], weights: list[float], temperature: float) -> None:
        super().__init__(estimators, voting="soft", weights=weights)
        self.temperature = temperature

    def predict_proba(self, X: pd.DataFrame) -> Array:
        return apply_temperature(super().predict_proba(X), self.temperature)


class WeightedVotingClassifier(VotingClassifier):
    """Soft vote with weights fitted on out-of-fold probabilities."""

    def __init__(self, estimators: list[tuple[str, Any]], cv: Any) -> None:
        super().__init__(estimators, voting="soft")
        self.cv = cv

    def fit(self, X: pd.DataFrame, y: Array) -> Any:
        oof_probabilities, test_indices = predict_out_of_fold([model for _, model in self.estimators], X, y, self.cv)
        self.weights = fit_voting_weights(oof_probabilities, np.unique(y, return_inverse=True)[1][test_indices])
        return super().fit(X, y)


def split_validation_rows(X: pd.DataFrame, y: Array, fraction: float, seed: int) -> tuple[Array, Array]:
    """Return the (train, validation) indices for early stopping: stratified, and without dividing a group."""
    group_ids = np.asarray(X.index.get_level_values(0))
    return split_stratified(np.arange(len(y)), compute_strata(y), group_ids, fraction, seed)


def predict_out_of_fold(
    models: list[Any], X: pd.DataFrame, y: Array, cv: Any, method: str = "predict_proba"
) -> tuple[list[Array], Array]:
    """Return the output of each of `models` on the test rows of `cv`, and those rows. They need not cover `X`."""
    splits = list(cv.split(X, y))
    outputs = [
        np.concatenate(
            [getattr(clone(model).fit(X.iloc[train], y[train]), method)(X.iloc[test]) for train, test in splits]
        )
        for model in models
    ]
    return outputs, np.concatenate([test for _, test in splits])


def scale_count_features(matrix: Array, column_indices: list[int], scale: float) -> Array:
    """Scale the text count features to the magnitude of the TF-IDF weights, which they would otherwise dominate."""
    scaled = matrix.copy()
    scaled[:, column_indices] *= scale
    return scaled


def rank_terms(counts: Any, y: Array) -> Array:
    """Score terms by the chi-squared rank of their presence against the strata of `y`. Ties favor the earlier term."""
    chi2_scores = np.nan_to_num(chi2(counts.sign(), compute_strata(y))[0])
    return -np.argsort(np.argsort(-chi2_scores, kind="stable")).astype(float)


def resample_without_tomek_links(matrix: Any, y: Array) -> tuple[Any, Array]:
    """Return `matrix` and `y` after Tomek link removal."""
    retained_rows = remove_tomek_links(matrix, y)
    return matrix[retained_rows], y[retained_rows]


def subsample_stratified(matrix: Any, y: Array, limit: float, seed: int) -> tuple[Any, Array]:
    """Return a stratified sample. `limit` is a row count (int) or a fraction (float)."""
    fraction, row_indices = limit / len(y) if isinstance(limit, int) else limit, np.arange(len(y))
    sample_indices, _ = split_stratified(row_indices, compute_strata(y), row_indices, 1 - fraction, seed)
    return matrix[sample_indices], y[sample_indices]
