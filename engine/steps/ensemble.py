"""The `ensemble` step: voting, stacking and bagging, compared with their member models."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from engine.evaluation import scoring
from engine.evaluation.findings import compare_with_baseline, report_metric_fallback, report_unscored_entries
from engine.evaluation.predictions import Predictions
from engine.model_selection import ensemble_search
from engine.model_selection.comparison import CURRENT_RECIPE_NAME, iter_cross_fitting_masks, select_common_metric
from engine.model_selection.ranking import Candidate, rank_profiled_candidates
from engine.models.registry import BASELINE_MODELS, DEFAULT_BAGGED_MODEL, FAMILIES, list_default_members
from engine.models.search_parameters import get_named_members
from engine.problem.problem import Problem
from engine.runtime.tasks import Task
from engine.schema import formatting
from engine.schema.ensemble_methods import BAGGING, SOFT_VOTE, STACKING, WEIGHTED_VOTE
from engine.schema.exceptions import UsageError
from engine.schema.findings import Finding, SuggestedFix
from engine.schema.metrics import METRICS, MetricName
from engine.schema.recipe import Recipe, is_custom_estimator
from engine.schema.steps.ensemble import BaggingResult, Member, Params, Result
from engine.step_context import StepContext, StepOutput
from engine.training import cross_validation, ensemble_recipes

_BAGGING_CURVE_POINTS = 9
_SIMILAR_ERROR_FRACTION = 0.8  # Two members are similar if one repeats this fraction of the other's errors.
_SIMILAR_RESIDUAL_CORRELATION = 0.95  # All members share the noise, so even unlike ones are well correlated.


def run_step(context: StepContext, params: Params) -> Iterator[StepOutput[Result]]:
    """Yield the leaderboard as members and ensembles finish, then add the bagging curve."""
    problem, current_recipe = context.problem, context.recipe
    members, extra_recipes = _resolve_members(problem, current_recipe, params), {}
    cross_validation.build_fit_spec(
        problem, ensemble_search.build_ensemble_recipe(current_recipe, SOFT_VOTE.name, list(members.values()))
    )
    if BAGGING.name not in params.excluded_methods:
        bagged_name, bagged_recipe = _resolve_bagged_model(current_recipe, params)
        bagging_params = {"n_estimators": params.bag_count} if params.bag_count else {}
        extra_recipes = (
            {}
            if bagged_name in members
            else {bagged_name: ensemble_search.build_standalone_recipe(current_recipe, bagged_recipe, problem)}
        )
        cross_validation.build_fit_spec(problem, bagged_recipe)
        extra_recipes[BAGGING.name] = ensemble_search.build_ensemble_recipe(
            current_recipe, BAGGING.name, [bagged_recipe], **bagging_params
        )
    model_names = [member.model for member in (*members.values(), *extra_recipes.values())]
    context.is_cacheable &= not any(map(is_custom_estimator, model_names))

    include_stacking = STACKING.name not in params.excluded_methods
    extra_recipes = {CURRENT_RECIPE_NAME: current_recipe} | extra_recipes
    member_summaries: list[Member] = []
    for candidates in ensemble_search.iter_ensemble_updates(
        context.job, problem, current_recipe, members, include_stacking=include_stacking, extra_recipes=extra_recipes
    ):
        candidates = _deduplicate_current(candidates, current_recipe)
        metric = select_common_metric(problem, candidates)
        if not any(member.similarities for member in member_summaries):
            member_summaries = _summarize_members(list(members), candidates, metric)
        entries = rank_profiled_candidates(list(candidates.values()), metric)
        member_predictions = [predictions for name in members if (predictions := candidates[name].predictions)]
        result = Result(
            metric,
            entries,
            ensemble_search.find_simplest_tied(entries, current_recipe),
            member_summaries,
            *_compute_joint_error_rates(member_predictions),
            None,
        )
        yield StepOutput(result, list(_generate_findings(problem, candidates, result)))
    if not any(candidate.predictions for candidate in candidates.values()):
        raise UsageError(entries[0].unscored_reason or "No ensemble member could be scored.")
    if BAGGING.name in candidates and candidates[BAGGING.name].predictions and candidates[bagged_name].predictions:
        result = result.replace(
            bagging=_evaluate_bagging(context, bagged_name, candidates[bagged_name], candidates[BAGGING.name], metric)
        )
        yield StepOutput(result, list(_generate_findings(problem, candidates, result)))


def _get_configured_models(current_recipe: Recipe) -> dict[str, Recipe]:
    """Return the models in `current_recipe` by name, so that members keep their parameters."""
    if not current_recipe.is_ensemble:
        return {current_recipe.model or "": Recipe(current_recipe.model, current_recipe.params)}
    return get_named_members(current_recipe)


def _resolve_members(problem: Problem, current_recipe: Recipe, params: Params) -> dict[str, Recipe]:
    configured = _get_configured_models(current_recipe)
    # The current model is usually the best single one, and a vote without it could seldom beat it.
    default_names = [
        *list_default_members(problem.stats.problem_type),
        *(name for name in configured if name in FAMILIES and name not in BASELINE_MODELS),
    ]
    names = dict.fromkeys(params.members or (configured if len(configured) > 1 else default_names))
    if len(names) < 2:
        raise UsageError(
            f"Voting needs at least two members, got {len(names)}. List them as in --member knn,tree.", option="member"
        )
    return {name: configured.get(name, Recipe(name)) for name in names}


def _resolve_bagged_model(current_recipe: Recipe, params: Params) -> tuple[str, Recipe]:
    configured = _get_configured_models(current_recipe)
    default_name = next(iter(configured)) if current_recipe.wraps_single_member else DEFAULT_BAGGED_MODEL
    name = params.bagged_model or default_name
    return name, configured.get(name, Recipe(name)).replace(calibration=None)


def _deduplicate_current(candidates: dict[str, Candidate], current_recipe: Recipe) -> dict[str, Candidate]:
    """Drop the current recipe if another candidate equals it. Otherwise name it after its model, if that is unused."""
    others = {name: candidate for name, candidate in candidates.items() if name != CURRENT_RECIPE_NAME}
    if CURRENT_RECIPE_NAME not in candidates or any(
        candidate.recipe == current_recipe for candidate in others.values()
    ):
        return others
    name = (
        CURRENT_RECIPE_NAME
        if current_recipe.is_ensemble or current_recipe.model in others
        else current_recipe.model or CURRENT_RECIPE_NAME
    )
    if (current_candidate := candidates[CURRENT_RECIPE_NAME]).name != name:
        current_candidate = replace(current_candidate, name=name)
    return {name: current_candidate} | others


def _summarize_members(names: list[str], candidates: dict[str, Candidate], metric: MetricName) -> list[Member]:
    if not all(candidates[name].predictions or candidates[name].unscored_reason for name in names):
        return [Member(name) for name in names]
    member_predictions = {name: predictions for name in names if (predictions := candidates[name].predictions)}
    weighted_vote = candidates.get(WEIGHTED_VOTE.name)
    weights = (
        dict(zip(member_predictions, weighted_vote.recipe.params.get("weights", []), strict=False))
        if weighted_vote
        else {}
    )

    def compute_soft_vote(excluded_name: str | None) -> Predictions | None:
        included = {name: predictions for name, predictions in member_predictions.items() if name != excluded_name}
        return ensemble_search.evaluate_vote(Recipe(SOFT_VOTE.name), included).predictions if included else None

    def summarize_member(name: str) -> Member:
        predictions, reduced_vote = member_predictions[name], compute_soft_vote(name)
        similarities = [_compute_error_similarity(predictions, member_predictions.get(other)) for other in names]
        contribution = scoring.compare_paired(full_vote, reduced_vote, metric) if full_vote and reduced_vote else None
        if predictions.is_regression:
            return Member(name, None, weights.get(name), contribution, residual_correlations=similarities)
        return Member(name, float(predictions.row_errors.mean()), weights.get(name), contribution, similarities)

    full_vote = compute_soft_vote(None)
    return [summarize_member(name) if name in member_predictions else Member(name) for name in names]


def _compute_error_similarity(first: Predictions, second: Predictions | None) -> float | None:
    """Return the correlation of the residuals, or the fraction of the errors of `first` that `second` repeats."""
    if second is None:
        return None
    if first.is_regression:
        residuals = np.array([first.y - first.y_pred, second.y - second.y_pred])
        return float(np.corrcoef(residuals)[0, 1]) if residuals.std(axis=1).all() else None
    error_mask = first.row_errors
    return float(second.row_errors[error_mask].mean()) if error_mask.any() else None


def _compute_joint_error_rates(member_predictions: list[Predictions]) -> tuple[float | None, float | None]:
    """Return the fraction of rows that every member misclassifies: observed, and expected under independence."""
    if len(member_predictions) < 2 or member_predictions[0].is_regression:
        return None, None
    error_masks = np.array([predictions.row_errors for predictions in member_predictions])
    return float(error_masks.all(axis=0).mean()), float(error_masks.mean(axis=1).prod())


def _evaluate_bagging(
    context: StepContext, name: str, single: Candidate, bagged: Candidate, metric: MetricName
) -> BaggingResult:
    problem, single_predictions, bagged_predictions = context.problem, single.predictions, bagged.predictions
    assert single_predictions is not None and bagged_predictions is not None
    max_estimators = ensemble_recipes.resolve_ensemble_params(bagged.recipe)["n_estimators"]
    estimator_counts = np.unique(np.geomspace(1, max_estimators, _BAGGING_CURVE_POINTS).round().astype(int)).tolist()
    fit_tasks = cross_validation.build_fold_tasks(problem, bagged.recipe.replace(calibration=None))
    stages_by_fold = context.job.gather_results(
        [
            Task(ensemble_search.predict_staged_bagging, problem.dataset, fit_task, estimator_counts)
            for fit_task in fit_tasks
        ],
        "bag",
    )
    order = np.argsort(np.concatenate([fold.value.test_indices for fold in problem.folds]), kind="stable")
    stages = np.concatenate(stages_by_fold, axis=1)[:, order]
    fold_scores = [
        (first.value, second.value)
        for fold, _ in iter_cross_fitting_masks(single_predictions)
        if (first := scoring.estimate_metric(single_predictions.select_rows(fold), metric))
        and (second := scoring.estimate_metric(bagged_predictions.select_rows(fold), metric))
    ]
    return BaggingResult(
        model=name,
        estimator_counts=estimator_counts,
        scores=[scoring.estimate_metric(bagged_predictions.with_response(stage), metric) for stage in stages],
        single_score=single.metrics[metric],
        difference=scoring.compare_paired(bagged_predictions, single_predictions, metric),
        single_fold_scores=[pair[0] for pair in fold_scores],
        bagged_fold_scores=[pair[1] for pair in fold_scores],
    )


def _generate_findings(problem: Problem, candidates: dict[str, Candidate], result: Result) -> Iterator[Finding]:
    if result.recommended and (recommended_predictions := candidates[result.recommended].predictions):
        baseline_finding = compare_with_baseline(problem, recommended_predictions)
        if baseline_finding.level != "warning":
            yield from _compare_with_single_models(candidates, result)
            yield from _compare_vote_with_members(candidates, result)
            yield from _generate_member_findings(problem, result)
            yield from _describe_bagging(candidates, result)
        if baseline_finding.level == "warning" or problem.is_regression:
            yield baseline_finding
    yield from report_unscored_entries(result.models)
    yield from report_metric_fallback(problem, result.metric)


def _describe_bagging(candidates: dict[str, Candidate], result: Result) -> Iterator[Finding]:
    if (bagging := result.bagging) and bagging.difference:
        effect = {"better": "improves", "tie": "does not significantly change", "worse": "worsens"}[
            bagging.difference.verdict
        ]
        bagged_score = candidates[BAGGING.name].metrics[result.metric]
        scores = (
            f"{METRICS[result.metric].title} {formatting.format_score(bagging.single_score, result.metric)} alone, "
            f"{formatting.format_score(bagged_score, result.metric)} bagged"
        )
        yield Finding(f"bagging-{bagging.difference.verdict}", "info", f"Bagging {effect} {bagging.model}: {scores}.")


def _compare_with_single_models(candidates: dict[str, Candidate], result: Result) -> Iterator[Finding]:
    scored = [entry for entry in result.models if entry.difference_from_best]
    best_ensemble, best_single = (
        next((scored_entry for scored_entry in scored if scored_entry.recipe.is_ensemble == is_ensemble), None)
        for is_ensemble in (True, False)
    )
    if not best_ensemble or not best_single:
        return
    ensemble_predictions = candidates[best_ensemble.name].predictions
    single_predictions = candidates[best_single.name].predictions
    if (
        not ensemble_predictions
        or not single_predictions
        or not (difference := scoring.compare_paired(ensemble_predictions, single_predictions, result.metric))
    ):
        return
    amount = formatting.format_score_with_interval(difference.difference, result.metric)
    difference_text = f"gain in {METRICS[result.metric].title} is {amount}"
    if difference.verdict == "better":
        text = (
            f"{best_ensemble.name} beats the best single model, {best_single.name}: its {difference_text}. "
            "Optimistic: selected on these folds."
        )
        yield Finding("ensemble-helps", "good", text)
        return
    names = [member.name for member in result.members]
    is_non_member = best_single.name not in (*names, CURRENT_RECIPE_NAME)
    yield Finding(
        "single-model-suffices",
        "info",
        f"No ensemble beats {best_single.name} alone. The best is {best_ensemble.name}, whose {difference_text}.",
        suggested_fix=SuggestedFix(f"add {best_single.name}", params={"member": [*names, best_single.name]})
        if is_non_member
        else None,
    )


def _compare_vote_with_members(candidates: dict[str, Candidate], result: Result) -> Iterator[Finding]:
    """Yield a finding if the best vote scores higher than each of its members."""
    ranked_names = [entry.name for entry in result.models if entry.difference_from_best]
    vote_name = next((name for name in ranked_names if name in ensemble_search.VOTING_METHODS), None)
    member_names = [name for name in ranked_names if any(member.name == name for member in result.members)]
    if vote_name is None or not (vote_predictions := candidates[vote_name].predictions):
        return
    differences = [
        scoring.compare_paired(vote_predictions, predictions, result.metric)
        for name in member_names
        if (predictions := candidates[name].predictions)
    ]
    if not differences or not all(difference and difference.difference.value > 0 for difference in differences):
        return
    vote_score, member_score = (
        formatting.format_score(candidates[name].metrics[result.metric], result.metric)
        for name in (vote_name, member_names[0])
    )
    scores_text = f"{METRICS[result.metric].title} {vote_score} against {member_score} at best"
    if all(difference and difference.verdict == "better" for difference in differences):
        yield Finding("vote-beats-members", "good", f"{vote_name} beats each of its members: {scores_text}.")
    else:
        text = f"{vote_name} leads each of its members, but not significantly: {scores_text}."
        yield Finding("vote-leads-members", "info", text)


def _generate_member_findings(problem: Problem, result: Result) -> Iterator[Finding]:
    names = [member.name for member in result.members]
    negative_contributions = {
        summary.name: summary.contribution.difference.value
        for summary in result.members
        if summary.contribution and summary.contribution.verdict == "worse"
    }
    if negative_contributions and len(names) > 2:
        loss = formatting.format_metric_value(-min(negative_contributions.values()), result.metric)
        worst = min(negative_contributions, key=negative_contributions.__getitem__)
        yield Finding(
            "weak-member",
            "info",
            f"{worst} worsens the soft vote by {loss}.",
            suggested_fix=SuggestedFix(f"drop {worst}", params={"member": [name for name in names if name != worst]}),
        )
    pairs = [
        (similarity, member.name, second_name)
        for member in result.members
        for second_name, similarity in zip(names, member.similarities, strict=False)
        if second_name != member.name and similarity is not None
    ]
    similarity, first_name, second_name = max(pairs, default=(0.0, "", ""))
    if problem.is_regression and similarity >= _SIMILAR_RESIDUAL_CORRELATION:
        text = (
            f"The residuals of {first_name} and {second_name} have a correlation of {similarity:.2f}, "
            "so averaging them cancels little error."
        )
        yield Finding("members-alike", "info", text)
    elif not problem.is_regression and similarity >= _SIMILAR_ERROR_FRACTION:
        text = (
            f"{second_name} makes {formatting.format_percent(similarity)} of {first_name}'s errors too, "
            "so it can correct few of them."
        )
        yield Finding("members-alike", "info", text)
