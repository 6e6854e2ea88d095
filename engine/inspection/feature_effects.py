"""Feature effects: impurity importance, partial dependence grids, correlated columns and word occlusion."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.feature_selection import chi2, f_regression

from engine.preprocessing.feature_encoder import MAX_ONE_HOT_CATEGORIES
from engine.problem.problem import Dataset
from engine.problem.splitters import Fold
from engine.schema.category_order import sort_for_display
from engine.sklearn_internals import boosting_predictor
from engine.tables.array_types import Array
from engine.tables.column import Column
from engine.training.calibration import CalibratedClassifier
from engine.training.cross_validation import FoldResult

HIGH_CORRELATION_THRESHOLD = 0.8
_MAX_SAMPLE_ROWS = 5000
_MAX_GRID_POINTS = 12
_WORD_PATTERN = re.compile(r"\w\w+")
_MAX_CANDIDATE_WORDS = 60
_MAX_ROWS_PER_WORD = 30


def compute_impurity_importance(fold_result: FoldResult) -> dict[str, float]:
    """Return each column's fraction of the total impurity decrease, or {} if the model has no trees."""
    model = fold_result.load_model()
    estimator = (
        model.estimator.estimator if isinstance(model.estimator, CalibratedClassifier) else model.inner_estimator
    )
    source_columns = [feature.column for feature in model.encoder.get_features()]
    if boosting_predictor.is_histogram_boosting(estimator):
        gains = boosting_predictor.compute_split_gains(estimator, len(source_columns))
    else:
        gains = np.asarray(getattr(estimator, "feature_importances_", ()))
    if len(gains) != len(source_columns) or not gains.sum() > 0:
        return {}
    return dict(pd.Series(gains / gains.sum()).groupby(source_columns).sum().items())


def select_grid_rows(column: Column, row_indices: Array) -> list[int]:
    """Return the rows that hold the partial dependence grid of `column`: its quantiles or most frequent categories."""
    if column.column_type == "text":
        return []
    row_indices = row_indices[~column.missing_mask[row_indices]] if column.is_numeric else row_indices
    values, first_indices, counts = np.unique(column.values[row_indices], return_index=True, return_counts=True)
    if len(values) <= _MAX_GRID_POINTS:
        value_indices = np.arange(len(values))
    elif column.is_numeric:
        value_indices = np.unique(
            np.searchsorted(np.cumsum(counts), np.linspace(0.02, 0.98, _MAX_GRID_POINTS) * len(row_indices))
        )
    else:
        value_indices = np.sort(np.argsort(-counts, kind="stable")[:_MAX_GRID_POINTS])
    grid_rows = [int(row) for row in row_indices[first_indices[value_indices]]]
    if column.is_numeric:
        return grid_rows
    return sort_for_display(grid_rows, lambda row: column.format_value(column.values[row]))


