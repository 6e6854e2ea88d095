"""Recommender that combines user segments with item-item ridge regression, and its leave-one-out evaluation."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from engine.runtime.job import Job
from engine.runtime.tasks import SharedValue, Task
from engine.schema import formatting
from engine.schema.clusters import DEFAULT_MAX_K
from engine.schema.exceptions import UsageError
from engine.schema.steps.hyperparameters import KMeansHyperparameters
from engine.tables.array_types import Array
from engine.unsupervised.clustering.kmeans import Partition, fit_kmeans, select_k
from engine.unsupervised.clustering.silhouette import compute_silhouettes_inline

MAX_SWEEP_USERS = 2000
NO_ITEM = -1
# These names appear in the JSON result. The view maps them to titles.
PERSONALIZED_METHOD, POPULARITY_METHOD = "these picks", "most popular"
_CELLS_PER_BLOCK = 2_000_000
_RIDGE_ALPHA = 20.0  # L2 penalty on the item weights, in units of users.
_PRIOR_USER_COUNT = 5  # Shrinks the rates of a small segment toward the overall rates.
_MAX_CONFIDENCE = 0.99


@dataclass(frozen=True)
class Recommender:
    """Rates are fractions of users who interacted with an item. Column j of `item_weights` predicts item j."""

    segments: Array
    segment_rates: Array  # Shape (segments, items).
    overall_rates: Array
    item_weights: Array

    def score_by_segment(self, user_slice: slice) -> Array:
        """Return the smoothed item rates of the segment of each user in `user_slice`."""
        sizes = np.bincount(self.segments)[:, None]
        smoothed_rates = (self.segment_rates * sizes + self.overall_rates * _PRIOR_USER_COUNT) / (
            sizes + _PRIOR_USER_COUNT
        )
        user_segments = self.segments[user_slice]
        return np.asarray(smoothed_rates[user_segments])

    def compute_confidence(self, interaction_mask: Array, user_slice: slice) -> Array:
        """Return the mean of the segment and item-item scores, or `overall_rates` for a user without interactions."""
        user_mask = interaction_mask[user_slice]
        item_scores = (self.overall_rates + (user_mask - self.overall_rates) @ self.item_weights).clip(0, 1)
        return np.where(
            user_mask.any(axis=1, keepdims=True),
            (item_scores + self.score_by_segment(user_slice)) / 2,
            self.overall_rates,
        )


@dataclass(frozen=True)
class Recommendations:
    """Arrays of shape (users, ranks) by descending confidence, padded with `NO_ITEM` if too few items remain."""

    recommender: Recommender
    items: Array
    confidence: Array


@dataclass(frozen=True)
class HoldoutRanks:
    """For each evaluated user, the 0-based rank of the held-out item by method, and the number of candidate items."""

    ranks: dict[str, Array]
    candidate_counts: Array


def recommend_items(
    job: Job, counts: Array, k: int | None, top_n: int, seed: int
) -> tuple[Recommendations, HoldoutRanks]:
    """Return the `top_n` items of each user and the evaluation ranks.

    The evaluated model's segments, item weights and k are all learned without the held-out items.
    """
    rng = np.random.default_rng(seed)
    holdout_items = _select_holdout_items(counts > 0, rng)
    holdout_mask = np.arange(counts.shape[1]) == holdout_items[:, None]
    training_counts = np.where(holdout_mask, 0, counts)
    if k is None:
        k = _select_segment_count(
            job, _normalize_counts(training_counts[np.sort(rng.permutation(len(counts))[:MAX_SWEEP_USERS])]), seed
        )
    elif k > (distinct_count := _count_distinct_profiles(_normalize_counts(counts))):
        distinct_count_text = formatting.format_count(distinct_count, "distinct user profile")
        raise UsageError(
            f"--k {k:,} exceeds the table's {distinct_count_text}. Choose a --k of {distinct_count:,} or less.",
            option="k",
        )
    tasks: list[Task[Any]] = [
        Task(_build_recommendations, SharedValue(counts), k, top_n, seed, fit_count=1),
        Task(_rank_holdout_items, SharedValue(training_counts), SharedValue(holdout_items), k, seed, fit_count=1),
    ]
    recommendations, holdout_ranks = job.gather_results(tasks, "fit")
    return recommendations, holdout_ranks


def _select_holdout_items(interaction_mask: Array, rng: np.random.Generator) -> Array:
    """Return one random item of each user with at least two items, and `NO_ITEM` for other users."""
    item_counts = interaction_mask.sum(axis=1)
    selected_items = (
        interaction_mask.cumsum(axis=1, dtype=np.int32) > rng.integers(np.maximum(item_counts, 1))[:, None]
    ).argmax(axis=1)
    return np.where(item_counts >= 2, selected_items, NO_ITEM)


def _normalize_counts(counts: Array) -> Array:
    """Return L2-normalized log counts, which reflect preferences independently of activity level."""
    log_counts = np.log1p(counts)
    return np.asarray(log_counts / np.maximum(np.linalg.norm(log_counts, axis=1, keepdims=True), 1e-30))


def _count_distinct_profiles(profiles: Array) -> int:
    return len(np.unique(profiles.round(5), axis=0))


def _select_segment_count(job: Job, profiles: Array, seed: int) -> int:
    points = SharedValue(profiles)
    max_k = min(DEFAULT_MAX_K, _count_distinct_profiles(profiles), len(profiles) - 1)
    fit_tasks = [Task(fit_kmeans, points, k, KMeansHyperparameters(seed), fit_count=1) for k in range(1, max_k + 1)]
    return job.gather_results([Task(_select_k_by_silhouette, points, fit_tasks)], "k")[0]


def _select_k_by_silhouette(points: Array, partitions: list[Partition]) -> int:
    silhouettes = compute_silhouettes_inline(points, np.array([partition.labels for partition in partitions]))
    return select_k(partitions, [coefficients.compute_mean() for coefficients in silhouettes]).k


def _fit_recommender(counts: Array, k: int, seed: int) -> Recommender:
    interaction_mask = counts > 0
    segments = fit_kmeans(_normalize_counts(counts), k, KMeansHyperparameters(seed)).labels
    overall_rates = interaction_mask.mean(axis=0)
    segment_rates = np.array(
        [interaction_mask[segments == segment].mean(axis=0) for segment in range(segments.max() + 1)]
    )
    gram_matrix = sum(
        (centered := interaction_mask[user_slice] - overall_rates).T @ centered
        for user_slice in _iter_user_slices(interaction_mask)
    )
    # One matrix inverse yields the ridge regression of each item on all other items.
    precision = np.linalg.inv(gram_matrix + _RIDGE_ALPHA * np.eye(len(overall_rates)))
    return Recommender(
        segments, segment_rates, overall_rates, np.eye(len(overall_rates)) - precision / np.diag(precision)
    )


def _iter_user_slices(interaction_mask: Array) -> Iterator[slice]:
    block_size = max(1, _CELLS_PER_BLOCK // interaction_mask.shape[1])
    return (slice(start, start + block_size) for start in range(0, len(interaction_mask), block_size))


def _rank_items(scores: Array, interaction_mask: Array) -> Array:
    """Return each user's item indices by descending score, with the items in `interaction_mask` last."""
    return np.argsort(np.where(interaction_mask, np.inf, -scores), axis=1, kind="stable")


