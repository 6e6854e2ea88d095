"""Fits the final model and builds its model file."""

from collections.abc import Iterable

import numpy as np

from engine.array_models.prediction_intervals import fit_conformal_intervals
from engine.evaluation.predictions import Predictions
from engine.persistence import disclosure
from engine.persistence.drift import build_column_profile, build_prediction_column
from engine.persistence.input_schema import InputSchema
from engine.persistence.model_file import (
    FORMAT_VERSION,
    ModelMetadata,
    SavedModel,
    SavedScores,
    TrainingFileInfo,
    get_library_versions,
)
from engine.persistence.predictors import (
    AnomalyPredictor,
    ClassifierPredictor,
    KMeansPredictor,
    MixturePredictor,
    Predictor,
    RegressorPredictor,
)
from engine.problem.problem import Dataset, Problem
from engine.problem.splitters import Fold
from engine.runtime.job import Job
from engine.runtime.tasks import SharedValue, Task
from engine.schema.recipe import Recipe
from engine.schema.steps import anomaly, final, gmm, kmeans
from engine.schema.study import Study
from engine.tables.array_types import Array
from engine.tables.column import Column
from engine.tables.table import Table
from engine.training import cross_validation
from engine.training.cross_validation import FoldResult
from engine.unsupervised.anomaly.thresholds import detect_anomalies
from engine.unsupervised.clustering.gaussian_mixture import fit_mixture_model
from engine.unsupervised.clustering.kmeans_model import fit_kmeans_model
from engine.unsupervised.dataset import UnsupervisedDataset

_MAX_PROFILED_PREDICTIONS = 2000


def make_saving_fold(problem: Problem) -> SharedValue[Fold]:
    """Return a fold that trains on every labeled row of the file, including the holdout, and has no test rows."""
    labeled_indices = np.flatnonzero(problem.labeled_mask)
    return SharedValue(Fold(0, labeled_indices, labeled_indices[:0]))


def create_refit_task(problem: Problem, recipe: Recipe) -> Task[FoldResult]:
    """Create the task that fits the model of `recipe` that is saved."""
    return cross_validation.build_fold_tasks(problem, recipe, [make_saving_fold(problem)])[0]


def export_model(
    job: Job, problem: Problem, recipe: Recipe, test_result: final.Result, oof_predictions: Predictions
) -> list[bytes]:
    """Refit `recipe` on all labeled rows and return the model file, with the scores of `test_result`.

    A regressor's prediction intervals are calibrated on `oof_predictions`.
    """
    feature_columns = [
        column for column in problem.table.get_feature_columns() if column.name in recipe.columns or not recipe.columns
    ]
    metadata = _build_metadata(problem.table, problem.study, feature_columns, recipe, problem.target.name)
    metadata = disclosure.remove_rare_categories(metadata, problem).replace(
        scores=SavedScores(
            test_result.scored_on,
            test_result.test_count,
            test_result.metric,
            test_result.metrics,
            test_result.cv_metrics,
        ),
    )
    refit_task = create_refit_task(problem, recipe)
    if problem.is_regression:
        metadata = metadata.replace(target_format=problem.target.column_format)
        task = Task(
            _serialize_regressor, refit_task, metadata, problem.dataset, oof_predictions.y, oof_predictions.y_pred
        )
    else:
        metadata = metadata.replace(classes=problem.classes, positive_label=problem.classes[problem.positive_index])
        task = Task(_serialize_classifier, refit_task, metadata, problem.positive_index)
    return job.gather_results([task], "saving")


def build_kmeans_model(job: Job, dataset: UnsupervisedDataset, k: int | None, params: kmeans.Params) -> SavedModel:
    """Fit k-means with `k` clusters (selected automatically if None)."""
    model = fit_kmeans_model(job, dataset, k, params)
    recipe = Recipe("kmeans", params.param_values, k=len(model.centers))
    return _build_unsupervised_model(dataset, recipe, KMeansPredictor(model))


def build_mixture_model(job: Job, dataset: UnsupervisedDataset, k: int | None, params: gmm.Params) -> SavedModel:
    """Fit a Gaussian mixture with `k` components (selected automatically if None)."""
    model = fit_mixture_model(job, dataset, k, params)
    param_values = params.param_values | {"covariance_type": model.model.covariance_type}
    recipe = Recipe("gmm", param_values, k=len(model.component_order))
    return _build_unsupervised_model(dataset, recipe, MixturePredictor(model))


def build_anomaly_model(job: Job, dataset: UnsupervisedDataset, params: anomaly.Params) -> SavedModel:
    """Fit an isolation forest with its review and block thresholds."""
    detector = detect_anomalies(job, dataset, params).detector
    thresholds = {"review": detector.review_threshold, "block": detector.block_threshold}
    recipe = Recipe("isolation-forest", params.param_values | thresholds)
    return _build_unsupervised_model(dataset, recipe, AnomalyPredictor(detector))


def _build_unsupervised_model(dataset: UnsupervisedDataset, recipe: Recipe, predictor: Predictor) -> SavedModel:
    metadata = _build_metadata(dataset.table, dataset.study, dataset.columns.values(), recipe, dataset.study.target)
    return SavedModel(metadata, predictor)


def _build_metadata(
    table: Table, study: Study, feature_columns: Iterable[Column], recipe: Recipe, target: str | None
) -> ModelMetadata:
    feature_columns = list(feature_columns)
    return ModelMetadata(
        format_version=FORMAT_VERSION,
        library_versions=get_library_versions(),
        training_file=TrainingFileInfo(
            table.raw_table.name,
            table.raw_table.digest,
            table.row_count,
            [id_column.name for id_column in table.get_columns_by_role("id")],
        ),
        seed=study.seed,
        recipe=recipe,
        input_schema=InputSchema.from_table(table, feature_columns, target),
        profiles={column.name: build_column_profile(column) for column in feature_columns},
    )


def _serialize_regressor(
    fold_result: FoldResult, metadata: ModelMetadata, dataset: Dataset, y: Array, oof_y_pred: Array
) -> bytes:
    model, labeled_indices = fold_result.load_model(), np.flatnonzero(dataset.problem_type.get_labeled_mask(dataset.y))
    sample_indices = np.random.default_rng(metadata.seed).permutation(labeled_indices)[:_MAX_PROFILED_PREDICTIONS]
    training_y_pred = model.predict_response(dataset.columns, sample_indices)[:, 0]
    profiles = [build_column_profile(build_prediction_column(y_pred)) for y_pred in (oof_y_pred, training_y_pred)]
    predictor = RegressorPredictor(model, metadata.input_schema.target or "", fit_conformal_intervals(y, oof_y_pred))
    return SavedModel(metadata.replace(prediction_profiles=profiles), predictor).to_bytes()


def _serialize_classifier(fold_result: FoldResult, metadata: ModelMetadata, positive_index: int) -> bytes:
    return SavedModel(
        metadata,
        ClassifierPredictor(fold_result.load_model(), metadata.classes, positive_index, metadata.recipe.threshold),
    ).to_bytes()
