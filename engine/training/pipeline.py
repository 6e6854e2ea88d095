"""Builds a fitted model from a recipe. All training goes through this module.

The stages are: encode the columns, split off the early-stopping validation set, resample the remaining
rows, and fit the estimator with class weights. Voting, stacking and calibration combine models
that were fitted separately: `cross_validation.build_fold_tasks` plans those fits, and `assemble_model` joins them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from engine.array_models.target_transform import TargetTransform, TransformedRegressor, fit_target_transform
from engine.models import registry
from engine.models.dataset_stats import DatasetStats
from engine.models.family import ValidationSet
from engine.preprocessing import resampling
from engine.preprocessing.feature_encoder import Columns, FeatureEncoder, Matrix, fit_encoder
from engine.preprocessing.quantization import quantize_columns
from engine.problem import splitters
from engine.problem.problem import Dataset
from engine.problem.response import compute_response, get_response_method
from engine.problem.splitters import Fold
from engine.schema.exceptions import UsageError
from engine.schema.problem_types import ResponseMethod
from engine.schema.recipe import Recipe
from engine.tables.array_types import Array
from engine.training import ensemble_estimators, ensemble_recipes
from engine.training.calibration import compute_raw_scores, fit_calibration
from engine.training.fit_errors import EstimatorError
from engine.training.voting import fit_voting_weights

INNER_FOLD_COUNT = 3


@dataclass(frozen=True)
class FittedModel:
    """A fitted feature encoder and estimator. A single regressor is wrapped in a `TransformedRegressor`."""

    encoder: FeatureEncoder
    estimator: Any
    output_count: int

    @property
    def response_method(self) -> ResponseMethod:
        """The estimator's output type. Hard voting gives vote fractions, which are scores."""
        if isinstance(self.estimator, ensemble_estimators.EnsembleClassifier) and isinstance(
            self.estimator.combiner, ensemble_estimators.HardVotingCombiner
        ):
            return "score"
        return get_response_method(self.estimator)

    @property
    def inner_estimator(self) -> Any:
        """The estimator without its target transform. `build_response` converts its outputs."""
        return self.estimator.estimator if isinstance(self.estimator, TransformedRegressor) else self.estimator

    @property
    def target_transform(self) -> TargetTransform | None:
        """The transform of the target that `inner_estimator` was fitted on, if it is a single regressor."""
        return self.estimator.target_transform if isinstance(self.estimator, TransformedRegressor) else None

    def build_response(self, outputs: Array) -> Array:
        """Return the response for rows × `outputs` of `inner_estimator`: in target units, or with every class."""
        if isinstance(self.estimator, TransformedRegressor):
            return self.estimator.target_transform.inverse_transform(outputs)
        response = np.zeros((len(outputs), self.output_count))
        response[:, self.estimator.classes_] = outputs
        return response

    def predict_response(self, columns: Columns, row_indices: Array) -> Array:
        """Encode `columns` at `row_indices` and return the response, as rows × outputs."""
        return self.predict_encoded(self.encoder.encode(columns, row_indices))

    def predict_encoded(self, matrix: Matrix) -> Array:
        """Return the response for the encoded `matrix`, with a column per class, even one absent from training."""
        return compute_response(self.estimator, matrix, self.output_count)


@dataclass(frozen=True)
class TrainingSetup:
    """An unfitted estimator with its encoded training data. Specialized fitting routines start from this.

    The rows are already resampled: a repeated row keeps its group, and a synthetic one has `SYNTHETIC_GROUP`.
    For regression, `y` is already transformed by `target_transform`.
    """

    encoder: FeatureEncoder
    estimator: Any
    matrix: Matrix
    y: Array
    groups: Array
    fit_params: dict[str, Any]
    output_count: int
    target_transform: TargetTransform | None = None

    def fit(self) -> FittedModel:
        """Fit the estimator and return it with its encoder."""
        self.estimator.fit(self.matrix, self.y, **self.fit_params)
        if self.target_transform:
            return FittedModel(self.encoder, TransformedRegressor(self.estimator, self.target_transform), 1)
        if not hasattr(self.estimator, "classes_"):
            raise EstimatorError("its fit method does not set classes_")
        return FittedModel(self.encoder, self.estimator, self.output_count)


