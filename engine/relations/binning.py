"""Divides a column's rows into bins: ranges of numbers or dates, categories, or the words of a text."""

from dataclasses import dataclass, field

import numpy as np

from engine.inspection.slice_conditions import Condition, round_threshold
from engine.preprocessing import text
from engine.relations.association import Outcome
from engine.schema.category_order import find_calendar_order
from engine.tables.array_types import Array
from engine.tables.column import Column

MISSING_LABEL = "(missing)"
OTHER_LABEL = "(other)"
MAX_DISCRETE_VALUES = 24  # Up to this many values, such as the hours of a day, have a bin each.

_MAX_QUANTILE_BINS = 12
_MIN_GROUPS_PER_BIN = 20
_MIN_ROWS_PER_CATEGORY = 5
_TAIL_FRACTION = 0.01  # Each tail has its own bin in a large table, since a rare class often lies there.
_MIN_DAYS_FOR_WHOLE_DAYS = 30
_SECONDS_PER_DAY = 86_400
_MAX_WORDS = 8
_MAX_CANDIDATE_WORDS = 300
_MAX_WORD_SELECTION_ROWS = 3000


@dataclass(frozen=True)
class Binning:
    """The bin of each row of `column`, and each bin's label. No bin is empty, and that of missing values is last.

    `thresholds[i]` is at least every number of bin `i`, and less than those of the next. For a text, `words[i]` defines
    bin `i`, and `test_mask` selects the rows that had no part in choosing the words.
    """

    column: Column
    bin_indices: Array
    labels: list[str]
    thresholds: list[str] = field(default_factory=list)
    words: list[str] = field(default_factory=list)
    test_mask: Array | None = None

    @classmethod
    def from_codes(cls, column: Column, codes: Array, labels: list[str]) -> Binning:
        """Return the bins of `codes`, which index `labels` wherever `column` is not missing."""
        codes = np.where(column.missing_mask, len(labels), codes)
        used_mask = np.bincount(codes, minlength=len(labels) + 1) > 0
        used_labels = [label for label, is_used in zip((*labels, MISSING_LABEL), used_mask, strict=True) if is_used]
        return cls(column, (np.cumsum(used_mask) - 1)[codes], used_labels)


