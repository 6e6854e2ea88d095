"""Detects where a table starts: its title rows, header rows and annotation rows, each of which is optional."""

import itertools
import re
import statistics
from dataclasses import dataclass

from engine.schema.study import Study
from engine.tables.parsing.strings import NUMERIC_MISSING_MARKERS, is_number_or_date
from engine.tables.readers.row_batch import RowBatch

_MAX_COMPARED_ROWS = 300
_MAX_COMPARED_COLUMNS = 60
_MAX_TITLE_ROWS = 100
_MAX_ANNOTATION_ROWS = 3
_MIN_ANNOTATED_ROWS = 8
_UNIT_PATTERN = re.compile(
    r"[(\[].*[)\]]|[%‰$€£°]\w?|[kcmµn]?[gmls]|[\w°µ]{1,4}/[\w²³]{1,4}|m[²³23]|units?|years?|months?|days?|hours?|"
    r"min|sec|h|usd|eur|gbp|pcs|count|text|string|int(eger)?|float|number|numeric|date|:?-+:?|"
    r"continuous|discrete|time|[cd]",
    re.IGNORECASE,
)
_ROLE_PATTERN = re.compile(r"class|meta|ignore|weight|[cmiw]|continuous|discrete|string")  # As Orange writes them.
_YEAR_PATTERN = re.compile(r"(19|20)\d\d")
_SEPARATOR_LINE_PATTERN = re.compile(r"[-=:+| ]*[-=]{3}[-=:+| ]*")


@dataclass(frozen=True)
class TableStart:
    """The row indices at which a table and its data start.

    Rows before `first_row_index` are titles. The header has `level_count` rows from that index, and any further rows
    before `data_row_index` hold units, types or descriptions.
    """

    first_row_index: int
    level_count: int
    data_row_index: int
    is_confident: bool = True


def detect_table_start(batch: RowBatch, study: Study, *, joins_levels: bool) -> TableStart:
    """Locate the header and the first data row in `batch`, respecting the --skip and --header options of `study`."""
    rows = batch.get_stripped_rows(0, _MAX_COMPARED_ROWS, _MAX_COMPARED_COLUMNS)
    first_row_index = 0 if study.skipped_line_count is not None else _count_title_rows(rows, batch)
    header_score = _compute_header_score(rows[first_row_index], rows[first_row_index + 1 :])
    if (
        first_row_index
        and header_score < 0
        and study.header is None
        and _compute_header_score(rows[first_row_index - 1], rows[first_row_index:]) > 3
    ):
        first_row_index, header_score = first_row_index - 1, 1  # A header that leaves most columns unnamed.
    if study.header == "no" or (study.header is None and header_score < 0):
        first_row_index = next(
            (
                row_index
                for row_index in range(first_row_index)
                if not _is_title_row(rows[row_index], rows[first_row_index:])
            ),
            first_row_index,
        )
        return TableStart(first_row_index, 0, first_row_index)

    def is_upper_level(index: int) -> bool:
        return (
            joins_levels
            and 0 <= index < len(rows) - 2
            and not _precedes_blank_line(batch, index, rows[index])
            and _is_upper_level(rows[index], rows[index + 1], rows[index + 2 :])
        )

    header_end = first_row_index + 1
    while is_upper_level(header_end - 1):
        header_end += 1
    while is_upper_level(first_row_index - 1):
        first_row_index -= 1
    data_row_index = header_end
    while (
        study.skipped_line_count is None
        and data_row_index < min(header_end + _MAX_ANNOTATION_ROWS, len(rows) - 1)
        and _is_annotation_row(rows[data_row_index], rows[data_row_index + 1 :], data_row_index > header_end)
    ):
        data_row_index += 1
    is_confident = header_score > 0 or study.header is not None
    return TableStart(first_row_index, header_end - first_row_index, data_row_index, is_confident)


def join_header_levels(levels: list[list[str]]) -> list[str]:
    """Return each column's name: its distinct labels in `levels`, from the top down, joined by spaces.

    An empty cell of an upper level continues the label on its left, unless the name below that label is empty.
    """
    names = [[cell] for cell in levels[-1]]
    for level in reversed(levels[:-1]):
        label = ""
        for cell, parts in zip(level, names, strict=True):
            has_lower_label = any(parts)
            parts.insert(0, cell or (label if has_lower_label else ""))
            label = parts[0] if has_lower_label else ""
    return [" ".join(" ".join(dict.fromkeys(parts)).split()) for parts in names]