def prepare_training(
    dataset: Dataset, row_indices: Array, recipe: Recipe, stats: DatasetStats, seed: int
) -> TrainingSetup:
    """Encode and resample `row_indices` of `dataset`, and build the unfitted estimator of `recipe`.

    `recipe` must have no base recipes: a vote, a stack or a calibrated model comes from `assemble_model`.
    """
    assert not ensemble_recipes.get_base_recipes(recipe, stats)
    estimator_recipe = ensemble_recipes.get_estimator_recipe(recipe, stats)
    family = registry.get_family(estimator_recipe, stats)
    columns = {name: dataset.columns[name] for name in recipe.columns} or dataset.columns
    get_strata, table_y, target_transform = dataset.problem_type.get_strata, dataset.y, None
    if stats.problem_type == "regression":
        target_transform = fit_target_transform(
            table_y[row_indices], estimator_recipe.log_target, family.target_scaling
        )
        table_y = target_transform.transform(table_y)
    encode_rows = partial(
        fit_encoder,
        columns,
        table_y,
        dataset.groups,
        row_indices,
        standardize=family.needs_scaling,
        max_terms=family.max_terms,
        seed=seed,
        use_tfidf=family.use_tfidf,
        average_unseen=family.accepts_fractional_indicators,
        round_to_float32=family.is_sensitive_to_ties,
    )
    y, groups = table_y[row_indices], dataset.groups[row_indices]
    if not len(y) or not np.ptp(y):
        from sklearn.dummy import DummyClassifier, DummyRegressor

        encoder, matrix = encode_rows()
        constant_estimator = DummyRegressor() if target_transform else DummyClassifier()
        return TrainingSetup(encoder, constant_estimator, matrix, y, groups, {}, dataset.output_count, target_transform)

    estimator, validation_set = registry.build_estimator(estimator_recipe, stats, seed), None
    train_indices, validation_indices = np.arange(len(y)), np.arange(0)
    if (validation_fraction := family.get_validation_fraction(estimator)) is not None:
        # An estimator's internal validation split would divide duplicates and groups.
        train_indices, validation_indices = splitters.split_stratified(
            train_indices, get_strata(y), groups, validation_fraction, seed
        )
    fit_params: dict[str, Any] = {}
    is_rebalanced = (estimator_recipe.resampling or estimator_recipe.weighted) and not family.is_baseline
    is_plain_fit = not is_rebalanced and not recipe.wraps_single_member
    if is_plain_fit and (sample := family.sample_training_rows(estimator, y[train_indices])):
        train_indices, fit_params["sample_weight"] = train_indices[sample[0]], sample[1]
    if len(train_indices) == len(y):
        encoder, matrix = encode_rows()
    else:
        encoder, matrix = encode_rows(selection=np.append(train_indices, validation_indices))
        if len(validation_indices):
            validation_set = ValidationSet(matrix[len(train_indices) :], y[validation_indices])
        matrix, y, groups = matrix[: len(train_indices)], y[train_indices], groups[train_indices]
    if is_rebalanced:
        original_y = y
        if estimator_recipe.resampling:
            matrix, y, groups = resampling.resample_rows(matrix, y, groups, estimator_recipe, seed)
        if validation_set:
            validation_set = _weight_validation_set(validation_set, original_y, y, estimator_recipe)
        if estimator_recipe.weighted:
            fit_params |= _apply_class_weights(estimator, y, estimator_recipe)
    if validation_fraction is not None:
        fit_params |= family.prepare_early_stopping(estimator, validation_set)
        if family.bin_count_param and getattr(estimator, "class_weight", None):
            matrix = quantize_columns(matrix, y, estimator.get_params()[family.bin_count_param])
    if subsample_size := registry.get_subsample_size(estimator_recipe, stats):
        sample_indices = _select_subsample(get_strata(y), subsample_size, seed)
        matrix, y, groups = matrix[sample_indices], y[sample_indices], groups[sample_indices]
    family.limit_to_row_count(estimator, len(y))
    if recipe.wraps_single_member:
        from sklearn.ensemble import BaggingClassifier, BaggingRegressor

        bagging_class = BaggingRegressor if target_transform else BaggingClassifier
        estimator = bagging_class(estimator, **ensemble_recipes.resolve_ensemble_params(recipe), random_state=seed)
    return TrainingSetup(encoder, estimator, matrix, y, groups, fit_params, dataset.output_count, target_transform)


def make_inner_folds(dataset: Dataset, row_indices: Array, recipe: Recipe, seed: int) -> list[Fold]:
    """Return the folds for out-of-fold predictions of the base models, or [] if `recipe` needs none.

    With `--time` they are time-ordered. Otherwise, a class with a single group is always on the training side.
    """
    if not ensemble_recipes.needs_inner_folds(recipe):
        return []
    strata = dataset.get_strata(row_indices)
    y, groups = strata[row_indices], dataset.groups[row_indices]
    if dataset.output_count == 1:  # A regressor, unlike a classifier, needs no training row from each stratum.
        strata = np.zeros_like(strata)
    if dataset.times is not None and (
        time_folds := splitters.make_inner_time_folds(
            row_indices, strata, dataset.groups, dataset.times, INNER_FOLD_COUNT
        )
    ):
        return time_folds
    folds = []
    for fold in splitters.make_stratified_folds(np.arange(len(row_indices)), y, groups, INNER_FOLD_COUNT, seed):
        required_groups = groups[fold.test_indices][
            ~np.isin(strata[row_indices[fold.test_indices]], strata[row_indices[fold.train_indices]])
        ]
        test_mask = np.isin(np.arange(len(row_indices)), fold.test_indices) & ~np.isin(groups, required_groups)
        if test_mask.any():
            folds.append(Fold(fold.index, row_indices[~test_mask], row_indices[test_mask]))
    return folds if len({label for fold in folds for label in np.unique(dataset.y[fold.test_indices])}) > 1 else []


