"""Automatic tuning of the decision threshold."""

import math
from dataclasses import replace

from engine.automl import refinements
from engine.automl.decision import BASELINE_NOT_BEATEN, SET_BY_USER, Decision
from engine.evaluation import scoring
from engine.evaluation.cost_findings import compute_mean_cost, find_cheapest_constant
from engine.evaluation.predictions import Predictions
from engine.evaluation.threshold_curve import find_min_cost_threshold
from engine.model_selection import imbalance_methods
from engine.model_selection.ranking import Candidate
from engine.problem.problem import Problem
from engine.schema import formatting
from engine.schema.costs import MisclassificationCosts
from engine.schema.exceptions import UsageError
from engine.schema.metrics import METRICS, MetricName
from engine.schema.recipe import Recipe
from engine.schema.steps.improve import Params

_COST_METRIC: MetricName = "accuracy"  # What a threshold that is tuned for another metric gives up.
_TRIVIAL_RULE_NAMES = {True: "predicting every row positive", False: "predicting no row positive"}


def decide_threshold(
    best: Candidate, problem: Problem, base_recipe: Recipe, params: Params, *, beats_baseline: bool
) -> Decision:
    """Set the threshold of `best`: that of `base_recipe`, else by cost, else by the study's metric."""
    assert best.predictions
    if (threshold := base_recipe.threshold) is not None:
        predictions = best.predictions.with_response(best.predictions.response, threshold)
        recipe = best.recipe.replace(threshold=threshold, cost_ratio=base_recipe.cost_ratio)
        return replace(SET_BY_USER, candidate=Candidate(best.name, recipe, predictions))
    tuned: Candidate | None
    if base_recipe.cost_ratio is not None:
        tuned, text = tune_threshold_by_cost(best, MisclassificationCosts(false_negative_cost=base_recipe.cost_ratio))
    elif params.has_custom_costs:
        tuned, text = tune_threshold_by_cost(best, params)
    elif not beats_baseline:
        return BASELINE_NOT_BEATEN
    elif problem.output_count > 2:
        return Decision("skipped", "there are more than two classes")
    else:
        tuned, text = tune_threshold_by_metric(
            best,
            problem.metric,
            has_rare_class=refinements.has_rare_class(problem),
            prefer_simple=params.prefer == "simple",
        )
    return Decision("changed" if tuned else "kept", text, tuned)


def tune_threshold_by_metric(
    candidate: Candidate, metric: MetricName, *, has_rare_class: bool, prefer_simple: bool
) -> tuple[Candidate | None, str]:
    """Return `candidate` with a better threshold (None if there is none) and an explanation.

    The threshold must significantly beat both constant predictions. If `metric` is threshold-independent, F1 is
    optimized instead. The user did not request F1, so it may reduce accuracy significantly only if `has_rare_class`,
    where a threshold of 0.5 tends to have low recall.
    """
    assert candidate.predictions
    tuned = imbalance_methods.tune_threshold(candidate.recipe, candidate.predictions, metric)
    tuning_metric = imbalance_methods.select_threshold_metric(metric)
    difference = tuned.predictions and scoring.compare_paired(tuned.predictions, candidate.predictions, tuning_metric)
    accept_any_gain = not prefer_simple and (has_rare_class or tuning_metric == metric)
    if not (
        tuned.predictions
        and difference
        and (difference.difference.value > 0 if accept_any_gain else difference.verdict == "better")
    ):
        verb = "beats" if accept_any_gain else "significantly beats"
        return None, f"no threshold {verb} 0.5 on {METRICS[tuning_metric].title}"

    def describe_change(name: MetricName) -> str:
        original_score = formatting.format_score(candidate.metrics[name])
        return f"{METRICS[name].title} from {original_score} to {formatting.format_score(tuned.metrics[name])}"

    threshold_text = formatting.format_threshold(tuned.recipe.threshold or 0)
    for predicts_positive, rule_name in _TRIVIAL_RULE_NAMES.items():
        trivial_predictions = _predict_constant(tuned.predictions, predicts_positive=predicts_positive)
        gain = scoring.compare_paired(tuned.predictions, trivial_predictions, tuning_metric)
        if gain and gain.verdict != "better":
            trivial_score = formatting.format_score(scoring.estimate_metric(trivial_predictions, tuning_metric))
            return None, (
                f"kept 0.5: {METRICS[tuning_metric].title} {formatting.format_score(tuned.metrics[tuning_metric])} at "
                f"{threshold_text} does not significantly beat {trivial_score} for {rule_name}"
            )
    changes = " and ".join(describe_change(name) for name in dict.fromkeys([tuning_metric, _COST_METRIC]))
    accuracy_difference = scoring.compare_paired(tuned.predictions, candidate.predictions, _COST_METRIC)
    if (
        tuning_metric != metric
        and not has_rare_class
        and accuracy_difference
        and accuracy_difference.verdict == "worse"
    ):
        return None, f"kept 0.5: {threshold_text} would change {changes}"
    return replace(tuned, name=candidate.name), f"{threshold_text} changes {changes}"


def tune_threshold_by_cost(candidate: Candidate, costs: MisclassificationCosts) -> tuple[Candidate, str]:
    """Return `candidate` with the threshold that minimizes the out-of-fold cost, and an explanation."""
    original_predictions = candidate.predictions
    assert original_predictions
    threshold = find_min_cost_threshold(original_predictions, costs.false_negative_cost, costs.false_positive_cost)
    if threshold is None:
        raise UsageError(
            f"Cannot tune the threshold of {candidate.name} by cost: that requires scores for rows of both classes. "
            "Omit --miss-cost and --false-alarm-cost."
        )
    tuned_predictions = original_predictions.with_response(original_predictions.response, threshold)
    original_cost, tuned_cost = (
        compute_mean_cost(predictions, costs, predictions.y_pred == predictions.positive_index)
        for predictions in (original_predictions, tuned_predictions)
    )
    trivial_cost, predicts_positive = find_cheapest_constant(original_predictions, costs)
    recipe = candidate.recipe.replace(threshold=threshold, cost_ratio=costs.ratio)
    return Candidate(candidate.name, recipe, tuned_predictions), (
        f"{formatting.format_threshold(threshold)} changes the cost per row from "
        f"{formatting.format_number(original_cost)} to {formatting.format_number(tuned_cost)}, against "
        f"{formatting.format_number(trivial_cost)} for {_TRIVIAL_RULE_NAMES[predicts_positive]}"
    )


def _predict_constant(predictions: Predictions, *, predicts_positive: bool) -> Predictions:
    """Return `predictions` with every row, or no row, predicted positive."""
    return predictions.with_response(predictions.response, -math.inf if predicts_positive else math.inf)
