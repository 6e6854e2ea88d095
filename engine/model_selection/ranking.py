"""Ranks recipes by their predictions on the same rows, with a paired comparison of each against the best."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import msgspec

from engine.evaluation import scoring
from engine.evaluation.predictions import Predictions
from engine.problem.problem import Problem
from engine.runtime.job import Job
from engine.schema.leaderboard import LeaderboardEntry, ProfiledEntry, ResourceUsage
from engine.schema.metrics import METRICS, Estimate, MetricEstimates, MetricName, PairedDifference
from engine.schema.recipe import Recipe


@dataclass(frozen=True, eq=False)
class Candidate:
    """A named recipe and its out-of-fold predictions. Reuse instances across updates, as `metrics` is cached."""

    name: str
    recipe: Recipe
    predictions: Predictions | None = None
    unscored_reason: str | None = None  # Why there are no predictions.
    resource_usage: ResourceUsage | None = None

    @cached_property
    def metrics(self) -> MetricEstimates:
        """The estimate of every metric, or {} if there are no predictions."""
        return scoring.estimate_all_metrics(self.predictions) if self.predictions else {}


class _HasPredictions(Protocol):
    predictions: Predictions | None


class CandidateSearch[C: _HasPredictions](ABC):
    """A search that scores its candidates by `metric` on the folds of `problem`."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.metric = problem.metric
        self._differences: dict[tuple[C, C], PairedDifference | None] = {}

    @abstractmethod
    def iter_updates(self, job: Job, deadline: float | None = None) -> Iterator[None]:
        """Run the search and yield as candidates are scored."""

    def run_to_completion(self, job: Job, deadline: float | None = None) -> None:
        """Run the search until every candidate is scored or `deadline` passes."""
        deque(self.iter_updates(job, deadline), 0)

    def compare_candidates(self, first: C, second: C) -> PairedDifference | None:
        """Return the memoized improvement of `first` over `second`, or None if either has no predictions."""
        if (first, second) not in self._differences and first.predictions and second.predictions:
            self._differences[first, second] = scoring.compare_paired(
                first.predictions, second.predictions, self.metric
            )
        return self._differences.get((first, second))


def rank_candidates(candidates: Sequence[Candidate], metric: MetricName) -> list[LeaderboardEntry]:
    """Return leaderboard entries, best first. Candidates with equal scores, or with none, keep their order."""
    ranked = sorted(candidates, key=lambda candidate: -scoring.get_signed_score(candidate.metrics.get(metric), metric))
    return [_build_entry(candidate, ranked[0], metric) for candidate in ranked]


def rank_profiled_candidates(candidates: Sequence[Candidate], metric: MetricName) -> list[ProfiledEntry]:
    """Return the entries of `rank_candidates`, each with its candidate's `resource_usage`."""
    usage_by_name = {candidate.name: candidate.resource_usage for candidate in candidates}
    return [
        extend_entry(entry, ProfiledEntry, resource_usage=usage_by_name[entry.name])
        for entry in rank_candidates(candidates, metric)
    ]


def find_first_tied(entries: Sequence[LeaderboardEntry], preferred_names: Sequence[str]) -> str | None:
    """Return the first of `preferred_names` that is not significantly worse than the best entry."""
    tied_names = {entry.name for entry in entries if entry.is_tied_with_best}
    return next((name for name in preferred_names if name in tied_names), None)


def is_far_behind(score: Estimate | None, best_score: Estimate | None, metric: MetricName) -> bool:
    """Return whether the regression `score` is worse than the whole interval of `best_score`.

    A few huge residuals widen a paired interval so much that a model with twice the error of the best would tie.
    """
    if score is None or best_score is None or METRICS[metric].problem_type != "regression":
        return False
    return score.value < best_score.low if METRICS[metric].greater_is_better else score.value > best_score.high


def extend_entry[S: LeaderboardEntry](entry: LeaderboardEntry, entry_type: type[S], **fields: Any) -> S:
    """Copy `entry` into the subclass `entry_type`, adding `fields`."""
    return entry_type(**msgspec.structs.asdict(entry), **fields)


def _build_entry(candidate: Candidate, best: Candidate, metric: MetricName) -> LeaderboardEntry:
    entry = LeaderboardEntry(
        candidate.name, candidate.recipe, candidate.metrics, unscored_reason=candidate.unscored_reason
    )
    if candidate.predictions is None:
        return entry
    if best.predictions is None or candidate.metrics[metric] is None:
        return entry.replace(
            unscored_reason=scoring.get_undefined_reasons(candidate.predictions, {metric: None}).get(metric)
        )
    return entry.replace(
        difference_from_best=scoring.compare_paired(candidate.predictions, best.predictions, metric),
        # The baseline is subject only to the test of `scoring.beats_baseline`, which every step shares.
        is_far_behind=not candidate.predictions.is_baseline
        and is_far_behind(candidate.metrics[metric], best.metrics[metric], metric),
    )