def predict_inner_fold(model: FittedModel, dataset: Dataset, row_indices: Array, recipe: Recipe) -> Array:
    """Return the output of base `model` on held-out `row_indices`, in the form that `assemble_model` needs."""
    matrix = model.encoder.encode(dataset.columns, row_indices)
    return compute_raw_scores(model.estimator, matrix) if recipe.calibration else model.predict_encoded(matrix)


def assemble_model(
    dataset: Dataset,
    recipe: Recipe,
    base_models: Sequence[FittedModel],
    folds: Sequence[Fold],
    inner_oof_predictions: Sequence[Array],
) -> FittedModel:
    """Combine `base_models` into the ensemble or calibrated model of `recipe`.

    `inner_oof_predictions` holds the results of `predict_inner_fold`, ordered by base model and then by fold. If
    `folds` is empty because there are too few rows, no combiner or calibrator is fitted.
    """
    y = dataset.y[np.concatenate([fold.test_indices for fold in folds])] if folds else dataset.y[:0]
    outputs = np.split(np.concatenate(inner_oof_predictions), len(base_models)) if folds else []
    if recipe.calibration:
        (model,) = base_models
        estimator = fit_calibration(model.estimator, recipe.calibration, outputs[0], y) if folds else model.estimator
        return FittedModel(model.encoder, estimator, dataset.output_count)
    method = recipe.ensemble_method
    assert method
    if method.averages_probabilities:
        _require_probabilities(recipe, base_models)
    combiner: ensemble_estimators.Combiner
    if method.counts_votes:
        combiner = ensemble_estimators.HardVotingCombiner()
    elif method.has_final_estimator and folds:
        combiner = ensemble_estimators.fit_stacking_combiner(outputs, y, ensemble_recipes.get_stacking_params(recipe))
    elif "temperature" in recipe.params:
        combiner = ensemble_estimators.TemperedVotingCombiner(recipe.params["weights"], recipe.params["temperature"])
    else:
        combiner = ensemble_estimators.SoftVotingCombiner(
            fit_voting_weights(outputs, y) if folds else recipe.params.get("weights")
        )
    encoder, feature_ranges = ensemble_estimators.join_encoders([model.encoder for model in base_models])
    members = [
        ensemble_estimators.EnsembleMember(model.estimator, *feature_range)
        for model, feature_range in zip(base_models, feature_ranges, strict=True)
    ]
    if dataset.output_count == 1:
        return FittedModel(encoder, ensemble_estimators.EnsembleRegressor(members, combiner), 1)
    seen_classes = np.unique(np.concatenate([model.estimator.classes_ for model in base_models]))
    return FittedModel(
        encoder,
        ensemble_estimators.EnsembleClassifier(members, combiner, seen_classes, dataset.output_count),
        dataset.output_count,
    )


def _weight_validation_set(
    validation_set: ValidationSet, original_y: Array, resampled_y: Array, recipe: Recipe
) -> ValidationSet:
    """Weight `validation_set`, which is never resampled, to match the class distribution that training has."""
    original_counts = np.bincount(original_y)
    distribution = (
        np.ones(len(original_counts)) if recipe.weighted else np.bincount(resampled_y, minlength=len(original_counts))
    )
    class_weights = distribution / distribution.sum() * original_counts.sum() / original_counts.clip(1)
    return replace(validation_set, sample_weight=class_weights[validation_set.y])


def _select_subsample(y: Array, size: float, seed: int) -> Array:
    """Return the indices of a stratified sample of `y`. `size` is a row count (int) or a fraction (float)."""
    indices, fraction = np.arange(len(y)), size / len(y) if isinstance(size, int) else size
    return splitters.split_stratified(indices, y, indices, 1 - fraction, seed)[0] if fraction < 1 else indices


def _apply_class_weights(estimator: Any, y: Array, recipe: Recipe) -> dict[str, Array]:
    """Set the class-weight parameters of `estimator`, or return `sample_weight` fit parameters if it has none."""
    if not resampling.supports_class_weights(estimator):
        raise resampling.build_class_weight_error(recipe.model)
    weight_params = resampling.get_class_weight_params(estimator, len(np.unique(y)))
    estimator.set_params(**weight_params)
    return {} if weight_params else {"sample_weight": resampling.compute_class_weights(np.bincount(y))[y]}


def _require_probabilities(recipe: Recipe, base_models: Sequence[FittedModel]) -> None:
    for member, model in zip(recipe.members, base_models, strict=False):
        if model.response_method in ("label", "score"):
            raise UsageError(f"{member.model} gives no probabilities to average. Use hard-vote or stacking.")
