"""The typed table: parsed columns and their roles."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow.compute as pc

from engine.runtime.resources import count_usable_cores
from engine.schema import formatting
from engine.schema.exceptions import UsageError, make_unknown_name_error
from engine.schema.findings import Finding, SuggestedFix
from engine.schema.study import ColumnRole, ColumnSummary, Study
from engine.tables.array_types import Array
from engine.tables.column import Column
from engine.tables.derivation import get_parsed_column, list_source_names
from engine.tables.derived_roles import exclude_target_sources, report_derived_columns, report_row_filter
from engine.tables.id_detection import MIN_ID_UNIQUE_FRACTION, is_id_column, is_id_of_distinct_rows, is_labeled_id
from engine.tables.parsing.findings import build_parsing_findings, report_unmatched_markers
from engine.tables.readers.sheet import RawTable
from engine.tables.task_inference import infer_task

_THREADING_ROW_THRESHOLD = 50_000
_MAX_THREADS = 8
_MAX_LINE_NUMBER_DIGITS = 12


@dataclass(frozen=True)
class Table:
    """A raw table with its parsed columns, their roles, and the findings from reading it."""

    raw_table: RawTable
    columns: dict[str, Column]
    roles: dict[str, ColumnRole]
    findings: list[Finding]  # Warnings among these are repeated on every step.
    role_findings: list[Finding] = field(default_factory=list)  # Inferred roles that every step reports.
    unfiltered: Table | None = None  # With `--where`, the table of all rows.

    @property
    def row_count(self) -> int:
        return len(self.raw_table.line_numbers)

    @property
    def filtered_count(self) -> int:
        """The number of rows that `--where` excluded."""
        return (self.unfiltered or self).row_count - self.row_count

    def list_source_names(self, names: Iterable[str | None]) -> list[str]:
        """Return `names` and the columns that they are derived from, directly or not, in table order."""
        return list_source_names(self.raw_table, names)

    def list_file_names(self, names: Iterable[str | None]) -> list[str]:
        """Return the columns of the file among `names` and their sources."""
        return [name for name in self.list_source_names(names) if name not in self.raw_table.derived_columns]

    def get_columns_by_role(self, role: ColumnRole) -> list[Column]:
        """Return the columns that have `role`, in file order."""
        return [column for name, column in self.columns.items() if self.roles[name] == role]

    def get_feature_columns(self) -> list[Column]:
        """Return the feature columns, or raise `UsageError` if there are none."""
        features = self.get_columns_by_role("feature")
        if not features:
            raise UsageError(
                "No feature columns remain: every column is the target, an ID, constant or ignored. "
                "Include one with --keep, or check --delimiter.",
                option="delimiter",
            )
        return features

    def get_categorical_column(self, name: str) -> Column:
        """Return column `name` parsed as categories whatever its type, as a target or group column is."""
        column = self.columns[name]
        return get_parsed_column(self.raw_table, name, "category") if column.is_numeric else column

    def get_default_column(self, name: str) -> Column:
        """Return column `name` with its inferred type, whatever `--kind` says."""
        return get_parsed_column(self.raw_table, name, None)

    def get_default_role(self, name: str) -> ColumnRole:
        """Return the role that column `name` has without any option."""
        return _infer_role(self.get_default_column(name), self.raw_table)

    def get_number_column(self, name: str) -> Column:
        """Return column `name` parsed as numbers, whatever its inferred type."""
        return get_parsed_column(self.raw_table, name, "number")

    def format_row_name(self, row_index: int) -> str:
        """Format the line number of the row at `row_index`, and its ID if the table has an ID column."""
        parts = [formatting.format_line_label(self.raw_table.line_numbers[row_index])]
        if id_columns := self.get_columns_by_role("id"):
            id_value = self.raw_table.cells[id_columns[0].name][row_index].as_py().strip()
            parts.append(f"#{id_value}" if id_value.isdigit() else id_value)
        return " ".join(parts)

    def find_row_index(self, name: str) -> int | None:
        """Return the index of the row whose ID, or else line number, is `name`. "line 7" is a line number."""
        for column in self.get_columns_by_role("id"):
            ids = pc.utf8_trim_whitespace(self.raw_table.cells[column.name])
            if (row_index := pc.index(ids, name.strip()).as_py()) >= 0:
                return int(row_index)
        line = name.removeprefix("line").replace(",", "").strip()
        if not line.isdecimal() or len(line) > _MAX_LINE_NUMBER_DIGITS:
            return None
        return next(iter(np.flatnonzero(self.raw_table.line_numbers == int(line)).tolist()), None)

    def describe_row_names(self) -> str:
        """Describe the names that `find_row_index` accepts."""
        id_hint = "".join(f"a value of {column.name}, or " for column in self.get_columns_by_role("id")[:1])
        return f"{id_hint}a line number from {self.raw_table.line_numbers[0]:,} to {self.raw_table.line_numbers[-1]:,}"

    @cached_property
    def column_summaries(self) -> list[ColumnSummary]:
        """Each column's name, type, role, missing count, unique count, and its task as inferred before filtering."""
        return [
            ColumnSummary(
                name,
                column.column_type,
                self.roles[name],
                int(column.missing_mask.sum()),
                column.unique_count,
                infer_task((self.unfiltered or self).columns[name]),
            )
            for name, column in self.columns.items()
        ]


