"""The `data` step: column profiles, reader settings and data quality findings."""

from collections.abc import Iterator

import numpy as np

from engine.checks import audit
from engine.problem.problem import Problem
from engine.schema import formatting
from engine.schema.category_order import find_calendar_order
from engine.schema.findings import Finding
from engine.schema.steps.data import ColumnProfile, Params, Result, TargetDistribution, ValueCount
from engine.step_context import StepContext, StepOutput
from engine.tables.column import Column
from engine.tables.row_export import RowExport
from engine.tables.table import Table

_BIN_COUNT = 10
_MAX_LISTED_CATEGORIES = 3
_PREVIEW_ROWS = 20


def run_step(context: StepContext, params: Params) -> Iterator[StepOutput[Result]]:
    """Yield the column profiles, the target's distribution and data quality findings."""
    table = context.table if context.study.target is None else context.problem.table
    page = RowExport(table).get_page(0, 0, _PREVIEW_ROWS)
    profiles = [_profile_column(table, column) for column in table.columns.values()]
    result = Result(table.raw_table.read_options, profiles, [], [page.header, *page.rows], table.raw_table.sheet_sizes)
    findings = [*table.findings, *_report_missing_values(table, profiles)]
    if context.study.target is not None:
        problem = context.problem
        if problem.is_regression:
            distribution = _profile_numeric_target(problem)
            result = result.replace(target_distribution=distribution)
            target_finding = _report_numeric_target(problem, distribution)
        else:
            class_counts = np.bincount(problem.y[problem.labeled_mask]).tolist()
            result = result.replace(
                class_counts=[ValueCount(*pair) for pair in zip(problem.classes, class_counts, strict=True)]
            )
            target_finding = _report_class_balance(problem, class_counts)
        findings = [target_finding, *audit.run_full_audit(problem), *findings]
    else:
        text = "There is no target, so only the Explore steps apply. Choose one to train a model."
        findings += [*table.role_findings, *audit.audit_without_target(table), Finding("no-target", "info", text)]
    yield StepOutput(result, sorted(findings, key=lambda finding: finding.level != "warning"))


def select_rows(context: StepContext, params: Params, row_selector: list[int]) -> RowExport:
    """Return all rows or, for any non-empty `row_selector`, the duplicate rows by set, conflicting labels first."""
    if not row_selector:
        return RowExport(context.table)
    has_target = context.study.target is not None
    duplicate_ids = context.problem.duplicate_ids if has_target else audit.get_duplicate_ids(context.table)
    duplicate_indices = np.flatnonzero(np.bincount(duplicate_ids)[duplicate_ids] > 1)
    conflicting_indices = audit.find_conflicting_rows(context.problem) if has_target else duplicate_indices[:0]
    set_indices = np.unique(duplicate_ids[duplicate_indices], return_inverse=True)[1]
    set_numbers = np.full(len(duplicate_ids), None)
    set_numbers[duplicate_indices] = set_indices + 1
    return RowExport(
        context.table,
        {"copy_set": set_numbers},
        duplicate_indices[np.lexsort((set_indices, ~np.isin(duplicate_indices, conflicting_indices)))],
    )