def bin_numbers(column: Column, group_count: int) -> Binning:
    """Bin a numeric or date `column` by its values if they are few, and otherwise at rounded quantiles."""
    values, present_values = column.values, np.sort(column.values[~column.missing_mask])
    if not len(present_values):
        return Binning.from_codes(column, np.zeros(len(values), int), [])
    is_date = column.column_type == "date"
    if is_date and np.ptp(present_values) >= _MIN_DAYS_FOR_WHOLE_DAYS:
        values, present_values = np.floor(values), np.floor(present_values)
    edges = np.unique(present_values)
    if len(edges) > min(MAX_DISCRETE_VALUES, max(group_count // _MIN_ROWS_PER_CATEGORY, 2)):
        edges = _select_quantile_edges(present_values, group_count, should_round=not is_date)
    stops, first_indices = np.unique(np.searchsorted(present_values, edges, side="right"), return_index=True)
    edges, stops = edges[first_indices][stops > 0], stops[stops > 0]

    def format_value(value: float) -> str:
        if not is_date:
            return column.format_value(value)
        return str(np.datetime_as_string(np.datetime64(round(value * _SECONDS_PER_DAY), "s"), "auto")).replace("T", " ")

    labels = [
        " to ".join(dict.fromkeys(map(format_value, present_values[[start, stop - 1]])))
        for start, stop in zip((0, *stops[:-1]), stops, strict=True)
    ]
    binning = Binning.from_codes(column, np.searchsorted(edges, values), labels)
    binning.thresholds.extend(
        format_value(edge) if is_date else Condition(column.name, "≤", edge).format_value(column) for edge in edges
    )
    return binning


def bin_categories(column: Column, max_count: int | None = None) -> Binning:
    """Bin `column` by its `max_count` most frequent categories, in calendar order if they have one. Pool the rest."""
    counts = np.bincount(column.values + 1, minlength=len(column.categories) + 1)[1:]
    codes = np.array(find_calendar_order(column.categories) or np.argsort(-counts, kind="stable"), int)
    frequent_codes = codes[counts[codes] >= _MIN_ROWS_PER_CATEGORY][:max_count]
    if len(frequent_codes) < len(codes) - 1:
        codes = frequent_codes
    bin_by_code = np.full(len(counts) + 1, len(codes))
    bin_by_code[codes] = np.arange(len(codes))
    return Binning.from_codes(
        column, bin_by_code[column.values], [*(column.categories[code] for code in codes), OTHER_LABEL]
    )


def bin_words(column: Column, outcome: Outcome) -> Binning:
    """Bin a text `column` by the first of a few words that a row has. Half of the groups choose the words."""
    test_mask = outcome.groups % 2 == 0
    selection_indices = np.flatnonzero(~test_mask)[:_MAX_WORD_SELECTION_ROWS]
    words, codes = list[str](), np.full(len(test_mask), -1)
    for word in _select_words(column, selection_indices, outcome.deviations[selection_indices]):
        if (word_mask := text.contains_word(column, word) & (codes < 0)).any():
            codes[word_mask] = len(words)
            words.append(word)
    labels = [f'{"else " if index else ""}has "{word}"' for index, word in enumerate(words)]
    binning = Binning.from_codes(column, codes % (len(words) + 1), [*labels, OTHER_LABEL])
    return Binning(column, binning.bin_indices, binning.labels, words=words, test_mask=test_mask)


def _select_quantile_edges(sorted_values: Array, group_count: int, *, should_round: bool) -> Array:
    """Return ascending upper bounds of bins. The last is the maximum, and a frequent value has a bin of its own."""
    bin_count = int(np.clip(group_count // _MIN_GROUPS_PER_BIN, 3, _MAX_QUANTILE_BINS))
    fractions = np.arange(1, bin_count) / bin_count
    if group_count * _TAIL_FRACTION >= _MIN_GROUPS_PER_BIN:
        fractions = np.array([_TAIL_FRACTION, *fractions, 1 - _TAIL_FRACTION])
    quantiles = sorted_values[(fractions * (len(sorted_values) - 1)).astype(int)]
    edges, counts = np.unique(quantiles, return_counts=True)
    frequent_values = edges[counts > 1]
    preceding_values = sorted_values[np.maximum(np.searchsorted(sorted_values, frequent_values) - 1, 0)]
    if should_round and len(edges) > 1:
        spacings = np.gradient(edges / 2).tolist()  # Halved, so that a difference cannot overflow.
        edges = np.array(list(map(round_threshold, edges.tolist(), spacings, strict=True)))
    inner_edges = np.concatenate([edges, frequent_values, preceding_values])
    return np.unique([*inner_edges[inner_edges < sorted_values[-1]], sorted_values[-1]])


def _select_words(column: Column, row_indices: Array, deviations: Array) -> list[str]:
    """Greedily select the words that explain most of `deviations` among the rows without an earlier word."""
    if not len(row_indices):
        return []
    word_matrix, words = text.build_word_matrix(column, row_indices)
    candidates = np.argsort(-np.bincount(word_matrix.indices, minlength=len(words)), kind="stable")
    candidates = candidates[:_MAX_CANDIDATE_WORDS]
    presence, selected_words = word_matrix[:, candidates].toarray().astype(float), list[str]()
    while len(selected_words) < _MAX_WORDS and presence.size:
        counts = presence.sum(axis=0)
        squares = np.square(presence.T @ (deviations - deviations.mean(axis=0))).sum(axis=1)
        gains = np.where(
            counts >= _MIN_ROWS_PER_CATEGORY, squares / np.maximum(counts * (len(presence) - counts), 1), 0
        )
        if gains.max() <= 0:
            break
        selected_words.append(words[candidates[gains.argmax()]])
        remaining_mask = presence[:, gains.argmax()] == 0
        presence, deviations = presence[remaining_mask], deviations[remaining_mask]
    return selected_words
