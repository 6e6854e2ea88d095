"""Parameters and result of the `dbscan` step (density-based clustering)."""

from typing import Annotated, Literal

import msgspec

from engine.schema.base import FrozenStruct, declare_option
from engine.schema.clusters import Cluster, Clustering, ClusterRenames, Projection

MIN_SAMPLES_LOWER_BOUND, MIN_SAMPLES_UPPER_BOUND = 2, 200
MIN_AGREEMENT_ARI = 0.6  # The minimum adjusted Rand index at which two clusterings count as agreeing.

Eps = Annotated[float, msgspec.Meta(gt=0, le=1e100)]
MinSamples = Annotated[int, msgspec.Meta(ge=MIN_SAMPLES_LOWER_BOUND, le=MIN_SAMPLES_UPPER_BOUND)]


class Params(FrozenStruct, frozen=True):
    """DBSCAN hyperparameters, inferred from the data if None, and cluster names."""

    eps: Annotated[Eps | None, declare_option("eps: neighborhood radius in scaled units (suggested)", metavar="R")] = (
        msgspec.field(default=None, name="radius")
    )
    min_samples: Annotated[
        MinSamples | None,
        declare_option("min_samples of a core point, itself included (inferred)", metavar="N"),
    ] = msgspec.field(default=None, name="neighbours")
    cluster_names: ClusterRenames = msgspec.field(default={}, name="rename")


class GridPoint(FrozenStruct, frozen=True):
    """The clustering at one `eps`. `baseline_aris` has its adjusted Rand index with each baseline."""

    eps: float = msgspec.field(name="radius")
    core_count: int = msgspec.field(name="core")
    border_count: int = msgspec.field(name="border")
    clustering: Clustering
    baseline_aris: list[float]


class Baseline(FrozenStruct, frozen=True):
    """Another clustering algorithm, fitted on the projected rows. `target_ari` is its ARI with the target."""

    name: str
    cluster_count: int = msgspec.field(name="clusters")
    projection_labels: list[int]
    silhouette: float | None
    target_ari: float | None = msgspec.field(name="agreement")


class Recommendation(FrozenStruct, frozen=True):
    """The better of DBSCAN at the suggested eps and k-means, or None if the rows have no cluster structure."""

    method: Literal["dbscan", "kmeans"] | None
    text: str


class NoisePoint(FrozenStruct, frozen=True):
    """A row that is noise at every eps below `min_eps`."""

    line_number: int = msgspec.field(name="line")
    min_eps: float
    reasons: list[str]


class Result(FrozenStruct, frozen=True):
    """`clusters` and the three counts are at `eps`, which is `suggested_eps` unless `--radius` is given.

    `k_distances` are evenly spaced quantiles of the core distance (the smallest eps at which a row is a core point),
    and `projected_core_distances` has it for each projected row. `baselines` starts with k-means at as many clusters as
    DBSCAN finds, and mean shift; k-means at other k follow.
    """

    eps: float = msgspec.field(name="radius")
    suggested_eps: float = msgspec.field(name="suggested")
    min_samples: int = msgspec.field(name="neighbours")
    clusters: list[Cluster]
    core_count: int = msgspec.field(name="core")
    border_count: int = msgspec.field(name="border")
    noise_count: int = msgspec.field(name="noise")
    has_dense_clusters: bool
    k_distances: list[float]
    grid_points: list[GridPoint] = msgspec.field(name="stops")
    baselines: list[Baseline] = msgspec.field(name="rivals")
    noise_points: list[NoisePoint] = msgspec.field(name="loners")
    projection: Projection = msgspec.field(name="map")
    projected_core_distances: list[float]
    recommendation: Recommendation
