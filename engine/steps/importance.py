"""The `importance` step: permutation importance and partial dependence of each feature."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from engine.evaluation import scoring
from engine.evaluation.findings import compare_with_baseline, report_metric_fallback
from engine.inspection import feature_effects, permutation_importance
from engine.inspection.permutation_importance import PermutationConfig, ScoreDecrease, ScoreDecreases
from engine.problem.problem import Problem
from engine.runtime.tasks import Task
from engine.schema import formatting
from engine.schema.exceptions import UsageError
from engine.schema.findings import Finding, SuggestedFix
from engine.schema.metrics import METRICS
from engine.schema.steps.importance import (
    CorrelatedPair,
    DependencePoint,
    FeatureImportance,
    Params,
    Result,
    WordImportance,
)
from engine.schema.steps.select import DEFAULT_MIN_IMPORTANCE
from engine.step_context import StepContext, StepOutput
from engine.tables.column import Column
from engine.training import cross_validation
from engine.training.cross_validation import FoldResult

_TASKS_PER_FOLD = 2
_DOMINANT_FRACTION = 0.8
_MAX_CORRELATED_PAIRS = 50
_MAX_WORDS = 30
_MIN_ROWS_PER_WORD = 3


def run_step(context: StepContext, params: Params) -> Iterator[StepOutput[Result]]:
    """Yield permutation importances as folds finish, then add impurity, correlations, words and findings."""
    job, problem, recipe = context.job, context.problem, context.recipe
    feature_names, columns = permutation_importance.get_feature_names(problem, recipe), problem.dataset.value.columns
    fit_tasks = cross_validation.build_fold_tasks(problem, recipe)
    grid_rows = {
        name: feature_effects.select_grid_rows(columns[name], problem.development_indices) for name in feature_names
    }
    config = PermutationConfig(
        recipe, problem.metric, problem.positive_index, params.repeat_count, problem.study.seed, grid_rows
    )
    chunks = [chunk for start in range(_TASKS_PER_FOLD) if (chunk := feature_names[start::_TASKS_PER_FOLD])]
    tasks = [
        permutation_importance.create_permutation_task(problem, fit_task, chunk, config)
        for fit_task in fit_tasks
        for chunk in chunks
    ]

    result = None
    for batch in job.iter_results(tasks, "task"):
        if any(batch.completed_values):
            metric = next(decrease.metric for decreases in batch.completed_values for decrease in decreases.values())
            result = Result(metric, None, _rank_importances(problem, batch.completed_values, grid_rows), [], [])
            yield StepOutput(result)
    if result is None:
        title = METRICS[problem.metric].title
        raise UsageError(
            f"The metric {title} is undefined on every fold. Use fewer --folds, or another --metric or model.",
            option="metric",
        )

    predictions = context.get_predictions()
    correlation_task = Task(
        feature_effects.find_correlated_pairs, problem.dataset, problem.folds[-1], tuple(feature_names)
    )
    extra_tasks: list[Task[Any]] = [
        correlation_task,
        *(Task(feature_effects.compute_impurity_importance, fit_task) for fit_task in fit_tasks),
    ]
    correlated_pairs, *impurities_by_fold = job.gather_results(extra_tasks, "task")
    impurities = [fractions for fractions in impurities_by_fold if fractions]
    result = result.replace(
        score=scoring.estimate_metric(predictions, result.metric),
        columns=[
            column.replace(impurity=float(np.mean([fractions.get(column.name, 0) for fractions in impurities])))
            if impurities
            else column
            for column in result.columns
        ],
        correlated_pairs=[
            CorrelatedPair((first_name, second_name), correlation)
            for first_name, second_name, correlation in correlated_pairs[:_MAX_CORRELATED_PAIRS]
        ],
        words=_find_top_words(
            context, fit_tasks, [name for name in feature_names if columns[name].column_type == "text"]
        ),
    )
    correlated_names = {name for *pair, _ in correlated_pairs for name in pair}
    yield StepOutput(
        result, list(_generate_findings(context, result, compare_with_baseline(problem, predictions), correlated_names))
    )


def _rank_importances(
    problem: Problem, task_results: Sequence[ScoreDecreases], grid_rows: dict[str, list[int]]
) -> list[FeatureImportance]:
    decreases_by_name = {
        name: fold_decreases
        for name in grid_rows
        if (fold_decreases := [decreases[name] for decreases in task_results if name in decreases])
    }
    estimates = [permutation_importance.estimate_importance(decreases) for decreases in decreases_by_name.values()]
    fractions = permutation_importance.normalize_importances([estimate.value for estimate in estimates])
    ranked = [
        FeatureImportance(
            name,
            estimate,
            fraction,
            None,
            _build_dependence_curve(problem.dataset.value.columns[name], grid_rows[name], decreases),
        )
        for (name, decreases), estimate, fraction in zip(decreases_by_name.items(), estimates, fractions, strict=True)
    ]
    return sorted(ranked, key=lambda column: -column.permutation.value)


def _build_dependence_curve(
    column: Column, grid_rows: list[int], decreases: Sequence[ScoreDecrease]
) -> list[DependencePoint]:
    means_by_value = zip(
        column.values[grid_rows].tolist(),
        zip(*(decrease.partial_dependence for decrease in decreases), strict=True),
        strict=True,
    )
    return [
        DependencePoint(
            column.format_value(value),
            value if column.is_numeric else None,
            sum(means) / len(means),
            min(means),
            max(means),
        )
        for value, means in means_by_value
    ]


def _find_top_words(
    context: StepContext, fit_tasks: list[Task[FoldResult]], text_columns: list[str]
) -> list[WordImportance]:
    problem, word_effects = context.problem, []
    for name in text_columns:
        words_task = Task(feature_effects.select_predictive_words, problem.dataset, problem.folds[-1], name)
        deltas_by_fold = context.job.gather_results(
            [
                Task(feature_effects.compute_word_deltas, fit_task, problem.dataset, name, words_task)
                for fit_task in fit_tasks
            ],
            "task",
        )
        for word in sorted({word for deltas in deltas_by_fold for word in deltas}):
            row_deltas = np.concatenate([deltas[word] for deltas in deltas_by_fold if word in deltas])
            mean_delta = row_deltas.mean(axis=0)
            row_count, delta = len(row_deltas), float(mean_delta.max())
            if row_count < _MIN_ROWS_PER_WORD:
                continue
            if problem.is_regression and delta:
                word_effects.append(WordImportance(name, word, None, None, row_count, delta))
            elif delta > 0:
                word_effects.append(WordImportance(name, word, problem.classes[mean_delta.argmax()], delta, row_count))
    return sorted(word_effects, key=lambda word: -abs(word.delta))[:_MAX_WORDS]


def _generate_findings(
    context: StepContext, result: Result, baseline_finding: Finding, correlated_names: set[str]
) -> Iterator[Finding]:
    significant_columns = [column for column in result.columns if column.permutation.low > 0]
    if baseline_finding.level == "warning":
        yield baseline_finding.replace(text=f"{baseline_finding.text} Until then this ranking is not meaningful.")
    else:
        yield from _describe_top_features(context.problem, result, significant_columns)
        # A highly correlated column can have a low permutation importance and still be predictive.
        insignificant_names = [
            column.name
            for column in result.columns
            if column.permutation.low <= 0 and column.name not in correlated_names
        ]
        if insignificant_names:
            remaining_names = [column.name for column in result.columns if column.name not in insignificant_names]
            suggested_fix = (
                SuggestedFix(
                    f"drop {'them' if len(insignificant_names) > 1 else 'it'}", recipe={"column": remaining_names}
                )
                if significant_columns
                else None
            )
            text = f"No significant permutation importance: {formatting.format_list(insignificant_names, 3)}."
            if len(insignificant_names) > 2:
                text += " They may matter jointly: the select step tests that."
            yield Finding("noise-columns", "info", text, insignificant_names, suggested_fix)
        yield from _report_low_impurity(result.columns)
        if context.problem.is_regression:
            yield baseline_finding
    if result.correlated_pairs:
        top_pair, other_pair_count = result.correlated_pairs[0], len(result.correlated_pairs) - 1
        if other_pair_count > 1:
            suffix = f", as are {formatting.format_count(other_pair_count, 'more pair')}"
        elif other_pair_count == 1:
            suffix = ", as is another pair"
        else:
            suffix = ""
        text = (
            f"{formatting.format_list(top_pair.columns)} are correlated ({top_pair.correlation:.2f}){suffix}. "
            "Permutation importance may understate each."
        )
        paired_names = list(dict.fromkeys(name for pair in result.correlated_pairs for name in pair.columns))
        yield Finding("correlated-columns", "info", text, paired_names)
    if max(len(fold.value.test_indices) for fold in context.problem.folds) > permutation_importance.MAX_PERMUTED_ROWS:
        yield Finding(
            "sampled",
            "info",
            f"Permuted a sample of {permutation_importance.MAX_PERMUTED_ROWS:,} validation rows of each fold.",
        )
    yield from report_metric_fallback(context.problem, result.metric)


def _report_low_impurity(columns: list[FeatureImportance]) -> Iterator[Finding]:
    """Yield a finding if the impurity importance of some, but not all, `columns` is under `DEFAULT_MIN_IMPORTANCE`."""
    low_names = [
        column.name for column in columns if column.impurity is not None and column.impurity < DEFAULT_MIN_IMPORTANCE
    ]
    if low_names and (remaining_names := [column.name for column in columns if column.name not in low_names]):
        text = (
            f"Under {DEFAULT_MIN_IMPORTANCE:.0%} of the impurity importance: {formatting.format_list(low_names, 3)}. "
            "The select step can score the model without them."
        )
        suggested_fix = SuggestedFix(f"keep the other {len(remaining_names):,}", recipe={"column": remaining_names})
        yield Finding("low-impurity", "info", text, low_names, suggested_fix)


def _describe_top_features(
    problem: Problem, result: Result, significant_columns: list[FeatureImportance]
) -> Iterator[Finding]:
    if not significant_columns:
        yield Finding(
            "no-single-column", "info", "No single feature is essential: when one is permuted, others compensate."
        )
        return
    top = significant_columns[0]
    amount = formatting.format_score_with_interval(top.permutation, result.metric)
    decrease_text = f"worsens {METRICS[result.metric].title} by {amount}"
    if top.fraction > _DOMINANT_FRACTION and len(result.columns) > 1:
        text = (
            f"{top.name} has {formatting.format_percent(top.fraction)} of the importance: permuting it {decrease_text}."
        )
        # A text column encodes to many features, so a high importance does not suggest leakage.
        if problem.table.columns[top.name].column_type == "text":
            yield Finding("dominant-column", "info", text, [top.name])
        else:
            yield Finding("dominant-column", "warning", f"{text} Check it for target leakage.", [top.name])
    else:
        names = [column.name for column in significant_columns[:3]]
        text = f"The model relies most on {formatting.format_list(names)}. Permuting {top.name} {decrease_text}."
        yield Finding("top-columns", "info", text, names)
