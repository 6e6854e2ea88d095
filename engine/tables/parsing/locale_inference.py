"""Infers a file's decimal separator and date order, which resolve ambiguities in single columns."""

import re
from dataclasses import dataclass
from itertools import islice
from typing import Literal

import pyarrow as pa

from engine.schema.study import DateOrder, DecimalSeparator, Study
from engine.tables.parsing.codes import are_option_lists
from engine.tables.parsing.dates import parse_dates
from engine.tables.parsing.numbers import parse_numbers
from engine.tables.parsing.strings import match_regex, normalize_cells

# The type that a file format declares for a column. Dates and times need none, since their ISO form is unambiguous.
SourceType = Literal["number", "category", "string"]

_MAX_SAMPLE_ROWS = 1000
_MAX_SAMPLE_COLUMNS = 100
# A row export adds these columns with a decimal point, whatever the other columns use.
_EXPORTED_NAME_PATTERN = re.compile(r"p_|anomaly_score")


@dataclass(frozen=True)
class LocaleHints:
    """The user's parsing options, and the conventions inferred from all columns of the file."""

    decimal: DecimalSeparator | None = None
    date_order: DateOrder | None = None
    missing_markers: tuple[str, ...] | None = None
    merge_variants: bool | None = None
    inferred_decimal: DecimalSeparator | None = None
    inferred_date_order: DateOrder | None = None
    is_semicolon_delimited: bool = False  # Spreadsheets write semicolons in decimal-comma locales.
    source_type: SourceType | None = None  # Set per column by `RawTable.get_column_hints`.

    def to_read_options(self) -> dict[str, str]:
        """Return the known decimal separator and date order by option name, preferring the user's values."""
        conventions = {
            "decimal": self.decimal or self.inferred_decimal,
            "dates": self.date_order or self.inferred_date_order,
        }
        return {option: value for option, value in conventions.items() if value}


def infer_locale_hints(columns: dict[str, pa.Array], read_options: dict[str, str], study: Study) -> LocaleHints:
    """Infer conventions from a sample of `columns`, and combine them with the options of `study`."""
    samples = {name: column[:_MAX_SAMPLE_ROWS] for name, column in islice(columns.items(), _MAX_SAMPLE_COLUMNS)}
    informative_samples = [
        sample
        for name, sample in samples.items()
        if not _EXPORTED_NAME_PATTERN.match(name) and not are_option_lists(sample, has_decimal_point=False)
    ]
    cells = normalize_cells(pa.concat_arrays(informative_samples or list(samples.values())))
    decimal_cells = cells.filter(match_regex(cells, r"^\D{0,5}\d[\d ]*[.,][\d.,]+\D{0,5}$"))
    date_cells = cells.filter(match_regex(cells, r"^\d\d?[-/.]\d\d?[-/.]\d\d"))
    if "form" in read_options:  # The Parquet, JSON and workbook readers format numbers with a point.
        decimal: DecimalSeparator | None = "point"
    else:
        parsed = parse_numbers(decimal_cells)
        # A few cells such as 1,2 in a list of codes must not make every 1.234 parse as 1234.
        decimal = "comma" if parsed.is_alternative_dominant() and parsed.alternative_only_mask.mean() > 0.1 else None
        decimal = decimal or ("point" if parsed.primary_only_mask.any() else None)
    day_first = parse_dates(date_cells)[0].is_alternative_dominant() if len(date_cells) else None
    date_order: DateOrder | None = None
    if day_first is not None:
        date_order = "day-first" if day_first else "month-first"
    return LocaleHints(
        study.decimal,
        study.date_order,
        tuple(study.missing_markers) or None,
        None if study.variant_handling is None else study.variant_handling == "merge",
        decimal,
        date_order,
        read_options.get("delimiter") == "semicolon",
    )
