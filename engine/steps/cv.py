"""The `cv` step: one recipe evaluated under each cross-validation split strategy."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.special import chdtrc, fdtr

from engine.evaluation import scoring
from engine.evaluation.confidence_intervals import compute_critical_value
from engine.evaluation.findings import report_metric_fallback
from engine.evaluation.predictions import Predictions
from engine.problem import splitters
from engine.problem.problem import Problem
from engine.problem.problem_builder import build_problem
from engine.problem.splitters import Fold
from engine.runtime.task_batch import TaskGroups
from engine.runtime.tasks import SharedValue
from engine.schema import formatting
from engine.schema.findings import Finding, SuggestedFix
from engine.schema.metrics import METRICS, Estimate, MetricName
from engine.schema.steps.cv import FoldScore, Params, Result, SplitStrategy, StrategyResult
from engine.schema.study import Study
from engine.step_context import StepContext, StepOutput
from engine.tables.array_types import Array
from engine.tables.row_export import RowExport, expand_to_table
from engine.tables.table import build_table
from engine.training import cross_validation

RepeatFolds = list[SharedValue[Fold]]  # One repeat's folds.

_SUGGESTED_REPEATS = 5


def run_step(context: StepContext, params: Params) -> Iterator[StepOutput[Result]]:
    """Yield the fold scores of each split strategy, updated as folds complete."""
    problem, recipe = context.problem, context.recipe
    _ = problem.folds  # Raises `UsageError` if there are too few groups.
    all_repeats = [
        (name, strategy_problem, repeat_folds)
        for name, strategy_problem in _build_strategy_problems(problem).items()
        for repeat_folds in _make_repeats(name, strategy_problem, params.repeat_count)
    ]
    task_groups = TaskGroups(
        {
            index: cross_validation.build_fold_tasks(strategy_problem, recipe, folds)
            for index, (_, strategy_problem, folds) in enumerate(all_repeats)
        }
    )
    for batch in context.job.iter_results(task_groups.tasks, "fold"):
        predictions_by_strategy: dict[SplitStrategy, list[tuple[RepeatFolds, Predictions]]] = {}
        for index, repeat_batch in task_groups.split_batch(batch).items():
            name, strategy_problem, repeat_folds = all_repeats[index]
            if fold_results := repeat_batch.completed_values:
                predictions_by_strategy.setdefault(name, []).append(
                    (
                        repeat_folds,
                        cross_validation.concatenate_oof_predictions(strategy_problem, fold_results, recipe.threshold),
                    )
                )
        if (active_strategy := all_repeats[0][0]) not in predictions_by_strategy:
            continue
        active_predictions = predictions_by_strategy[active_strategy][0][1]
        metric = scoring.get_usable_metric(active_predictions, problem.metric)
        strategies = [
            _score_strategy(problem, name, repeats, metric, None if name == active_strategy else active_predictions)
            for name, repeats in predictions_by_strategy.items()
        ]
        y = problem.y[problem.development_indices]
        positive_fraction, target_mean = _summarize_target(problem, y)
        target_std = float(y.std()) if problem.is_regression else None
        result = Result(metric, active_strategy, positive_fraction, strategies, target_mean, target_std)
        yield StepOutput(
            result, list(_generate_findings(problem, result, active_predictions)) if batch.is_complete else []
        )


def select_rows(context: StepContext, params: Params, row_selector: list[int]) -> RowExport:
    """Return all rows with their out-of-fold predictions and fold numbers. `row_selector` is unused."""
    predictions = context.get_predictions()
    assert predictions.fold_indices is not None
    fold_numbers = expand_to_table(predictions.fold_indices + 1, predictions.row_indices, context.table)
    prediction_rows = predictions.to_rows(context.problem)
    return replace(prediction_rows, added_columns=prediction_rows.added_columns | {"fold": fold_numbers})


def _build_strategy_problems(problem: Problem) -> dict[SplitStrategy, Problem]:
    """Return the problem that each strategy scores, starting with the study's strategy.

    A strategy that ignores `--time` or `--group` scores the study without that option, where the column is a feature.
    """
    problems: dict[SplitStrategy, Problem] = {}
    if problem.has_time_folds:
        problems["time"] = problem
        problem = _rebuild_problem(problem, problem.study.replace(time_column=None))
    if problem.study.group_column is not None:
        problems["grouped"] = problem
        problem = _rebuild_problem(problem, problem.study.replace(group_column=None))
    return problems | {"stratified": problem, "plain": problem}


def _rebuild_problem(problem: Problem, study: Study) -> Problem:
    """Return the problem of `study` on the development rows of `problem`, whose holdout therefore stays unused."""
    rebuilt = build_problem(build_table(problem.table.raw_table, study), study)
    if (inferred_group := rebuilt.study.group_column) and study.group_column is None:
        return _rebuild_problem(problem, study.replace(kept_columns=[*study.kept_columns, inferred_group]))
    return replace(rebuilt, development_indices=problem.development_indices, holdout_indices=problem.holdout_indices)


def _make_repeats(name: SplitStrategy, problem: Problem, repeat_count: int) -> list[RepeatFolds]:
    """Return the folds of each repeat. The first repeat of the study's strategy equals the study's folds."""
    if name == "time":
        return [problem.folds]
    study, strata = problem.study, np.zeros_like(problem.strata) if name == "plain" else problem.strata
    fold_lists = (
        splitters.make_stratified_folds(problem.development_indices, strata, problem.groups, study.fold_count, seed)
        for seed in range(study.seed, study.seed + repeat_count)
    )
    repeats = [
        [SharedValue(fold) for fold in folds if len(fold.test_indices) and len(fold.train_indices)]
        for folds in fold_lists
    ]
    has_inherited_folds = name != "plain" and problem.inherited_folds and not problem.has_time_folds
    return [problem.folds, *repeats[1:]] if has_inherited_folds else repeats


def _summarize_target(problem: Problem, y: Array) -> tuple[float | None, float | None]:
    """Return (the positive fraction of `y`, None) or, in regression, (None, its mean)."""
    return (None, float(y.mean())) if problem.is_regression else (float(np.mean(y == problem.positive_index)), None)


def _score_strategy(
    problem: Problem,
    name: SplitStrategy,
    repeats: list[tuple[RepeatFolds, Predictions]],
    metric: MetricName,
    active_predictions: Predictions | None,
) -> StrategyResult:
    folds = []
    for repeat, (repeat_folds, predictions) in enumerate(repeats, 1):
        assert predictions.fold_indices is not None
        for fold in (shared_fold.value for shared_fold in repeat_folds):
            # A single model on held-out rows, so the interval needs no cross-validation inflation factor.
            fold_predictions = replace(
                predictions.select_rows(predictions.fold_indices == fold.index), fold_indices=None
            )
            if fold_predictions.has_few_groups:
                # So few groups give no usable between-group variance, so the interval is for these groups alone.
                fold_predictions = replace(fold_predictions, groups=problem.duplicate_ids[fold_predictions.row_indices])
            if len(fold_predictions.y):
                positive_fraction, target_mean = _summarize_target(problem, fold_predictions.y)
                score = scoring.estimate_metric(fold_predictions, metric)
                folds.append(
                    FoldScore(
                        repeat,
                        fold.index + 1,
                        len(fold.train_indices),
                        len(fold_predictions.y),
                        positive_fraction,
                        score,
                        target_mean,
                    )
                )
    values = [fold.score.value for fold in folds if fold.score]
    oof_estimates = [
        estimate for _, predictions in repeats if (estimate := scoring.estimate_metric(predictions, metric))
    ]
    # Repeats reuse the same rows, so they stabilize the estimate but do not narrow its interval.
    score = (
        Estimate(
            *np.mean([(estimate.value, estimate.low, estimate.high) for estimate in oof_estimates], axis=0).tolist()
        )
        if oof_estimates
        else None
    )
    mean = float(np.mean(values)) if values else None
    std = float(np.std(values, ddof=1)) if values[1:] else None
    strategy = StrategyResult(name, folds, mean, std, score, [estimate.value for estimate in oof_estimates])
    first_repeat = repeats[0][1]
    if active_predictions is None or not np.isin(first_repeat.row_indices, active_predictions.row_indices).any():
        return strategy
    paired_predictions = (
        first_repeat.select_rows(np.isin(first_repeat.row_indices, active_predictions.row_indices)),
        active_predictions.select_rows(np.isin(active_predictions.row_indices, first_repeat.row_indices)),
    )
    return strategy.replace(difference=scoring.compare_paired(*paired_predictions, metric))


def _generate_findings(problem: Problem, result: Result, predictions: Predictions) -> Iterator[Finding]:
    strategies_by_name = {strategy.name: strategy for strategy in result.strategies}
    active_strategy, metric = strategies_by_name[result.active_strategy], result.metric
    title = METRICS[metric].title
    if result.active_strategy != "stratified":
        yield _report_optimistic_bias(problem, active_strategy, result.strategies[1], metric)
    undefined_count = sum(fold.score is None for fold in active_strategy.folds)
    if undefined_count and problem.is_regression:
        text = f"{undefined_count} of {len(active_strategy.folds)} folds have no {title}: their target is constant."
        yield Finding("fold-unscored", "warning", f"{text} The out-of-fold score still uses their rows.")
    elif undefined_count:
        min_class_count = int(min(size for size in np.bincount(problem.y[problem.development_indices]) if size))
        can_reduce_folds = 2 <= min_class_count < problem.study.fold_count
        is_ranked_by_fold = METRICS[result.metric].response_method == "score" and predictions.uneven_folds
        usage_text = "omits" if is_ranked_by_fold and active_strategy.mean is not None else "still uses"
        yield Finding(
            "fold-unscored",
            "warning",
            f"{undefined_count} of {len(active_strategy.folds)} folds have no {title}, because a class is missing from "
            f"their actual or predicted labels. The out-of-fold score {usage_text} their rows.",
            suggested_fix=SuggestedFix(f"use {min_class_count} folds", study={"folds": min_class_count})
            if can_reduce_folds
            else None,
        )
    if sum(fold.repeat == 1 and fold.score is not None for fold in active_strategy.folds) > 1:
        yield _report_fold_variation(active_strategy, metric)
    plain, stratified = strategies_by_name["plain"], strategies_by_name["stratified"]
    yield _report_fold_targets(problem, result, plain, stratified)
    yield from _compare_spreads(plain, stratified, metric)
    yield from report_metric_fallback(problem, metric)
    if active_strategy.repeat_scores[1:]:
        range_text = _format_score_range(active_strategy.repeat_scores, metric)
        repeat_count = len(active_strategy.repeat_scores)
        text = f"Over {repeat_count} repeats, out-of-fold {title} ranges from {range_text} by random variation alone."
        yield Finding("repeat-spread", "info", text)


def _report_fold_targets(
    problem: Problem, result: Result, plain: StrategyResult, stratified: StrategyResult
) -> Finding:
    name = problem.target.name
    kfold_range, stratified_range = (
        " to ".join(result.format_target_range(strategy)) for strategy in (plain, stratified)
    )
    if problem.is_regression:
        text = f"The mean {name} of a fold is {kfold_range} with k-fold, and {stratified_range} when stratified."
        return Finding("fold-means", "info", text, [name])
    label = problem.format_class(problem.positive_index)
    text = f"With k-fold, folds contain {kfold_range} {label}; stratified folds contain {stratified_range}."
    if no_positive_count := sum(not fold.positive_fraction for fold in plain.folds):
        text += f" {formatting.format_count(no_positive_count, 'k-fold split has', 'k-fold splits have')} none."
    return Finding("class-shares", "info", text, [name])


def _compare_spreads(plain: StrategyResult, stratified: StrategyResult, metric: MetricName) -> Iterator[Finding]:
    """Report the standard deviations of the fold scores, and whether they differ by a two-sided F-test."""
    if plain.std is None or stratified.std is None:
        return
    narrower, wider = sorted((stratified, plain), key=lambda strategy: strategy.std or 0)
    wider_df, narrower_df = (sum(fold.score is not None for fold in item.folds) - 1 for item in (wider, narrower))
    variance_ratio = (min(plain.std, stratified.std) / (max(plain.std, stratified.std) or 1)) ** 2
    if plain.std == stratified.std or fdtr(narrower_df, wider_df, variance_ratio) >= 0.025:
        conclusion = "no significant difference"
    else:
        conclusion = f"stratifying {'lowers' if narrower is stratified else 'raises'} it"
    stratified_text, plain_text = (
        formatting.format_quantity(std) if METRICS[metric].problem_type == "regression" else f"{std:.4f}"
        for std in (stratified.std, plain.std)
    )
    text = f"The SD of {METRICS[metric].title} is {stratified_text} over stratified folds and {plain_text} with k-fold"
    yield Finding("fold-spread", "info", f"{text}: {conclusion}.")


def _report_optimistic_bias(
    problem: Problem, active_strategy: StrategyResult, shuffled_strategy: StrategyResult, metric: MetricName
) -> Finding:
    column = (problem.study.time_column if active_strategy.name == "time" else problem.study.group_column) or ""
    scores_text = (
        f"{METRICS[metric].title} {formatting.format_score(shuffled_strategy.score, metric)} "
        f"against {formatting.format_score(active_strategy.score, metric)}"
    )
    if shuffled_strategy.difference and shuffled_strategy.difference.verdict == "better":
        cause = (
            "they train on future rows"
            if active_strategy.name == "time"
            else f"they train and test on the same {column}"
        )
        text = (
            f"Folds that ignore {column} have an optimistic bias, {scores_text}: {cause}, and can use it as a feature. "
            f"Use the {active_strategy.name} folds."
        )
        return Finding(f"{active_strategy.name}-matters", "warning", text, [column])
    return Finding(
        f"{active_strategy.name}-agrees",
        "good",
        f"Folds that ignore {column} do not score significantly better: {scores_text}.",
        [column],
    )


def _report_fold_variation(strategy: StrategyResult, metric: MetricName) -> Finding:
    """Report whether fold scores vary more than their intervals predict (Cochran's Q test on the first repeat)."""
    first_repeat = [fold for fold in strategy.folds if fold.repeat == 1]
    scores = [fold.score for fold in first_repeat if fold.score]
    values = np.array([score.value for score in scores])
    variance = np.mean(
        [
            ((score.high - score.low) / 2 / compute_critical_value(first_repeat[0].test_count, False)) ** 2
            for score in scores
        ]
    )
    all_values = [fold.score.value for fold in strategy.folds if fold.score]
    range_text = f"Across folds, {METRICS[metric].title} ranges from {_format_score_range(all_values, metric)}"
    if variance and chdtrc(len(values) - 1, values.var() * len(values) / variance) < 0.01:
        causes = {"time": "The table changes over time", "grouped": "The score differs between groups"}
        cause = causes.get(strategy.name, "The model is sensitive to its training rows")
        text = f"{range_text}, more than expected for this fold size. {cause}, so do not trust any single split."
        suggested_fix = SuggestedFix(f"repeat {_SUGGESTED_REPEATS} times", params={"repeats": _SUGGESTED_REPEATS})
        can_repeat = strategy.name != "time" and len(first_repeat) == len(strategy.folds)
        return Finding("unstable", "warning", text, suggested_fix=suggested_fix if can_repeat else None)
    size_text = formatting.format_count(round(np.mean([fold.test_count for fold in first_repeat])), "row")
    return Finding("stable", "good", f"{range_text}, as expected by chance with {size_text} per fold.")


def _format_score_range(values: list[float], metric: MetricName) -> str:
    return " to ".join(formatting.format_metric_value(value, metric) for value in (min(values), max(values)))