def find_correlated_pairs(dataset: Dataset, fold: Fold, column_names: Sequence[str]) -> list[tuple[str, str, float]]:
    """Return (name, name, coefficient) for each highly correlated pair of `column_names`, strongest first.

    The coefficient is Spearman's correlation for numeric, date and binary columns, and Cramér's V for categories.
    """
    row_indices = _sample_rows(fold)
    columns = [dataset.columns[name] for name in column_names]
    ordinal_columns = [
        column
        for column in columns
        if column.is_numeric or (column.column_type != "text" and len(column.categories) == 2)
    ]
    pairs = {}
    if len(ordinal_columns) > 1:
        ranks = pd.DataFrame(
            {
                column.name: np.where(column.missing_mask[row_indices], np.nan, column.values[row_indices])
                for column in ordinal_columns
            }
        ).rank()
        with np.errstate(invalid="ignore", divide="ignore"):
            correlations = np.corrcoef(ranks.fillna(ranks.mean()).to_numpy(), rowvar=False)
        for first_index, second_index in np.argwhere(np.triu(np.abs(correlations) >= HIGH_CORRELATION_THRESHOLD, 1)):
            pairs[ordinal_columns[first_index].name, ordinal_columns[second_index].name] = float(
                correlations[first_index, second_index]
            )
    # Cramér's V is biased upward when there are few rows per category.
    max_categories = min(MAX_ONE_HOT_CATEGORIES, len(row_indices) // 20)
    categorical_columns = [
        column
        for column in columns
        if column.column_type in ("category", "boolean") and len(column.categories) <= max_categories
    ]
    codes = {
        column.name: np.unique(column.values[row_indices], return_inverse=True)[1] for column in categorical_columns
    }
    for (name, row_codes), (other_name, column_codes) in combinations(codes.items(), 2):
        height, width = row_codes.max() + 1, column_codes.max() + 1
        contingency_table = np.bincount(row_codes * width + column_codes, minlength=height * width).reshape(
            height, width
        )
        if (
            min(height, width) > 1
            and (coefficient := _compute_cramers_v(contingency_table)) >= HIGH_CORRELATION_THRESHOLD
        ):
            pairs.setdefault((name, other_name), coefficient)
    return sorted(((*names, coefficient) for names, coefficient in pairs.items()), key=lambda pair: -abs(pair[2]))


def _compute_cramers_v(counts: Array) -> float:
    """Return Cramér's V of a contingency table without an empty row or column. `scipy.stats` is slow to import."""
    phi_squared = (counts**2 / np.outer(counts.sum(axis=1), counts.sum(axis=0))).sum() - 1
    return float(np.sqrt(max(phi_squared, 0) / (min(counts.shape) - 1)))


def select_predictive_words(dataset: Dataset, fold: Fold, column_name: str) -> list[str]:
    """Return the words of text column `column_name` that are most associated with the target, by a χ² or F-test."""
    row_indices = _sample_rows(fold)
    vectorizer = CountVectorizer(token_pattern=_WORD_PATTERN.pattern, binary=True, min_df=3)
    try:
        term_matrix = vectorizer.fit_transform(_get_texts(dataset.columns[column_name], row_indices))
    except ValueError:  # No word reaches `min_df`.
        return []
    test_association = f_regression if dataset.output_count == 1 else chi2
    statistics, p_values = test_association(term_matrix.astype(float), dataset.y[row_indices])
    top_indices = [
        index for index in np.argsort(-statistics, kind="stable")[:_MAX_CANDIDATE_WORDS] if p_values[index] < 0.05
    ]
    return [str(word) for word in vectorizer.get_feature_names_out()[top_indices]]


def compute_word_deltas(
    fold_result: FoldResult, dataset: Dataset, column_name: str, words: list[str]
) -> dict[str, Array]:
    """Return, for each of `words`, the decrease in the response (validation rows × outputs) when it is masked."""
    column, indices_by_word = dataset.columns[column_name], {word: list[int]() for word in words}
    texts = _get_texts(column, fold_result.row_indices)
    for index, text in enumerate(texts):
        for word in indices_by_word.keys() & _WORD_PATTERN.findall(text.lower()):
            indices_by_word[word].append(index)
    occurrences = [(word, index) for word, indices in indices_by_word.items() for index in indices[:_MAX_ROWS_PER_WORD]]
    if not occurrences:
        return {}
    indices, occurrence_indices = np.array([index for _, index in occurrences]), np.arange(len(occurrences))
    # Replace each word with spaces of equal length, because text length is also a feature.
    masked_texts = tuple(
        re.sub(rf"\b{word}\b", " " * len(word), texts[index], flags=re.IGNORECASE) for word, index in occurrences
    )
    columns = {
        key: replace(other_column, values=other_column.values[fold_result.row_indices[indices]])
        for key, other_column in dataset.columns.items()
    }
    columns[column_name] = replace(column, values=occurrence_indices, categories=masked_texts)
    response_deltas = fold_result.response[indices] - fold_result.load_model().predict_response(
        columns, occurrence_indices
    )
    occurrence_words = np.array([word for word, _ in occurrences])
    return {word: response_deltas[occurrence_words == word] for word in words if indices_by_word[word]}


def _get_texts(column: Column, row_indices: Array) -> list[str]:
    return [column.categories[code] if code >= 0 else "" for code in column.values[row_indices]]


def _sample_rows(fold: Fold) -> Array:
    row_indices = np.union1d(fold.train_indices, fold.test_indices)
    return np.asarray(row_indices[:: -(-len(row_indices) // _MAX_SAMPLE_ROWS)])
