"""Detects target leakage from how well each column predicts the target on its own."""

from dataclasses import dataclass

import numpy as np

from engine.checks.class_scores import MIN_CLASS_ROWS, ClassScorer
from engine.checks.rank_scores import RankScorer
from engine.checks.univariate_score import UnivariateScore
from engine.problem.problem import Problem
from engine.tables.column import Column

_STRONG_MARGIN_RATIO = 1.6  # A strong column's margin over chance, relative to the next best column's.


@dataclass(frozen=True)
class LeakageReport:
    """The columns that probably leak the target, and the strongest remaining predictor."""

    leaks: list[UnivariateScore]
    strongest: UnivariateScore | None  # The best column outside `leaks`, if it is a strong predictor.


def detect_leakage(problem: Problem) -> LeakageReport:
    """Score each feature column of `problem` on its own, using the labels of development rows only."""
    columns = problem.table.get_columns_by_role("feature")
    if not columns or (scorer := _create_scorer(problem, columns)) is None:
        return LeakageReport([], None)
    scores = sorted(map(scorer.score_column, columns), key=lambda score: -score.value)
    leaks, thresholds = [score for score in scores if score.is_leak], scorer.thresholds
    chance = UnivariateScore("", scorer.chance_score)
    first, second, *_ = [*(score for score in scores if not score.is_leak), chance, chance]
    if any(
        first.value >= min_score and 1 - second.value >= error_ratio * (1 - first.value)
        for min_score, error_ratio in thresholds.suspect
    ):
        return LeakageReport([*leaks, first], None)
    has_margin = first.value - chance.value >= _STRONG_MARGIN_RATIO * (second.value - chance.value)
    is_strong = first.value >= thresholds.always_strong or (
        first.value >= thresholds.strong and has_margin and second is not chance
    )
    return LeakageReport(leaks, first if is_strong else None)


def _create_scorer(problem: Problem, columns: list[Column]) -> ClassScorer | RankScorer | None:
    """Return the scorer for the problem type, or None if there are too few rows to score."""
    if problem.is_regression:
        return RankScorer(problem, columns) if len(problem.development_indices) >= 2 * MIN_CLASS_ROWS else None
    class_counts = np.bincount(problem.y[problem.development_indices], minlength=len(problem.classes))
    has_two_classes = np.count_nonzero(class_counts >= MIN_CLASS_ROWS) >= 2
    return ClassScorer(problem, class_counts, columns) if has_two_classes else None
