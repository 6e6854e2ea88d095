"""SQL expressions over one row, evaluated by DuckDB. A row always gives the same value, whatever the other rows are."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pyarrow as pa

from engine.schema import formatting
from engine.schema.exceptions import UsageError, make_unknown_name_error
from engine.tables import sql_syntax
from engine.tables.array_types import Array
from engine.tables.column import Column, ColumnFormat
from engine.tables.parsing.category_matching import is_boolean_pair, normalize_category
from engine.tables.parsing.strings import to_numpy_mask
from engine.tables.sql_evaluation import SqlType, convert_to_sql_type, iter_sql_batches

MAX_RESULT_BYTES = 256 * 2**20  # In addition to the size of the inputs.

_MAX_PROBED_ROWS = 2048


class ExpressionError(UsageError):
    """The expression `text` is invalid, or cannot be evaluated, because of `reason`."""

    def __init__(self, text: str, reason: str) -> None:
        self.text, self.reason = text, f"{reason.rstrip('.')}."
        super().__init__(f"Invalid expression {formatting.truncate_text(text, 60)!r}: {self.reason}")


@dataclass(frozen=True)
class RowExpression:
    """A validated expression and the columns that it reads. Create it with `parse_expression`.

    `sql` is the rewritten `text`, which is NULL for a row on which it fails. `growth_factor` bounds a value's size.
    """

    text: str
    column_names: tuple[str, ...]
    sql: str
    growth_factor: float

    def evaluate(self, columns: Mapping[str, Column], row_count: int) -> pa.Array:
        """Return the value for each of the `row_count` rows of `columns`."""
        return self._run_query(self.sql, columns, np.arange(row_count))

    def evaluate_condition(self, columns: Mapping[str, Column], row_count: int) -> tuple[Array, Array]:
        """Return masks of the rows for which the expression is true, and of those for which it is NULL."""
        values = self.evaluate(columns, row_count)
        if not pa.types.is_boolean(values.type):
            raise ExpressionError(self.text, "it must be true or false for each row, such as amount > 1000")
        return to_numpy_mask(values), to_numpy_mask(values.is_null())

    def validate_on_sample(self, columns: Mapping[str, Column], row_count: int) -> None:
        """Raise `UsageError` if the expression has no value in a sample of the rows because it fails on them."""
        row_indices = np.arange(0, row_count, 1 + row_count // _MAX_PROBED_ROWS)
        if self._run_query(self.sql, columns, row_indices).null_count == len(row_indices):
            self._run_query(self.text, columns, row_indices)

    def _run_query(self, sql: str, columns: Mapping[str, Column], row_indices: Array) -> pa.Array:
        chunks, byte_count = [], 0
        with _translate_errors(self.text):
            inputs = {name: _convert_column(columns[name], row_indices) for name in self.column_names}
            max_byte_count = MAX_RESULT_BYTES + sum(values.nbytes for values in inputs.values())
            for chunk in iter_sql_batches(sql, inputs, len(row_indices)):
                chunks.append(chunk)
                if (byte_count := byte_count + chunk.nbytes) > max_byte_count:
                    raise ExpressionError(self.text, f"its values exceed {formatting.format_bytes(max_byte_count)}")
            return pa.concat_arrays(chunks)


def parse_expression(
    text: str, column_names: Collection[str], derived_columns: Mapping[str, RowExpression] = {}
) -> RowExpression:
    """Validate `text` as an expression over one row with `column_names`, or raise `UsageError`.

    `derived_columns` has the expressions of those columns that are derived, since the growth of values compounds.
    """
    with _translate_errors(text):
        root = _parse_syntax_tree(text)
        references = sql_syntax.list_column_references(root)
        names = {reference: _resolve_column_name(text, reference, column_names) for reference in references}
        used_names = tuple(dict.fromkeys(names.values()))
        if len({name.lower() for name in used_names}) < len(used_names):
            raise ExpressionError(text, "it uses columns whose names differ only in case")
        growth_factors = {
            reference: max(derived_columns[name].growth_factor, 1) if name in derived_columns else 1
            for reference, name in names.items()
        }
        growth_factor = sql_syntax.compute_growth_factor(root, growth_factors)
        return RowExpression(text, used_names, _build_sql(text, tuple(names.items())), growth_factor)


def get_sql_type(column_format: ColumnFormat) -> SqlType:
    """Return the type that a column with `column_format` has in an expression."""
    if column_format.column_type == "boolean" and is_boolean_pair(column_format.categories):
        return "indicator" if normalize_category(column_format.categories[0]).isdecimal() else "boolean"
    if column_format.column_type in ("number", "date"):
        return column_format.column_type
    return "text"


# A saved model parses its expressions again for each batch.
_parse_syntax_tree = lru_cache(256)(sql_syntax.parse_syntax_tree)


@lru_cache(256)
def _build_sql(text: str, name_by_reference: tuple[tuple[str, str], ...]) -> str:
    return f"TRY({sql_syntax.build_sql(_parse_syntax_tree(text), dict(name_by_reference))})"


@contextmanager
def _translate_errors(text: str) -> Iterator[None]:
    """Report the errors of the parser and of DuckDB as errors in the expression `text`."""
    import duckdb

    try:
        yield
    except RecursionError:
        raise ExpressionError(text, "it is nested too deeply") from None
    except (sql_syntax.ExpressionSyntaxError, duckdb.Error, pa.ArrowException, OSError) as error:
        reason = str(error).partition("\n")[0]  # A batch reader raises DuckDB's errors as Arrow's.
        if reason.startswith("INTERRUPT Error"):
            reason = "its evaluation timed out"
        raise ExpressionError(text, reason.removeprefix("Binder Error: ").removeprefix("Conversion Error: ")) from None


def _resolve_column_name(text: str, name: str, column_names: Collection[str]) -> str:
    """Return the element of `column_names` that equals `name`, or else equals it ignoring case, as in SQL."""
    if name in column_names:
        return name
    for column_name in column_names:
        if column_name.lower() == name.lower():
            return column_name
    error = make_unknown_name_error("column", name, column_names)
    raise ExpressionError(text, f"""{error} Write text as 'text', and a column as "my column\"""")


def _convert_column(column: Column, row_indices: Array) -> pa.Array:
    values = pa.array(column.values[row_indices], mask=column.missing_mask[row_indices])
    if not column.is_numeric:
        values = pa.array(column.categories, pa.large_string()).take(values)
    return convert_to_sql_type(values, get_sql_type(column.column_format))
