"""The `tune` step: a grid or random search over the model's hyperparameters, with the rest of the recipe fixed."""

import time
from collections.abc import Iterator
from statistics import fmean

from engine.evaluation.findings import compare_with_baseline, report_metric_fallback
from engine.model_selection import search_space
from engine.model_selection.parameter_search import ParameterSearch, Trial
from engine.models.search_parameters import format_hyperparameters, format_param_value
from engine.schema import formatting
from engine.schema.exceptions import UsageError
from engine.schema.findings import Finding, SuggestedFix
from engine.schema.metrics import METRICS
from engine.schema.steps.tune import Candidate, FailedCandidate, ParamEffect, ParamLevel, Params, Result
from engine.step_context import StepContext, StepOutput

_MAX_LIVE_COMPARISONS = 10


def run_step(context: StepContext, params: Params) -> Iterator[StepOutput[Result]]:
    """Yield the ranking as candidates are scored, then the result with findings."""
    if params.budget is not None and params.budget <= 0:
        raise UsageError(f"--budget must be a number of seconds above 0, got {params.budget:g}.")
    deadline = None if params.budget is None else time.monotonic() + params.budget
    job, problem, recipe = context.job, context.problem, context.recipe
    space = search_space.build_search_space(
        job, problem, recipe, params.grid, is_random_search=params.random_candidate_count is not None
    )
    search = ParameterSearch(problem, recipe, space, params.random_candidate_count, params.max_candidates)
    for _ in search.iter_updates(job, deadline):
        if job.is_interactive and search.completed_count < len(search.trials):
            result = _build_result(context, search, _MAX_LIVE_COMPARISONS)
            yield StepOutput(result, [_compare_with_defaults(result, _assess_best_trial(search))])
    timed_out = search.completed_count < len(search.trials)
    if timed_out:
        context.is_cacheable = False
    result = _build_result(context, search, search.candidate_count)
    yield StepOutput(result, list(_generate_findings(search, result, timed_out)))


def _build_result(context: StepContext, search: ParameterSearch, max_comparisons: int) -> Result:
    ranked = search.rank_trials()
    best = ranked[0]

    def summarize_trial(trial: Trial, compare_with_best: bool = True) -> Candidate:
        context.job.raise_if_cancelled()
        assert trial.score
        difference_from_best = (
            search.compare_candidates(trial, best) if compare_with_best and trial is not best else None
        )
        flags = (trial is search.default_trial, trial is search.current_trial)
        return Candidate(
            trial.params, trial.score, trial.fit_seconds, trial.predict_seconds, difference_from_best, *flags
        )

    candidates = [summarize_trial(trial, rank < max_comparisons) for rank, trial in enumerate(ranked)]
    effects = [
        _compute_parameter_effect(name, values, candidates) for name, values in search.space.items() if len(values) > 1
    ]
    return Result(
        metric=search.metric,
        grid=search.space,
        planned_count=search.candidate_count,
        evaluated_count=search.completed_count,
        candidates=candidates,
        failed=[
            FailedCandidate(trial.params, trial.error_message)
            for trial in search.trials[: search.completed_count]
            if trial.error_message
        ],
        effects=sorted(effects, key=lambda effect: -effect.score_range),
        defaults=summarize_trial(search.default_trial) if search.default_trial.score else None,
        current=summarize_trial(search.current_trial) if search.current_trial.score else None,
        difference_from_defaults=search.compare_candidates(best, search.default_trial),
    )


def _compute_parameter_effect(name: str, values: list[object], candidates: list[Candidate]) -> ParamEffect:
    candidates_by_value: dict[str, list[Candidate]] = {}
    for candidate in candidates:
        candidates_by_value.setdefault(repr(candidate.params[name]), []).append(candidate)
    levels = [
        ParamLevel(value, matches[0].score, fmean(candidate.score.value for candidate in matches))
        for value in values
        if (matches := candidates_by_value.get(repr(value)))
    ]
    best_scores = [level.best_score.value for level in levels]
    return ParamEffect(name, max(best_scores) - min(best_scores), levels)


