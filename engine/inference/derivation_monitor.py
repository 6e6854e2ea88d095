"""Tracks how the input rows of a prediction fare under the model's derived columns and filter."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow.compute as pc

from engine.persistence.derivation_schema import DerivedBatch
from engine.persistence.input_schema import InputSchema
from engine.schema import formatting
from engine.schema.findings import Finding
from engine.tables.array_types import Array
from engine.tables.parsing.strings import to_numpy_mask

_MAX_CONDITION_LENGTH = 60


class DerivationMonitor:
    """Counts the rows outside the filter and the unparsable cells of source columns, batch by batch."""

    def __init__(self, schema: InputSchema) -> None:
        derivation = schema.derivation
        self._condition_text = formatting.truncate_text(derivation.condition or "", _MAX_CONDITION_LENGTH)
        self._target = schema.target or ""
        self._filter_reads_target = False
        if derivation.condition and (condition := derivation.parse_expressions()[1]):
            filter_sources = derivation.find_file_names(condition.column_names)
            self._filter_reads_target = bool(filter_sources & derivation.find_file_names([schema.target]))
        self._unparsable_counts = Counter[str]()
        self.filtered_count: int | None = None  # None until the filter has been evaluated.

    def add_batch(self, batch: DerivedBatch) -> Array:
        """Add `batch`, and return a mask of its rows that are outside the filter."""
        for name, column in batch.source_columns.items():
            if unparsable_count := column.unparsable_count:
                self._unparsable_counts[name] += unparsable_count
        row_count = len(batch.raw_table.line_numbers)
        if batch.condition is None or (unchecked_mask := self._find_unchecked_rows(batch)).all():
            return np.zeros(row_count, bool)
        outside_mask: Array = ~batch.condition.evaluate_condition(batch.source_columns, row_count)[0] & ~unchecked_mask
        self.filtered_count = (self.filtered_count or 0) + int(outside_mask.sum())
        return outside_mask

    def build_findings(self, row_count: int, feature_names: list[str]) -> Iterator[Finding]:
        """Yield findings about the `row_count` rows. Drift findings cover the unparsable cells of `feature_names`."""
        if self.filtered_count:
            rows_text = f"{self.filtered_count:,} of {formatting.format_count(row_count, 'row')}"
            text = (
                f"Outside the filter {self._condition_text}: {rows_text}. "
                "The model was trained on no such row. Each gets a prediction, but none is scored."
            )
            yield Finding("outside-filter", "warning", text)
        elif self._condition_text and self.filtered_count is None:
            text = f"The model was trained where {self._condition_text}. These rows lack a value to check that."
            yield Finding("filter-unchecked", "info", text)
        elif self._condition_text:
            yield Finding("inside-filter", "info", f"No row is outside the filter {self._condition_text}.")
        if counts := {name: count for name, count in self._unparsable_counts.items() if name not in feature_names}:
            parts = [f"{name} in {formatting.format_count(count, 'row')}" for name, count in counts.items()]
            text = f"Not in the training format, so NULL in expressions: {formatting.format_list(parts, 6)}."
            yield Finding("unreadable-value", "warning", text, list(counts))

    def _find_unchecked_rows(self, batch: DerivedBatch) -> Array:
        """Return a mask of the unlabeled rows of `batch` if the filter depends on the target, and else of no row."""
        cells = batch.raw_table.cells
        if not self._filter_reads_target or self._target not in cells:
            return np.zeros(len(batch.raw_table.line_numbers), bool)
        if column := batch.source_columns.get(self._target):
            return column.missing_mask
        return to_numpy_mask(pc.equal(cells[self._target], ""))  # The target is derived, and its NULL is empty.
