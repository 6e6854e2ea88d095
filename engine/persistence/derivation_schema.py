"""The derived columns and the filter of a training table, applied to other files."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

import msgspec
import numpy as np

from engine.preprocessing.feature_encoder import find_frequent_codes
from engine.schema.base import FrozenStruct
from engine.tables import derivation
from engine.tables.column import Column, ColumnFormat
from engine.tables.expressions import RowExpression, parse_expression
from engine.tables.parsing.category_matching import match_training_categories
from engine.tables.parsing.type_inference import parse_column
from engine.tables.readers.sheet import RawTable
from engine.tables.table import Table


@dataclass(frozen=True)
class DerivedBatch:
    """Rows with their derived columns, and the parsed columns that the expressions read.

    `condition` is the filter. It is None if there is none, or if the rows lack a column that it needs.
    """

    raw_table: RawTable
    source_columns: dict[str, Column]
    condition: RowExpression | None = None


class DerivationSchema(FrozenStruct, frozen=True):
    """Expressions, which are validated on each use, and the training format of each column that they read."""

    definitions: list[tuple[str, str]] = msgspec.field(default=[], name="derive")  # (name, expression), in order.
    condition: str | None = msgspec.field(default=None, name="where")
    source_formats: dict[str, ColumnFormat] = msgspec.field(default={}, name="sources")

    @classmethod
    def from_table(cls, table: Table, column_names: Iterable[str | None]) -> DerivationSchema:
        """Build the schema of the filter of `table` and of the derived columns that `column_names` depend on."""
        condition = table.raw_table.row_filter and table.raw_table.row_filter.condition
        filter_inputs = condition.column_names if condition else ()
        used_names = table.list_source_names([*column_names, *filter_inputs])
        expressions = {name: item for name, item in table.raw_table.derived_columns.items() if name in used_names}
        source_names = {*filter_inputs, *(name for item in expressions.values() for name in item.column_names)}
        columns = (table.unfiltered or table).columns
        return cls(
            [(name, expression.text) for name, expression in expressions.items()],
            condition.text if condition else None,
            {name: _build_source_format(column) for name, column in columns.items() if name in source_names},
        )

    def parse_expressions(self) -> tuple[dict[str, RowExpression], RowExpression | None]:
        """Return the expressions of the derived columns and of the filter. Raise `UsageError` if one is invalid."""
        derived_names = dict(self.definitions)
        expressions = derivation.parse_derivations(
            self.definitions, [name for name in self.source_formats if name not in derived_names]
        )
        if self.condition is None:
            return expressions, None
        with derivation.name_option_in_errors("where"):
            return expressions, parse_expression(self.condition, self.source_formats, expressions)

    def find_file_names(self, column_names: Iterable[str | None]) -> set[str]:
        """Return the columns of a file that are among `column_names` or are needed to derive those."""
        expressions, _ = self.parse_expressions()
        return derivation.find_source_names(expressions, column_names) - expressions.keys()

    def derive_columns(self, raw_table: RawTable, given_names: Collection[str] = ()) -> DerivedBatch:
        """Compute each derived column whose sources `raw_table` has, except for `given_names`, whose cells it keeps."""
        expressions, condition = self.parse_expressions()
        derived_table, source_columns = replace(raw_table, column_cache={}, parent=raw_table), dict[str, Column]()

        def parse_sources(expression: RowExpression) -> bool:
            if has_sources := derived_table.cells.keys() >= set(expression.column_names):
                for name in expression.column_names:
                    if name not in source_columns:
                        source_columns[name] = _parse_source_column(derived_table, name, self.source_formats[name])
            return has_sources

        for name, expression in expressions.items():
            if name not in given_names and parse_sources(expression):
                with derivation.name_option_in_errors("derive", name):
                    derived_table = derivation.append_derived_column(derived_table, name, expression, source_columns)
        return DerivedBatch(
            derived_table, source_columns, condition if condition and parse_sources(condition) else None
        )


def _build_source_format(column: Column) -> ColumnFormat:
    """Return the format of `column` without its rare categories, which a model file must not reveal."""
    if column.column_type != "category" or not column.column_format.categories:
        return column.column_format
    if not column.column_format.merge_variants:
        return column.column_format.replace(categories=())
    frequent_codes = find_frequent_codes(column, np.arange(len(column.values)))
    return column.column_format.replace(categories=tuple(column.categories[code] for code in frequent_codes))


def _parse_source_column(raw_table: RawTable, name: str, column_format: ColumnFormat) -> Column:
    """Parse column `name`. Variants match training categories but not each other, which would depend on the batch."""
    column = parse_column(
        name, raw_table.cells[name], column_format.replace(merge_variants=False), raw_table.get_column_hints(name)
    )
    if column_format.column_type != "category" or not column_format.merge_variants:
        return column
    matches = match_training_categories(column.categories, column_format.categories, is_boolean=False)
    return replace(column, categories=tuple(matches.get(category, category) for category in column.categories))
