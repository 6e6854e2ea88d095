"""Predictions of each fold's model on its training rows, paired with those on its validation rows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from engine.problem import splitters
from engine.problem.problem import Dataset, Problem
from engine.problem.splitters import Fold
from engine.runtime.tasks import SharedValue, Task
from engine.schema.findings import Finding
from engine.schema.recipe import Recipe
from engine.tables.array_types import Array
from engine.training import cross_validation
from engine.training.cross_validation import FoldResult

_MAX_SCORED_ROWS = 2000


def build_train_validation_tasks(
    problem: Problem, recipe: Recipe, folds: Sequence[SharedValue[Fold]] = ()
) -> list[Task[tuple[FoldResult, FoldResult]]]:
    """Return a task per fold that gives (training, validation) predictions. Each depends on that fold's fit task."""
    folds = folds or problem.folds
    fit_tasks = cross_validation.build_fold_tasks(problem, recipe, folds)
    return [
        Task(_predict_train_and_validation, fit_task, problem.dataset, fold, problem.study.seed)
        for fit_task, fold in zip(fit_tasks, folds, strict=True)
    ]


def report_training_sample(train_row_count: int) -> Iterator[Finding]:
    """Yield a finding if the training score uses only a sample of the `train_row_count` rows."""
    if train_row_count > _MAX_SCORED_ROWS:
        yield Finding("sampled", "info", f"The training score uses up to {_MAX_SCORED_ROWS:,} rows of each fold.")


def sample_training_rows(dataset: Dataset, fold: Fold, seed: int) -> Array:
    """Return the training indices of `fold`, or a stratified sample of about `_MAX_SCORED_ROWS` of them."""
    fraction = _MAX_SCORED_ROWS / len(fold.train_indices)
    if fraction >= 1:
        return fold.train_indices
    return splitters.split_stratified(
        fold.train_indices, dataset.get_strata(fold.train_indices), np.arange(len(dataset.y)), 1 - fraction, seed
    )[0]


def _predict_train_and_validation(
    fold_result: FoldResult, dataset: Dataset, fold: Fold, seed: int
) -> tuple[FoldResult, FoldResult]:
    row_indices = sample_training_rows(dataset, fold, seed)
    without_model = replace(fold_result, serialized_model=fold_result.serialized_model[:0])
    response = fold_result.load_model().predict_response(dataset.columns, row_indices)
    return replace(without_model, row_indices=row_indices, response=response), without_model