def build_table(raw_table: RawTable, study: Study) -> Table:
    """Parse the columns of `raw_table` and assign their roles, inferring what `study` does not specify."""
    if raw_table.row_filter:
        return filter_table(build_table(raw_table.unfiltered_table, study), raw_table, study)
    explicit_roles = _get_explicit_roles(study)
    for name in (*explicit_roles, *study.column_types):
        if name not in raw_table.cells:
            raise make_unknown_name_error("column", name, raw_table.cells)
    source_roles, source_findings = exclude_target_sources(raw_table, study, explicit_roles)
    explicit_roles |= source_roles

    def parse_column_and_role(name: str) -> tuple[Column, ColumnRole]:
        column = get_parsed_column(raw_table, name, study.column_types.get(name))
        return column, explicit_roles.get(name) or _infer_role(column, raw_table)

    # Arrow and numpy release the GIL, so threads are faster for long columns.
    with ThreadPoolExecutor(min(count_usable_cores(), _MAX_THREADS)) as pool:
        map_columns = pool.map if len(raw_table.line_numbers) > _THREADING_ROW_THRESHOLD else map
        columns_and_roles = list(map_columns(parse_column_and_role, raw_table.cells))
    table = Table(
        raw_table,
        {column.name: column for column, _ in columns_and_roles},
        {column.name: role for column, role in columns_and_roles},
        [],
    )
    # Findings describe each column as parsed for its role. Columns that the user excluded have none.
    is_regression = study.target is not None and (study.task or infer_task(table.columns[study.target])) == "regression"
    categorical_roles = ("group",) if is_regression else ("target", "group")
    used_columns = [
        table.get_categorical_column(column.name) if role in categorical_roles else column
        for column, role in columns_and_roles
        if explicit_roles.get(column.name) not in ("ignored", "id")
        or column.name in (study.score_column, study.prediction_column)
    ]
    inferred_roles = {name: role for name, role in table.roles.items() if name not in explicit_roles}
    counter_names = [
        name
        for name, role in inferred_roles.items()
        if role == "id" and not is_labeled_id(table.columns[name], is_unnamed_index=name == raw_table.index_column)
    ]
    inferred_roles = {name: role for name, role in inferred_roles.items() if name not in counter_names}
    findings = [
        *raw_table.findings,
        *build_parsing_findings(raw_table, used_columns, table.roles, study),
        *report_unmatched_markers(table.columns.values(), study),
        *_build_role_findings(table, inferred_roles, study),
        *report_derived_columns(raw_table, table.columns),
    ]
    counter_findings = [_report_id_columns(counter_names, "being a row counter", study)] if counter_names else []
    return replace(table, findings=findings, role_findings=[*source_findings, *counter_findings])


