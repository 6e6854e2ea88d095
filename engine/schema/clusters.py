"""Clustering results shared by the Explore steps."""

from collections.abc import Iterable, Mapping
from typing import Annotated

import msgspec

from engine.schema import formatting
from engine.schema.base import FrozenStruct, declare_option
from engine.schema.findings import Finding
from engine.schema.metrics import Estimate

NOISE_LABEL = -1
DEFAULT_MAX_K = 10
_SILHOUETTE_RATINGS = ((0.7, "strong"), (0.5, "reasonable"), (0.25, "weak"), (-1.0, "very weak"))

ClusterRenames = Annotated[
    dict[str, str], declare_option("Rename a cluster, selected by number or generated name", metavar="CLUSTER=NAME")
]


ProjectedPoint = tuple[float, float]


class Replay(FrozenStruct, frozen=True):
    """A fit on the projection. Iteration i assigns `labels[i]` from `centers[i]`, then moves to `centers[i + 1]`."""

    centers: list[list[ProjectedPoint]]
    labels: list[list[int]]


class Projection(FrozenStruct, frozen=True):
    """A 2-D projection of a row sample. `explained_variance` is the fraction of total variance that it retains."""

    x_label: str
    y_label: str
    x: list[float]
    y: list[float]
    has_original_axes: bool  # True if the axes are the table's two columns instead of principal components.
    explained_variance: float = msgspec.field(name="kept")


class ClusterFeature(FrozenStruct, frozen=True):
    """A cluster's median, mean or category frequency in one column, and the table's.

    `effect_size` is in standard deviations, and has the sign of `value` minus `overall_value`.
    """

    column: str
    value: str
    overall_value: str
    effect_size: float


class FeatureContrast(FrozenStruct, frozen=True):
    """One column's median, mean or category frequency in two groups of rows, `distance` standard deviations apart."""

    column: str
    value: str
    other_value: str
    distance: float


class Cluster(FrozenStruct, frozen=True):
    """One cluster. `features` are sorted by effect size; `target_summary` describes its labelled rows."""

    name: str
    size: int
    advice: str
    features: list[ClusterFeature] = msgspec.field(name="traits")
    silhouette: float | None = None
    target_summary: str = msgspec.field(default="", name="target")
    generated_name: str = ""  # Empty unless the user has renamed the cluster.
    positive_fraction: float | None = None  # Requires a binary target and enough labelled rows.
    target_mean: Estimate | None = None  # Requires a numeric target, and two labelled rows or groups.

    @property
    def rename_key(self) -> str:
        """The key of a user-defined name. It derives from the generated name, so it cannot match another profile."""
        return (self.generated_name or self.name).replace("=", "").strip()


class Clustering(FrozenStruct, frozen=True):
    """Clusters numbered from 0 by descending size. `projection_labels` has the cluster of each projected point."""

    clusters: list[Cluster]
    projection_labels: list[int]
    noise_count: int = msgspec.field(default=0, name="noise")
    silhouette: float | None = None
    target_ari: float | None = msgspec.field(default=None, name="agreement")  # Adjusted Rand index with the target.
    findings: list[Finding] = []  # A response starts with those of its selected clustering.
    target_variance_explained: float | None = None  # Of a numeric target, adjusted for the number of clusters.

    def prepend_findings(self, findings: Iterable[Finding]) -> Clustering:
        """Return a copy with `findings` before the current ones."""
        return self.replace(findings=[*findings, *self.findings])

    def describe(self, noun: str = "cluster") -> str:
        """Return the number of clusters with the silhouette and its rating."""
        text = formatting.format_count(len(self.clusters), noun)
        if self.silhouette is None:
            return text
        return f"{text} (silhouette {self.silhouette:.2f}, {rate_silhouette(self.silhouette)})"

    def apply_renames(self, renames: Mapping[str, str]) -> Clustering:
        """Return a copy with the names in `renames`, which is keyed by `Cluster.rename_key` or cluster index."""
        clusters = [
            cluster.replace(name=name, generated_name=cluster.name)
            if (name := renames.get(cluster.rename_key) or renames.get(str(index)))
            else cluster
            for index, cluster in enumerate(self.clusters)
        ]
        return self.replace(clusters=clusters)


def rate_silhouette(silhouette: float | None) -> str:
    """Return the qualitative rating of a mean `silhouette` score, or an empty string for None."""
    if silhouette is None:
        return ""
    return next(rating for lower_bound, rating in _SILHOUETTE_RATINGS if round(silhouette, 2) >= lower_bound)
