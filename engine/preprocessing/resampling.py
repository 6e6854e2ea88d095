"""Resampling and class weights. They apply to training rows only, after all splits."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from engine.preprocessing.feature_encoder import Matrix
from engine.preprocessing.samplers import (
    apply_smote,
    compute_oversampling_counts,
    compute_undersampling_counts,
    remove_tomek_links,
)
from engine.problem.problem import Problem
from engine.schema import formatting
from engine.schema.exceptions import UsageError
from engine.schema.recipe import SMOTE_METHODS, Recipe
from engine.tables.array_types import Array
from engine.tables.column import Column

SYNTHETIC_GROUP = -1  # The group ID of a synthetic SMOTE row.


def get_inapplicable_reason(problem: Problem, recipe: Recipe, columns: Iterable[Column]) -> str | None:
    """Return why the resampling method of `recipe` does not apply to `columns`, or None if it does."""
    column_types = {column.column_type for column in columns}
    if recipe.resampling in (*SMOTE_METHODS, "tomek") and column_types <= {"category", "boolean"}:
        return "it needs distances between rows, and every column is a category"
    if recipe.resampling not in SMOTE_METHODS:
        return None
    if "text" in column_types:
        return "it cannot interpolate text columns"
    class_counts = np.array(
        [np.bincount(problem.y[fold.value.train_indices], minlength=len(problem.classes)) for fold in problem.folds]
    )
    min_counts = np.where(class_counts.any(axis=0), class_counts.min(axis=0), recipe.smote_neighbors + 1)
    if min_counts.min() <= recipe.smote_neighbors:
        rows_text = formatting.format_count(int(min_counts.min()), "row")
        label = problem.classes[min_counts.argmin()]
        return f"it needs {recipe.smote_neighbors + 1} rows per class, and a fold has {rows_text} of {label}"
    return None


def compute_class_weights(class_counts: Array) -> Array:
    """Return weights that give each class the same total weight. A class with no rows gets 0."""
    mean_count = class_counts.sum() / np.count_nonzero(class_counts)
    weights = np.zeros(len(class_counts))
    np.divide(mean_count, class_counts, out=weights, where=class_counts > 0)
    return weights


def get_class_weight_params(estimator: Any, class_count: int) -> dict[str, Any]:
    """Return the parameters that make `estimator` weight classes equally, or {} if it has none."""
    from sklearn.naive_bayes import BernoulliNB, GaussianNB

    if "class_weight" in estimator.get_params():
        return {"class_weight": "balanced"}
    if isinstance(estimator, GaussianNB):
        return {"priors": [1 / class_count] * class_count}
    return {"fit_prior": False} if isinstance(estimator, BernoulliNB) else {}


def supports_class_weights(estimator: Any) -> bool:
    """Return whether `estimator` accepts class weights, class priors or `sample_weight`."""
    from sklearn.utils.validation import has_fit_parameter

    return bool(get_class_weight_params(estimator, 2)) or has_fit_parameter(estimator, "sample_weight")


def build_class_weight_error(model: str | None) -> UsageError:
    """Return the error for `--weighted` with a `model` that does not support class weights."""
    return UsageError(
        f"{model} takes no class weights. Omit --weighted, or use --resampling oversample.", option="resampling"
    )


def compute_sampling_strategy(y: Array, recipe: Recipe) -> dict[int, int]:
    """Return imbalanced-learn's `sampling_strategy` for `recipe`: the target row count per resampled class."""
    if recipe.resampling == "undersample":
        return compute_undersampling_counts(y, recipe.ratio)
    return compute_oversampling_counts(y, recipe.ratio)


def resample_rows(matrix: Matrix, y: Array, groups: Array, recipe: Recipe, seed: int) -> tuple[Matrix, Array, Array]:
    """Return (`matrix`, `y`, `groups`) resampled by the method of `recipe`."""
    from imblearn.over_sampling import RandomOverSampler  # Importing takes 0.3 s, and few recipes resample.
    from imblearn.under_sampling import RandomUnderSampler

    if recipe.resampling in SMOTE_METHODS:
        matrix, y = apply_smote(
            matrix, y, recipe.ratio, recipe.resampling == "borderline-smote", recipe.smote_neighbors, seed
        )
        return matrix, y, np.append(groups, np.full(len(y) - len(groups), SYNTHETIC_GROUP))
    if recipe.resampling == "tomek":
        sample_indices = remove_tomek_links(matrix, y)
    else:
        sampler_type = RandomUnderSampler if recipe.resampling == "undersample" else RandomOverSampler
        sampler = sampler_type(sampling_strategy=compute_sampling_strategy(y, recipe), random_state=seed)
        sampler.fit_resample(np.zeros((len(y), 1)), y)
        sample_indices = sampler.sample_indices_
    return matrix[sample_indices], y[sample_indices], groups[sample_indices]