def exclude_copied_counters(table: Table, study: Study, distinct_mask: Array) -> Table:
    """Give the ID role to the features that are IDs within `distinct_mask`, which selects one of each duplicate row."""
    features = table.get_columns_by_role("feature")
    names = [
        column.name
        for column in features
        if column.name not in study.kept_columns and is_id_of_distinct_rows(column, distinct_mask)
    ]
    if len(names) in (0, len(features)):
        return table
    finding = _report_id_columns(names, "repeated only in duplicate rows", study)
    return replace(table, roles=table.roles | dict.fromkeys(names, "id"), role_findings=[*table.role_findings, finding])


def filter_table(table: Table, raw_table: RawTable, study: Study) -> Table:
    """Return the rows of `table` that `raw_table` keeps. Types and roles stay, but a constant feature is ignored."""
    columns = {name: get_parsed_column(raw_table, name, study.column_types.get(name)) for name in table.columns}
    constant_names = [
        column.name
        for column in table.get_columns_by_role("feature")
        if column.name not in study.kept_columns and _is_constant(columns[column.name])
    ]
    return Table(
        raw_table,
        columns,
        table.roles | dict.fromkeys(constant_names, "ignored"),
        table.findings,
        [*report_row_filter(raw_table, study, constant_names), *table.role_findings],
        table,
    )


def _get_explicit_roles(study: Study) -> dict[str, ColumnRole]:
    """Return the roles that `study` assigns, by column name."""
    if study.target is not None and study.target in (
        study.group_column,
        study.time_column,
        study.score_column,
        study.prediction_column,
    ):
        raise UsageError(f"{study.target!r} is the target, so it cannot have another role too.")
    assignments: list[tuple[str | None, ColumnRole]] = [(name, "feature") for name in study.kept_columns]
    assignments += [(name, "ignored") for name in (*study.ignored_columns, study.score_column, study.prediction_column)]
    assignments += [
        (study.id_column, "id"),
        (study.group_column, "group"),
        (study.time_column, "time"),
        (study.target, "target"),
    ]
    return {name: role for name, role in assignments if name is not None}


def _is_constant(column: Column) -> bool:
    # A column with one value and missing values is not constant: missingness can predict the target.
    return bool(column.unique_count + column.missing_mask.any() <= 1)


def _infer_role(column: Column, raw_table: RawTable) -> ColumnRole:
    if _is_constant(column):
        return "ignored"
    return "id" if is_id_column(column, is_unnamed_index=column.name == raw_table.index_column) else "feature"


def _report_id_columns(names: list[str], reason: str, study: Study) -> Finding:
    fix = SuggestedFix("use as a feature", study={"keep": [*study.kept_columns, *names]}, disables_safeguard=True)
    return Finding("id-column", "info", f"Excluded as an ID, {reason}: {formatting.format_list(names)}.", names, fix)


def _build_role_findings(table: Table, inferred_roles: dict[str, ColumnRole], study: Study) -> list[Finding]:
    findings = []
    if id_columns := [name for name, role in inferred_roles.items() if role == "id"]:
        are_unique = all(
            table.columns[name].unique_count >= MIN_ID_UNIQUE_FRACTION * table.row_count for name in id_columns
        )
        reason = "with a unique value in nearly every row" if are_unique else "by its name and high cardinality"
        findings.append(_report_id_columns(id_columns, reason, study))
    if constant_columns := [name for name, role in inferred_roles.items() if role == "ignored"]:
        message = f"Excluded as constant: {formatting.format_list(constant_columns)}."
        findings.append(Finding("constant-column", "info", message, constant_columns))
    return findings
