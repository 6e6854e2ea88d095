"""The `imbalance` step: resampling, class weights and threshold tuning, compared on the same folds."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from engine.evaluation import scoring
from engine.evaluation.findings import compare_with_baseline, report_metric_fallback
from engine.evaluation.predictions import Predictions
from engine.evaluation.ranking_curves import compute_ranking_curve
from engine.model_selection import imbalance_methods
from engine.model_selection.comparison import CURRENT_RECIPE_NAME, select_common_metric
from engine.model_selection.ranking import Candidate, extend_entry, rank_candidates
from engine.preprocessing import resampling
from engine.problem.problem import Problem
from engine.runtime.tasks import Task
from engine.schema import formatting
from engine.schema.exceptions import UsageError
from engine.schema.findings import Finding
from engine.schema.leaderboard import LeaderboardEntry
from engine.schema.metrics import METRICS, MetricName
from engine.schema.steps.imbalance import MethodEntry, Params, Result
from engine.step_context import StepContext, StepOutput
from engine.tables.array_types import Array
from engine.training import cross_validation

_CURVE_POINTS = 100
_MIN_BALANCED_RATIO = 2 / 3  # Minority class count ÷ majority class count.
_INFLATION_RATIO = 1.25  # Mean predicted probability ÷ observed frequency.


def run_step(context: StepContext, params: Params) -> Iterator[StepOutput[Result]]:
    """Yield the leaderboard as methods finish, then add the class counts after resampling."""
    problem, current_recipe = context.problem, context.recipe
    # Validate the recipe first, so that an error common to every method is raised once.
    cross_validation.build_fit_spec(problem, current_recipe.replace(resampling=None, weighted=False))
    ratio = params.ratio or current_recipe.ratio
    recipes = imbalance_methods.build_method_recipes(problem, current_recipe, ratio)
    if current_recipe not in recipes.values():
        recipes[CURRENT_RECIPE_NAME] = current_recipe
    class_counts: dict[str, Array] = {}
    for candidates in imbalance_methods.iter_method_updates(context.job, problem, recipes):
        if candidates["none"].unscored_reason:
            raise UsageError(candidates["none"].unscored_reason)
        if unbalanced_predictions := candidates["none"].predictions:
            if CURRENT_RECIPE_NAME in candidates and candidates["threshold"].recipe == current_recipe:
                del candidates[CURRENT_RECIPE_NAME]
            yield _build_output(problem, candidates, unbalanced_predictions, ratio, class_counts)
    assert unbalanced_predictions is not None
    resampled = [
        candidate for candidate in candidates.values() if candidate.predictions and candidate.recipe.resampling
    ]
    tasks: list[Task[Any]] = [imbalance_methods.create_class_count_task(problem, item.recipe) for item in resampled]
    if candidates["smote"].predictions:
        tasks.append(imbalance_methods.create_smote_projection_task(problem, recipes["smote"]))
    values = context.job.gather_results(tasks, "count")
    resampled_counts, projections = values[: len(resampled)], values[len(resampled) :]
    output = _build_output(
        problem,
        candidates,
        unbalanced_predictions,
        ratio,
        {candidate.name: counts for candidate, counts in zip(resampled, resampled_counts, strict=True)},
    )
    yield StepOutput(output.result.replace(smote_projection=next(iter(projections), None)), output.findings)


def _build_output(
    problem: Problem,
    candidates: dict[str, Candidate],
    unbalanced_predictions: Predictions,
    ratio: float,
    resampled_counts: dict[str, Array],
) -> StepOutput[Result]:
    metric = select_common_metric(problem, candidates)
    class_counts = np.bincount(problem.y[problem.development_indices], minlength=unbalanced_predictions.output_count)
    methods = [
        _summarize_method(entry, candidates[entry.name].predictions, resampled_counts.get(entry.name), class_counts)
        for entry in rank_candidates(list(candidates.values()), metric)
    ]
    recommended = imbalance_methods.find_simplest_tied(list(candidates.values()), metric)
    result = Result(
        metric,
        methods,
        recommended,
        ratio,
        class_counts.tolist(),
        *_compute_precision_recall_curve(unbalanced_predictions),
    )
    return StepOutput(result, list(_generate_findings(problem, candidates, unbalanced_predictions, result)))


def _summarize_method(
    entry: LeaderboardEntry, predictions: Predictions | None, resampled_counts: Array | None, class_counts: Array
) -> MethodEntry:
    if predictions is None:
        return extend_entry(entry, MethodEntry)
    confusion = predictions.compute_confusion_matrix()
    training_counts = resampled_counts if entry.recipe.resampling else class_counts
    is_weighted = entry.recipe.weighted and training_counts is not None

    def divide_diagonal(totals: Array) -> list[float | None]:
        return [
            float(correct_count / total) if total else None
            for correct_count, total in zip(confusion.diagonal(), totals, strict=True)
        ]

    calibration_error = imbalance_methods.compute_calibration_error(predictions)
    return extend_entry(
        entry,
        MethodEntry,
        class_counts=[] if training_counts is None else training_counts.tolist(),
        class_weights=resampling.compute_class_weights(np.asarray(training_counts)).tolist() if is_weighted else [],
        precision=divide_diagonal(confusion.sum(axis=0)),
        recall=divide_diagonal(confusion.sum(axis=1)),
        calibration_error=calibration_error,
        mean_predicted_probability=None
        if calibration_error is None
        else float(predictions.response[:, predictions.positive_index].mean()),
    )


def _compute_precision_recall_curve(predictions: Predictions) -> tuple[list[float], list[float]]:
    if predictions.response_method == "label" or not predictions.get_ranking_strata(predictions.positive_index):
        return [], []
    curve = compute_ranking_curve(predictions, 2 * _CURVE_POINTS)
    # Keep the highest precision at each recall above 0.
    indices = np.flatnonzero(np.diff(curve.recall)) + 1
    return curve.recall[indices].round(4).tolist(), curve.precision[indices].round(4).tolist()


def _generate_findings(
    problem: Problem, candidates: dict[str, Candidate], unbalanced_predictions: Predictions, result: Result
) -> Iterator[Finding]:
    nonzero_counts = [count for count in result.class_counts if count]
    recommended = candidates[result.recommended or "none"]
    assert recommended.predictions is not None
    if (baseline_finding := compare_with_baseline(problem, recommended.predictions)).level == "warning":
        yield baseline_finding
    else:
        yield _describe_recommendation(recommended, unbalanced_predictions, result.metric)
    if min(nonzero_counts) / max(nonzero_counts) >= _MIN_BALANCED_RATIO:
        minority_percent = formatting.format_percent(min(nonzero_counts) / sum(nonzero_counts))
        text = f"The classes are close to balanced: the minority class has {minority_percent}."
        yield Finding("already-balanced", "info", text)
    observed_frequency = float(np.mean(unbalanced_predictions.y == unbalanced_predictions.positive_index))
    mean_probabilities = {
        method.name: method.mean_predicted_probability
        for method in result.models
        if method.mean_predicted_probability is not None
    }
    inflation_threshold = _INFLATION_RATIO * max(observed_frequency, mean_probabilities.get("none", 0))
    if inflated := [name for name, probability in mean_probabilities.items() if probability > inflation_threshold]:
        worst = max(inflated, key=mean_probabilities.__getitem__)
        label = problem.format_class(problem.positive_index)
        text = (
            f"Rebalancing inflates probabilities: {worst} predicts {label} at "
            f"{formatting.format_percent(mean_probabilities[worst])} on average, against "
            f"{formatting.format_percent(observed_frequency)} observed. Calibration corrects this."
        )
        yield Finding("inflated-probabilities", "info", text)
    yield from report_metric_fallback(problem, result.metric)
    names_by_reason: dict[str, list[str]] = {}
    for candidate in candidates.values():
        if candidate.unscored_reason:
            names_by_reason.setdefault(candidate.unscored_reason, []).append(candidate.name)
    for reason, names in names_by_reason.items():
        yield Finding("does-not-apply", "info", f"No score for {formatting.format_list(names, 6)}. {reason}")


def _describe_recommendation(
    recommended: Candidate, unbalanced_predictions: Predictions, metric: MetricName
) -> Finding:
    assert recommended.predictions is not None
    threshold_metric = imbalance_methods.select_threshold_metric(metric)
    titles = " or ".join(dict.fromkeys(METRICS[name].title for name in (metric, threshold_metric)))
    differences = {
        name: scoring.compare_paired(recommended.predictions, unbalanced_predictions, name)
        for name in (threshold_metric, metric)
    }
    improved_metrics = [
        name for name, difference in differences.items() if difference and difference.verdict == "better"
    ]
    if recommended.name == "none":
        text = f"No method significantly improves {titles}. For more recall, lower the threshold: that needs no refit."
        return Finding("no-remedy-helps", "info", text)
    reported_metric = improved_metrics[-1] if improved_metrics else threshold_metric
    before, after = (
        formatting.format_score(scoring.estimate_metric(predictions, reported_metric))
        for predictions in (unbalanced_predictions, recommended.predictions)
    )
    recall = " to ".join(
        formatting.format_score(scoring.estimate_metric(predictions, "recall"))
        for predictions in (unbalanced_predictions, recommended.predictions)
    )
    change = f"{METRICS[reported_metric].title} goes from {before} to {after}"
    if reported_metric != "recall":
        change += f" and recall from {recall}"
    if recommended.name == "threshold":
        assert recommended.recipe.threshold is not None
        threshold_text = formatting.format_threshold(recommended.recipe.threshold)
        text = f"Moving the threshold to {threshold_text} does as well as any rebalancing: {change}."
        return Finding("threshold-is-enough", "good" if improved_metrics else "info", text)
    text = f"{recommended.name} is the simplest method not significantly worse than the best: {change}."
    return Finding("remedy-helps", "good" if improved_metrics else "info", text)
