"""The `residuals` step: how a regression's errors depend on its prediction and on a column."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from engine.checks.sample_statistics import compute_skewness
from engine.evaluation import scoring
from engine.evaluation.findings import compare_with_baseline
from engine.evaluation.predictions import Predictions
from engine.evaluation.residual_bins import split_by_quantile, summarize_bin, summarize_prediction_bins
from engine.evaluation.residual_findings import report_residual_patterns
from engine.problem.problem import Problem
from engine.schema import formatting
from engine.schema.category_order import find_calendar_order
from engine.schema.exceptions import UsageError, make_unknown_name_error
from engine.schema.findings import Finding, SuggestedFix
from engine.schema.metrics import METRICS, MetricName, PairedDifference
from engine.schema.steps.residuals import ColumnResiduals, Histogram, Params, Result
from engine.step_context import StepContext, StepOutput
from engine.tables.array_types import Array
from engine.tables.column import Column
from engine.tables.row_export import RowExport

_MAX_COLUMN_BINS = 8
_MAX_HISTOGRAM_BINS = 30
_HISTOGRAM_QUANTILES = (0.005, 0.995)  # An outlier would otherwise put all other rows in one bin.
_MIN_SKEWNESS_FOR_LOG = 0.75


def run_step(context: StepContext, params: Params) -> Iterator[StepOutput[Result]]:
    """Yield the residuals as folds complete, and then whether a log target would help."""
    problem = context.problem
    columns = _list_candidate_columns(problem, params.against)
    for predictions in context.iter_predictions():
        output = _build_output(problem, predictions, columns)
        yield output
    if _should_try_log_target(context):
        log_predictions = context.get_predictions(context.recipe.replace(log_target=True))
        metric = scoring.get_usable_metric(predictions, problem.metric)
        difference, finding = _compare_log_target(log_predictions, predictions, metric)
        findings = [finding, *output.findings] if finding.suggested_fix else [*output.findings, finding]
        yield StepOutput(output.result.replace(log_target_difference=difference), findings)


def select_rows(context: StepContext, params: Params, row_selector: list[int]) -> RowExport:
    """Return all rows with their residuals or, for any `row_selector`, the scored rows with the largest error first."""
    predictions = context.get_predictions()
    order = np.argsort(-predictions.row_errors, kind="stable") if row_selector else None
    rows = predictions.to_rows(context.problem, order)
    y_pred = rows.added_columns["prediction"]
    leading_columns = {"prediction": y_pred, "residual": context.problem.y - y_pred}
    return replace(rows, added_columns=leading_columns | rows.added_columns)


def _list_candidate_columns(problem: Problem, name: str | None) -> list[Column]:
    """Return the column called `name` or, if it is None, every column that may be the default."""
    table = problem.table
    if name is None:
        columns = (column for role in ("feature", "time") for column in table.get_columns_by_role(role))
        return [column for column in columns if column.column_type != "text"]
    if name not in table.columns:
        raise make_unknown_name_error("column", name, table.columns)
    if table.columns[name].column_type == "text":
        raise UsageError(f"--against needs numbers, dates or categories, and {name!r} is text.", option="against")
    return [table.columns[name]]


def _build_output(problem: Problem, predictions: Predictions, columns: list[Column]) -> StepOutput[Result]:
    row_count = len(predictions.y)
    plotted_indices = predictions.sample_plotted_indices(problem.study.seed)
    plotted = predictions.select_rows(plotted_indices)
    overall = summarize_bin(predictions, np.ones(row_count, bool), "all", 0)
    column = max(columns, key=lambda column: _compute_explained_squares(plotted, column), default=None)
    result = Result(
        row_count=row_count,
        mean_residual=overall.mean_residual,
        rmse=scoring.estimate_metric(predictions, "rmse"),
        actual=plotted.y.tolist(),
        predicted=plotted.y_pred.tolist(),
        prediction_bins=summarize_prediction_bins(predictions),
        histogram=_build_histogram(predictions.y - predictions.y_pred),
        column=_summarize_column(predictions, column, plotted_indices) if column else None,
    )
    findings = report_residual_patterns(predictions, problem.target, overall, result.prediction_bins)
    if (baseline_finding := compare_with_baseline(problem, predictions)).level == "warning":
        findings.insert(0, baseline_finding)
    if row_count > len(plotted.y):
        text = f"The scatter plots show {len(plotted.y):,} random rows. All else uses the {row_count:,} rows."
        findings.append(Finding("sampled", "info", text))
    return StepOutput(result, findings)


def _build_histogram(residuals: Array) -> Histogram:
    low, high = np.quantile(residuals, _HISTOGRAM_QUANTILES, method="nearest")
    bin_count = min(_MAX_HISTOGRAM_BINS, round(len(residuals) ** 0.5)) if high > low else 1
    width = (high - low) / bin_count
    bin_indices = np.clip((residuals - low) // (width or np.inf), 0, bin_count - 1).astype(int)
    centers = low + width * (np.arange(bin_count) + 0.5)
    return Histogram(centers.tolist(), np.bincount(bin_indices, minlength=bin_count).tolist())


def _split_by_column(column: Column, row_indices: Array) -> list[tuple[str, Array]]:
    """Return the (label, row mask) of each range or frequent category of `column`. Missing values come last."""
    values, missing_mask = column.values[row_indices], column.missing_mask[row_indices]
    if column.is_numeric:
        bins = [
            (" to ".join(dict.fromkeys(map(column.format_value, (values[mask].min(), values[mask].max())))), mask)
            for mask in split_by_quantile(values, _MAX_COLUMN_BINS)
        ]
    else:
        codes = np.argsort(-np.bincount(values[~missing_mask]), kind="stable")[:_MAX_COLUMN_BINS]
        if calendar_order := find_calendar_order(column.categories):
            codes = np.array(calendar_order)
        bins = [(column.categories[code], values == code) for code in codes]
        bins.append(("(other)", ~missing_mask & ~np.isin(values, codes)))
    return [(label, mask) for label, mask in (*bins, ("(missing)", missing_mask)) if mask.any()]


def _compute_explained_squares(predictions: Predictions, column: Column) -> float:
    """Return the residuals' sum of squares between the bins of `column`, less what as many random bins would have."""
    residuals = predictions.y - predictions.y_pred
    residuals -= residuals.mean()
    masks = [mask for _, mask in _split_by_column(column, predictions.row_indices)]
    between_squares = sum(residuals[mask].sum() ** 2 / mask.sum() for mask in masks)
    return float(between_squares - (len(masks) - 1) * residuals.var())


