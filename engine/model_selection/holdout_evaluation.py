"""Holdout evaluation. No other module scores the holdout."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from engine.evaluation import interval_coverage, scoring
from engine.evaluation.cost_findings import build_cost_findings, validate_costs
from engine.evaluation.findings import compare_with_baseline, report_error_sizes
from engine.evaluation.predictions import Predictions
from engine.model_selection.holdout import Holdout
from engine.model_selection.ranking import Candidate
from engine.model_selection.time_check import plan_time_check
from engine.problem.hash_split import combine_hashes
from engine.problem.holdout_plan import hash_column
from engine.problem.problem import Problem
from engine.problem.splitters import split_stratified
from engine.runtime.job import Job
from engine.runtime.tasks import SharedValue, Task
from engine.schema import formatting
from engine.schema.costs import MisclassificationCosts
from engine.schema.findings import Finding, SuggestedFix
from engine.schema.holdout_usage import record_holdout_evaluation
from engine.schema.metrics import METRICS, ConfusionMatrix, Estimate
from engine.schema.recipe import Recipe
from engine.schema.steps.final import Result
from engine.tables.derivation import get_parsed_column
from engine.tables.readers.sheet import RawTable
from engine.training import cross_validation
from engine.training.cross_validation import FoldResult

_EVALUATION_WARNING_COUNT = 4
_SAMPLED_ROW_COUNT = 32


@dataclass(frozen=True)
class HoldoutEvaluation:
    """The scores, findings and test predictions of one holdout evaluation."""

    result: Result
    findings: list[Finding]
    predictions: Predictions
    oof_predictions: Predictions


def evaluate_holdout(
    job: Job,
    problem: Problem,
    holdout: Holdout,
    recipe: Recipe,
    costs: MisclassificationCosts,
    oof_predictions: Predictions | None = None,
    extra_tasks: Sequence[Task[FoldResult]] = (),
    time_check_candidate: Candidate | None = None,
) -> HoldoutEvaluation:
    """Score `recipe` on `holdout`, or by cross-validation if the holdout is empty.

    `oof_predictions` are computed if not given. `extra_tasks` run concurrently with the fits. If
    `time_check_candidate` is given, that cheaper model replaces `recipe` in the check of time-ordered folds.
    """
    validate_costs(problem, costs)
    holdout_tasks = (
        cross_validation.build_fold_tasks(holdout.problem, recipe, [SharedValue(holdout.fold)])
        if len(holdout.fold.test_indices)
        else []
    )
    cv_tasks = [] if oof_predictions else cross_validation.build_fold_tasks(problem, recipe)
    time_check = plan_time_check(problem, time_check_candidate.recipe if time_check_candidate else recipe)
    task_lists = [extra_tasks, holdout_tasks, cv_tasks, time_check.tasks if time_check else []]
    results = iter(job.gather_results([task for tasks in task_lists for task in tasks], "fit"))
    _, holdout_results, cv_results, time_results = ([next(results) for _ in tasks] for tasks in task_lists)
    oof_predictions = test_predictions = oof_predictions or cross_validation.concatenate_oof_predictions(
        problem, cv_results, recipe.threshold
    )
    scored_on: Literal["holdout", "test file", "folds"]
    if holdout_tasks:
        test_predictions = cross_validation.concatenate_oof_predictions(
            holdout.problem, holdout_results, recipe.threshold
        ).as_test_set(oof_predictions)
        evaluation_count = _record_evaluation(problem, holdout, recipe)
        scored_on = "test file" if problem.study.test_file else "holdout"
    else:
        evaluation_count, scored_on = 0, "folds"
    test_metrics = scoring.estimate_all_metrics(test_predictions)
    result = Result(
        scored_on=scored_on,
        metric=scoring.get_usable_metric(test_predictions, problem.metric),
        metrics=test_metrics,
        cv_metrics=scoring.estimate_all_metrics(oof_predictions),
        baseline=scoring.estimate_all_metrics(test_predictions.build_baseline()),
        undefined=scoring.get_undefined_reasons(test_predictions, test_metrics),
        confusion=None,
        train_count=len(holdout.fold.train_indices),
        test_count=len(test_predictions.row_indices),
        holdout_evaluation_count=evaluation_count,
    )
    if problem.is_regression:
        intervals = interval_coverage.measure_coverage(test_predictions, problem.study.coverage)
        plotted = test_predictions.select_rows(test_predictions.sample_plotted_indices(problem.study.seed))
        result = result.replace(intervals=intervals, actual=plotted.y.tolist(), predicted=plotted.y_pred.tolist())
        rows_text = "the out-of-fold rows" if scored_on == "folds" else f"the {scored_on}"
        error_findings = [report_error_sizes(problem, test_predictions, "in-rows")]
        if intervals:
            is_time_ordered = problem.study.time_column is not None
            error_findings.insert(
                0, interval_coverage.report_coverage(intervals, rows_text, is_time_ordered=is_time_ordered)
            )
    else:
        confusion = ConfusionMatrix(problem.classes, test_predictions.compute_confusion_matrix().tolist())
        result = result.replace(confusion=confusion)
        error_findings = [*build_cost_findings(problem, test_predictions, costs)]
    findings = [
        compare_with_baseline(problem, test_predictions, result.scored_on),
        *(
            _report_time_order(time_check.problem, time_results, recipe, result, time_check_candidate)
            if time_check
            else ()
        ),
        *error_findings,
    ]
    return HoldoutEvaluation(
        result, [*findings, *_build_findings(result), *holdout.findings], test_predictions, oof_predictions
    )


def _record_evaluation(problem: Problem, holdout: Holdout, recipe: Recipe) -> int:
    """Record a holdout evaluation and return the number of distinct ones so far.

    The key covers everything that affects the predictions, and excludes the file name.
    """
    study, resolved_recipe = problem.study, cross_validation.build_fit_spec(problem, recipe).recipe
    columns = [(column.name, column.column_type) for column in problem.table.get_feature_columns()]
    plan, test_indices = problem.holdout_plan, holdout.fold.test_indices
    if plan.get_columns():  # Stored keys identify the holdout fraction by the size of an exactly stratified split.
        groups = (problem.unfiltered or problem).groups
        _, test_indices = split_stratified(plan.row_indices, plan.strata, groups, plan.fraction, plan.seed)
    split_key = (
        problem.table.raw_table.digest,
        study.seed,
        study.group_column,
        study.time_column,
        len(test_indices),
        *(["split"] if study.duplicate_handling == "split" else []),
        *(["regression"] if problem.is_regression else []),
    )
    threshold_key = (recipe.threshold, None if recipe.threshold is None else problem.positive_index)
    configuration = (resolved_recipe, threshold_key, columns, split_key, *_list_used_expressions(problem))
    return record_holdout_evaluation(
        holdout.table.raw_table.digest,
        study.target,
        configuration,
        _sample_row_hashes(holdout.table.raw_table.file_table),
        study.holdout_namespace,
    )


def _list_used_expressions(problem: Problem) -> list[tuple[str, str]]:
    """Return the name and the SQL of each derived column that `problem` depends on, and of its filter."""
    table, row_filter = problem.table, problem.table.raw_table.row_filter
    used_names = [name for name, role in table.roles.items() if role != "ignored"]
    source_names = table.list_source_names([*used_names, *(row_filter.condition.column_names if row_filter else ())])
    expressions = [(name, item.sql) for name, item in table.raw_table.derived_columns.items() if name in source_names]
    return [*expressions, ("", row_filter.condition.sql)] if row_filter else expressions


def _sample_row_hashes(raw_table: RawTable) -> list[tuple[list[str], int]]:
    """Return the smallest row hashes of `raw_table`, with its column names. An edited copy shares most of them."""
    names = [name for name in raw_table.cells if name != raw_table.index_column]
    hashes = np.unique(combine_hashes(hash_column(get_parsed_column(raw_table, name, None)) for name in names))
    return [(names, row_hash) for row_hash in np.sort(hashes)[:_SAMPLED_ROW_COUNT].tolist()]


def _report_time_order(
    ordered_problem: Problem,
    fold_results: list[FoldResult],
    recipe: Recipe,
    result: Result,
    candidate: Candidate | None,
) -> Iterator[Finding]:
    """Warn if the time-ordered `fold_results` score clearly worse than those of `candidate`, or else of `result`."""
    subject, cv_metrics, shuffled_metrics = "the model", result.cv_metrics, result.metrics
    if candidate:
        subject, recipe = candidate.name, candidate.recipe
        cv_metrics = shuffled_metrics = candidate.metrics
    predictions = cross_validation.concatenate_oof_predictions(ordered_problem, fold_results, recipe.threshold)
    score, name = scoring.estimate_metric(predictions, result.metric), ordered_problem.study.time_column or ""
    if scoring.compare_independent_scores(score, cv_metrics[result.metric], result.metric) == "worse":
        text = (
            f"Trained only on rows with an earlier {name}, {subject} scores worse: {METRICS[result.metric].title} "
            f"{formatting.format_score_with_interval(score, result.metric)}, against "
            f"{formatting.format_score(shuffled_metrics[result.metric], result.metric)} on shuffled rows. "
            f"To predict later rows, use --time {name}."
        )
        fix = SuggestedFix("use time-ordered folds", study={"time": name})
        yield Finding("time-matters", "warning", text, [name], fix)


def _build_findings(result: Result) -> Iterator[Finding]:
    if result.scored_on == "folds":
        yield Finding(
            "not-tested",
            "warning",
            "There is no holdout, so these are cross-validated scores, with optimistic bias if they selected the "
            "recipe. For an independent test add --holdout 0.2 or --test FILE.",
        )
        return
    test_score, cv_score = result.metrics[result.metric], result.cv_metrics[result.metric]
    if test_score and cv_score:
        yield _build_cv_comparison_finding(result, test_score, cv_score)
    if result.holdout_evaluation_count > 1:
        yield Finding(
            "many-looks",
            "warning" if result.holdout_evaluation_count >= _EVALUATION_WARNING_COUNT else "info",
            f"{result.holdout_evaluation_count} recipes, seeds or file versions have been evaluated on this "
            f"{result.scored_on}. The best of them has optimistic bias, so select by cross-validation.",
        )


def _build_cv_comparison_finding(result: Result, test_score: Estimate, cv_score: Estimate) -> Finding:
    test_set_name, verdict = result.scored_on, scoring.compare_independent_scores(test_score, cv_score, result.metric)
    test_text, cv_text = (formatting.format_score(score, result.metric) for score in (test_score, cv_score))
    scores_text = f"{METRICS[result.metric].title} {test_text} against {cv_text}"
    if verdict == "tie":
        return Finding("holdout-agrees", "good", f"The {test_set_name} agrees with cross-validation: {scores_text}.")
    if verdict == "better":
        text = (
            f"The {test_set_name} scores better than cross-validation: {scores_text}. "
            "More training rows helped, or its rows are easier."
        )
        return Finding("holdout-better", "info", text)
    text = (
        f"The {test_set_name} scores worse than cross-validation: {scores_text}. "
        "Its distribution differs, or the recipe overfits the folds. Expect the worse score."
    )
    return Finding("holdout-worse", "warning", text)