def _assess_best_trial(search: ParameterSearch) -> Finding:
    """Return the finding that compares the best trial with the baseline."""
    predictions = search.rank_trials()[0].predictions
    assert predictions
    return compare_with_baseline(search.problem, predictions)


def _generate_findings(search: ParameterSearch, result: Result, timed_out: bool) -> Iterator[Finding]:
    baseline_finding = _assess_best_trial(search)
    beats_baseline = baseline_finding.level != "warning"
    if not beats_baseline:
        yield baseline_finding
    yield _compare_with_defaults(result, baseline_finding)
    if result.evaluated_count < result.planned_count:
        yield Finding(
            "budget-reached" if timed_out else "stopped-early",
            "info",
            f"{'Time ran out' if timed_out else 'Stopped'} after {result.evaluated_count:,} of "
            f"{result.planned_count:,} candidates; "
            f"--first {result.evaluated_count} reproduces this.",
            suggested_fix=SuggestedFix("try the rest", params={"budget": None, "first": None}),
        )
    differences = [candidate.difference_from_best for candidate in result.candidates[1:]]
    if differences and all(difference and difference.verdict == "tie" for difference in differences):
        text = f"There is no significant difference among the {len(result.candidates):,} candidates."
        yield Finding("all-tie", "info", text)
    elif differences and beats_baseline and result.evaluated_count == result.planned_count:
        yield from _check_grid_boundary(result)
    if beats_baseline and search.problem.is_regression:
        yield baseline_finding
    if result.failed:
        first_failure = result.failed[0]
        text = (
            f"{formatting.format_count(len(result.failed), 'candidate')} failed. "
            f"With {format_hyperparameters(first_failure.params)}: {first_failure.reason}"
        )
        yield Finding("candidates-failed", "warning", text)
    yield from report_metric_fallback(search.problem, result.metric)


def _compare_with_defaults(result: Result, baseline_finding: Finding) -> Finding:
    best, difference = result.candidates[0], result.difference_from_defaults
    score = f"{METRICS[result.metric].title} {formatting.format_score(best.score, result.metric)}"
    caveat = ", optimistic: selected on these folds" if len(result.candidates) > 1 else ""
    subject = "The best so far" if result.evaluated_count < result.planned_count else "The best"
    prefix = f"{subject} ({score}{caveat})"
    # A model without signal can beat the defaults merely by being closer to the baseline, which is no gain.
    if difference is None or (difference.verdict == "better" and baseline_finding.level == "warning"):
        return Finding("best-candidate", "info", f"{prefix} has {format_hyperparameters(best.params)}.")
    if best.is_default:
        return Finding("defaults-best", "info", f"Nothing tried beats the defaults ({score}). Keep them.")
    amount = formatting.format_score_with_interval(difference.difference, result.metric)
    if difference.verdict == "better":
        return Finding("tuning-helps", "good", f"{prefix} beats the defaults by {amount}.")
    if difference.verdict == "tie":
        return Finding("tuning-ties", "info", f"{prefix} is not significantly better than the defaults: {amount}.")
    return Finding("defaults-best", "info", f"{prefix} is worse than the defaults: {amount}. Keep them.")


def _check_grid_boundary(result: Result) -> Iterator[Finding]:
    best_params = result.candidates[0].params
    extra_values = {
        name: extrapolated
        for name, values in result.grid.items()
        if (extrapolated := search_space.extrapolate_values(values, best_params[name]))
    }
    if extra_values:
        extended_grid = result.grid | {
            name: sorted([*result.grid[name], *extrapolated]) for name, extrapolated in extra_values.items()
        }
        boundary_text = formatting.format_list(
            [f"{name} {format_param_value(best_params[name])}" for name in extra_values]
        )
        suggested_fix = SuggestedFix("widen the grid", params={"grid": extended_grid})
        yield Finding(
            "best-on-edge",
            "info",
            f"The best candidate is on the grid's boundary, at {boundary_text}.",
            suggested_fix=suggested_fix,
        )