def _is_upper_level(row: list[str], next_row: list[str], later_rows: list[list[str]]) -> bool:
    """Return whether `row` holds labels that span several of the column names in `next_row`."""
    labels, names = [cell for cell in row if cell], [cell for cell in next_row if cell]
    if row[0] and len(set(labels)) == 1:  # A title.
        return False
    pairs = list(zip(row, next_row, strict=True))
    # A workbook's merged label is repeated in each of its cells, and text exports leave all but the first empty.
    has_repeated_label = any(
        left[0] and left[0] == right[0] and left != right for left, right in itertools.pairwise(pairs)
    )
    joined_names = [name for name in join_header_levels([row, next_row]) if name]
    completes_names = (
        any(name and not label for label, name in pairs)
        and len(set(names)) < len(set(joined_names)) == len(joined_names)
        and all(_YEAR_PATTERN.fullmatch(label) or not is_number_or_date(label) for label in labels)
    )
    if not (has_repeated_label or completes_names):
        return False
    # Years are names too if another label continues from `row` into `next_row`, or has nothing below it.
    if has_repeated_label and any(label and name in (label, "") for label, name in pairs):
        next_row = ["year name" if _YEAR_PATTERN.fullmatch(cell) else cell for cell in next_row]
    return _is_header_row(next_row, later_rows)


def _is_annotation_row(row: list[str], later_rows: list[list[str]], follows_annotation: bool) -> bool:
    """Return whether `row`, which is below the header, describes the columns: units, types, roles or questions."""
    if _is_units_row(row, later_rows):
        return True
    cells = list(filter(None, row))
    cell_scores = _score_header_cells(row, later_rows)
    if len(later_rows) < _MIN_ANNOTATED_ROWS or min(cell_scores) < 0:
        return False
    if all(_ROLE_PATTERN.fullmatch(cell) and (follows_annotation or len(cell) > 1) for cell in cells):
        return True
    # Every column must have a description, and one word repeated in the numeric columns could mean missing.
    numeric_column_cells = [cell for cell, score in zip(row, cell_scores, strict=True) if score == 3]
    return (
        len(cells) >= sum(map(any, zip(*later_rows, strict=True)))
        and len(set(numeric_column_cells)) == len(numeric_column_cells) > 0
        and all(any(map(str.isalpha, cell)) for cell in numeric_column_cells)
        and sum(score > 0 for score in cell_scores) > max(2, len(cells) / 2)
    )


def _precedes_blank_line(batch: RowBatch, row_index: int, row: list[str]) -> bool:
    return bool(batch.line_numbers[row_index + 1] - batch.line_numbers[row_index] > 1 + "".join(row).count("\n"))