def _build_recommendations(counts: Array, k: int, top_n: int, seed: int) -> Recommendations:
    interaction_mask, recommender = counts > 0, _fit_recommender(counts, k, seed)
    items, confidence = [], []
    for user_slice in _iter_user_slices(interaction_mask):
        scores = recommender.compute_confidence(interaction_mask, user_slice)
        top_items = _rank_items(scores, interaction_mask[user_slice])[:, :top_n]
        is_new = ~np.take_along_axis(interaction_mask[user_slice], top_items, axis=1)
        items.append(np.where(is_new, top_items, NO_ITEM))
        confidence.append(
            np.where(is_new, np.take_along_axis(scores, top_items, axis=1).clip(max=_MAX_CONFIDENCE), np.nan)
        )
    return Recommendations(recommender, np.vstack(items), np.vstack(confidence).round(3))


def _rank_holdout_items(training_counts: Array, holdout_items: Array, k: int, seed: int) -> HoldoutRanks:
    interaction_mask, recommender = training_counts > 0, _fit_recommender(training_counts, k, seed)
    methods: dict[str, Callable[[slice], Array]] = {
        PERSONALIZED_METHOD: lambda user_slice: recommender.compute_confidence(interaction_mask, user_slice),
        "segment alone": recommender.score_by_segment,
        POPULARITY_METHOD: lambda _: recommender.overall_rates,
    }
    ranks = {
        name: np.concatenate(
            [
                (
                    _rank_items(score_items(user_slice), interaction_mask[user_slice])
                    == holdout_items[user_slice, None]
                ).argmax(axis=1)
                for user_slice in _iter_user_slices(interaction_mask)
            ]
        )[holdout_items != NO_ITEM]
        for name, score_items in methods.items()
    }
    return HoldoutRanks(ranks, (~interaction_mask).sum(axis=1)[holdout_items != NO_ITEM])
