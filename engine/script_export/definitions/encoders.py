"""Column transformers that scikit-learn lacks."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.preprocessing import TargetEncoder

from engine.preprocessing.normalization import fit_normalization, normalize_values
from engine.preprocessing.rare_values import build_one_hot_lookup, compute_min_count
from engine.tables.array_types import Array


class NormalizingImputer(TransformerMixin, BaseEstimator):
    """Imputes the median, and removes each column's unit and offset."""

    def __init__(self, round_to_float32: bool) -> None:
        self.round_to_float32 = round_to_float32

    def fit(self, X: pd.DataFrame, y: Any = None) -> Self:
        self.medians_, self.origins_, self.units_ = fit_normalization(X.to_numpy(float))
        return self

    def transform(self, X: pd.DataFrame) -> Array:
        imputed = np.where(X.isna(), self.medians_, X.to_numpy(float))
        return normalize_values(imputed, self.origins_, self.units_, self.round_to_float32)


def count_frequent_categories(values: pd.Series, keep_rare: bool = False) -> pd.Series:
    """Return the row count of each category that is not rare, sorted by category, and then of missing values."""
    counts = values.value_counts(dropna=False).sort_index()
    return counts if keep_rare else counts[(counts >= compute_min_count(len(values))) | counts.index.isna()]


class FrequentOneHotEncoder(TransformerMixin, BaseEstimator):
    """One-hot encoder that treats a rare category as unseen, and by default encodes both as the training average."""

    def __init__(self, keep_rare: bool = False, average_unseen: bool = True) -> None:
        self.keep_rare, self.average_unseen = keep_rare, average_unseen

    def fit(self, X: pd.DataFrame, y: Any = None) -> Self:
        self.counts_ = {name: count_frequent_categories(X[name], self.keep_rare) for name in X}
        return self

    def transform(self, X: pd.DataFrame) -> Array:
        blocks = [
            build_one_hot_lookup(counts.to_numpy(), self.average_unseen)[counts.index.get_indexer(pd.Index(X[name]))]
            for name, counts in self.counts_.items()
        ]
        return np.hstack(blocks)


class FrequentTargetEncoder(TargetEncoder):
    """Target encoder that, once fitted, treats a rare category as unseen. It standardizes a continuous target."""

    def fit_transform(self, X: pd.DataFrame, y: Array) -> Any:
        self.counts_ = {name: count_frequent_categories(X[name]) for name in X}
        return super().fit_transform(X, (y - y.mean()) / y.std() if self.target_type == "continuous" else y)

    def transform(self, X: pd.DataFrame) -> Array:
        frequent_mask = np.column_stack([X[name].isin(counts.index) for name, counts in self.counts_.items()])
        encoded = super().transform(X).reshape(*X.shape, -1)
        return np.asarray(np.where(frequent_mask[:, :, None], encoded, self.target_mean_).reshape(len(X), -1))
