"""Scores how well each column predicts a class target on its own."""

import numpy as np

from engine.checks.univariate_score import (
    LEAK_THRESHOLD,
    MAX_SAMPLED_CELLS,
    IndependenceTest,
    ScoreThresholds,
    UnivariateScore,
    assign_halves,
    find_missingness_leak,
)
from engine.problem.problem import Problem
from engine.runtime.lazy_imports import guard_imports
from engine.tables.array_types import Array
from engine.tables.column import Column

MIN_CLASS_ROWS = 4

_ROWS_PER_CLASS_RANGE = (200, 5000)
_TEXT_COLUMN_COST = 2000  # Relative to one numeric column.
_NEIGHBOR_BIN_WEIGHT = 0.05
_THRESHOLDS = ScoreThresholds(suspect=((0.93, 3),), strong=0.7, always_strong=0.93)


class ClassScorer:
    """Scores columns by balanced accuracy on a per-class sample of rows, in two halves that divide no group."""

    thresholds = _THRESHOLDS

    def __init__(self, problem: Problem, class_counts: Array, columns: list[Column]) -> None:
        self.class_indices = np.flatnonzero(class_counts >= MIN_CLASS_ROWS)
        self.chance_score = 1 / len(self.class_indices)
        cost = sum(_TEXT_COLUMN_COST if column.column_type == "text" else 1 for column in columns)
        max_class_rows = int(np.clip(MAX_SAMPLED_CELLS / cost / len(self.class_indices), *_ROWS_PER_CLASS_RANGE))
        shuffled = np.random.default_rng(problem.study.seed).permutation(problem.development_indices)
        shuffled = shuffled[np.argsort(problem.strata[shuffled], kind="stable")]
        offsets = np.cumsum(class_counts) - class_counts
        self.development_counts, self.class_counts = (
            class_counts[self.class_indices],
            np.minimum(class_counts[self.class_indices], max_class_rows),
        )
        self.row_indices = np.concatenate(
            [
                shuffled[offset : offset + count]
                for offset, count in zip(offsets[self.class_indices], self.class_counts, strict=True)
            ]
        )
        self.y = np.repeat(np.arange(len(self.class_indices)), self.class_counts)
        self.class_offsets = np.cumsum(self.class_counts) - self.class_counts
        groups = problem.groups[self.row_indices]
        self.half_of_row = assign_halves(self.y, groups, problem.study.seed)
        self.test = IndependenceTest.create(groups, len(columns))
        self.class_descriptions = [problem.format_class_rows(index) for index in self.class_indices]

    def score_column(self, column: Column) -> UnivariateScore:
        """Return the univariate score of `column` on this sample."""
        values = column.values[self.row_indices]
        missing_mask = np.isnan(values) if column.is_numeric else values < 0
        missingness_leak = find_missingness_leak(
            missing_mask, self.y, self.development_counts, self.class_descriptions, self.test
        )
        if column.column_type == "text":
            word, accuracy = self._find_predictive_word(column)
            # Words are expected to be predictive, so only a near-perfect one counts as a leak.
            return UnivariateScore(
                column.name, accuracy if accuracy >= LEAK_THRESHOLD else self.chance_score, missingness_leak, word
            )
        codes = self._bin_values(values) if column.is_numeric else np.unique(values, return_inverse=True)[1]
        return UnivariateScore(column.name, self._compute_balanced_accuracy(codes, column.is_numeric), missingness_leak)

    def _bin_values(self, values: Array) -> Array:
        """Bin `values` at each class's extremes and quantiles, so that a clean split is found even for a rare class."""
        edges = [np.array([np.inf])]
        for offset, count in zip(self.class_offsets, self.class_counts, strict=True):
            class_values = np.sort(values[offset : offset + count])
            if present_count := int(np.searchsorted(class_values, np.nan)):
                bin_count = min(max(present_count // 6, 1), 8)
                edges += [
                    np.nextafter(class_values[:1], -np.inf),
                    class_values[np.arange(1, bin_count + 1) * (present_count - 1) // bin_count],
                ]
        return np.searchsorted(np.unique(np.concatenate(edges)), values)

    def _compute_balanced_accuracy(self, codes: Array, ordered: bool = False) -> float:
        """Return the two-fold balanced accuracy of predicting the relatively most frequent class per code."""
        class_count = len(self.class_counts)
        flat_indices = (codes * 2 + self.half_of_row) * class_count + self.y
        counts: Array = np.bincount(flat_indices, minlength=(codes.max() + 1) * 2 * class_count).reshape(
            -1, 2, class_count
        )
        if ordered:  # Smooth the counts, so that an empty or tied bin takes the class of its neighbors.
            bin_indices = np.arange(len(counts))
            counts = np.tensordot(_NEIGHBOR_BIN_WEIGHT ** np.abs(bin_indices - bin_indices[:, None]), counts, 1)
        # A code that the other half lacks is most likely from the smallest class.
        y_pred = (np.maximum(counts, np.finfo(np.float32).tiny) / self.class_counts).argmax(axis=2)[
            codes, 1 - self.half_of_row
        ]
        confusion = np.bincount(self.y * class_count + y_pred, minlength=class_count**2).reshape(
            class_count, class_count
        )
        accuracy = float((confusion.diagonal() / self.class_counts).mean())
        return accuracy if accuracy < _THRESHOLDS.strong or self.test.is_significant(confusion) else self.chance_score

    def _find_predictive_word(self, column: Column) -> tuple[str | None, float]:
        with guard_imports():  # Imported lazily: only text columns need scikit-learn here.
            from engine.preprocessing import text
        presence, vocabulary = text.build_word_matrix(column, self.row_indices)
        if not vocabulary:
            return None, self.chance_score
        word_frequencies = presence.T @ (np.eye(len(self.class_counts)) / self.class_counts)[self.y]
        # The most discriminative word of each class. With two classes, one of the two words is sufficient.
        marker_indices = (2 * word_frequencies - word_frequencies.sum(axis=1, keepdims=True)).argmax(axis=0)
        marker_presence = presence[:, marker_indices].toarray()
        codes = np.where(marker_presence.any(axis=1), marker_presence.argmax(axis=1) + 1, 0)
        best_word_index = marker_indices[np.ptp(word_frequencies[marker_indices], axis=1).argmax()]
        return vocabulary[best_word_index], self._compute_balanced_accuracy(codes)
