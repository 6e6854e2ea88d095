"""How many of the study's folds automatic training scores. On a large table a few rank the models as well as all."""

import math
from dataclasses import replace

import numpy as np

from engine.problem.groups import count_groups
from engine.problem.problem import Problem

_MIN_FOLD_COUNT = 2  # Cross-fitting a threshold needs two.
_MIN_SCORED_GROUPS = 2500  # Independent rows.
_MIN_SCORED_MINORITY_ROWS = 300  # Rows outside the largest class.


def select_fold_limit(problem: Problem) -> int:
    """Return the fewest folds that score enough independent rows. It can exceed the study's fold count."""
    row_indices = problem.development_indices
    fraction = _MIN_SCORED_GROUPS / count_groups(problem.groups[row_indices])
    if not problem.is_regression:
        minority_count = len(row_indices) - int(np.bincount(problem.y[row_indices]).max())
        fraction = max(fraction, _MIN_SCORED_MINORITY_ROWS / max(minority_count, 1))
    return max(math.ceil(fraction * problem.study.fold_count), _MIN_FOLD_COUNT)


def limit_folds(problem: Problem, fold_limit: int | None) -> Problem:
    """Return `problem` with only its last `fold_limit` folds, or with all if that is None."""
    return replace(problem, fold_limit=fold_limit) if fold_limit and fold_limit < problem.study.fold_count else problem
