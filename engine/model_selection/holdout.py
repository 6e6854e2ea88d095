"""The holdout: a split of the training file, or a --test file parsed with the training file's schema."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from engine.evaluation.predictions import Predictions
from engine.persistence.input_schema import InputSchema, match_class_labels
from engine.problem.groups import merge_groups
from engine.problem.holdout_plan import find_feature_duplicates
from engine.problem.problem import Problem
from engine.problem.splitters import Fold
from engine.problem.target import MAX_TARGET_MAGNITUDE
from engine.schema import formatting
from engine.schema.exceptions import UsageError
from engine.schema.findings import Finding
from engine.schema.study import Study
from engine.tables.array_types import Array
from engine.tables.column import Column
from engine.tables.derivation import name_option_in_errors, select_matching_rows
from engine.tables.derived_roles import describe_row_filter
from engine.tables.parsing.type_inference import parse_column
from engine.tables.readers.sheet import RawTable, read_raw_table
from engine.tables.row_export import RowExport
from engine.tables.sources import Source
from engine.tables.table import Table

_OVERLAP_WARNING_FRACTION = 0.05


@dataclass(frozen=True)
class Holdout:
    """A problem with its holdout. In `problem`, the rows of a test file follow those of the training file."""

    problem: Problem
    table: Table  # The table that contains the holdout rows.
    findings: list[Finding]

    @property
    def fold(self) -> Fold:
        """The split into training rows and holdout rows."""
        return Fold(0, self.problem.development_indices, self.problem.holdout_indices)

    def to_rows(self, predictions: Predictions, selection_mask: Array | None) -> RowExport:
        """Return the rows of `table` with `predictions` appended, filtered by `selection_mask` if given."""
        row_offset = len(self.problem.y) - self.table.row_count
        shifted_predictions = replace(predictions, row_indices=predictions.row_indices - row_offset)
        return shifted_predictions.to_rows(replace(self.problem, table=self.table), selection_mask)


def get_internal_holdout(problem: Problem) -> Holdout:
    """Return the holdout that was split from the training file."""
    return Holdout(problem, problem.table, [])


def load_holdout_file(problem: Problem, source: Source) -> Holdout:
    """Read `source` as the holdout of `problem`, excluding training rows that overlap with it."""
    study, target = problem.study, problem.target
    feature_names = [column.name for column in problem.table.get_feature_columns()]
    raw_table = _read_test_table(problem, source)
    y, findings = _read_test_target(problem, raw_table)
    if raw_table.row_filter:
        findings.append(Finding("filtered-test-rows", "info", f"In the test file: {describe_row_filter(raw_table)}"))
    findings += [
        finding.replace(text=f"In the test file: {finding.text}") for finding in raw_table.get_reading_warnings()
    ]
    labeled_mask = problem.problem_type.get_labeled_mask(y)
    if not labeled_mask.any():
        raise UsageError(
            f"No row of {raw_table.name} has a value for the target {target.name!r}, so it cannot be a test set. "
            "For unlabeled rows use: tenfold predict"
        )
    if unlabeled_count := int((~labeled_mask).sum()):
        rows_text = formatting.format_count(unlabeled_count, "row")
        reason = "missing or non-numeric" if problem.is_regression else "missing"
        text = f"Excluded {rows_text} of {raw_table.name} with a {reason} {target.name}."
        findings.append(Finding("unlabelled-test-rows", "info", text, [target.name]))

    columns = {
        name: _concatenate_column(problem.table.columns[name], problem.table.raw_table, raw_table)
        for name in problem.table.list_source_names(feature_names)
    }
    combined_y = np.concatenate([problem.y, y])
    strata = problem.problem_type.get_strata(combined_y)
    duplicates = find_feature_duplicates(problem.table, columns.__getitem__, strata, study)
    group_ids = duplicates.ids
    if study.group_column is not None:
        group_ids = merge_groups(
            group_ids,
            _concatenate_column(
                problem.table.get_categorical_column(study.group_column), problem.table.raw_table, raw_table
            ),
        )
    holdout_indices = problem.table.row_count + np.flatnonzero(labeled_mask)
    development_indices, overlap_findings = _exclude_overlapping_rows(
        problem, group_ids, holdout_indices, raw_table.name
    )
    for column in problem.table.get_columns_by_role("time"):  # Test rows are never ordered, so they need no time.
        columns[column.name] = replace(column, values=np.append(column.values, np.full(len(y), np.nan)))
    combined_problem = replace(
        problem,
        table=replace(problem.table, columns=problem.table.columns | columns),
        target=replace(target, values=combined_y),
        duplicates=duplicates,
        groups=group_ids,
        development_indices=development_indices,
        holdout_indices=holdout_indices,
    )
    return Holdout(combined_problem, _build_export_table(raw_table, problem.table), [*findings, *overlap_findings])


def _read_test_table(problem: Problem, source: Source) -> RawTable:
    """Read `source` with the training file's schema, and apply the derivations and the filter of `problem`."""
    table, row_filter = problem.table, problem.table.raw_table.row_filter
    other_names = [*(row_filter.condition.column_names if row_filter else ())]
    other_names += [name for name in table.raw_table.derived_columns if name == problem.study.group_column]
    required_columns = [*table.get_feature_columns(), *map(table.columns.__getitem__, other_names), problem.target]
    schema = InputSchema.from_table(table, required_columns, problem.target.name)
    (raw_table,) = schema.read_batches(
        lambda options, mode: iter([read_raw_table(source, options, mode)]), Study(source.name)
    )
    batch = schema.derivation.derive_columns(raw_table)
    if batch.condition is None:
        return batch.raw_table
    with name_option_in_errors("where"):
        return select_matching_rows(batch.raw_table, batch.condition, batch.source_columns)


