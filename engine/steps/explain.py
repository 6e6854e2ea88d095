"""The `explain` step: SHAP values by column and by row, and the coefficients of a linear model."""

from collections.abc import Iterator

import numpy as np

from engine.evaluation.findings import compare_with_baseline
from engine.evaluation.predictions import Predictions
from engine.explanation.coefficients import compute_coefficients
from engine.explanation.column_effects import summarize_column
from engine.explanation.explainers import build_shap_columns
from engine.explanation.fold_explanations import ExplainedRows, FoldExplainer, concatenate_rows
from engine.explanation.shapley import MAX_EXACT_COLUMNS, count_evaluations
from engine.models import registry
from engine.models.recipe_editing import get_members
from engine.problem.problem import Problem
from engine.schema import formatting
from engine.schema.exceptions import UsageError
from engine.schema.findings import Finding
from engine.schema.steps.explain import Contribution, Params, Result, RowExplanation, format_shap_value
from engine.step_context import StepContext, StepOutput
from engine.tables.array_types import Array
from engine.tables.row_export import RowExport, expand_to_table
from engine.training import cross_validation

_MAX_EVALUATIONS = 400_000
_NEIGHBOR_SEARCH_COST = 5  # Divides `_MAX_EVALUATIONS` for a model that searches its training rows.
_SAMPLE_SIZE_RANGE = (50, 1000)
_FIRST_BATCH_FRACTION = 0.1
_LISTED_ROW_COUNT = 10  # Of the highest predictions, and again of evenly spaced ranks below them.
_MAX_CELL_LENGTH = 30


def run_step(context: StepContext, params: Params) -> Iterator[StepOutput[Result]]:
    """Yield the column effects as sampled rows are explained, then add single rows, coefficients and findings."""
    job, problem = context.job, context.problem
    explainer = FoldExplainer(problem, context.recipe)
    requested_indices = [] if params.row is None else [_find_row_index(problem, explainer, params.row)]
    predictions = context.get_predictions()
    shuffled_indices = np.random.default_rng(problem.study.seed).permutation(predictions.row_indices)
    sample_indices = shuffled_indices[: _select_sample_size(context, len(explainer.names))]
    first_indices, other_indices = np.split(sample_indices, [int(_FIRST_BATCH_FRACTION * len(sample_indices))])
    sample_tasks = [*explainer.iter_tasks(first_indices), *explainer.iter_tasks(other_indices)]
    for batch in job.iter_results(sample_tasks, "task"):
        sample = concatenate_rows(batch.completed_values)
        result = _summarize_sample(problem, explainer.names, sample, predictions)
        if not batch.is_complete:
            yield StepOutput(result)

    # The requested row has a task of its own, so that the others stay cached when it changes.
    ranked_indices = _select_listed_rows(predictions)
    row_tasks = [*explainer.iter_tasks(ranked_indices), *explainer.iter_tasks(np.array(requested_indices, int))]
    explained = concatenate_rows(job.gather_results(row_tasks, "task"))
    index_by_row = {row_index: index for index, row_index in enumerate(explained.row_indices.tolist())}
    rows = [
        _describe_row(problem, explainer.names, explained, index_by_row[row_index])
        for row_index in dict.fromkeys([*requested_indices, *ranked_indices.tolist()])
    ]
    result = result.replace(rows=rows)
    if sample.linear_mask.any():
        yield StepOutput(result)
        refit_tasks = cross_validation.build_fold_tasks(
            problem, context.recipe, [cross_validation.make_refit_fold(problem)]
        )
        coefficients, meaning = compute_coefficients(job.gather_results(refit_tasks, "fit")[0].load_model(), problem)
        ranks = {column.name: rank for rank, column in enumerate(result.columns)}
        coefficients.sort(key=lambda coefficient: ranks[coefficient.column])
        result = result.replace(coefficients=coefficients, coefficient_meaning=meaning)
    yield StepOutput(result, list(_generate_findings(problem, result, predictions)))


def select_rows(context: StepContext, params: Params, row_selector: list[int]) -> RowExport:
    """Return every row, with the out-of-fold prediction and SHAP values of those that a fold tests."""
    problem, row_indices = context.problem, context.get_predictions().row_indices
    explainer = FoldExplainer(problem, context.recipe)
    chunk_size = _select_sample_size(context, len(explainer.names))
    ordered_indices = row_indices[np.argsort(explainer.fold_indices[row_indices], kind="stable")]
    chunks = np.split(ordered_indices, range(chunk_size, len(ordered_indices), chunk_size))
    tasks = [task for chunk in chunks for task in explainer.iter_tasks(chunk)]
    explained = concatenate_rows(context.job.gather_results(tasks, "task"))
    columns = {"prediction": explained.y_pred}
    if not problem.is_regression:
        columns = {"prediction": np.array(problem.classes, object)[explained.y_pred], "probability": explained.scores}
    columns |= build_shap_columns(explainer.names, explained.values, explained.base, "shap_")
    columns = {name: expand_to_table(values, explained.row_indices, problem.table) for name, values in columns.items()}
    return RowExport(problem.table, columns)


