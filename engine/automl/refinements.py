"""The stages that refine the chosen model with further fits: class weights and feature selection."""

from dataclasses import replace

import numpy as np

from engine.automl.decision import OUT_OF_TIME, SET_BY_USER, Decision, StageGenerator
from engine.evaluation import scoring
from engine.model_selection import imbalance_methods
from engine.model_selection.feature_selection import FeatureSelection
from engine.model_selection.ranking import Candidate
from engine.problem.problem import Problem
from engine.runtime.job import Job
from engine.schema import formatting
from engine.schema.metrics import METRICS
from engine.schema.recipe import Recipe

FEATURE_SELECTION_CV_RUNS = 6  # The cost of ranking features and scoring a few subsets, in cross-validation runs.
_IMBALANCE_RATIO = 0.25  # Minority class size divided by majority class size.
_CLASS_WEIGHTS = "weights"


def has_rare_class(problem: Problem) -> bool:
    """Return whether the smallest class of the development rows is far smaller than the largest."""
    class_counts = np.bincount(problem.y[problem.development_indices])
    return bool(class_counts.min() <= _IMBALANCE_RATIO * class_counts.max())


def find_reason_to_skip_weights(problem: Problem, base_recipe: Recipe) -> Decision | None:
    """Return the decision of the imbalance stage if class weights cannot help, and None otherwise."""
    if problem.is_regression or not has_rare_class(problem):
        return Decision("skipped", "no class imbalance")
    if base_recipe.resampling or base_recipe.weighted:
        return SET_BY_USER
    if problem.output_count == 2:
        return Decision("skipped", "with two classes, the threshold does the same")
    metric = METRICS[problem.metric]
    if not metric.depends_on_threshold or metric.name in ("accuracy", "error_rate"):
        return Decision("skipped", f"class weights do not raise {metric.title}")
    return None


def find_reason_to_skip_selection(problem: Problem, base_recipe: Recipe, *, prefer_simple: bool) -> Decision | None:
    """Return the decision of the select stage if it does not apply, and None otherwise."""
    if base_recipe.columns:
        return SET_BY_USER
    if not prefer_simple:
        return Decision("skipped", "only when a simple model is preferred")
    return Decision("skipped", "only one feature") if problem.stats.column_count < 2 else None


def try_class_weights(job: Job, problem: Problem, best: Candidate, deadline: float) -> StageGenerator:
    """Cross-validate `best` with class weights. They distort the probabilities, so the gain must be significant."""
    yield "trying class weights"
    recipes = {_CLASS_WEIGHTS: best.recipe.replace(weighted=True)}
    *_, candidates = imbalance_methods.iter_method_updates(job, problem, recipes, deadline)
    weighted = candidates[_CLASS_WEIGHTS]
    if not weighted.predictions:
        return Decision("skipped", weighted.unscored_reason) if weighted.unscored_reason else OUT_OF_TIME
    if is_significantly_better(weighted, best, problem):
        return Decision("changed", "class weights raised the score", replace(weighted, name=best.name))
    return Decision("kept", "no significant gain from class weights")


def select_features(job: Job, problem: Problem, best: Candidate, deadline: float) -> StageGenerator:
    """Keep the fewest features of `best` that tie with the best subset."""
    selection = FeatureSelection(problem, best.recipe)
    yield "ranking the features"
    for _ in selection.iter_updates(job, deadline):
        scored_count = sum(bool(subset.score) for subset in selection.subsets)
        yield f"scored {scored_count} of {len(selection.subsets)} feature subsets"
    subset, feature_count = selection.recommended, len(selection.feature_names)
    if subset is None or not any(other_subset.score for other_subset in selection.subsets[:-1]):
        return OUT_OF_TIME
    if len(subset.columns) == feature_count:
        return Decision("kept", f"no subset ties with all {feature_count:,} features")
    text = f"{len(subset.columns):,} of {feature_count:,} features: {formatting.format_list(subset.columns)}"
    return Decision(
        "changed", text, Candidate(best.name, best.recipe.replace(columns=subset.columns), subset.predictions)
    )


def is_significantly_better(candidate: Candidate, reference: Candidate, problem: Problem) -> bool:
    """Return whether `candidate` beats `reference` on the study's metric in a paired comparison."""
    assert candidate.predictions
    assert reference.predictions
    difference = scoring.compare_paired(candidate.predictions, reference.predictions, problem.metric)
    return difference is not None and difference.verdict == "better"
