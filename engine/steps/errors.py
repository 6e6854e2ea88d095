"""The `errors` step: error types, and slices of the table with significantly more, larger or biased errors."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from scipy.special import pdtrc

from engine.evaluation.findings import compare_with_baseline
from engine.evaluation.predictions import Predictions
from engine.inspection.error_analysis import HIGH_CONFIDENCE, ErrorAnalysis
from engine.inspection.error_contrasts import contrast_columns
from engine.inspection.regression_errors import RegressionErrorAnalysis
from engine.inspection.slice_finder import DetectedSlice, find_slices
from engine.problem.problem import Problem
from engine.runtime.tasks import SharedValue, Task
from engine.schema import formatting
from engine.schema.findings import Finding
from engine.schema.steps.errors import Params, Result, Slice
from engine.step_context import StepContext, StepOutput
from engine.tables.array_types import Array
from engine.tables.row_export import RowExport, expand_to_table

_MAX_SLICES = 5
_MAX_PATTERNS_PER_CLASS = 2  # For each of the two classes with the most errors.
_MAX_UNCONFIRMED_SLICES = 3

type _Analysis = ErrorAnalysis | RegressionErrorAnalysis
type _SliceSearch = Callable[[list[tuple[Array, Array]]], list[list[DetectedSlice]]]  # By (error, scope) masks.
type _MaskedSlices = list[tuple[Slice, Array]]


def run_step(context: StepContext, params: Params) -> Iterator[StepOutput[Result]]:
    """Yield the error counts as folds finish, then the result with slices, contrasts and findings."""
    for predictions in context.iter_predictions():
        analysis = _create_analysis(context, predictions)
        yield StepOutput(analysis.summarize())
    result, _ = _analyze_errors(context, analysis)
    yield StepOutput(result, list(_generate_findings(analysis, result)))


def select_rows(context: StepContext, params: Params, row_selector: list[int]) -> RowExport:
    """Return the rows of the result entry at index `row_selector[0]`, or all rows if `row_selector` is empty."""
    analysis = _create_analysis(context, context.get_predictions())
    selected_indices = (
        analysis.sort_by_severity(_analyze_errors(context, analysis)[1][row_selector[0]]) if row_selector else None
    )
    prediction_rows = analysis.predictions.to_rows(context.problem, selected_indices)
    error_types = np.full(context.table.row_count, None)
    for name, mask in reversed(analysis.error_type_masks.items()):
        error_types[analysis.predictions.row_indices[mask & analysis.error_mask]] = name
    added_columns = dict(prediction_rows.added_columns)
    if isinstance(analysis, RegressionErrorAnalysis):
        added_columns["residual"] = expand_to_table(analysis.residuals, analysis.predictions.row_indices, context.table)
    return replace(prediction_rows, added_columns=added_columns | {"mistake": error_types})


def _create_analysis(context: StepContext, predictions: Predictions) -> _Analysis:
    if predictions.is_regression:
        return RegressionErrorAnalysis(context.problem, predictions)
    return ErrorAnalysis(context.problem, predictions, context.recipe.threshold)


def _analyze_errors(context: StepContext, analysis: _Analysis) -> tuple[Result, list[Array]]:
    """Return the complete result, and the row mask of each of its entries in display order."""
    problem, result = context.problem, analysis.summarize()
    pair_masks = analysis.confusion_pair_masks if isinstance(analysis, ErrorAnalysis) else {}
    summary_masks = [*pair_masks.values(), *analysis.error_type_masks.values()]
    if not context.table.get_columns_by_role("feature") or not result.error_count:
        return result, summary_masks
    beats_baseline = compare_with_baseline(problem, analysis.predictions).level == "good"
    shared_arguments = (problem.dataset, SharedValue(analysis.predictions))

    def search_slices(searches: list[tuple[Array, Array]]) -> list[list[DetectedSlice]]:
        tasks = [
            Task(find_slices, *shared_arguments, *map(SharedValue, masks), beats_baseline, problem.study.seed)
            for masks in searches
        ]
        return context.job.gather_results(tasks, "search")

    if isinstance(analysis, ErrorAnalysis):
        candidates, patterns = _find_misclassified_slices(analysis, search_slices, beats_baseline)
    else:
        search_masks, all_mask = analysis.build_search_masks(beats_baseline), np.ones(result.row_count, bool)
        detected_slices = search_slices([(error_mask, all_mask) for error_mask in search_masks.values()])
        candidates, patterns = analysis.describe_slices(dict(zip(search_masks, detected_slices, strict=True))), []
    contrast_task = Task(contrast_columns, *shared_arguments, SharedValue(analysis.error_mask))
    (contrasts,) = context.job.gather_results([contrast_task], "search")
    slices = _select_slices(candidates, True, _MAX_SLICES)
    unconfirmed_slices = _select_slices(candidates, False, min(_MAX_UNCONFIRMED_SLICES, _MAX_SLICES - len(slices)))
    slice_results, pattern_results, unconfirmed_results = (
        [entry for entry, _ in pairs] for pairs in (slices, patterns, unconfirmed_slices)
    )
    masks = [*(mask for _, mask in (*slices, *patterns)), *summary_masks, *(mask for _, mask in unconfirmed_slices)]
    return result.replace(
        slices=slice_results, patterns=pattern_results, unconfirmed_slices=unconfirmed_results, contrasts=contrasts
    ), masks


def _find_misclassified_slices(
    analysis: ErrorAnalysis, search_slices: _SliceSearch, beats_baseline: bool
) -> tuple[_MaskedSlices, _MaskedSlices]:
    """Return the candidate slices of all rows, and the confirmed patterns of the classes with the most errors."""
    y, error_mask = analysis.predictions.y, analysis.error_mask
    # Per-class slices are meaningful only if the model beats the baseline.
    error_counts = np.bincount(y[error_mask], minlength=analysis.predictions.output_count)
    classes = np.argsort(-error_counts, kind="stable")[:2].tolist() if beats_baseline else []
    scope_masks = [np.ones(len(y), bool), *(y == actual for actual in classes)]
    detected_slices = search_slices([(error_mask, scope_mask) for scope_mask in scope_masks])
    candidates, *candidates_by_class = (
        [(analysis.describe_slice(item, actual), item.mask) for item in items if actual is None or item.is_confirmed]
        for actual, items in zip([None, *classes], detected_slices, strict=True)
    )
    patterns = [pair for pairs in candidates_by_class for pair in _select_slices(pairs, True, _MAX_PATTERNS_PER_CLASS)]
    return candidates, patterns


def _select_slices(candidates: _MaskedSlices, is_confirmed: bool, max_count: int) -> _MaskedSlices:
    """Return the first `max_count` of the confirmed or the unconfirmed `candidates`, by decreasing error."""
    selected = [pair for pair in candidates if pair[0].is_confirmed == is_confirmed][:max_count]
    return sorted(
        selected, key=lambda pair: -(pair[0].residuals.mae if pair[0].residuals else pair[0].error_rate).value
    )


def _generate_findings(analysis: _Analysis, result: Result) -> Iterator[Finding]:
    problem = analysis.problem
    if (baseline_finding := compare_with_baseline(problem, analysis.predictions)).level != "good":
        yield baseline_finding
    if not result.error_count:
        yield Finding("no-errors", "good", f"All {result.row_count:,} rows are predicted correctly.")
    elif isinstance(analysis, RegressionErrorAnalysis):
        yield from _report_no_slices(problem, result, "significantly larger or biased residuals")
        yield from analysis.iter_findings(result)
    else:
        yield from _report_misclassified_slices(analysis.problem, result)
        yield from _report_no_slices(problem, result, "a significantly higher error rate")
        yield from _check_confident_errors(analysis)


def _report_no_slices(problem: Problem, result: Result, criterion: str) -> Iterator[Finding]:
    if not problem.table.get_columns_by_role("feature"):
        yield Finding("no-slices", "info", "There are no other columns to slice the rows by. Add some to the file.")
    elif not result.slices:
        text = f"No slice has {criterion}: errors are spread evenly, or are too few to test."
        yield Finding("no-slices", "info", text)


def _report_misclassified_slices(problem: Problem, result: Result) -> Iterator[Finding]:
    if result.slices:
        worst = result.slices[0]
        text = (
            f"Where {worst.rule}, {formatting.format_percent(worst.error_rate.value)} of {worst.row_count:,} rows are "
            "wrong, against "
            f"{formatting.format_percent(worst.complement_error_rate)} elsewhere. "
            f"That is {formatting.format_percent(worst.error_count / result.error_count)} of all errors."
        )
        yield Finding("bad-slice", "warning", text, worst.columns)
    if result.patterns:
        worst = max(result.patterns, key=lambda pattern: pattern.error_count)
        rows_text = formatting.format_class_rows(worst.actual or "", problem.target.name)
        text = (
            f"The model gets {formatting.format_percent(worst.error_rate.value)} of {rows_text} wrong where "
            f"{worst.rule}, "
            f"and {formatting.format_percent(worst.complement_error_rate)} of the other {rows_text}."
        )
        yield Finding("error-pattern", "info", text, worst.columns)


def _check_confident_errors(analysis: ErrorAnalysis) -> Iterator[Finding]:
    if not analysis.has_probabilities or not (error_count := int(analysis.error_type_masks["confident mistake"].sum())):
        return
    expected_count = float((1 - analysis.confidence[analysis.confidence >= HIGH_CONFIDENCE]).sum())
    summary = (
        f"{formatting.format_count(error_count, 'error is', 'errors are')} made with at least {HIGH_CONFIDENCE:.0%} "
        "confidence"
    )
    if error_count > 1.5 * expected_count and pdtrc(error_count - 1, expected_count) < 0.01:
        text = (
            f"{summary}, where calibrated probabilities would give {expected_count:,.0f}. Check their labels, "
            "or calibrate."
        )
    else:
        text = f"{summary}, no more than the probabilities imply. Label errors are most likely among them."
    yield Finding("confident-mistakes", "info", text)