def _count_title_rows(rows: list[list[str]], batch: RowBatch) -> int:
    """Return the index of the first row about as dense as the data, unless a more likely header follows it."""
    median_cell_count = statistics.median_low(_count_non_empty_cells(row) for row in rows[len(rows) // 2 :])
    for row_index, row in enumerate(rows[: min(_MAX_TITLE_ROWS, len(rows) - 1)]):
        non_empty_count = _count_non_empty_cells(row) + (not row[0] and all(row[1:]))  # An index column has no name.
        if (
            2 * non_empty_count <= median_cell_count
            or non_empty_count < min(median_cell_count, 2)
            or _is_comment_row(row, rows[row_index + 1 :])
        ):
            continue
        next_row, later_rows = rows[row_index + 1], rows[row_index + 2 :]
        is_next_row_denser = _compute_density_score(next_row) > _compute_density_score(row)
        precedes_blank_line = _precedes_blank_line(batch, row_index, row)
        if not (
            is_next_row_denser or precedes_blank_line or non_empty_count < median_cell_count or row[0].endswith(":")
        ):
            return row_index
        # Export metadata may span several rows of key-value pairs.
        lookahead_indices = (
            range(row_index + 1, min(row_index + 20, len(rows) - 2)) if non_empty_count == 2 else [row_index + 1]
        )
        candidate_index = next(
            (index for index in lookahead_indices if _count_non_empty_cells(rows[index]) > 2), row_index + 1
        )
        if not later_rows or not _is_header_row(rows[candidate_index], rows[candidate_index + 1 :]):
            return row_index
    return 0


def _count_non_empty_cells(row: list[str]) -> int:
    return sum(map(bool, row))


def _compute_density_score(row: list[str]) -> int:
    """Return the number of non-empty cells in `row` plus the number of unique ones."""
    return _count_non_empty_cells(row) + len(set(row) - {""})


def _is_comment_row(row: list[str], later_rows: list[list[str]]) -> bool:
    """Return whether `row` is a comment. The last line that starts with # is the header if no other header follows."""
    return row[0].startswith("# ") and (
        later_rows[0][0].startswith("#") or _is_header_row(later_rows[0], later_rows[1:])
    )


def _is_title_row(row: list[str], later_rows: list[list[str]]) -> bool:
    return row[0].startswith("#") or (_count_non_empty_cells(row) == 1 and _compute_header_score(row, later_rows) >= 0)


def _is_header_row(row: list[str], later_rows: list[list[str]]) -> bool:
    cell_scores = _score_header_cells(row, later_rows)
    return min(cell_scores) >= 0 and sum(cell_scores) > 1 and not _is_units_row(row, later_rows)


def _is_units_row(row: list[str], later_rows: list[list[str]]) -> bool:
    """Return whether `row` holds units of measurement or is a separator line."""
    cells = [cell for cell in row if cell]
    if all(cell == "-" or _SEPARATOR_LINE_PATTERN.fullmatch(cell) for cell in cells):
        return True
    cell_scores = _score_header_cells(row, later_rows)
    unit_cells = [cell for cell in cells if _UNIT_PATTERN.fullmatch(cell)]
    return min(cell_scores) >= 0 and max(cell_scores) == 3 and 2 * len(unit_cells) > len(cells)


def _compute_header_score(row: list[str], later_rows: list[list[str]]) -> int:
    """Return a score that is positive if `row` resembles a header, and negative if it resembles `later_rows`."""
    different_rows = [other_row for other_row in later_rows if other_row != row]
    if (
        len(later_rows) > len(different_rows) > len(later_rows) / 2
        and max(_score_header_cells(row, different_rows)) == 3
    ):
        later_rows = different_rows  # Concatenated files repeat their header.
    cell_scores = _score_header_cells(row, later_rows)
    sequence_shape = _get_sequence_shape(row)
    if sequence_shape and list(map(_get_sequence_shape, later_rows)).count(sequence_shape) <= len(later_rows) / 20:
        numeric_cell_scores = [score for cell, score in zip(row, cell_scores, strict=True) if is_number_or_date(cell)]
        if len(numeric_cell_scores) > 2 or max(cell_scores) > 0:
            sequence_score = 1
        elif any(map(_YEAR_PATTERN.fullmatch, row)):
            sequence_score = 0
        else:
            sequence_score = -1
        return sum(cell_scores) - sum(numeric_cell_scores) + sequence_score
    return sum(cell_scores)


def _get_sequence_shape(row: list[str]) -> tuple[bool, bool] | None:
    """Return (is rising, is evenly spaced) if the numbers in `row` could be column indices, years or wavelengths."""
    numbers = [float(cell.replace(",", ".")) for cell in row if re.fullmatch(r"-?\d{1,9}([.,]\d+)?", cell)]
    steps = [current - previous for previous, current in itertools.pairwise(numbers)]
    if not steps or min(steps) <= 0 <= max(steps):
        return None
    is_even = sum(abs(step / steps[0] - 1) > 0.1 for step in steps) <= len(steps) // 10
    if set(steps) in ({1}, {-1}) and all(map(str.isdigit, filter(is_number_or_date, row))):
        is_index = steps[0] == 1 and numbers[0] in (0, 1)
        min_step_count = 1 if is_index or _YEAR_PATTERN.fullmatch(f"{numbers[0]:.0f}") else 7
    else:
        min_step_count = 4 if len(set(steps)) == 1 else 7
    return (steps[0] > 0, is_even) if len(steps) >= min_step_count else None


def _score_header_cells(row: list[str], later_rows: list[list[str]]) -> list[int]:
    """Return the header score of each cell of `row` against its column in `later_rows`."""
    if not later_rows:
        return [-is_number_or_date(cell) for cell in row]
    return [_score_header_cell(cell, column) for cell, column in zip(row, zip(*later_rows, strict=True), strict=True)]


def _score_header_cell(cell: str, column: tuple[str, ...]) -> int:
    """Return a score from -2 (`cell` is a value of `column`) to 3 (`cell` is text above a numeric column)."""
    non_missing_cells = [value for value in column if value not in NUMERIC_MISSING_MARKERS]
    if not cell or not non_missing_cells:
        return 0
    sample = non_missing_cells[-30:]
    if sum(map(is_number_or_date, sample)) >= 0.75 * len(sample):
        return -1 if is_number_or_date(cell) or cell in NUMERIC_MISSING_MARKERS or column.count(cell) > 2 else 3
    if cell in non_missing_cells:
        return -2
    if any(map(str.isdigit, cell)) and _mask_digits(cell) in map(_mask_digits, sample):
        return -1
    all_contain_digits = len(sample) > 1 and all(any(map(str.isdigit, value)) for value in sample)
    return int(all_contain_digits or len(set(non_missing_cells)) <= len(non_missing_cells) / 2)


def _mask_digits(cell: str) -> str:
    """Replace each run of digits in `cell` with 0, so that cells of the same pattern compare equal."""
    return re.sub(r"\d+", "0", cell)
