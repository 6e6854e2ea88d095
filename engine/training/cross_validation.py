"""Tasks that fit a recipe on each fold, and the concatenation of their out-of-fold predictions."""

import pickle
import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from engine.evaluation.predictions import Predictions
from engine.models import registry
from engine.models.custom_estimator import enable_custom_imports
from engine.models.dataset_stats import DatasetStats
from engine.preprocessing import resampling
from engine.problem.problem import Dataset, Problem
from engine.problem.response import compute_predictions
from engine.problem.splitters import Fold
from engine.runtime.tasks import SharedValue, Task
from engine.schema.ensemble_methods import ENSEMBLE_METHODS
from engine.schema.exceptions import UsageError, make_unknown_name_error
from engine.schema.problem_types import ResponseMethod
from engine.schema.recipe import DEFAULT_SMOTE_NEIGHBORS, SMOTE_METHODS, Recipe, is_custom_estimator
from engine.tables.array_types import Array
from engine.training import ensemble_recipes
from engine.training.boosting_losses import stream_losses
from engine.training.fit_errors import EstimatorError, translate_fit_errors
from engine.training.pipeline import (
    FittedModel,
    assemble_model,
    make_inner_folds,
    predict_inner_fold,
    prepare_training,
)

# The cache key cannot detect changes to a custom estimator's code, so its fits are cached per engine process.
_ENGINE_INSTANCE_ID = secrets.token_hex(8)


@dataclass(frozen=True)
class FitSpec:
    """A normalized recipe and exactly the other inputs that determine its fit. This is the cache key."""

    recipe: Recipe
    stats: DatasetStats
    seed: int
    custom_code_id: str


@dataclass(frozen=True)
class FoldResult:
    """One fold's predictions and model. The model stays serialized, so reading the predictions is cheap."""

    fold_index: int
    row_indices: Array
    response: Array
    response_method: ResponseMethod
    fit_seconds: float
    predict_seconds: float
    serialized_model: Array
    is_custom_estimator: bool

    def load_model(self) -> FittedModel:
        """Deserialize and return the fitted model."""
        if self.is_custom_estimator:
            enable_custom_imports()
        model: FittedModel = pickle.loads(self.serialized_model.data)
        return model


def validate_columns(problem: Problem, recipe: Recipe) -> None:
    """Raise `UsageError` if `recipe` names a column that is not a feature of `problem`."""
    features = problem.dataset.value.columns
    for name in set(recipe.columns) - features.keys():
        raise make_unknown_name_error("feature column", name, features)


def build_fit_spec(problem: Problem, recipe: Recipe) -> FitSpec:
    """Validate `recipe` against `problem` and normalize it, so that equivalent recipes have equal specs."""
    validate_columns(problem, recipe)
    features = problem.dataset.value.columns
    selected_columns = [name for name in features if name in set(recipe.columns)] if recipe.columns else []
    stats = problem.compute_stats(selected_columns)
    problem.problem_type.validate_options(recipe, problem.target.name)
    _validate_resampling(problem, recipe, stats)
    # The rows of a test file, which follow the table's, are never fitted.
    if recipe.log_target and (min_value := np.nanmin(problem.y[: problem.table.row_count])) < 0:
        raise UsageError(
            f"--log-target needs a target of 0 or more, and {problem.target.name!r} goes down to "
            f"{problem.target.format_value(min_value)}. Remove it.",
            option="log_target",
        )
    if recipe.is_ensemble:
        ensemble_recipes.validate_method(recipe, stats)
        params, custom_code_id = ensemble_recipes.resolve_ensemble_params(recipe), ""
        for member in ensemble_recipes.resolve_members(recipe, stats):
            custom_code_id = build_fit_spec(problem, member).custom_code_id or custom_code_id
    elif recipe.members:
        method_names = ", ".join(ENSEMBLE_METHODS)
        raise UsageError(f"{recipe.model} is a single model and has no members. Name one of: {method_names}.")
    else:
        params, custom_code_id = (
            registry.resolve_params(recipe, stats),
            _ENGINE_INSTANCE_ID if is_custom_estimator(recipe.model) else "",
        )
    if isinstance(weights := params.get("class_weight"), dict):
        for label in weights.keys() - problem.classes:
            raise make_unknown_name_error("class", label, problem.classes)
        # Estimators receive class indices, not labels.
        params = params | {"class_weight": [weights.get(label, 1) for label in problem.classes]}
    normalized_recipe = recipe.replace(
        params=params,
        columns=selected_columns if len(selected_columns) < len(features) else [],
        ratio=1.0 if recipe.resampling in (None, "tomek") else float(recipe.ratio),
        smote_neighbors=recipe.smote_neighbors if recipe.resampling in SMOTE_METHODS else DEFAULT_SMOTE_NEIGHBORS,
        threshold=None,
        cost_ratio=None,
    )
    return FitSpec(normalized_recipe, stats, problem.study.seed, custom_code_id)


def _validate_resampling(problem: Problem, recipe: Recipe, stats: DatasetStats) -> None:
    # Check all features, not the selected ones: if selection leaves only categories, SMOTE still runs and repeats rows.
    columns = [
        column for column in problem.table.get_feature_columns() if column.column_type != "text" or stats.has_text
    ]
    if reason := resampling.get_inapplicable_reason(problem, recipe, columns):
        raise UsageError(
            f"{recipe.resampling} does not apply: {reason}. Use --resampling oversample or --weighted.",
            option="weighted",
        )


