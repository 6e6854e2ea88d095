"""Evaluates ensembles of given members. Votes reuse the members' out-of-fold predictions and need no fit."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from engine.evaluation.predictions import Predictions
from engine.model_selection.comparison import iter_candidate_updates, iter_cross_fitting_masks
from engine.model_selection.ranking import Candidate, find_first_tied
from engine.models.recipe_editing import replace_model
from engine.problem.problem import Dataset, Problem
from engine.problem.response import compute_response, get_response_method
from engine.runtime.job import Job
from engine.schema import formatting
from engine.schema.ensemble_methods import ENSEMBLE_METHODS, STACKING
from engine.schema.leaderboard import LeaderboardEntry, ResourceUsage
from engine.schema.recipe import Recipe
from engine.tables.array_types import Array
from engine.training import cross_validation, ensemble_recipes
from engine.training.ensemble_estimators import HardVotingCombiner, SoftVotingCombiner
from engine.training.voting import fit_voting_weights

VOTING_METHODS = tuple(name for name, method in ENSEMBLE_METHODS.items() if method.is_vote)


def build_standalone_recipe(base: Recipe, member: Recipe, problem: Problem) -> Recipe:
    """Return `member` as a standalone recipe, with the settings that it would inherit from `base`."""
    return ensemble_recipes.resolve_member(base, member, problem.stats).replace(
        calibration=member.calibration or base.calibration
    )


def build_ensemble_recipe(base: Recipe, method: str, members: Sequence[Recipe], **params: object) -> Recipe:
    """Return the `method` ensemble of `members`, with the other settings of `base`."""
    is_same_ensemble = (base.model, base.members) == (method, list(members))
    inherited_params = base.params if is_same_ensemble and not ENSEMBLE_METHODS[method].learns_weights else {}
    return replace_model(base, method, **inherited_params | params).replace(members=list(members))


def iter_ensemble_updates(
    job: Job,
    problem: Problem,
    base: Recipe,
    members: dict[str, Recipe],
    *,
    include_stacking: bool = True,
    extra_recipes: dict[str, Recipe] | None = None,
    deadline: float | None = None,
) -> Iterator[dict[str, Candidate]]:
    """Yield candidates by name: `members`, their votes, their stack and `extra_recipes`.

    A member that fails is excluded from the ensembles.
    """
    deferred_recipes = dict(extra_recipes or {})
    member_recipes = {name: build_standalone_recipe(base, member, problem) for name, member in members.items()}
    for candidates in iter_candidate_updates(job, problem, member_recipes, deadline):
        if not all(candidate.predictions or candidate.unscored_reason for candidate in candidates.values()):
            yield candidates
    member_predictions = {
        name: predictions for name, candidate in candidates.items() if (predictions := candidate.predictions)
    }
    fitted_members = [members[name] for name in member_predictions]
    if len(member_predictions) > 1:
        methods = [
            name for name in VOTING_METHODS if not (problem.is_regression and ENSEMBLE_METHODS[name].counts_votes)
        ]
        if base.calibration:  # Calibrating a vote needs inner folds, so the votes must be fitted.
            deferred_recipes = {
                method: build_ensemble_recipe(base, method, fitted_members) for method in methods
            } | deferred_recipes
        else:
            total_usage = _sum_resource_usage([candidates[name] for name in member_predictions])
            for method in methods:
                vote = evaluate_vote(build_ensemble_recipe(base, method, fitted_members), member_predictions)
                candidates[method] = replace(vote, resource_usage=total_usage) if vote.predictions else vote
        if include_stacking:
            deferred_recipes[STACKING.name] = build_ensemble_recipe(base, STACKING.name, fitted_members)
    yield candidates | {name: Candidate(name, recipe) for name, recipe in deferred_recipes.items()}
    if deferred_recipes:
        for deferred_candidates in iter_candidate_updates(job, problem, deferred_recipes, deadline):
            yield candidates | deferred_candidates


def _sum_resource_usage(members: Sequence[Candidate]) -> ResourceUsage:
    usages = [member.resource_usage for member in members if member.resource_usage]
    return ResourceUsage(
        sum(usage.fit_seconds for usage in usages),
        sum(usage.predict_seconds_per_row for usage in usages),
        sum(usage.size_bytes for usage in usages),
    )


def evaluate_vote(recipe: Recipe, member_predictions: dict[str, Predictions]) -> Candidate:
    """Combine `member_predictions` by the voting method of `recipe`.

    A weighted vote is scored with cross-fitted weights, and its returned recipe has the weights fitted on all folds.
    """
    method, first = recipe.model or "", next(iter(member_predictions.values()))
    responses = [predictions.response for predictions in member_predictions.values()]
    if ENSEMBLE_METHODS[method].counts_votes:
        return Candidate(
            method,
            recipe,
            replace(first.with_response(HardVotingCombiner().combine(responses)), response_method="score"),
        )
    if names_without_probabilities := [
        name for name, predictions in member_predictions.items() if predictions.response_method in ("label", "score")
    ]:
        return Candidate(
            method,
            recipe,
            unscored_reason=f"{formatting.format_list(names_without_probabilities)} gives no probabilities to average.",
        )
    combined = SoftVotingCombiner().combine(responses)
    if ENSEMBLE_METHODS[method].learns_weights:
        recipe = recipe.replace(params={"weights": fit_voting_weights(responses, first.y)})
        for validation_mask, train_mask in iter_cross_fitting_masks(first):
            weights = fit_voting_weights([response[train_mask] for response in responses], first.y[train_mask])
            combined[validation_mask] = SoftVotingCombiner(weights).combine(
                [response[validation_mask] for response in responses]
            )
    return Candidate(method, recipe, first.with_response(combined))


def find_simplest_tied(entries: Sequence[LeaderboardEntry], current_recipe: Recipe) -> str | None:
    """Return a single model that ties with the best, preferring `current_recipe`, else the simplest tied ensemble."""
    ordered = sorted(entries, key=lambda entry: entry.recipe != current_recipe)
    single_model_names = [entry.name for entry in ordered if not entry.recipe.is_ensemble]
    return find_first_tied(entries, [*single_model_names, *ENSEMBLE_METHODS, *(entry.name for entry in entries)])


def predict_staged_bagging(
    dataset: Dataset, fold_result: cross_validation.FoldResult, estimator_counts: list[int]
) -> Array:
    """Return `estimator_counts` × rows × outputs responses.

    The first n estimators of a bagging ensemble equal an ensemble of size n, so one fit covers every count.
    """
    model = fold_result.load_model()
    bagging, matrix = model.inner_estimator, model.encoder.encode(dataset.columns, fold_result.row_indices)
    if not hasattr(bagging, "estimators_"):  # The fold had a constant target.
        return np.array([fold_result.response] * len(estimator_counts))
    output_count = len(bagging.classes_) if hasattr(bagging, "classes_") else 1
    total, stages = np.zeros((len(fold_result.row_indices), output_count)), []
    for estimator_count, (member, features) in enumerate(
        zip(bagging.estimators_, bagging.estimators_features_, strict=True), 1
    ):
        response = compute_response(member, matrix[:, features], output_count)
        is_vote = get_response_method(member) in ("label", "score")
        total += np.eye(output_count)[response.argmax(axis=1)] if is_vote else response
        if estimator_count in estimator_counts:
            stages.append(model.build_response(total / estimator_count))
    return np.array(stages)
