"""Findings about a model's predictions that several steps share."""

from collections.abc import Iterator, Sequence

import numpy as np

from engine.evaluation import scoring
from engine.evaluation.predictions import Predictions
from engine.problem.problem import Problem
from engine.schema import formatting
from engine.schema.findings import Finding, SuggestedFix
from engine.schema.leaderboard import SKIPPED_REASON, LeaderboardEntry
from engine.schema.metrics import METRICS, MetricName


def compare_with_baseline(problem: Problem, predictions: Predictions, scored_on: str = "") -> Finding:
    """Return a finding that compares `predictions` with the baseline. `scored_on` names the rows."""
    metric = scoring.select_baseline_metric(predictions, problem.metric)
    baseline = scoring.build_best_constant(predictions, metric)
    # A regression loss is compared row by row, so the interval that decides is not that of the score.
    is_paired = problem.is_regression and metric != "r2"
    format_score = formatting.format_score if is_paired else formatting.format_score_with_interval
    score_text = f"{METRICS[metric].title} {format_score(scoring.estimate_metric(predictions, metric), metric)}"
    if scored_on:
        score_text += f" on the {scored_on}"
    if problem.study.group_column and predictions.has_few_groups:
        score_text += f" ({formatting.format_count(predictions.group_count, 'group')} by {problem.study.group_column})"
    baseline_text = f"always predicting {_describe_constant(problem, baseline, metric)}"
    if is_paired:
        baseline_text += _describe_paired_difference(predictions, baseline, metric)
    baseline_score = formatting.format_score(scoring.estimate_metric(baseline, metric), metric)
    if scoring.beats_baseline(predictions, metric):
        return Finding(
            "beats-baseline",
            "good",
            f"The model beats the baseline: {score_text}, against {baseline_score} for {baseline_text}.",
        )
    if (
        (score_column := problem.study.score_column)
        and (auc := scoring.estimate_metric(predictions, "auc"))
        and auc.high < 0.5
    ):
        rows_text, other_index = problem.format_class_rows(problem.positive_index), 1 - problem.positive_index
        other_label = problem.format_class(other_index)
        text = f"{score_column} ranks {rows_text} lowest: {score_text}. If it is for {other_label}, set --positive."
        suggested_fix = SuggestedFix(
            f"make {other_label} the positive class", study={"positive": problem.classes[other_index]}
        )
        return Finding("scores-reversed", "warning", text, [score_column], suggested_fix)
    return Finding(
        "no-better-than-baseline",
        "warning",
        f"No better than the baseline: {score_text}, against {baseline_score} for {baseline_text}. "
        "Try another model, or add features that predict the target.",
    )


def _describe_constant(problem: Problem, baseline: Predictions, metric: MetricName) -> str:
    if not problem.is_regression:
        return problem.format_class(baseline.y_pred[0])
    best_constant_text = f"{formatting.format_quantity(baseline.y_pred[0])}, the best constant"
    return {"rmse": "the mean", "r2": "the mean", "mae": "the median"}.get(metric, best_constant_text)


def _describe_paired_difference(predictions: Predictions, baseline: Predictions, metric: MetricName) -> str:
    """Return a clause with the interval that decides whether `predictions` beat `baseline`."""
    if metric == "rmse" and (r2 := scoring.estimate_metric(predictions, "r2")):
        return f"; R² {formatting.format_score_with_interval(r2, 'r2')}"
    difference = scoring.compare_paired(predictions, baseline, metric)
    return f"; gain {formatting.format_score_with_interval(difference.difference if difference else None, metric)}"


def report_error_sizes(problem: Problem, predictions: Predictions, code: str) -> Finding:
    """Return the finding `code` with the median, the 90th percentile and the maximum of a regression's errors."""
    errors = np.quantile(predictions.row_errors, [0.5, 0.9, 1], method="averaged_inverted_cdf")
    median, upper, largest = map(formatting.format_quantity, errors)
    text = (
        f"Half of the predictions are within {median} of the actual {problem.target.name}, and 90% within {upper}. "
        f"The largest error is {largest}."
    )
    return Finding(code, "info", text)


def report_unscored_entries(entries: Sequence[LeaderboardEntry]) -> Iterator[Finding]:
    """Yield findings that explain why some of the leaderboard `entries` have no score."""
    if skipped := [entry.name for entry in entries if entry.unscored_reason == SKIPPED_REASON]:
        yield Finding("skipped", "info", f"Skipped, so not ranked: {formatting.format_list(skipped)}.")
    for entry in entries:
        if entry.unscored_reason not in (None, SKIPPED_REASON):
            yield Finding(
                "no-score", "info", f"No score for {entry.name}: {(entry.unscored_reason or '').rstrip('.')}."
            )


def report_metric_fallback(problem: Problem, used_metric: MetricName) -> list[Finding]:
    """Return a finding if `used_metric` replaced the study's metric, which is undefined for the model's output."""
    cause = "target" if problem.is_regression else "model"
    text = f"For this {cause} {METRICS[problem.metric].title} is undefined, so {METRICS[used_metric].title} is used."
    return [] if used_metric == problem.metric else [Finding("other-metric", "info", text)]


def explain_undefined_metric(predictions: Predictions, metric: MetricName) -> str:
    """Return a message that says why `metric` is undefined for `predictions` and how to fix it."""
    reason = scoring.get_undefined_reasons(predictions, {metric: None})[metric]
    return f"Its {METRICS[metric].title} is undefined: {reason}. Choose another --metric."
