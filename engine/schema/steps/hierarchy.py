"""Parameters and result of the `hierarchy` step (agglomerative clustering)."""

from typing import Annotated, Literal

import msgspec

from engine.schema.base import FrozenStruct, declare_option
from engine.schema.clusters import Cluster, Clustering, ClusterRenames, Projection

Linkage = Literal["ward", "single", "complete", "average"]


class Params(FrozenStruct, frozen=True):
    """The linkage criterion and cluster names."""

    linkage: Annotated[Linkage, declare_option("Linkage criterion: the distance between clusters")] = "ward"
    cluster_names: ClusterRenames = msgspec.field(default={}, name="rename")


class Node(FrozenStruct, frozen=True):
    """A dendrogram node. `children` are indices into the node list, where index 0 is the root."""

    height: float
    row_count: int = msgspec.field(name="rows")
    children: tuple[int, int] | None


class Merge(FrozenStruct, frozen=True):
    """The merge of the nodes `children`, of `row_counts` rows each, which leaves `cluster_count` clusters."""

    height: float
    children: tuple[int, int]
    row_counts: tuple[int, int] = msgspec.field(name="rows")
    cluster_count: int = msgspec.field(name="clusters")


class DendrogramCut(FrozenStruct, frozen=True):
    """`root_indices` has the index of each cluster's root node."""

    k: int
    height: float
    root_indices: list[int]
    clustering: Clustering


class Result(FrozenStruct, frozen=True):
    """`clusters` are at `k`, which is `suggested_k` unless `--k` is given. `merges` start with the last."""

    k: int
    suggested_k: int = msgspec.field(name="suggested")
    clusters: list[Cluster]
    nodes: list[Node]
    cuts: list[DendrogramCut]
    projection: Projection = msgspec.field(name="map")
    merges: list[Merge]
