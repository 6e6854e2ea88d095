"""Shared fits: one fit that evaluates several candidates, with the same predictions as separate fits."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.dummy import DummyClassifier, DummyRegressor

from engine.models import registry
from engine.problem.problem import Dataset, Problem
from engine.problem.splitters import Fold
from engine.runtime.tasks import SharedValue, Task
from engine.schema.recipe import Recipe
from engine.training import cross_validation, ensemble_recipes
from engine.training.cross_validation import FitSpec, FoldResult
from engine.training.fit_errors import translate_fit_errors
from engine.training.pipeline import prepare_training

GridPoint = dict[str, Any]  # The parameters that differ between the candidates of one shared fit.

_EMPTY_MODEL = np.zeros(0, np.uint8)


def split_fit_spec(fit_spec: FitSpec) -> tuple[FitSpec, GridPoint]:
    """Split `fit_spec` into the shared fit and the grid point, which is empty if the fit cannot be shared."""
    recipe = fit_spec.recipe
    if recipe.is_ensemble:  # Resolve the members, so that equivalent ensembles compare equal.
        members = ensemble_recipes.resolve_members(recipe, fit_spec.stats)
        members = [member.replace(params=registry.resolve_params(member, fit_spec.stats)) for member in members]
        return replace(fit_spec, recipe=recipe.replace(members=members)), {}
    if recipe.calibration:
        return fit_spec, {}
    params, grid_point = registry.get_family(recipe, fit_spec.stats).split_shared_params(recipe.params)
    return replace(fit_spec, recipe=recipe.replace(params=params)), grid_point


def create_shared_fit_tasks(
    problem: Problem, shared_fit: FitSpec, grid_points: Sequence[GridPoint]
) -> list[Task[list[FoldResult]]]:
    """Create one task per fold. Each returns a result, without the serialized model, for each of `grid_points`."""
    return [
        Task(_run_shared_fit, problem.dataset, fold, shared_fit, tuple(grid_points), fit_count=1)
        for fold in problem.folds
    ]


def create_single_fit_tasks(
    problem: Problem, recipe: Recipe, folds: Sequence[SharedValue[Fold]] = ()
) -> list[Task[list[FoldResult]]]:
    """Create one task per fold for a single `recipe`, reusing the cached cross-validation fits."""
    return [Task(_strip_model, fit_task) for fit_task in cross_validation.build_fold_tasks(problem, recipe, folds)]


def _strip_model(fold_result: FoldResult) -> list[FoldResult]:
    return [replace(fold_result, serialized_model=_EMPTY_MODEL)]


def _run_shared_fit(
    dataset: Dataset, fold: Fold, shared_fit: FitSpec, grid_points: Sequence[GridPoint]
) -> list[FoldResult]:
    def build_fit_spec(grid_point: GridPoint) -> FitSpec:
        return replace(shared_fit, recipe=shared_fit.recipe.replace(params=shared_fit.recipe.params | grid_point))

    family = registry.get_family(shared_fit.recipe, shared_fit.stats)
    size_parameter = family.shared_fit_param
    assert size_parameter
    largest_point = max(grid_points, key=lambda grid_point: grid_point[size_parameter])
    with translate_fit_errors(shared_fit.recipe):
        start_time = time.perf_counter()
        training = prepare_training(
            dataset, fold.train_indices, build_fit_spec(largest_point).recipe, shared_fit.stats, shared_fit.seed
        )
        if isinstance(training.estimator, DummyClassifier | DummyRegressor) or not len(
            fold.test_indices
        ):  # A degenerate fold.
            return [
                fold_result
                for grid_point in grid_points
                for fold_result in _strip_model(cross_validation.fit_fold(dataset, fold, build_fit_spec(grid_point)))
            ]
        family.prepare_grid(training.estimator, grid_points)
        prepare_end_time = time.perf_counter()
        model = training.fit()
        fit_end_time = time.perf_counter()
        matrix = model.encoder.encode(dataset.columns, fold.test_indices)
        responses = family.predict_grid(model.inner_estimator, training.y, matrix, grid_points)
        predict_end_time = time.perf_counter()
    fold_results = []
    for grid_point, response in zip(grid_points, responses, strict=True):
        size_fraction = grid_point[size_parameter] / largest_point[size_parameter]
        cost_fraction = size_fraction if family.has_linear_shared_fit_cost else 1
        seconds = (
            prepare_end_time - start_time + cost_fraction * (fit_end_time - prepare_end_time),
            cost_fraction * (predict_end_time - fit_end_time),
        )
        fold_results.append(
            FoldResult(
                fold.index,
                fold.test_indices,
                model.build_response(response),
                model.response_method,
                *seconds,
                _EMPTY_MODEL,
                False,
            )
        )
    return fold_results