def _find_row_index(problem: Problem, explainer: FoldExplainer, name: str) -> int:
    if (row_index := problem.table.find_row_index(name)) is None:
        raise UsageError(f"--row {name!r} matches no row. Give {problem.table.describe_row_names()}.", option="row")
    if explainer.fold_indices[row_index] < 0:
        raise UsageError(
            f"--row {name!r} is a training row that no fold tests, so it has no out-of-fold prediction. "
            "Choose a later row, or explain it with a saved model in predict.",
            option="row",
        )
    return row_index


def _select_sample_size(context: StepContext, column_count: int) -> int:
    """Return how many rows fit in `_MAX_EVALUATIONS`. It does not depend on timings, so results are reproducible."""
    stats, row_count = context.problem.stats, _MAX_EVALUATIONS // count_evaluations(column_count)
    members = get_members(context.recipe, stats.problem_type) or [context.recipe]
    if any(registry.get_family(member, stats).stores_training_rows for member in members):
        row_count //= _NEIGHBOR_SEARCH_COST
    return int(np.clip(row_count, *_SAMPLE_SIZE_RANGE))


def _select_listed_rows(predictions: Predictions) -> Array:
    """Return the rows with the highest predictions, and then evenly spaced ones down to the lowest."""
    order = np.argsort(-predictions.response[:, predictions.positive_index], kind="stable")
    spaced_ranks = np.linspace(0, len(order) - 1, _LISTED_ROW_COUNT + 1).astype(int)
    ranks = np.union1d(np.arange(min(_LISTED_ROW_COUNT, len(order))), spaced_ranks)
    return np.asarray(predictions.row_indices[order[ranks]])


def _summarize_sample(problem: Problem, names: list[str], sample: ExplainedRows, predictions: Predictions) -> Result:
    effects = [
        summarize_column(problem.dataset.value.columns[name], sample.row_indices, values, positive_values)
        for name, values, positive_values in zip(names, sample.values.T, sample.positive_values.T, strict=True)
    ]
    return Result(
        sorted(effects, key=lambda effect: -effect.mean_abs_shap),
        len(sample.row_indices),
        is_exact=len(names) <= MAX_EXACT_COLUMNS,
        is_probability=predictions.response_method == "probability",
        rows=[],
    )


def _describe_row(problem: Problem, names: list[str], explained: ExplainedRows, index: int) -> RowExplanation:
    row_index, columns = int(explained.row_indices[index]), problem.dataset.value.columns
    cells = (columns[name].format_value(columns[name].values[row_index]) for name in names)
    contributions = [
        Contribution(name, formatting.truncate_text(cell, _MAX_CELL_LENGTH), value)
        for name, cell, value in zip(names, cells, explained.values[index].tolist(), strict=True)
    ]
    return RowExplanation(
        int(problem.table.raw_table.line_numbers[row_index]),
        problem.table.format_row_name(row_index),
        None if problem.is_regression else problem.classes[explained.output_indices[index]],
        float(explained.base[index]),
        float(explained.scores[index]),
        problem.target.format_value(problem.y[row_index]) if row_index in problem.development_indices else None,
        sorted(contributions, key=lambda contribution: -abs(contribution.shap)),
    )


def _generate_findings(problem: Problem, result: Result, predictions: Predictions) -> Iterator[Finding]:
    baseline_finding = compare_with_baseline(problem, predictions)
    if baseline_finding.level == "warning":
        yield baseline_finding.replace(text=f"{baseline_finding.text} Until then these effects may be noise.")
    if top_columns := [column for column in result.columns[:2] if column.mean_abs_shap]:
        size = top_columns[0].mean_abs_shap
        size_text = format_shap_value(size, size, is_regression=problem.is_regression, has_sign=False)
        if problem.is_regression:
            subject = f"predicted {problem.target.name}"
        else:
            quantity = "probability" if result.is_probability else "score"
            subject, size_text = (
                f"the {quantity} of {problem.format_class(problem.positive_index)}",
                f"{size_text} points",
            )
        first, *others = top_columns
        text = f"{first.name} moves {subject} most, by {size_text} on average: {first.description}."
        if problem.output_count > 2:
            text = (
                f"{first.name} moves predictions most, by {size_text} on average. For {subject}: {first.description}."
            )
        text += "".join(f" Next is {column.name}: {column.description}." for column in others)
        yield Finding("top-effects", "info", text, [column.name for column in top_columns])
    if unused_names := [column.name for column in result.columns if not column.mean_abs_shap]:
        text = f"No effect on any explained row: {formatting.format_list(unused_names, 3)}."
        yield Finding("no-effect", "info", text, unused_names)
    if result.coefficients:
        text = (
            "Coefficients are of one fit on all training rows, with the other features held fixed. Regularization "
            "shrinks them, and correlated features share an effect."
        )
        yield Finding("coefficients", "info", text)
    if result.sample_size < len(predictions.row_indices):
        text = (
            f"Effects are averaged over {result.sample_size:,} of the {len(predictions.row_indices):,} validation rows."
        )
        yield Finding("sampled", "info", text)
