"""Finds slices with an elevated error rate on half of the rows, and tests their significance on the other half."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import betainc, rel_entr

from engine.evaluation.confidence_intervals import compute_clustered_variance
from engine.evaluation.predictions import Predictions
from engine.inspection.slice_conditions import Condition, generate_conditions
from engine.problem.problem import Dataset
from engine.problem.splitters import make_stratified_folds
from engine.tables.array_types import Array
from engine.tables.column import Column

# (slice count, maximum fraction of rows) of each pass over a half: large slices first, then small ones.
_SEARCH_PASSES = ((3, 0.6), (4, 0.1))
_FAMILYWISE_ERROR_RATE = 0.01  # Within a pass, each slice is tested at half the previous slice's level.
_MAX_SEARCH_ROWS = 20_000
_MAX_CONDITIONS = 1000
_MIN_SLICE_ROWS = 5
_MAX_UNCONFIRMED_P_VALUE = 0.2  # An unconfirmed slice is listed only below this p-value.
_MAX_DEPTH, _BEAM_WIDTH = 3, 12
_CONDITION_PENALTY = 1.2  # In standard errors: the approximate maximum gain from an uninformative condition.


@dataclass(frozen=True)
class DetectedSlice:
    """A slice and its test result.

    Both masks index the predictions. `validation_mask` selects the slice's rows that the search did not use.
    """

    conditions: list[Condition]
    mask: Array
    validation_mask: Array
    is_confirmed: bool


def find_slices(
    dataset: Dataset, predictions: Predictions, error_mask: Array, scope_mask: Array, beats_baseline: bool, seed: int
) -> list[DetectedSlice]:
    """Return the slices of `scope_mask` in which `error_mask` is frequent, most significant first.

    Near-duplicates of earlier slices are omitted.
    """
    scope_indices = np.flatnonzero(scope_mask)
    if not _MIN_SLICE_ROWS <= error_mask[scope_indices].sum() < len(scope_indices):
        return []
    # A baseline-level classifier has more errors wherever it predicts the minority class, so stratify by prediction.
    strata = np.zeros(len(error_mask), int) if beats_baseline or predictions.is_regression else predictions.y_pred
    candidates = []
    for split in make_stratified_folds(scope_indices, error_mask.astype(int), predictions.groups, 2, seed):
        search_indices = np.sort(np.random.default_rng(seed).permutation(split.train_indices)[:_MAX_SEARCH_ROWS])
        if not (len(split.test_indices) and error_mask[search_indices].any()):
            continue
        for alpha, conditions in _propose_slices(
            dataset.columns, predictions.row_indices[search_indices], error_mask[search_indices]
        ):
            mask = scope_mask & np.all(
                [
                    condition.evaluate(dataset.columns[condition.column], predictions.row_indices)
                    for condition in conditions
                ],
                axis=0,
            )
            p_value = _compute_p_value(
                mask[split.test_indices],
                error_mask[split.test_indices],
                strata[split.test_indices],
                predictions.groups[split.test_indices],
            )
            candidates.append((p_value, p_value < alpha, conditions, mask, split.test_indices))

    slices: list[DetectedSlice] = []
    covered_mask = np.zeros(len(error_mask), bool)
    for p_value, is_confirmed, conditions, mask, test_indices in sorted(
        candidates, key=lambda candidate: (not candidate[1], candidate[0])
    ):
        if any(_is_redundant(mask, earlier.mask, error_mask) for earlier in slices):
            continue
        if is_confirmed:
            # Retest with the earlier slices as strata, so that overlap alone cannot make it significant.
            is_novel = (
                _compute_p_value(
                    mask[test_indices], error_mask[test_indices], strata[test_indices], predictions.groups[test_indices]
                )
                < 0.01
            )
        else:
            is_novel = (
                p_value < _MAX_UNCONFIRMED_P_VALUE
                and (mask & error_mask & covered_mask).sum() <= (mask & error_mask).sum() / 2
            )
        if is_novel:
            validation_mask = np.zeros(len(error_mask), bool)
            validation_mask[test_indices] = mask[test_indices]
            slices.append(DetectedSlice(conditions, mask, validation_mask, is_confirmed))
            covered_mask |= mask
            strata = np.unique(2 * strata + mask, return_inverse=True)[1]
    return slices


def _propose_slices(
    columns: dict[str, Column], row_indices: Array, error_mask: Array
) -> Iterator[tuple[float, list[Condition]]]:
    """Yield (significance level, conditions) by sequential covering: each search excludes earlier slices' rows."""
    conditions, masks = _screen_conditions(columns, row_indices, error_mask)
    for slice_count, max_fraction in _SEARCH_PASSES if conditions else ():
        remaining_mask = np.ones(len(row_indices), bool)
        for rank in range(1, slice_count + 1):
            max_rows = max_fraction * remaining_mask.sum()
            best_rule = _find_worst_rule(masks[:, remaining_mask], error_mask[remaining_mask], max_rows)
            if not best_rule:
                break
            slice_mask = masks[list(best_rule)].all(axis=0)
            remaining_mask &= ~slice_mask
            if slice_mask.mean() <= 2 / 3:
                yield (
                    _FAMILYWISE_ERROR_RATE / (2 * len(_SEARCH_PASSES)) / 2**rank,
                    _remove_implied_conditions(best_rule, conditions, masks),
                )


