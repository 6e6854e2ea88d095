"""The `recommend` step: user segments, top-N recommendations and their leave-one-out hit rate."""

from collections.abc import Iterator

import numpy as np

from engine.evaluation.confidence_intervals import compute_mean_interval, estimate_fraction
from engine.schema import formatting
from engine.schema.exceptions import UsageError
from engine.schema.findings import Finding
from engine.schema.metrics import Estimate, PairedDifference
from engine.schema.steps.recommend import (
    HitRateEvaluation,
    MethodScore,
    Params,
    PopularItem,
    Recommendation,
    Result,
    Segment,
    User,
)
from engine.step_context import StepContext, StepOutput
from engine.tables.array_types import Array
from engine.tables.row_export import RowExport
from engine.tables.table import Table
from engine.unsupervised.recommendation.interactions import Interactions, read_interactions
from engine.unsupervised.recommendation.recommender import (
    MAX_SWEEP_USERS,
    NO_ITEM,
    PERSONALIZED_METHOD,
    POPULARITY_METHOD,
    HoldoutRanks,
    Recommendations,
    Recommender,
    recommend_items,
)

_MAX_LISTED_USERS = 200
_TOP_ITEM_COUNT = 5
# Minimum excess of a segment's item rate over the overall rate; also the minimum item weight.
_MIN_RATE_DIFFERENCE = 0.05
_MIN_CANDIDATES_PER_RANK = 3  # A top-N list that covers most candidate items would score hits by chance.


def run_step(context: StepContext, params: Params) -> Iterator[StepOutput[Result]]:
    """Yield the segments, the recommendations of the listed users and the hit rate evaluation."""
    table = context.table
    first_index = _find_user_index(table, params.user)
    interactions, recommendations, holdout_ranks = _run_recommender(context, params)
    listed_indices = (first_index + np.arange(min(_MAX_LISTED_USERS, table.row_count))) % table.row_count
    users = [_build_user(table, interactions, recommendations, row_index) for row_index in listed_indices.tolist()]
    result = Result(
        _evaluate_hit_rates(holdout_ranks, params.top_n),
        len(interactions.items),
        _build_segments(interactions, recommendations.recommender),
        users,
    )
    yield StepOutput(
        result, [_compare_with_popularity(result.evaluation), *_build_notes(context, params, interactions, result)]
    )


def select_rows(context: StepContext, params: Params, row_selector: list[int]) -> RowExport:
    """Return all users, or those of segment `row_selector[0]`, with their recommendations."""
    interactions, recommendations, _ = _run_recommender(context, params)
    item_names, segments = np.array([*interactions.items, None], object), recommendations.recommender.segments
    extra_columns = {"cluster": segments}
    for rank in range(recommendations.items.shape[1]):
        extra_columns[f"recommendation_{rank + 1}"] = item_names[recommendations.items[:, rank]]
        extra_columns[f"confidence_{rank + 1}"] = recommendations.confidence[:, rank]
    return RowExport(
        context.table, extra_columns, np.flatnonzero(segments == row_selector[0]) if row_selector else None
    )


def _run_recommender(context: StepContext, params: Params) -> tuple[Interactions, Recommendations, HoldoutRanks]:
    interactions = read_interactions(context.table)
    return interactions, *recommend_items(
        context.job, interactions.counts, context.recipe.k, params.top_n, context.study.seed
    )


def _find_user_index(table: Table, user: str | None) -> int:
    if user is None:
        return 0
    if (row_index := table.find_row_index(user)) is None:
        raise UsageError(f"No user matches {user!r}. Set --user to {table.describe_row_names()}.")
    return row_index


def _build_user(table: Table, interactions: Interactions, recommendations: Recommendations, row_index: int) -> User:
    counts = interactions.counts[row_index]
    history = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]

    def find_related_item(item: int) -> str | None:
        weights = recommendations.recommender.item_weights[history, item]
        return interactions.items[history[weights.argmax()]] if (weights > _MIN_RATE_DIFFERENCE).any() else None

    user_recommendations = [
        Recommendation(interactions.items[item], confidence, find_related_item(item))
        for item, confidence in zip(
            recommendations.items[row_index].tolist(), recommendations.confidence[row_index].tolist(), strict=True
        )
        if item != NO_ITEM
    ]
    top_items = [interactions.items[item] for item in history[:_TOP_ITEM_COUNT]]
    return User(
        int(table.raw_table.line_numbers[row_index]),
        table.format_row_name(row_index),
        int(recommendations.recommender.segments[row_index]),
        len(history),
        top_items,
        user_recommendations,
    )


