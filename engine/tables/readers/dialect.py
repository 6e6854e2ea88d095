"""CSV dialects: splitting a line into cells, and detecting a file's delimiter."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from engine.schema.exceptions import UsageError
from engine.tables.parsing.strings import is_number_or_date

# In order of preference: text often contains commas and spaces, and rarely tabs.
DELIMITERS = {"tab": "\t", "semicolon": ";", "pipe": "|", "comma": ",", "space": " ", "spaces": "\t", "none": "\x1f"}

_MAX_SAMPLE_LINES = 200
_MAX_SAMPLE_CHARACTERS = 100_000
_TOKEN_PATTERN = re.compile(r'"(?:[^"]|"")*+"(?![^ \t])|[^ \t]+')


@dataclass(frozen=True)
class Dialect:
    """A delimiter (a key of `DELIMITERS`, or the character itself) and whether cells may be quoted."""

    name: str
    quoted: bool = True

    @classmethod
    def from_delimiter(cls, delimiter: str, quoted: bool) -> Dialect:
        """Build the dialect for `delimiter`, which is a name or one ASCII character."""
        name = {",": "comma", ";": "semicolon", "|": "pipe", " ": "space", "\t": "tab", "\\t": "tab"}.get(delimiter)
        name = name or delimiter
        if name not in DELIMITERS and (len(name) != 1 or not name.isascii() or name in '"\r\n\0'):
            raise UsageError(
                f"--delimiter must be one ASCII character or one of {', '.join(DELIMITERS)}; got {delimiter!r}."
            )
        return cls(name, quoted)

    @property
    def delimiter(self) -> str:
        return DELIMITERS.get(self.name, self.name)

    def normalize_whitespace(self, text: str) -> str:
        """Replace runs of spaces with tabs in the "spaces" dialect, so that every delimiter is one character."""
        if self.name != "spaces":
            return text
        return "\n".join(
            "\t".join(_TOKEN_PATTERN.findall(line) if '"' in line else line.split()) for line in text.split("\n")
        )

    @property
    def strict_cell_pattern(self) -> str:
        """Regex for a single-line cell as a CSV writer produces it."""
        return f'(?:"(?:[^"\\n]|"")*"|[^"\\n\\x{ord(self.delimiter):02x}]*)'

    def split_row(self, text: str, start: int) -> tuple[list[str], int, bool]:
        """Return the cells of the row at offset `start`, the next row's offset, and whether it has a stray quote."""
        end = text.index("\n", start)
        if not self.quoted or text.find('"', start, end) < 0:
            return text[start:end].split(self.delimiter), end + 1, False
        cells, has_stray_quote = [], False
        for match in self._cell_pattern.finditer(text, start):
            quoted_text, unquoted_text, terminator = match.groups()
            cells.append(unquoted_text if quoted_text is None else quoted_text.replace('""', '"'))
            has_stray_quote = has_stray_quote or (quoted_text is None and '"' in unquoted_text)
            if terminator == "\n":
                break
        return cells, match.end(), has_stray_quote

    def split_leniently(self, line: str, column_count: int) -> list[str] | None:
        """Split `line` into `column_count` cells, allowing non-standard quoting. Return None if that is impossible."""
        for pattern in self._lenient_cell_patterns:
            cells = [
                quoted_text or unquoted_text for quoted_text, unquoted_text in pattern.findall(line + self.delimiter)
            ]
            if len(cells) == column_count:
                return cells
        return cells if len(cells := line.split(self.delimiter)) == column_count else None

    @cached_property
    def _cell_pattern(self) -> re.Pattern[str]:
        delimiter, padding = re.escape(self.delimiter), "" if self.delimiter == " " else " *"
        return re.compile(f'(?:{padding}"((?:[^"]++|"")*+)"{padding}|([^{delimiter}\n]*+))([{delimiter}\n])')

    @cached_property
    def _lenient_cell_patterns(self) -> list[re.Pattern[str]]:
        delimiter = re.escape(self.delimiter)
        return [re.compile(f"(?: *{quote}(.{{0,9999}}?){quote} *|([^{delimiter}]*+)){delimiter}") for quote in "\"'"]


