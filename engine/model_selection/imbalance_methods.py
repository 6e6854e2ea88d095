"""Compares methods for class imbalance and selects the simplest that ties with the best."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
from sklearn.decomposition import PCA

from engine.evaluation.predictions import Predictions
from engine.evaluation.threshold_curve import ThresholdCurve
from engine.model_selection.comparison import iter_candidate_updates, iter_cross_fitting_masks
from engine.model_selection.ranking import Candidate, find_first_tied, rank_candidates
from engine.models import registry
from engine.preprocessing import resampling
from engine.problem.problem import Dataset, Problem
from engine.problem.response import DEFAULT_THRESHOLD, apply_threshold
from engine.problem.splitters import Fold
from engine.runtime.job import Job
from engine.runtime.tasks import SharedValue, Task
from engine.schema.metrics import METRICS, MetricName
from engine.schema.recipe import Recipe
from engine.schema.steps.imbalance import METHODS, SmoteProjection
from engine.tables.array_types import Array
from engine.training import cross_validation, ensemble_recipes
from engine.training.fit_errors import translate_fit_errors
from engine.training.pipeline import prepare_training

_MAX_PROJECTED_ROWS = 200  # Each, of the majority, minority and synthetic rows.


def build_method_recipes(problem: Problem, base: Recipe, ratio: float) -> dict[str, Recipe]:
    """Return the recipe of each method that needs a fit, simplest first. `ratio` is the target class ratio."""
    unbalanced = base.replace(resampling=None, ratio=1.0, weighted=False, threshold=None, cost_ratio=None)
    class_counts = np.bincount(problem.y[problem.development_indices])
    # At a ratio of 1 every class weight would be 1, so "smote+weights" resamples only halfway to balance.
    partial_ratio = min(ratio, round(float(1 + class_counts[class_counts > 0].min() / class_counts.max()) / 2, 2))
    return {
        "none": unbalanced,
        "weights": unbalanced.replace(weighted=True),
        "undersample": unbalanced.replace(resampling="undersample", ratio=ratio),
        "oversample": unbalanced.replace(resampling="oversample", ratio=ratio),
        "tomek": unbalanced.replace(resampling="tomek"),
        "smote": unbalanced.replace(resampling="smote", ratio=ratio),
        "borderline-smote": unbalanced.replace(resampling="borderline-smote", ratio=ratio),
        "smote+weights": unbalanced.replace(resampling="smote", ratio=partial_ratio, weighted=True),
    }


def get_inapplicable_reason(problem: Problem, recipe: Recipe) -> str | None:
    """Return why the balancing in `recipe` does not apply to this table and model, or None if it applies."""
    if recipe.model in registry.BASELINE_MODELS and (recipe.weighted or recipe.resampling):
        return "Rebalancing does not apply to the majority-class baseline."
    member_recipes = (
        ensemble_recipes.resolve_members(recipe.replace(weighted=False), problem.stats)
        if recipe.is_ensemble
        else [recipe]
    )
    if recipe.weighted and not any(
        ensemble_recipes.supports_class_weights(member, problem.stats) for member in member_recipes
    ):
        return f"{member_recipes[0].model} takes no class weights."
    columns = [problem.table.columns[name] for name in recipe.columns] or problem.table.get_feature_columns()
    if reason := resampling.get_inapplicable_reason(problem, recipe, columns):
        return f"{reason[0].upper()}{reason[1:]}."
    if recipe.resampling not in (None, "tomek") and not resampling.compute_sampling_strategy(
        problem.y[problem.development_indices], recipe
    ):
        return f"The classes already meet the ratio of {recipe.ratio:g}."
    return None


def iter_method_updates(
    job: Job, problem: Problem, recipes: Mapping[str, Recipe], deadline: float | None = None
) -> Iterator[dict[str, Candidate]]:
    """Yield candidates by name at each update. If `recipes` has "none", add "threshold", which needs no fit."""
    resolved = {
        name: Candidate(name, recipe, unscored_reason=reason)
        for name, recipe in recipes.items()
        if (reason := get_inapplicable_reason(problem, recipe))
    }
    recipes_to_fit = {name: recipe for name, recipe in recipes.items() if name not in resolved}
    for candidates in iter_candidate_updates(job, problem, recipes_to_fit, deadline):
        if (
            "threshold" not in resolved
            and "none" in candidates
            and (unbalanced_predictions := candidates["none"].predictions)
        ):
            resolved["threshold"] = tune_threshold(recipes["none"], unbalanced_predictions, problem.metric)
        all_candidates = candidates | resolved
        yield {name: all_candidates[name] for name in (*METHODS, *all_candidates) if name in all_candidates}


def tune_threshold(recipe: Recipe, predictions: Predictions, metric: MetricName) -> Candidate:
    """Score `predictions` with cross-fitted thresholds. The returned recipe has the threshold tuned on all folds."""
    if predictions.response_method == "label":
        return Candidate("threshold", recipe, unscored_reason=f"{recipe.model} gives no scores to threshold.")
    y_pred = predictions.y_pred.copy()
    for validation_mask, train_mask in iter_cross_fitting_masks(predictions):
        threshold = _find_best_threshold(predictions.select_rows(train_mask), metric)
        y_pred[validation_mask] = apply_threshold(
            predictions.response[validation_mask], predictions.positive_index, threshold
        )
    tuned_recipe = recipe.replace(threshold=_find_best_threshold(predictions, metric))
    return Candidate("threshold", tuned_recipe, replace(predictions, y_pred=y_pred))


def select_threshold_metric(metric: MetricName) -> MetricName:
    """Return `metric` if it depends on the decision threshold, and F1 otherwise."""
    return metric if METRICS[metric].depends_on_threshold else "f1"


def find_simplest_tied(candidates: Sequence[Candidate], metric: MetricName) -> str | None:
    """Return the first of `candidates` that ties with the best on `metric` and then on the threshold metric."""
    tied_names = {entry.name for entry in rank_candidates(candidates, metric) if entry.is_tied_with_best}
    threshold_ranking = rank_candidates(
        [candidate for candidate in candidates if candidate.name in tied_names], select_threshold_metric(metric)
    )
    return find_first_tied(threshold_ranking, [candidate.name for candidate in candidates]) or next(
        iter(sorted(tied_names)), None
    )


def compute_calibration_error(predictions: Predictions) -> float | None:
    """Return the expected calibration error of the positive class over ten bins, or None without probabilities."""
    if predictions.response_method != "probability":
        return None
    probabilities = predictions.response[:, predictions.positive_index]
    bin_residuals = np.bincount(
        np.minimum(probabilities * 10, 9).astype(int), probabilities - (predictions.y == predictions.positive_index)
    )
    return float(np.abs(bin_residuals).sum() / len(probabilities))


def create_class_count_task(problem: Problem, recipe: Recipe) -> Task[Array]:
    """Create the task that counts the rows of each class after `recipe` resamples the development set."""
    return _create_resampling_task(_count_training_classes, problem, recipe)


def create_smote_projection_task(problem: Problem, recipe: Recipe) -> Task[SmoteProjection]:
    """Create the task that projects the development set and the synthetic rows that `recipe` adds to it."""
    return _create_resampling_task(_project_smote_rows, problem, recipe)


def _create_resampling_task[T](
    function: Callable[[Dataset, Fold, cross_validation.FitSpec], T], problem: Problem, recipe: Recipe
) -> Task[T]:
    # The simplest model trains on every resampled row, whereas others subsample or set aside a validation set.
    families = [family for family in registry.list_families(problem.stats) if not family.is_baseline]
    model = min(families, key=lambda family: family.complexity_rank).name
    resampled = Recipe(
        model,
        columns=recipe.columns,
        resampling=recipe.resampling,
        ratio=recipe.ratio,
        smote_neighbors=recipe.smote_neighbors,
    )
    development_fold = SharedValue(Fold(0, problem.development_indices, problem.development_indices[:0]))
    return Task(function, problem.dataset, development_fold, cross_validation.build_fit_spec(problem, resampled))


def _count_training_classes(dataset: Dataset, fold: Fold, fit_spec: cross_validation.FitSpec) -> Array:
    with translate_fit_errors(fit_spec.recipe):
        training = prepare_training(dataset, fold.train_indices, fit_spec.recipe, fit_spec.stats, fit_spec.seed)
    return np.bincount(training.y, minlength=dataset.output_count)


def _project_smote_rows(dataset: Dataset, fold: Fold, fit_spec: cross_validation.FitSpec) -> SmoteProjection:
    training = prepare_training(dataset, fold.train_indices, fit_spec.recipe, fit_spec.stats, fit_spec.seed)
    rng, synthetic_mask = np.random.default_rng(fit_spec.seed), training.groups == resampling.SYNTHETIC_GROUP
    minority_mask = np.isin(training.y, training.y[synthetic_mask])
    with np.errstate(invalid="ignore"):  # The explained variance ratio of constant features is NaN.
        pca = PCA(min(2, training.matrix.shape[1]), random_state=0).fit(training.matrix[~synthetic_mask])
    components = np.vstack([pca.components_, np.zeros_like(pca.components_)])[:2]

    def project_sample(mask: Array) -> list[tuple[float, float]]:
        row_indices = rng.permutation(np.flatnonzero(mask))[:_MAX_PROJECTED_ROWS]
        points = (training.matrix[row_indices] - pca.mean_) @ components.T
        return [(x, y) for x, y in points.round(3).tolist()]

    return SmoteProjection(
        majority=project_sample(~minority_mask),
        minority=project_sample(minority_mask & ~synthetic_mask),
        synthetic=project_sample(synthetic_mask),
        synthetic_count=int(synthetic_mask.sum()),
        explained_variance=round(float(np.nansum(pca.explained_variance_ratio_)), 4),
    )


def _find_best_threshold(predictions: Predictions, metric: MetricName) -> float:
    curve = ThresholdCurve(predictions)
    if not curve.positive_count or not curve.negative_count:
        return DEFAULT_THRESHOLD
    false_negative_cost = {
        "accuracy": 1,
        "error_rate": 1,
        "balanced_accuracy": curve.negative_count / curve.positive_count,
    }.get(metric)
    if false_negative_cost is None:
        cutoff = curve.find_max_f1_cutoff()
    else:
        cutoff = curve.find_min_cost_cutoff(false_negative_cost, 1)
    return min(1.0, curve.get_threshold(cutoff))