def _is_redundant(first_mask: Array, second_mask: Array, error_mask: Array) -> bool:
    """Return whether two slices mostly overlap, or one is mostly inside the other and has similar error odds."""
    overlap = (first_mask & second_mask).sum()
    smaller_size, larger_size = sorted([first_mask.sum(), second_mask.sum()])
    odds = [(error_mask[mask].sum() + 1) / ((~error_mask[mask]).sum() + 1) for mask in (first_mask, second_mask)]
    return bool(overlap > 0.6 * larger_size or (overlap > 0.6 * smaller_size and max(odds) < 1.4 * min(odds)))


def _screen_conditions(
    columns: dict[str, Column], row_indices: Array, error_mask: Array
) -> tuple[list[Condition], Array]:
    """Return candidate conditions and their masks, keeping the best by univariate score if there are too many."""
    candidates: list[tuple[float, Condition, Array]] = []
    for column in columns.values():
        conditions, masks = generate_conditions(column, row_indices)
        sizes = masks.sum(axis=1)
        scores = _compute_excess_error_score(masks[:, error_mask].sum(axis=1), sizes, error_mask)
        candidates += [
            (scores[index], conditions[index], masks[index])
            for index in np.flatnonzero((sizes >= _MIN_SLICE_ROWS) & (sizes < len(row_indices)))
        ]
        if len(candidates) > 2 * _MAX_CONDITIONS:
            candidates = sorted(candidates, key=lambda candidate: -candidate[0])[:_MAX_CONDITIONS]
    return [condition for _, condition, _ in candidates], np.array([mask for *_, mask in candidates])


def _find_worst_rule(masks: Array, error_mask: Array, max_rows: float) -> tuple[int, ...]:
    """Beam search for the conjunction of `masks` with the highest error score and at most `max_rows` rows.

    One matrix product counts the rows of every extension of the beam.
    """
    indicators, error_indicators = masks.astype(np.float32), masks[:, error_mask].astype(np.float32)
    beam: list[tuple[int, ...]] = [()]
    best_rule, best_score = beam[0], 0.0
    for depth in range(_MAX_DEPTH):
        beam_masks = np.array([indicators[list(rule)].prod(axis=0) for rule in beam])
        sizes = beam_masks @ indicators.T
        scores = _compute_excess_error_score(beam_masks[:, error_mask] @ error_indicators.T, sizes, error_mask)
        scores[(sizes < _MIN_SLICE_ROWS) | (sizes == beam_masks.sum(axis=1, keepdims=True))] = 0
        feasible_scores = np.where(sizes <= max_rows, scores, 0)
        parent, added = divmod(int(feasible_scores.argmax()), len(masks))
        if (score := feasible_scores[parent, added] - depth * _CONDITION_PENALTY) > best_score:
            best_rule, best_score = (*beam[parent], added), score
        # A further condition can bring a rule under `max_rows`, so the beam also keeps the best oversized rules.
        flat_indices = [
            index
            for score_matrix in (scores, feasible_scores)
            for index in np.argsort(-score_matrix, axis=None, kind="stable")[:_BEAM_WIDTH]
        ]
        extensions = (divmod(int(flat_index), len(masks)) for flat_index in flat_indices)
        beam = list({frozenset(rule := (*beam[parent], added)): rule for parent, added in extensions}.values())
    return best_rule


def _remove_implied_conditions(rule: tuple[int, ...], conditions: list[Condition], masks: Array) -> list[Condition]:
    """Return the conditions of `rule` that the others do not imply, as `age > 60` implies `age > 50`."""
    kept = list(rule)
    for index in rule:
        others = [other for other in kept if other != index]
        if others and masks[index, masks[others].all(axis=0)].all():
            kept = others
    return [conditions[index] for index in kept]


def _compute_excess_error_score(error_counts: Array, sizes: Array, error_mask: Array) -> Array:
    """Return the standard errors by which each slice's error rate exceeds the rest (square root of a G statistic)."""
    error_rate, deviance = error_mask.mean() if len(error_mask) else 0.0, 0.0
    excess_mask, scores = error_counts > sizes * error_rate, np.zeros(sizes.shape)
    error_counts, sizes = error_counts[excess_mask], sizes[excess_mask]
    for count, size in ((error_counts, sizes), (error_mask.sum() - error_counts, len(error_mask) - sizes)):
        deviance = deviance + 2 * (rel_entr(count, size * error_rate) + rel_entr(size - count, size * (1 - error_rate)))
    scores[excess_mask] = np.sqrt(np.maximum(deviance, 0))
    return scores


def _compute_p_value(slice_mask: Array, error_mask: Array, strata: Array, groups: Array) -> float:
    """Return the one-sided p-value that the slice has more errors than other rows of the same `strata`.

    This is a binomial tail probability at the slice's effective sample size, which accounts for `groups`.
    """
    if not (slice_mask & error_mask).any() or slice_mask.all():
        return 1.0
    expected = (np.bincount(strata, error_mask) / np.maximum(np.bincount(strata), 1))[strata]
    slice_fraction = slice_mask.mean()
    influence = (slice_mask - slice_fraction) * (error_mask - expected)
    if not influence.any():
        return 1.0
    design_effect = max(1, compute_clustered_variance(influence, groups)[0] / (influence @ influence))
    rows_per_trial = design_effect * (1 - slice_fraction)
    error_count = (slice_mask & error_mask).sum() / rows_per_trial
    correct_count = (slice_mask & ~error_mask).sum() / rows_per_trial
    return float(betainc(error_count, correct_count + 1, expected[slice_mask].mean()))