def parse_sample_rows(text: str, dialect: Dialect) -> list[list[str]]:
    """Parse the first lines of `text`, omitting blank rows, and comment rows unless there are no others."""
    end = 0
    for line_count in range(_MAX_SAMPLE_LINES):
        if end == len(text) or (line_count >= 10 and end > _MAX_SAMPLE_CHARACTERS):
            break
        end = text.index("\n", end) + 1
    if dialect.name == "spaces":
        text = dialect.normalize_whitespace(text[:end])
        end = len(text)
    rows, offset = [], 0
    while offset < end:
        cells, offset, _ = dialect.split_row(text, offset)
        if len(cells) > 1 or cells[0].strip():
            rows.append(cells)
    return [row for row in rows if not row[0].startswith("# ")] or rows


def infer_column_count(rows: list[list[str]]) -> int:
    """Return the modal cell count of `rows`, or the header's count if rows omit their trailing cells."""
    cell_counts = [len(row) for row in rows]
    if len(cell_counts) < 3:
        return max(cell_counts, default=1)
    modal_count = _compute_modal_cell_count(rows)
    return max(cell_counts[: cell_counts.index(modal_count) + 1])


def detect_dialect(text: str, quoted: bool) -> Dialect:
    """Return the dialect that gives the most rows an equal cell count. Ties go to the one that keeps numbers intact."""
    single_column_dialect = Dialect("none", quoted)
    lines = parse_sample_rows(text, single_column_dialect)
    if not lines:
        return single_column_dialect
    if all(is_number_or_date(cell) for (cell, *_) in lines[1:]) and not any(
        delimiter in lines[0][0] for delimiter in ",;|\t "
    ):
        return single_column_dialect  # Such as one column of decimal commas.
    scores, tab_counts = {}, {line.count("\t") for (line, *_) in lines[len(lines) // 2 :]}
    for dialect in (Dialect(name, quoted) for name in DELIMITERS if name != "none"):
        rows = parse_sample_rows(text, dialect)
        last_half = rows[len(rows) // 2 :]
        if not any(2 * sum(len(row) > 1 for row in subset) > len(subset) for subset in (rows, last_half)):
            continue
        modal_count = _compute_modal_cell_count(rows)
        modal_fraction = sum(len(row) == modal_count for row in rows) / len(rows)
        cells = [cell for row in last_half[:20] for cell in row[:50] if cell.strip()] or [""]
        numeric_fraction = sum(map(is_number_or_date, cells)) / len(cells)
        broken_fraction = sum(cell.count('"') % 2 or cell.startswith((",", ";", "|")) for cell in cells) / len(cells)
        if dialect.name.startswith("space") and not (
            modal_fraction == 1 or (modal_fraction > 0.7 and numeric_fraction > 0.2)
        ):
            continue
        if dialect.name == "spaces" and len(tab_counts) == 1 and max(tab_counts) >= modal_count - 1:
            continue  # Tabs alone delimit the rows; spaces would match only the words of a title.
        if dialect.name == "spaces" and any("\t" in cell for row in rows for cell in row):
            continue  # A quoted cell spans several lines, which never occurs in aligned columns.
        # Padding and words also split evenly at spaces, so a space delimiter must score strictly higher.
        penalty = 0.001 if dialect.name.startswith("space") and numeric_fraction < 0.5 else 0
        scores[dialect] = (modal_fraction - broken_fraction - penalty, numeric_fraction)
    return max(scores, key=scores.__getitem__, default=single_column_dialect)


def _compute_modal_cell_count(rows: list[list[str]]) -> int:
    """Return the most frequent cell count among rows with several cells, or 1 if there are none."""
    frequencies = Counter(len(row) for row in rows if len(row) > 1)
    return frequencies.most_common(1)[0][0] if frequencies else 1