def _profile_column(table: Table, column: Column) -> ColumnProfile:
    present_values = column.values[~column.missing_mask]
    if not len(present_values):
        summary, histogram = "empty", []
    elif column.is_numeric:
        minimum, median, maximum = (column.format_value(value) for value in np.quantile(present_values, [0, 0.5, 1]))
        summary, histogram = f"{minimum} to {maximum}, median {median}", _compute_histogram(column, present_values)
    else:
        category_counts = np.bincount(present_values, minlength=len(column.categories))
        codes = find_calendar_order(column.categories) or np.argsort(-category_counts, kind="stable")[:_BIN_COUNT]
        histogram = [ValueCount(column.categories[code], int(category_counts[code])) for code in codes]
        mode = max(histogram, key=lambda count: count.row_count)
        mode_text = f"{formatting.format_percent(mode.row_count / len(present_values))} are {mode.label}"
        if column.column_type == "text":
            length = np.median(np.array([len(label) for label in column.categories])[present_values])
            summary = f"median {formatting.format_count(round(length), 'character')}"
        elif column.unique_count == 1:
            summary = f"{'only' if len(present_values) < table.row_count else 'always'} {histogram[0].label}"
        elif column.unique_count <= _MAX_LISTED_CATEGORIES:
            summary = ", ".join(
                f"{count.label}: {formatting.format_percent(count.row_count / len(present_values))}"
                for count in histogram
            )
        else:
            summary = f"{column.unique_count:,} values, {mode_text}" if mode.row_count > 1 else "all distinct"
    missing_count = table.row_count - len(present_values)
    return ColumnProfile(
        column.name,
        column.column_type,
        table.roles[column.name],
        missing_count,
        column.unique_count,
        summary,
        histogram,
    )


def _profile_numeric_target(problem: Problem) -> TargetDistribution:
    y = problem.y[problem.development_indices]
    histogram = _compute_histogram(problem.target, y)
    return TargetDistribution(len(y), float(y.mean()), float(np.median(y)), float(y.std()), histogram)


def _compute_histogram(column: Column, present_values: np.ndarray) -> list[ValueCount]:
    if column.unique_count <= _BIN_COUNT:
        left_edges, counts = np.unique(present_values, return_counts=True)
        return [
            ValueCount(column.format_value(edge), int(count)) for edge, count in zip(left_edges, counts, strict=True)
        ]
    fractions = np.arange(_BIN_COUNT) / _BIN_COUNT
    left_edges = present_values.min() * (1 - fractions) + present_values.max() * fractions
    if not (present_values % 1).any():
        left_edges = np.ceil(left_edges)
    counts = np.bincount(
        np.maximum(np.searchsorted(left_edges, present_values, side="right") - 1, 0), minlength=_BIN_COUNT
    )
    return [
        ValueCount(f"from {column.format_value(edge)}", int(count))
        for edge, count in zip(left_edges, counts, strict=True)
    ]


def _report_missing_values(table: Table, profiles: list[ColumnProfile]) -> Iterator[Finding]:
    incomplete = sorted(
        (profile for profile in profiles if profile.missing_count and profile.role == "feature"),
        key=lambda profile: -profile.missing_count,
    )
    if incomplete:
        columns_text = formatting.format_list([f"{profile.name} ({profile.missing_count:,})" for profile in incomplete])
        text = f"Missing values in {columns_text}. They are imputed inside each fold, with a missing indicator."
        yield Finding("gaps", "info", text, [profile.name for profile in incomplete])


def _report_class_balance(problem: Problem, class_counts: list[int]) -> Finding:
    positive_percent = formatting.format_percent(class_counts[problem.positive_index] / sum(class_counts))
    majority_index = int(np.argmax(class_counts))
    majority_percent = formatting.format_percent(class_counts[majority_index] / sum(class_counts))
    verb = "have" if formatting.is_coded_label(problem.positive_label) else "are"
    text = (
        f"{positive_percent} of rows {verb} {problem.format_class(problem.positive_index)}; "
        f"always predicting {problem.classes[majority_index]} has {majority_percent} accuracy."
    )
    return Finding("class-balance", "info", text + _describe_holdout(problem), [problem.target.name])


def _report_numeric_target(problem: Problem, distribution: TargetDistribution) -> Finding:
    target = problem.target
    text = (
        f"{target.name} has mean {target.format_value(distribution.mean)} and median "
        f"{target.format_value(distribution.median)}; always predicting the mean has RMSE "
        f"{formatting.format_quantity(distribution.standard_deviation)}."
    )
    return Finding("target-distribution", "info", text + _describe_holdout(problem), [target.name])


def _describe_holdout(problem: Problem) -> str:
    holdout_count = len(problem.holdout_indices)
    return f" The holdout (test set) has {formatting.format_count(holdout_count, 'row')}." if holdout_count else ""
