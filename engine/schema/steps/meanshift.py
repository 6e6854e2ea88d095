"""Parameters and result of the `meanshift` step (clustering by density peaks)."""

from typing import Annotated

import msgspec

from engine.schema.base import FrozenStruct, declare_option
from engine.schema.clusters import Cluster, Clustering, ClusterRenames, ProjectedPoint, Projection

Bandwidth = Annotated[float, msgspec.Meta(ge=1e-9, le=1e100)]


class Params(FrozenStruct, frozen=True):
    """The bandwidth, estimated from the data if None, and cluster names."""

    bandwidth: Annotated[
        Bandwidth | None, declare_option("Radius of the averaging window in scaled units (suggested)", metavar="R")
    ] = None
    cluster_names: ClusterRenames = msgspec.field(default={}, name="rename")


class GridPoint(FrozenStruct, frozen=True):
    """The clustering at one `bandwidth`. `projected_modes` are the density peaks of the profiled clusters."""

    bandwidth: float
    clustering: Clustering
    projected_modes: list[ProjectedPoint]


class Result(FrozenStruct, frozen=True):
    """`clusters` are at `bandwidth`, which is `suggested_bandwidth` unless `--bandwidth` is given."""

    bandwidth: float
    suggested_bandwidth: float = msgspec.field(name="suggested")
    clusters: list[Cluster]
    grid_points: list[GridPoint] = msgspec.field(name="bandwidths")
    projection: Projection = msgspec.field(name="map")