def build_fold_tasks(
    problem: Problem, recipe: Recipe, folds: Sequence[SharedValue[Fold]] = ()
) -> list[Task[FoldResult]]:
    """Return a task for each of `folds`, which defaults to the study's folds.

    A voting, stacking or calibration task depends on the tasks of its base models, so none is fitted twice.
    """
    fit_spec, dataset, folds = build_fit_spec(problem, recipe), problem.dataset, folds or problem.folds
    if not (base_recipes := ensemble_recipes.get_base_recipes(fit_spec.recipe, fit_spec.stats)):
        return [Task(fit_fold, dataset, fold, fit_spec, fit_count=1) for fold in folds]
    tasks = []
    for fold in folds:
        inner_folds = [
            SharedValue(inner_fold)
            for inner_fold in make_inner_folds(dataset.value, fold.value.train_indices, fit_spec.recipe, fit_spec.seed)
        ]
        tasks_by_recipe = [build_fold_tasks(problem, base_recipe, [fold, *inner_folds]) for base_recipe in base_recipes]
        inner_tasks = [task for base_tasks in tasks_by_recipe for task in base_tasks[1:]]
        tasks.append(
            Task(
                assemble_fold,
                dataset,
                fold,
                fit_spec,
                [base_tasks[0] for base_tasks in tasks_by_recipe],
                inner_folds,
                inner_tasks,
            )
        )
    return tasks


def make_refit_fold(problem: Problem) -> SharedValue[Fold]:
    """Return a fold that trains on all development rows and has no test rows."""
    return SharedValue(Fold(0, problem.development_indices, problem.development_indices[:0]))


def fit_fold(dataset: Dataset, fold: Fold, fit_spec: FitSpec) -> FoldResult:
    """Fit `fit_spec` on the training rows of `fold` and predict its test rows."""
    with translate_fit_errors(fit_spec.recipe):
        estimator_recipe = ensemble_recipes.get_estimator_recipe(fit_spec.recipe, fit_spec.stats)
        registry.get_family(estimator_recipe, fit_spec.stats).import_dependencies(dataset.output_count)
        start_time = time.perf_counter()
        setup = prepare_training(dataset, fold.train_indices, fit_spec.recipe, fit_spec.stats, fit_spec.seed)
        with stream_losses(setup.estimator, setup.target_transform):
            model = setup.fit()
        return predict_fold(model, dataset, fold, time.perf_counter() - start_time, bool(fit_spec.custom_code_id))


def assemble_fold(
    dataset: Dataset,
    fold: Fold,
    fit_spec: FitSpec,
    base_results: list[FoldResult],
    inner_folds: list[Fold],
    inner_results: list[FoldResult],
) -> FoldResult:
    """Combine `base_results` into the model of `fold`. `inner_results` are the fits on `inner_folds`."""
    recipe, is_custom_estimator = fit_spec.recipe, bool(fit_spec.custom_code_id)
    with translate_fit_errors(recipe):
        base_models = [base_result.load_model() for base_result in base_results]
        inner_oof_predictions = [
            predict_inner_fold(inner_result.load_model(), dataset, inner_result.row_indices, recipe)
            if recipe.calibration
            else inner_result.response
            for inner_result in inner_results
        ]
        model = assemble_model(dataset, recipe, base_models, inner_folds, inner_oof_predictions)
        fit_seconds = sum(result.fit_seconds for result in (*base_results, *inner_results)) + sum(
            result.predict_seconds for result in inner_results
        )
        if recipe.calibration or not len(fold.test_indices):
            return predict_fold(model, dataset, fold, fit_seconds, is_custom_estimator)
        response = model.estimator.combiner.combine([base_result.response for base_result in base_results])
        return _build_fold_result(
            model,
            fold,
            response,
            fit_seconds,
            sum(result.predict_seconds for result in base_results),
            is_custom_estimator,
        )


def predict_fold(
    model: FittedModel, dataset: Dataset, fold: Fold, fit_seconds: float, is_custom_estimator: bool
) -> FoldResult:
    """Predict the test rows of `fold` with `model`, and return the result with its timings."""
    start_time = time.perf_counter()
    response = np.zeros((0, dataset.output_count))
    if len(fold.test_indices):
        response = model.predict_response(dataset.columns, fold.test_indices)
    return _build_fold_result(model, fold, response, fit_seconds, time.perf_counter() - start_time, is_custom_estimator)


def _build_fold_result(
    model: FittedModel,
    fold: Fold,
    response: Array,
    fit_seconds: float,
    predict_seconds: float,
    is_custom_estimator: bool,
) -> FoldResult:
    if not np.isfinite(response).all():
        raise EstimatorError("its predictions contain NaN or infinity")
    try:
        serialized_model = np.frombuffer(pickle.dumps(model, protocol=5), np.uint8)
    except (pickle.PicklingError, TypeError) as error:
        if not is_custom_estimator:
            raise
        raise EstimatorError(f"it cannot be pickled ({error})") from error
    return FoldResult(
        fold.index,
        fold.test_indices,
        response,
        model.response_method,
        fit_seconds,
        predict_seconds,
        serialized_model,
        is_custom_estimator,
    )


def concatenate_oof_predictions(
    problem: Problem, fold_results: Sequence[FoldResult], threshold: float | None = None
) -> Predictions:
    """Return the out-of-fold predictions of `fold_results` in table order, so that two recipes' rows align."""
    row_indices = np.concatenate([result.row_indices for result in fold_results])
    order = np.argsort(row_indices, kind="stable")
    row_indices = row_indices[order]
    response = np.concatenate([result.response for result in fold_results])[order]
    return Predictions(
        row_indices=row_indices,
        y=problem.y[row_indices],
        groups=problem.groups[row_indices],
        response=response,
        y_pred=compute_predictions(response, problem.positive_index, threshold),
        positive_index=problem.positive_index,
        response_method=fold_results[0].response_method,
        fold_indices=np.concatenate([np.full(len(result.row_indices), result.fold_index) for result in fold_results])[
            order
        ],
        table_times=problem.times,
    )
