"""Tasks that explain rows with a fold model that was not trained on them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from engine.explanation.explainers import explain_model, select_column_rows, select_explained_outputs
from engine.explanation.linear_form import extract_linear_form
from engine.explanation.shapley import get_background_size
from engine.preprocessing.text import clear_count_caches
from engine.problem.problem import Dataset, Problem
from engine.problem.response import compute_predictions
from engine.problem.splitters import Fold
from engine.runtime.tasks import Task
from engine.schema.recipe import Recipe
from engine.tables.array_types import Array
from engine.training import cross_validation
from engine.training.cross_validation import FoldResult
from engine.training.fit_errors import translate_fit_errors

_MAX_BACKGROUND_CANDIDATES = 1000


@dataclass(frozen=True)
class ExplainedRows:
    """The SHAP values, rows × columns, of `row_indices`. With `base` they sum to `scores`.

    `values` explain the output at `output_indices`, and `positive_values` that of the positive class in every row.
    """

    row_indices: Array
    y_pred: Array
    output_indices: Array
    scores: Array
    base: Array
    values: Array
    positive_values: Array
    linear_mask: Array  # Whether the row's model is linear.


def concatenate_rows(parts: Sequence[ExplainedRows]) -> ExplainedRows:
    """Return the rows of all `parts`, in order."""
    return ExplainedRows(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))


class FoldExplainer:
    """Creates the tasks that explain `recipe` over the columns `names`."""

    def __init__(self, problem: Problem, recipe: Recipe) -> None:
        self._problem, self._recipe = problem, recipe
        self._fit_tasks = cross_validation.build_fold_tasks(problem, recipe)
        self.names = cross_validation.build_fit_spec(problem, recipe).recipe.columns or [*problem.dataset.value.columns]
        # Each row's fold: the one that tests it, or else the last one, unless that trains on it (-1).
        self.fold_indices = np.full(len(problem.y), len(problem.folds) - 1)
        self.fold_indices[problem.folds[-1].value.train_indices] = -1
        for index, fold in enumerate(problem.folds):
            self.fold_indices[fold.value.test_indices] = index

    def iter_tasks(self, row_indices: Array) -> Iterator[Task[ExplainedRows]]:
        """Yield a task for each fold that has any of `row_indices`."""
        problem = self._problem
        for index, (fold, fit_task) in enumerate(zip(problem.folds, self._fit_tasks, strict=True)):
            if len(fold_rows := row_indices[self.fold_indices[row_indices] == index]):
                options = (self._recipe, problem.positive_index, problem.study.seed)
                yield Task(_explain_rows, fit_task, problem.dataset, fold, fold_rows, tuple(self.names), *options)


def _explain_rows(
    fold_result: FoldResult,
    dataset: Dataset,
    fold: Fold,
    row_indices: Array,
    names: Sequence[str],
    recipe: Recipe,
    positive_index: int,
    seed: int,
) -> ExplainedRows:
    """Explain `row_indices` against training rows at evenly spaced quantiles of the model's prediction."""
    model, all_columns = fold_result.load_model(), {name: dataset.columns[name] for name in names}
    candidate_count = min(len(fold.train_indices), _MAX_BACKGROUND_CANDIDATES)
    candidate_indices = np.random.default_rng(seed).choice(fold.train_indices, candidate_count, replace=False)
    candidates, columns = (select_column_rows(all_columns, indices) for indices in (candidate_indices, row_indices))
    background_size = min(candidate_count, get_background_size(len(names)))
    ranks = ((np.arange(background_size) + 0.5) * candidate_count / background_size).astype(int)
    with translate_fit_errors(recipe):
        candidate_response = model.predict_response(candidates, np.arange(candidate_count))
        # With several classes, ordering by the likeliest first also balances the background over them.
        likeliest_indices = select_explained_outputs(
            candidate_response.argmax(axis=1), dataset.output_count, positive_index
        )
        order = np.lexsort((candidate_response[:, positive_index], likeliest_indices))
        response = model.predict_response(columns, np.arange(len(row_indices)))
        y_pred = compute_predictions(response, positive_index, recipe.threshold)
        output_indices = select_explained_outputs(y_pred, dataset.output_count, positive_index)
        requested_indices = np.column_stack([output_indices, np.full(len(row_indices), positive_index)])
        explanation = explain_model(
            model, columns, select_column_rows(candidates, order[ranks]), requested_indices, seed
        )
    clear_count_caches()
    return ExplainedRows(
        row_indices,
        y_pred,
        output_indices,
        response[np.arange(len(row_indices)), output_indices],
        explanation.base[:, 0],
        explanation.values[:, :, 0].copy(),
        explanation.values[:, :, 1].copy(),
        np.full(len(row_indices), extract_linear_form(model) is not None),
    )
