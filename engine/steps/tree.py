"""The `tree` step: one decision tree with its rules, and a validation curve over `max_depth`."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from engine.evaluation import scoring
from engine.evaluation.findings import compare_with_baseline
from engine.evaluation.predictions import Predictions
from engine.inspection.condition_formatting import quote_name
from engine.inspection.runner_up_splits import find_runner_up_splits
from engine.inspection.tree_rules import TreeRules, extract_tree_rules
from engine.models import registry
from engine.models.recipe_editing import derive_recipe
from engine.problem.problem import Problem
from engine.runtime.task_batch import TaskGroups
from engine.runtime.tasks import Task
from engine.schema import formatting
from engine.schema.exceptions import UsageError
from engine.schema.findings import Finding, SuggestedFix
from engine.schema.metrics import METRICS
from engine.schema.recipe import Recipe
from engine.schema.steps.tree import DepthScore, Node, Params, Result, TracedRow, get_leaf_indices, get_node_path
from engine.step_context import StepContext, StepOutput
from engine.tables.row_export import RowExport
from engine.training import cross_validation, train_scores

_DEPTHS = (1, 2, 3, 4, 5, 6, 8, 10, 13, 16)
_MAX_DISPLAYED_CATEGORIES = 5


def run_step(context: StepContext, params: Params) -> Iterator[StepOutput[Result]]:
    """Yield the fitted tree, then its training and validation scores at each depth, then the findings."""
    problem, recipe = context.problem, _build_recipe(context, params)
    row = None if params.traced_row is None else _find_row(problem, params.traced_row)
    tree_rules = _fit_tree_rules(context, recipe, _MAX_DISPLAYED_CATEGORIES)
    max_depth = registry.resolve_params(recipe, problem.stats)["max_depth"]
    height = max(node.depth for node in tree_rules.nodes)
    decision_path = None if row is None else _trace_decision_path(problem, tree_rules, row)
    result = Result(
        recipe,
        problem.metric,
        tree_rules.nodes,
        height,
        _compute_gain_fractions(tree_rules.nodes),
        max_depth,
        decision_path,
    )
    yield StepOutput(result)

    # If the tree is shallower than `max_depth`, a larger depth gives the same tree.
    max_curve_depth = max(_DEPTHS) if height == max_depth else height
    current_depth = max_depth or height
    recipes = {current_depth: recipe} | {
        depth: recipe.replace(params=recipe.params | {"max_depth": depth})
        for depth in _DEPTHS
        if depth <= max_curve_depth and depth != current_depth
    }
    task_groups = TaskGroups(
        {depth: train_scores.build_train_validation_tasks(problem, recipes[depth]) for depth in recipes}
    )
    validation_by_depth: dict[int, Predictions] = {}
    tasks: list[Task[Any]] = [_create_runner_up_task(problem, recipe), *task_groups.tasks]
    has_runner_ups = False
    for batch in context.job.iter_results(tasks, "task"):
        previous_result = result
        if not has_runner_ups and (splits_by_node := batch.values[0]) is not None:
            nodes = [node.replace(runner_ups=splits) for node, splits in zip(result.nodes, splits_by_node, strict=True)]
            result, has_runner_ups = result.replace(nodes=nodes), True
        for depth, depth_batch in task_groups.pop_completed(batch, offset=1).items():
            train_predictions, validation_by_depth[depth] = (
                cross_validation.concatenate_oof_predictions(problem, fold_results, recipe.threshold)
                for fold_results in zip(*depth_batch.completed_values, strict=True)
            )
            result = _add_depth_score(result, depth, train_predictions, validation_by_depth[depth])
            if depth == current_depth:
                result = result.replace(metrics=scoring.estimate_all_metrics(validation_by_depth[depth]))
        if result is not previous_result and not batch.is_complete:
            yield StepOutput(result)
    yield StepOutput(result, list(_generate_findings(problem, result, validation_by_depth, current_depth)))


def select_rows(context: StepContext, params: Params, row_selector: list[int]) -> RowExport:
    """Return the development rows that reach node `row_selector[0]`, or all rows if `row_selector` is empty."""
    problem, recipe = context.problem, _build_recipe(context, params)
    tree_rules = _fit_tree_rules(context, recipe, _MAX_DISPLAYED_CATEGORIES)
    development_mask = np.zeros(problem.table.row_count, bool)
    development_mask[problem.development_indices] = True
    rule_numbers, leaves = np.full(len(tree_rules.nodes), None), get_leaf_indices(tree_rules.nodes)
    rule_numbers[leaves] = [str(number) for number in range(1, len(leaves) + 1)]
    added_columns = {"rule": np.where(development_mask, rule_numbers[tree_rules.leaf_indices], np.array(None))}
    if row_selector:
        return RowExport(
            problem.table,
            added_columns,
            np.flatnonzero(tree_rules.get_subtree_mask(row_selector[0]) & development_mask),
        )
    prediction_rows = context.get_predictions(recipe).to_rows(problem)
    return replace(prediction_rows, added_columns=prediction_rows.added_columns | added_columns)


def _export_rules(context: StepContext, params: Params) -> Iterator[bytes]:
    problem = context.problem
    nodes = _fit_tree_rules(context, _build_recipe(context, params), None).nodes
    for rule_number, leaf in enumerate((nodes[node_index] for node_index in get_leaf_indices(nodes)), 1):
        if leaf.prediction is None:
            label, summary = leaf.format_value(nodes[0]), f"standard deviation {leaf.format_std()}"
        else:
            label = quote_name(problem.classes[leaf.prediction])
            summary = f"{formatting.format_percent(leaf.purity)} {label}"
        heading = f"Rule {rule_number}: {formatting.format_count(leaf.row_count, 'training row')}, {summary}"
        conditions = "\nAND  ".join(leaf.rule or ["anything"])
        yield f"{heading}\nIF   {conditions}\nTHEN {quote_name(problem.target.name)} is {label}\n\n".encode()


EXPORTS = {"rules": _export_rules}


def _build_recipe(context: StepContext, params: Params) -> Recipe:
    overrides = {"max_depth": params.max_depth, "min_samples_leaf": params.min_samples_leaf}
    recipe, min_impurity_decrease = derive_recipe(context.recipe, "tree", **overrides), params.min_gain
    if min_impurity_decrease and context.problem.is_regression:
        gain_unit = _fit_tree_rules(context, derive_recipe(recipe, "tree", max_depth=1), None).gain_unit
        min_impurity_decrease = float(f"{min_impurity_decrease * gain_unit:.4g}")
    return derive_recipe(recipe, "tree", min_impurity_decrease=min_impurity_decrease)


def _fit_tree_rules(context: StepContext, recipe: Recipe, max_categories: int | None) -> TreeRules:
    problem = context.problem
    if recipe.calibration:  # Show the uncalibrated tree, to which a threshold on calibrated scores does not apply.
        recipe = recipe.replace(calibration=None, threshold=None)
    development_fold = cross_validation.make_refit_fold(problem)
    (fit_task,) = cross_validation.build_fold_tasks(problem, recipe, [development_fold])
    task = Task(
        extract_tree_rules,
        fit_task,
        problem.dataset,
        development_fold,
        problem.positive_index,
        recipe.threshold,
        max_categories,
    )
    return context.job.gather_results([task], "task")[0]


def _create_runner_up_task(problem: Problem, recipe: Recipe) -> Task[Any]:
    recipe = recipe.replace(calibration=None)
    development_fold, fit_spec = (
        cross_validation.make_refit_fold(problem),
        cross_validation.build_fit_spec(problem, recipe),
    )
    (fit_task,) = cross_validation.build_fold_tasks(problem, recipe, [development_fold])
    return Task(find_runner_up_splits, fit_task, problem.dataset, development_fold, fit_spec, _MAX_DISPLAYED_CATEGORIES)


def _compute_gain_fractions(nodes: list[Node]) -> dict[str, float]:
    gains: Counter[str] = Counter()
    for node in nodes:
        if node.column is not None:
            gains.update({node.column: node.gain})
    return {name: gain / (gains.total() or 1) for name, gain in gains.most_common()}


def _find_row(problem: Problem, name: str) -> int:
    """Return the index of the row whose ID, or else line number, is `name`. "line 7" always means a line number."""
    table = problem.table
    row = table.find_row_index(name)
    if row is None:
        raise UsageError(f"There is no row {name!r} for --follow. Give {table.describe_row_names()}.")
    if row in problem.holdout_indices:
        nearest_row = problem.development_indices[np.abs(problem.development_indices - row).argmin()]
        raise UsageError(
            f"The row on {table.format_row_name(row)} is in the holdout, which only final uses. "
            f"Try {table.format_row_name(nearest_row)}."
        )
    return row


def _trace_decision_path(problem: Problem, tree_rules: TreeRules, row: int) -> TracedRow:
    leaf, table = int(tree_rules.leaf_indices[row]), problem.table
    split_columns = [
        name
        for node_index in get_node_path(tree_rules.nodes, leaf)
        if (name := tree_rules.nodes[node_index].column) is not None
    ]
    cells = {
        name: "missing" if table.columns[name].missing_mask[row] else table.raw_table.cells[name][row].as_py().strip()
        for name in split_columns
    }
    return TracedRow(table.format_row_name(row), leaf, cells)


def _add_depth_score(
    result: Result, depth: int, train_predictions: Predictions, validation_predictions: Predictions
) -> Result:
    train = scoring.estimate_metric(train_predictions, result.metric)
    validation = scoring.estimate_metric(validation_predictions, result.metric)
    if train is None or validation is None:
        return result
    return result.replace(
        depth_scores=sorted([*result.depth_scores, DepthScore(depth, train, validation)], key=lambda point: point.depth)
    )


def _generate_findings(
    problem: Problem, result: Result, validation_by_depth: dict[int, Predictions], current_depth: int
) -> Iterator[Finding]:
    baseline_finding = compare_with_baseline(problem, validation_by_depth[current_depth])
    has_signal = any(scoring.beats_baseline(predictions, result.metric) for predictions in validation_by_depth.values())
    if not has_signal:
        yield baseline_finding
    if any(point.depth == current_depth for point in result.depth_scores):
        yield _assess_depth(result, validation_by_depth, current_depth)
    if result.height:
        column, fraction = next(iter(result.columns.items()))
        root_condition = min((node.condition for node in result.nodes if node.parent == 0), key=len)
        text = (
            f"The root split is {root_condition}. "
            f"{column} has {formatting.format_percent(fraction)} of the impurity decrease."
        )
        yield Finding("first-question", "info", text, [column])
    else:
        yield Finding(
            "no-split", "warning", "No split meets the minimum gain and leaf size. Lower --least-gain or --leaf-size."
        )
    if has_signal:
        yield baseline_finding
    yield from train_scores.report_training_sample(len(problem.folds[-1].value.train_indices))


def _assess_depth(result: Result, validation_by_depth: dict[int, Predictions], current_depth: int) -> Finding:
    metric, title = result.metric, METRICS[result.metric].title
    best = max(result.depth_scores, key=lambda point: scoring.get_signed_score(point.validation, metric))

    def is_tied_with_best(point: DepthScore) -> bool:
        difference = scoring.compare_paired(validation_by_depth[point.depth], validation_by_depth[best.depth], metric)
        return difference is not None and difference.verdict != "worse"

    current_point = next(point for point in result.depth_scores if point.depth == current_depth)
    recommended = next(filter(is_tied_with_best, result.depth_scores))
    current_score = formatting.format_score(current_point.validation, metric)
    recommended_score = formatting.format_score(recommended.validation, metric)
    suggested_fix = SuggestedFix(f"use depth {recommended.depth}", params={"depth": recommended.depth})
    if recommended is current_point:
        text = (
            f"Depth {current_depth} is the smallest that is not significantly worse than the best: "
            f"{title} {current_score}."
        )
        return Finding("depth-suits", "good", text)
    if is_tied_with_best(current_point):
        text = (
            f"Depth {recommended.depth} is simpler than depth {current_depth}, with no significant loss: "
            f"{title} {recommended_score} against {current_score}."
        )
        return Finding("shallower-ties", "info", text, suggested_fix=suggested_fix)
    if recommended.depth < current_depth:
        train_score = formatting.format_score(current_point.train, metric)
        scores = f"{title} is {train_score} in training and {current_score} in validation"
        return Finding(
            "too-deep",
            "warning",
            f"Overfitting: {scores}; depth {recommended.depth} has {recommended_score}.",
            suggested_fix=suggested_fix,
        )
    text = f"Underfitting: depth {recommended.depth} reaches {title} {recommended_score}, against {current_score} here."
    return Finding("too-shallow", "info", text, suggested_fix=suggested_fix)