def _summarize_column(predictions: Predictions, column: Column, plotted_indices: Array) -> ColumnResiduals:
    """Return the residuals by `column`. A category's position is its index in the bins."""
    positions, bins = column.values[predictions.row_indices].astype(float), []
    for index, (label, mask) in enumerate(_split_by_column(column, predictions.row_indices)):
        if not column.is_numeric:
            positions[mask] = index
        bin_positions = positions[mask]
        position = float(np.quantile(bin_positions, 0.5, method="lower"))
        bins.append(summarize_bin(predictions, mask, label, None if np.isnan(position) else position))
    ticks = [
        (item.position, column.format_value(item.position) if column.is_numeric else item.label)
        for item in bins
        if item.position is not None and column.column_type != "number"
    ]
    plotted_positions = [None if np.isnan(value) else value for value in positions[plotted_indices].tolist()]
    return ColumnResiduals(column.name, column.is_numeric, bins, plotted_positions, ticks)


def _should_try_log_target(context: StepContext) -> bool:
    """Return whether a model is fitted to a target that is non-negative, right-skewed and not yet transformed."""
    problem = context.problem
    if context.study.has_external_predictions or context.recipe.log_target or np.nanmin(problem.y) < 0:
        return False
    return compute_skewness(problem.y[problem.development_indices]) > _MIN_SKEWNESS_FOR_LOG


def _compare_log_target(
    log_predictions: Predictions, predictions: Predictions, metric: MetricName
) -> tuple[PairedDifference | None, Finding]:
    """Compare the fits with and without a log target.

    A few large errors can leave RMSE undecided, so a significant gain in MAE counts if `metric` improves too.
    """

    def describe_scores(name: MetricName, difference: PairedDifference | None) -> str:
        before, after = (scoring.estimate_metric(item, name) for item in (predictions, log_predictions))
        gain_text = formatting.format_score_with_interval(difference.difference if difference else None, name)
        scores_text = f"from {formatting.format_score(before, name)} to {formatting.format_score(after, name)}"
        return f"{METRICS[name].title} goes {scores_text}, a gain of {gain_text}"

    differences = {name: scoring.compare_paired(log_predictions, predictions, name) for name in (metric, "mae")}
    difference = differences[metric]
    significant_metrics = [name for name, item in differences.items() if item and item.verdict == "better"]
    if difference and difference.difference.value > 0 and significant_metrics:
        name = significant_metrics[0]
        text = f"Fitting the logarithm of the target helps: {describe_scores(name, differences[name])}."
        if name != metric:
            text += f" {METRICS[metric].title} improves too, but not significantly."
        fix = SuggestedFix("fit the log of the target", recipe={"log_target": True})
        return difference, Finding("log-target-helps", "warning", text, suggested_fix=fix)
    outcome = "is worse" if difference and difference.verdict == "worse" else "shows no clear gain"
    text = f"The target is skewed, but --log-target {outcome}: {describe_scores(metric, difference)}."
    if significant_metrics:
        text += " It does lower MAE; to rank models by that, set --metric mae."
    return difference, Finding("log-target-unproven", "info", text)
