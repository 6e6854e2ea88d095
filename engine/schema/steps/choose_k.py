"""Parameters and result of the `choose-k` step (selecting the cluster count)."""

from typing import Annotated

import msgspec

from engine.schema.base import FrozenStruct, declare_option
from engine.schema.clusters import DEFAULT_MAX_K, Clustering, Projection


class Params(FrozenStruct, frozen=True):
    """The end of the range of k."""

    max_k: Annotated[int, declare_option("Largest number of clusters to try", ge=2, le=50)] = DEFAULT_MAX_K


class Candidate(FrozenStruct, frozen=True):
    """`wcss_reduction` is the relative decrease in WCSS from k - 1.

    `silhouette_profile` has each cluster's silhouette values in descending order, at evenly spaced ranks.
    """

    k: int
    wcss: float
    silhouette: float | None
    wcss_reduction: float | None = msgspec.field(name="drop")
    clustering: Clustering | None = None
    silhouette_profile: list[list[float]] = []


class Result(FrozenStruct, frozen=True):
    """`k` is the recommended cluster count, or None until every candidate is scored."""

    k: int | None
    elbow_k: int | None = msgspec.field(name="knee")
    best_silhouette_k: int | None = msgspec.field(name="clearest")
    max_k: int
    candidates: list[Candidate]
    projection: Projection = msgspec.field(name="map")