def _read_test_target(problem: Problem, raw_table: RawTable) -> tuple[Array, list[Finding]]:
    """Return the target of each row of `raw_table`, encoded as that of `problem`, and findings."""
    name, column_format = problem.target.name, problem.target.column_format.replace(categories=())
    if not problem.is_regression:
        column = parse_column(name, raw_table.cells[name], column_format)
        return match_class_labels(column, problem.classes, raw_table.name)
    y = parse_column(name, raw_table.cells[name], column_format, raw_table.get_column_hints(name)).values
    if len(extreme_indices := np.flatnonzero(np.abs(y) > MAX_TARGET_MAGNITUDE)):
        raise UsageError(
            f"{name!r} is {y[extreme_indices[0]]:g} on line {raw_table.line_numbers[extreme_indices[0]]} of "
            f"{raw_table.name}. A target must be within ±{MAX_TARGET_MAGNITUDE:g}.",
            option="test",
        )
    return y, []


def _concatenate_column(column: Column, training_table: RawTable, test_table: RawTable) -> Column:
    training_cells = training_table.cells[column.name]
    test_cells = test_table.cells.get(column.name, pa.repeat("", len(test_table.line_numbers)))
    if column.is_numeric:  # The two files may use different number and date formats.
        test_column = parse_column(
            column.name, test_cells, column.column_format, test_table.get_column_hints(column.name)
        )
        return replace(column, values=np.concatenate([column.values, test_column.values]))
    return parse_column(
        column.name, pa.concat_arrays([training_cells, test_cells.cast(training_cells.type)]), column.column_format
    )


def _exclude_overlapping_rows(
    problem: Problem, group_ids: Array, holdout_indices: Array, file_name: str
) -> tuple[Array, list[Finding]]:
    """Return the training indices whose group has no test row, and findings. Test rows are never dropped."""
    overlap_mask = np.isin(group_ids[problem.development_indices], group_ids[holdout_indices])
    train_indices = problem.development_indices[~overlap_mask]
    group_column = problem.study.group_column
    relation = "duplicate" if group_column is None else f"duplicate, or share a {group_column} with,"
    if len(np.unique(problem.y[train_indices])) < 2:
        is_inferred = any(finding.code == "inferred-group" for finding in problem.table.role_findings)
        hint = f", or add --keep {group_column}" if is_inferred else ""
        raise UsageError(
            f"Nearly all training rows {relation} a row of {file_name}. Give --test a file of other rows{hint}.",
            option="test",
        )
    rows_text = formatting.format_count(int(overlap_mask.sum()), "training row")
    text = f"Excluded from this fit because they {relation} a row of {file_name}: {rows_text}."
    finding = Finding("test-overlap", "warning" if overlap_mask.mean() > _OVERLAP_WARNING_FRACTION else "info", text)
    return train_indices, [finding] if overlap_mask.any() else []


def _build_export_table(raw_table: RawTable, training_table: Table) -> Table:
    """Build a table with only the ID and target columns parsed, which suffices for a row export."""
    key_columns = [
        column
        for role in ("id", "target")
        for column in training_table.get_columns_by_role(role)
        if column.name in raw_table.cells
    ]
    columns = {
        column.name: parse_column(column.name, raw_table.cells[column.name], column.column_format)
        for column in key_columns
    }
    return Table(raw_table, columns, training_table.roles, [])
