"""Selects the example rows that illustrate a group of errors."""

from collections.abc import Callable, Sequence

from engine.problem.problem import Problem
from engine.schema.steps.errors import ErrorExample
from engine.tables.array_types import Array

_MAX_EXAMPLES = 12
_MAX_EXAMPLE_CELLS = 6
_MAX_EXAMPLE_LENGTH = 200


def select_examples(
    problem: Problem,
    row_indices: Array,
    ranked_indices: Array,
    describe_prediction: Callable[[int], tuple[str, str, float | None]],
    leading_columns: Sequence[str],
) -> list[ErrorExample]:
    """Return the first rows of `ranked_indices`, which index `row_indices`, without duplicates.

    `describe_prediction` maps such an index to the actual value, the predicted value and the confidence.
    An example's content has a text column first, then `leading_columns`.
    """
    table = problem.table
    features = table.get_columns_by_role("feature")
    text_columns = [column.name for column in features if column.column_type == "text"][:1]
    column_names = list(
        dict.fromkeys([*text_columns, *leading_columns, *(column.name for column in features[:_MAX_EXAMPLE_CELLS])])
    )
    examples: dict[int, ErrorExample] = {}
    for index in ranked_indices:
        row = int(row_indices[index])
        cells = {
            name: table.raw_table.cells[name][row].as_py().strip() or "missing"
            for name in column_names[:_MAX_EXAMPLE_CELLS]
        }
        content = " · ".join(cell if name in text_columns else f"{name} {cell}" for name, cell in cells.items())
        example = ErrorExample(table.format_row_name(row), *describe_prediction(index), content[:_MAX_EXAMPLE_LENGTH])
        examples.setdefault(int(problem.duplicate_ids[row]), example)
        if len(examples) == _MAX_EXAMPLES:
            break
    return list(examples.values())
