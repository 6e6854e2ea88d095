"""Encodes table columns as a feature matrix. All parameters are fitted on the training rows only.

The result equals that of the `ColumnTransformer` in an exported script. This works on category codes instead of
strings, which makes encoding a fold too cheap to cache.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from engine.preprocessing import text
from engine.preprocessing.normalization import fit_normalization, normalize_values
from engine.preprocessing.rare_values import build_one_hot_lookup, compute_min_count
from engine.problem.splitters import compute_strata, make_stratified_folds
from engine.tables.array_types import MAX_FEATURE_MAGNITUDE, Array
from engine.tables.column import Column

MAX_ONE_HOT_CATEGORIES = 50
TARGET_ENCODING_FOLDS = 5
DATE_FIELDS = {"month": "month", "weekday": "day_of_week", "hour": "hour"}
_DATE_COMPONENTS = ("value", *DATE_FIELDS)

Columns = Mapping[str, Column]
Matrix = Any  # A NumPy array, or a sparse matrix if a text column's vocabulary is unlimited.


@dataclass(frozen=True)
class Feature:
    """One column of the feature matrix, described by its source `column`.

    `component` is "value", a date field or a text count; "missing" (a missing indicator); "is" (the one-hot
    indicator of `category`, None for missing); "rate" (the target encoding for the class index in `category`,
    which is None for regression); or "term" (the text term in `category`).
    """

    column: str
    component: str
    category: str | None = None


@dataclass(frozen=True)
class NumericEncoder:
    """Median imputation, normalization and standardization, in that order.

    Each feature that had missing training values also gets an indicator.
    """

    sources: list[tuple[str, str]]
    fill_values: Array
    indicator_indices: Array
    mean: Array
    scale: Array
    origins: Array | None = None  # `origins` and `units` are None in a model file that predates normalization.
    units: Array | None = None
    round_to_float32: bool = False

    def encode(self, raw_matrix: Array) -> list[Array]:
        """Return the numeric block and the missing-indicator block. `raw_matrix` is modified in place."""
        missing_mask = np.isnan(raw_matrix)
        np.copyto(raw_matrix, self.fill_values, where=missing_mask)
        return [self.scale_values(raw_matrix), missing_mask[:, self.indicator_indices]]

    def scale_values(self, values: Array, features: slice = slice(None)) -> Array:
        """Normalize and standardize `values`, whose last axis corresponds to `features`."""
        if self.origins is None or self.units is None:
            scaled = values.clip(-MAX_FEATURE_MAGNITUDE, MAX_FEATURE_MAGNITUDE)
        else:
            scaled = normalize_values(values, self.origins[features], self.units[features], self.round_to_float32)
        scaled -= self.mean[features]
        scaled /= self.scale[features]
        return scaled

    def unscale_values(self, scaled: Array, feature_index: int) -> Array:
        """Invert `scale_values` for feature `feature_index`."""
        values: Array = scaled * self.scale[feature_index] + self.mean[feature_index]
        if self.origins is not None and self.units is not None:
            values = values * self.units[feature_index] + self.origins[feature_index]
        return values


@dataclass(frozen=True)
class CategoryEncoder:
    """A lookup table with a row for each frequent category (None is missing) and a last row for all others."""

    column: str
    categories: list[str | None]
    lookup: Array
    features: list[Feature]

    def encode(self, column: Column, row_indices: Array) -> Array:
        """Return the one-hot or target encoding of `column` at `row_indices`."""
        encoded: Array = self.lookup.take(column.get_category_indices(self.categories, row_indices), axis=0)
        return encoded


@dataclass(frozen=True)
class FeatureEncoder:
    """The fitted encoders of all feature columns."""

    numeric_encoder: NumericEncoder
    category_encoders: list[CategoryEncoder]
    text_encoders: list[text.TextEncoder]
    is_dense: bool

    def get_features(self) -> list[Feature]:
        """Return a description of each column of the encoded matrix, in order."""
        features = [Feature(name, component) for name, component in self.numeric_encoder.sources]
        features += [
            Feature(self.numeric_encoder.sources[index][0], "missing")
            for index in self.numeric_encoder.indicator_indices
        ]
        features += [feature for category_encoder in self.category_encoders for feature in category_encoder.features]
        return features + [
            Feature(encoder.column, "term", term) for encoder in self.text_encoders for term in encoder.terms
        ]

    def encode(self, columns: Columns, row_indices: Array) -> Matrix:
        """Return the feature matrix of `columns` at `row_indices`."""
        blocks = self.numeric_encoder.encode(_build_raw_matrix(columns, self.numeric_encoder.sources, row_indices))
        blocks += [encoder.encode(columns[encoder.column], row_indices) for encoder in self.category_encoders]
        return self._stack_blocks(blocks, columns, row_indices)

    def _stack_blocks(self, blocks: list[Array], columns: Columns, row_indices: Array) -> Matrix:
        term_blocks = [encoder.encode(columns[encoder.column], row_indices) for encoder in self.text_encoders]
        if self.is_dense or not term_blocks:
            return np.hstack([*blocks, *(block.toarray() for block in term_blocks)])
        return sparse.hstack([sparse.csr_matrix(np.hstack(blocks)), *term_blocks], format="csr")


def fit_encoder(
    columns: Columns,
    y: Array,
    groups: Array,
    row_indices: Array,
    *,
    standardize: bool,
    max_terms: int | None,
    seed: int,
    use_tfidf: bool = True,
    round_to_float32: bool = False,
    average_unseen: bool = True,
    selection: Array | slice = slice(None),
) -> tuple[FeatureEncoder, Matrix]:
    """Fit an encoder on `row_indices`, and return it with the training matrix of `row_indices[selection]`.

    Train on the returned matrix, not on `encode` of the same rows: only here is target encoding cross-fitted.
    `y` holds class indices, or the floats of a regression target.
    """
    sources = [
        (name, component)
        for name, column in columns.items()
        for component in _get_numeric_components(column, row_indices)
    ]
    raw_matrix = _build_raw_matrix(columns, sources, row_indices)
    numeric_encoder = _fit_numeric_encoder(raw_matrix, sources, standardize, round_to_float32)
    blocks, category_encoders = numeric_encoder.encode(raw_matrix.T[:, selection].T), []
    for column in columns.values():
        if column.column_type in ("category", "boolean"):
            category_encoder, block = _fit_category_encoder(column, y, groups, row_indices, seed, average_unseen)
            category_encoders.append(category_encoder)
            blocks.append(
                category_encoder.encode(column, row_indices[selection]) if block is None else block[selection]
            )
    text_encoders = [
        text.fit_text_encoder(column, row_indices, compute_strata(y[row_indices]), max_terms, use_tfidf)
        for column in columns.values()
        if column.column_type == "text"
    ]
    encoder = FeatureEncoder(numeric_encoder, category_encoders, text_encoders, is_dense=max_terms is not None)
    return encoder, encoder._stack_blocks(blocks, columns, row_indices[selection])


def _get_numeric_components(column: Column, row_indices: Array) -> tuple[str, ...]:
    if column.column_type == "date":
        return _DATE_COMPONENTS if np.any(column.values[row_indices] % 1 > 0) else _DATE_COMPONENTS[:-1]
    return {"number": ("value",), "text": tuple(text.COUNTED_PATTERNS)}.get(column.column_type, ())


def extract_numeric_component(column: Column, component: str, row_indices: Array) -> Array:
    """Return `component` of `column` at `row_indices`, before imputation and scaling."""
    values: Array
    if column.column_type == "text":
        values = text.compute_log_count(column, component)[row_indices]
    elif component == "value":
        values = column.values[row_indices]
    else:
        timestamps = pd.to_datetime(np.round(column.values[row_indices] * 86_400), unit="s")
        values = getattr(timestamps, DATE_FIELDS[component]).to_numpy(float)
    return values


def _build_raw_matrix(columns: Columns, sources: list[tuple[str, str]], row_indices: Array) -> Array:
    raw_matrix = np.empty((len(row_indices), len(sources)), order="F")
    for index, (name, component) in enumerate(sources):
        raw_matrix[:, index] = extract_numeric_component(columns[name], component, row_indices)
    return raw_matrix


def _fit_numeric_encoder(
    raw_matrix: Array, sources: list[tuple[str, str]], standardize: bool, round_to_float32: bool
) -> NumericEncoder:
    missing_mask = np.isnan(raw_matrix)
    indicator_indices = np.flatnonzero(missing_mask.any(axis=0))
    fill_values, origins, units = fit_normalization(raw_matrix)
    mean, scale = np.zeros(len(sources)), np.ones(len(sources))
    if standardize:
        imputed = normalize_values(np.where(missing_mask, fill_values, raw_matrix), origins, units, round_to_float32)
        mean, scale = imputed.mean(axis=0), np.where(np.ptp(imputed, axis=0) > 0, imputed.std(axis=0), 1)
        scale /= [text.COUNT_FEATURE_STD if component in text.COUNTED_PATTERNS else 1 for _, component in sources]
    return NumericEncoder(sources, fill_values, indicator_indices, mean, scale, origins, units, round_to_float32)


def find_frequent_codes(column: Column, row_indices: Array) -> Array:
    """Return the codes of the categories that a model of `row_indices` stores: all but the rare ones.

    A boolean's values identify no one, so they are never rare.
    """
    counts = np.bincount(column.values[row_indices] + 1)[1:]
    return np.flatnonzero(counts >= (1 if column.column_type == "boolean" else compute_min_count(len(row_indices))))


def _fit_category_encoder(
    column: Column, y: Array, groups: Array, row_indices: Array, seed: int, average_unseen: bool
) -> tuple[CategoryEncoder, Array | None]:
    """Return the encoder of `column`. A target encoder comes with the cross-fitted features of `row_indices`."""
    all_categories = (*column.categories, None)
    codes = column.values[row_indices] % len(all_categories)
    counts = np.bincount(codes, minlength=len(all_categories))
    stored_codes = find_frequent_codes(column, row_indices)
    if counts[-1]:
        stored_codes = np.append(stored_codes, len(column.categories))
    if np.count_nonzero(counts) <= MAX_ONE_HOT_CATEGORIES or not np.ptp(y[row_indices]):
        stored_codes = stored_codes[:MAX_ONE_HOT_CATEGORIES]
        categories = [all_categories[code] for code in stored_codes]
        lookup = build_one_hot_lookup(counts[stored_codes], average_unseen)
        features = [Feature(column.name, "is", category) for category in categories[-lookup.shape[1] :] or [None]]
        return CategoryEncoder(column.name, categories, lookup, features), None
    from sklearn.preprocessing import TargetEncoder

    y, is_continuous = y[row_indices], y.dtype == float
    folds = make_stratified_folds(
        np.arange(len(y)), compute_strata(y), groups[row_indices], TARGET_ENCODING_FOLDS, seed
    )
    inner_splits = [
        (fold.train_indices, fold.test_indices) for fold in folds if len(fold.train_indices) and len(fold.test_indices)
    ]
    # "auto" would take an integer-valued quantity for classes. A standardized target gives features of ordinary size.
    target_type = "continuous" if is_continuous else "auto"
    target_encoder = TargetEncoder(target_type=target_type, cv=inner_splits or TARGET_ENCODING_FOLDS)
    block = target_encoder.fit_transform(codes[:, None], (y - y.mean()) / y.std() if is_continuous else y)
    lookup = target_encoder.transform(np.append(stored_codes, -1)[:, None])
    class_names = [None] if is_continuous else [str(index) for index in target_encoder.classes_[-lookup.shape[1] :]]
    features = [Feature(column.name, "rate", class_name) for class_name in class_names]
    return CategoryEncoder(column.name, [all_categories[code] for code in stored_codes], lookup, features), block
