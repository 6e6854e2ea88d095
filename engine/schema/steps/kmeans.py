"""Parameters and result of the `kmeans` step (k-means clustering)."""

from typing import Annotated, Literal

import msgspec

from engine.schema.base import FrozenStruct, declare_option
from engine.schema.clusters import Cluster, Clustering, ClusterRenames, Projection, Replay
from engine.schema.steps.hyperparameters import ParamValues

STABLE_JACCARD, UNSTABLE_JACCARD = 0.85, 0.6  # Bootstrap stability thresholds (mean Jaccard index).


def rate_stability(jaccard: float) -> Literal["stable", "fair", "unstable"]:
    """Return the rating of the mean Jaccard index `jaccard`, rounded as it is displayed."""
    if round(jaccard, 2) >= STABLE_JACCARD:
        return "stable"
    return "fair" if round(jaccard, 2) >= UNSTABLE_JACCARD else "unstable"


class Params(FrozenStruct, frozen=True):
    """The column to total per cluster, cluster names and hyperparameters."""

    total_column: Annotated[
        str | None, declare_option("Show each segment's fraction of this column's total", metavar="COL")
    ] = msgspec.field(default=None, name="share")
    cluster_names: ClusterRenames = msgspec.field(default={}, name="rename")
    param_values: ParamValues = msgspec.field(default={}, name="param")


Centroid = dict[str, float | str]  # By column: a number in the original units, a date, or the most frequent category.


class Iteration(FrozenStruct, frozen=True):
    """One assignment and update. `changed_count` rows change cluster, and `wcss` is that of the updated centroids."""

    iteration: int
    wcss: float
    changed_count: int = msgspec.field(name="changed")


class Segmentation(FrozenStruct, frozen=True):
    """Lists are indexed by cluster. `stability` is empty until the bootstrap has finished."""

    k: int
    wcss: float
    iteration_count: int = msgspec.field(name="iterations")
    clustering: Clustering
    totals: list[float]
    stability: list[float | None] = []
    centroids: list[Centroid] = []

    @property
    def total_fractions(self) -> list[float | None]:
        """Each cluster's fraction of the sum of `totals`; None if a total is negative or the sum is zero."""
        grand_total = sum(self.totals)
        return [total / grand_total if grand_total > 0 and min(self.totals) >= 0 else None for total in self.totals]


class Result(FrozenStruct, frozen=True):
    """All but `segmentations` describe the fit at `k`, which is `recommended_k` unless `--k` is given.

    `trace` and `replay` are set in the final result.
    """

    k: int
    recommended_k: int = msgspec.field(name="recommended")
    clusters: list[Cluster]
    wcss: float
    iteration_count: int = msgspec.field(name="iterations")
    total_column: str | None = msgspec.field(name="share_of")
    segmentations: list[Segmentation]
    projection: Projection = msgspec.field(name="map")
    centroids: list[Centroid]
    trace: list[Iteration] = []
    replay: Replay | None = None
