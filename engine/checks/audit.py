"""Data quality checks. The `data` step reports all findings; other steps repeat those that affect their scores."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import msgspec
import numpy as np
import pandas as pd

from engine.checks.group_suggestion import suggest_group_column
from engine.checks.leakage import LeakageReport, detect_leakage
from engine.checks.target_distribution import report_target_distribution, suggest_other_task
from engine.checks.univariate_score import UnivariateScore
from engine.problem.duplicates import find_duplicates
from engine.problem.groups import count_groups
from engine.problem.problem import Problem
from engine.runtime.lru_cache import LRUCache
from engine.schema import formatting
from engine.schema.exceptions import UsageError
from engine.schema.findings import Finding, SuggestedFix
from engine.schema.recipe import Recipe
from engine.tables.array_types import Array
from engine.tables.table import Table


@dataclass(frozen=True)
class _AuditResult:
    """The cached results of the checks that every supervised step needs."""

    leakage: LeakageReport
    group_findings: list[Finding]
    findings: list[Finding]


_AUDIT_CACHE: LRUCache[_AuditResult] = LRUCache(8)


def get_common_findings(problem: Problem, recipe: Recipe) -> list[Finding]:
    """Return the findings that every supervised step repeats, with only the leaks that `recipe` uses."""
    audit_result = _get_audit_result(problem)
    used_leaks = [leak for leak in audit_result.leakage.leaks if not recipe.columns or leak.column in recipe.columns]
    return [*_report_leaks(problem, used_leaks), *audit_result.findings]


def run_full_audit(problem: Problem) -> list[Finding]:
    """Return all data quality findings for `problem`."""
    audit_result = _get_audit_result(problem)
    return [
        *get_common_findings(problem, Recipe()),
        *report_target_distribution(problem),
        *_report_strong_column(problem, audit_result.leakage.strongest),
        *_report_conflicting_labels(problem),
        *(finding for finding in audit_result.group_findings if finding.level != "warning"),
        *_report_sorted_by_label(problem),
        *_report_date_column(problem),
        *suggest_other_task(problem),
    ]


def audit_without_target(table: Table) -> list[Finding]:
    """Return the findings for `table` that need no target: currently only duplicate rows."""
    duplicate_count = table.row_count - count_groups(get_duplicate_ids(table))
    count_text = formatting.format_count(duplicate_count, "row duplicates", "rows duplicate")
    text = f"{count_text} an earlier row. Duplicate rows are not removed."
    return [Finding("copies", "info", text)] if duplicate_count else []


def get_duplicate_ids(table: Table) -> Array:
    """Return an ID per row of `table`, shared by the rows with duplicate feature values."""
    names = table.list_file_names(column.name for column in table.get_columns_by_role("feature"))
    return find_duplicates([table.columns[name] for name in names], np.zeros(table.row_count, int)).ids


def find_conflicting_rows(problem: Problem) -> Array:
    """Return the development rows that have a duplicate with a different label, sorted by duplicate ID."""
    row_indices = problem.development_indices
    duplicate_ids, y = problem.duplicate_ids[row_indices], problem.y[row_indices]
    reference_labels = np.empty(duplicate_ids.max() + 1, y.dtype)
    reference_labels[duplicate_ids] = y
    mismatch_mask = y != reference_labels[duplicate_ids]
    conflicting_ids = duplicate_ids[mismatch_mask]
    row_indices = row_indices[np.isin(duplicate_ids, conflicting_ids)]
    return np.asarray(row_indices[np.argsort(problem.duplicate_ids[row_indices], kind="stable")])


def _get_audit_result(problem: Problem) -> _AuditResult:
    """Return the audit of `problem`. It is cached because every partial result of every step needs it."""

    def run_checks() -> _AuditResult:
        if problem.study.has_external_predictions:
            return _AuditResult(LeakageReport([], None), [], [*_report_tiny_classes(problem), *problem.findings])
        leakage, group_findings = detect_leakage(problem), suggest_group_column(problem)
        group_warnings = [finding for finding in group_findings if finding.level == "warning"]
        # An entity ID predicts its own label, and the fix is to group by it, not to ignore it.
        entity_names = {name for finding in group_warnings for name in finding.columns}
        leaks = [leak for leak in leakage.leaks if leak.column not in entity_names]
        findings = [
            *group_warnings,
            *_report_tiny_classes(problem),
            *problem.table.role_findings,
            *_report_duplicates(problem),
            *_report_unscored_rows(problem),
            *problem.findings,
        ]
        return _AuditResult(LeakageReport(leaks, leakage.strongest), group_findings, findings)

    # An inferred group and the same explicit group have equal studies, but different role findings.
    options_key = msgspec.msgpack.encode((problem.study, problem.table.role_findings))
    return _AUDIT_CACHE.get_or_create((problem.table.raw_table.digest, options_key), run_checks)


def _report_leaks(problem: Problem, leaks: list[UnivariateScore]) -> Iterator[Finding]:
    if not leaks:
        return
    top_leak, names = leaks[0], [leak.column for leak in leaks]
    if missingness := top_leak.missingness_leak:
        state = "missing" if missingness.is_missing else "present"
        evidence = (
            f"it is {state} for {formatting.format_percent(missingness.coverage)} of "
            f"{missingness.rows_description} and almost no others"
        )
    elif top_leak.is_binned_target:
        evidence = f"each of its values is a separate range of {problem.target.name}"
    else:
        subject = f"the word {top_leak.word!r}" if top_leak.word else "it"
        evidence = f"{subject} alone has {_format_score(problem, top_leak)}"
    other_leaks_text = ""
    if other_names := names[1:]:
        verb = "do" if len(other_names) > 1 else "does"
        other_leaks_text = f" So {verb} {formatting.format_list(other_names)}."
    yield Finding(
        "leak",
        "warning",
        f"{top_leak.column} probably leaks {problem.target.name}: {evidence}.{other_leaks_text} "
        "A column that is only known afterwards inflates every score.",
        names,
        _suggest_ignoring(problem, names),
    )


def _report_strong_column(problem: Problem, strongest: UnivariateScore | None) -> Iterator[Finding]:
    if strongest:
        text = (
            f"{strongest.column} is a strong predictor: it alone has {_format_score(problem, strongest)}. "
            f"Check that it is known before {problem.target.name} is."
        )
        yield Finding("strong-column", "info", text, [strongest.column], _suggest_ignoring(problem, [strongest.column]))


def _format_score(problem: Problem, score: UnivariateScore) -> str:
    return f"R² {score.value:.2f} on ranks" if problem.is_regression else f"balanced accuracy {score.value:.2f}"


def _suggest_ignoring(problem: Problem, column_names: list[str]) -> SuggestedFix | None:
    if len(column_names) == len(problem.table.get_columns_by_role("feature")):
        return None
    return SuggestedFix(
        f"ignore {formatting.format_list(column_names, 2)}",
        study={"ignore": [*problem.study.ignored_columns, *column_names]},
    )


def _report_tiny_classes(problem: Problem) -> Iterator[Finding]:
    if problem.is_regression:
        return
    class_count = len(problem.classes)
    class_counts = np.bincount(problem.y[problem.labeled_mask], minlength=class_count)
    development_counts = np.bincount(problem.y[problem.development_indices], minlength=class_count)
    tiny_mask = development_counts < 2 * problem.study.fold_count
    if not tiny_mask.any():
        return
    descriptions = [
        f"{problem.format_class(index)} ({formatting.format_count(int(class_counts[index]), 'row')})"
        for index in np.flatnonzero(tiny_mask)
    ]
    suggested_fix = None
    if class_count > 2 and tiny_mask[problem.positive_index] and np.count_nonzero(~tiny_mask) > 1:
        label = problem.classes[np.where(tiny_mask, np.inf, class_counts).argmin()]
        fix_label = f"make {formatting.format_class_label(label, problem.target.name)} the positive class"
        suggested_fix = SuggestedFix(fix_label, study={"positive": label})
    text = (
        f"Too few rows to learn or score reliably: {formatting.format_list(descriptions)}. Add rows, or merge classes."
    )
    yield Finding("tiny-class", "warning", text, [problem.target.name], suggested_fix)


def _report_duplicates(problem: Problem) -> Iterator[Finding]:
    duplicate_ids = problem.duplicate_ids.astype(np.int64)
    if duplicate_count := len(duplicate_ids) - len(pd.unique(duplicate_ids)):
        label_codes, labels = pd.factorize(problem.y, use_na_sentinel=False)
        exact_count = len(duplicate_ids) - len(pd.unique(duplicate_ids * len(labels) + label_codes))
        clauses = []
        if exact_count:
            clauses.append(f"{formatting.format_count(exact_count, 'row duplicates', 'rows duplicate')} an earlier row")
        if conflict_count := duplicate_count - exact_count:
            count_text = formatting.format_count(conflict_count, "row differs", "rows differ")
            clauses.append(f"{count_text} from another only in {_describe_label(problem, 'the label')}")
        text = " and ".join(clauses)
        matched_names = {column.name for column in problem.duplicates.columns}
        feature_names = [column.name for column in problem.table.get_feature_columns()]
        if names := [name for name in problem.table.list_file_names(feature_names) if name not in matched_names]:
            text += f", apart from {formatting.format_list(names)}"
        fix = SuggestedFix("split them like other rows", study={"duplicates": "split"}, disables_safeguard=True)
        yield Finding("copies", "info", f"{text}. Duplicate rows stay in the same fold.", suggested_fix=fix)


def _report_unscored_rows(problem: Problem) -> Iterator[Finding]:
    """Report the rows that time-ordered folds cannot score."""
    if (time_column := problem.study.time_column) is None:
        return
    if not problem.has_time_folds:
        text = f"The training rows all have the same {time_column}, so only the holdout is later than they are."
        yield Finding("time-folds", "info", text, [time_column])
        return
    with suppress(UsageError):  # Steps that need folds report this error themselves.
        folds = [fold.value for fold in problem.folds]
        scored_count, train_only_count = sum(len(fold.test_indices) for fold in folds), len(folds[0].train_indices)
        usable_count = int(
            np.count_nonzero(~problem.target.missing_mask & ~problem.table.columns[time_column].missing_mask)
        )
        excluded_count = usable_count - len(problem.holdout_indices) - scored_count - train_only_count
        excluded_text = (
            f", and {excluded_count:,} are not scored because they are related to earlier ones"
            if excluded_count > 0
            else ""
        )
        text = (
            f"Each fold is predicted from earlier {time_column} alone: "
            f"the first {train_only_count:,} rows are for training only{excluded_text}."
        )
        yield Finding("time-folds", "info", text, [time_column])


def _report_conflicting_labels(problem: Problem) -> Iterator[Finding]:
    row_indices = find_conflicting_rows(problem)
    # A numeric target may depend on a column in which near-duplicates differ, as in a factorial experiment.
    has_unmatched_columns = len(problem.duplicates.columns) < len(problem.table.get_columns_by_role("feature"))
    if len(row_indices) and not (problem.is_regression and has_unmatched_columns):
        labels = problem.y[row_indices]
        mismatch_mask = labels != labels[0]
        other_index = row_indices[mismatch_mask][0]
        example_text = " and ".join(
            f"{problem.table.format_row_name(row_index)} ({problem.target.format_value(problem.y[row_index])})"
            for row_index in (row_indices[0], other_index)
        )
        # Repeated measurements of a quantity are expected to differ.
        is_frequent = not problem.is_regression and len(row_indices) > 0.01 * len(problem.development_indices)
        yield Finding(
            "conflicting-labels",
            "warning" if is_frequent else "info",
            f"{len(row_indices):,} rows have a duplicate with a different {_describe_label(problem, 'label')}, "
            f"such as {example_text}. "
            "No model can get both right.",
            [problem.target.name],
        )


def _describe_label(problem: Problem, class_noun: str) -> str:
    return problem.target.name if problem.is_regression else class_noun


def _report_sorted_by_label(problem: Problem) -> Iterator[Finding]:
    y = problem.y[problem.development_indices]
    if problem.is_regression:
        y = (y > np.median(y)).astype(int)
    class_fractions = np.bincount(y) / len(y)
    expected_changes = len(y) * (1 - class_fractions @ class_fractions)
    excess_changes = np.count_nonzero(np.diff(y)) - (np.count_nonzero(class_fractions) - 1)
    if expected_changes >= 10 and excess_changes <= 0.1 * (expected_changes - 10) and _is_monotonic(problem):
        effect = (
            "The folds are shuffled, so it does no harm here"
            if problem.study.time_column is None
            else "The time order may follow the label too"
        )
        text = f"The rows are sorted by {problem.target.name}. {effect}; never split this file by position."
        yield Finding("sorted-by-label", "info", text, [problem.target.name])


def _is_monotonic(problem: Problem) -> bool:
    """Return whether nearly all changes of a numeric target have one sign. Sorted classes can be in any order."""
    signs = np.sign(np.diff(problem.y[problem.development_indices]))
    return not problem.is_regression or bool(abs(signs.sum()) >= 0.9 * np.count_nonzero(signs))


def _report_date_column(problem: Problem) -> Iterator[Finding]:
    date_columns = [
        column
        for column in problem.table.get_columns_by_role("feature")
        if column.column_type == "date" and column.unique_count > problem.study.fold_count
    ]
    if date_columns and problem.study.time_column is None and not problem.study.has_external_predictions:
        name = min(date_columns, key=lambda column: column.missing_mask.sum()).name
        text = f"{name} holds dates. If the model is to predict later rows, shuffled folds leak future data (--time)."
        yield Finding("date-column", "info", text, [name], SuggestedFix("use time-ordered folds", study={"time": name}))