def _build_segments(interactions: Interactions, recommender: Recommender) -> list[Segment]:
    """Rank each segment's items by rate above the overall rate. Ranking by rate alone would give identical names."""
    segments = []
    for rates, size in zip(recommender.segment_rates, np.bincount(recommender.segments).tolist(), strict=True):
        top_indices = np.lexsort((-rates, recommender.overall_rates - rates))[:_TOP_ITEM_COUNT]
        top_items = [
            PopularItem(interactions.items[i], float(rates[i]), float(recommender.overall_rates[i]))
            for i in top_indices
        ]
        distinctive_items = [
            top_item.item
            for top_item in top_items
            if top_item.segment_fraction - top_item.overall_fraction >= _MIN_RATE_DIFFERENCE
        ]
        segments.append(Segment(", ".join(distinctive_items[:3]) or "no distinctive items", size, top_items))
    return segments


def _evaluate_hit_rates(holdout_ranks: HoldoutRanks, top_n: int) -> HitRateEvaluation | None:
    if not (user_count := len(holdout_ranks.candidate_counts)):
        return None
    top_n = int(np.clip(np.median(holdout_ranks.candidate_counts) // _MIN_CANDIDATES_PER_RANK, 1, top_n))
    hits = {name: (ranks < top_n).astype(float) for name, ranks in holdout_ranks.ranks.items()}
    difference = compute_mean_interval(
        hits[PERSONALIZED_METHOD] - hits[POPULARITY_METHOD], np.arange(user_count), cross_validated=False
    )
    if difference.low > 0:
        paired_difference = PairedDifference(difference, "better")
    elif difference.high < 0:
        paired_difference = PairedDifference(difference, "worse")
    else:
        paired_difference = PairedDifference(difference, "tie")
    methods = [MethodScore(name, _estimate_hit_rate(method_hits)) for name, method_hits in hits.items()]
    return HitRateEvaluation(
        user_count,
        top_n,
        methods,
        float(np.minimum(top_n / holdout_ranks.candidate_counts, 1).mean()),
        paired_difference,
    )


def _estimate_hit_rate(hits: Array) -> Estimate:
    return estimate_fraction(hits, np.arange(len(hits)))


def _compare_with_popularity(evaluation: HitRateEvaluation | None) -> Finding:
    if evaluation is None:
        text = "No user has two items, so no item could be held out and the recommendations are not evaluated."
        return Finding("untested", "warning", text)
    rates = {method.name: formatting.format_percent(method.hit_rate.value) for method in evaluation.methods}
    text = (
        f"The top {evaluation.top_n} contains the held-out item for {rates[PERSONALIZED_METHOD]} of users, "
        f"against {rates[POPULARITY_METHOD]} for the popularity baseline"
    )
    if evaluation.difference.verdict == "better":
        return Finding("beats-popular", "good", f"{text}.")
    advice = (
        ": no significant difference."
        if evaluation.difference.verdict == "tie"
        else ". Offer the most popular items instead."
    )
    return Finding("no-better-than-popular", "warning", text + advice)


def _build_notes(context: StepContext, params: Params, interactions: Interactions, result: Result) -> Iterator[Finding]:
    item_counts = np.count_nonzero(interactions.counts, axis=1)
    if cold_start_count := int(np.sum(item_counts == 0)):
        text = f"{formatting.format_count(cold_start_count, 'user')} with no items get the most popular ones."
        yield Finding("new-users", "info", text)
    if result.evaluation and result.evaluation.top_n < params.top_n:
        text = f"With so few candidate items a top {params.top_n} would hit by chance, so fewer are evaluated."
        yield Finding("few-items", "info", text)
    if interactions.excluded_columns:
        text = f"Excluded, since they are not item counts: {formatting.format_list(interactions.excluded_columns)}."
        yield Finding("not-items", "info", text, interactions.excluded_columns)
    sample_text = f" on a sample of {MAX_SWEEP_USERS:,} users" if len(item_counts) > MAX_SWEEP_USERS else ""
    reason = "" if context.recipe.k else f", selected by silhouette{sample_text}"
    text = (
        f"{formatting.format_count(len(result.clusters), 'segment')} "
        f"from {formatting.format_count(result.item_count, 'item')}{reason}. "
        "A count of 0 or a blank means no interaction."
    )
    yield Finding("segments", "info", text)
