"""Parameters and result of the `gmm` step (Gaussian mixture)."""

from typing import Annotated, get_args

import msgspec

from engine.schema.base import FrozenStruct, declare_option
from engine.schema.clusters import Cluster, Clustering, ClusterRenames, FeatureContrast, Projection, Replay
from engine.schema.steps.hyperparameters import CovarianceType, MixtureHyperparameters, ParamValues

COVARIANCE_TYPES: tuple[CovarianceType, ...] = get_args(CovarianceType)
HIGH_CONFIDENCE, MEDIUM_CONFIDENCE, UNCERTAINTY_THRESHOLD = 0.8, 0.6, 0.7
UNCERTAIN_ROWS = -2  # The `row_selector` value for uncertain rows.


class Params(FrozenStruct, frozen=True):
    """The covariance type, selected by BIC if None, the first row to list, cluster names and hyperparameters."""

    covariance: Annotated[CovarianceType | None, declare_option("Covariance type (lowest BIC)")] = None
    cluster_names: ClusterRenames = msgspec.field(default={}, name="rename")
    param_values: ParamValues = msgspec.field(default={}, name="param")
    row: Annotated[
        str | None, declare_option("Show this row's membership probabilities: an ID, or a line number", metavar="ROW")
    ] = None

    def parse_hyperparameters(self, seed: int) -> MixtureHyperparameters:
        """Return the validated `param_values`, overridden by `covariance`."""
        overrides = {"covariance_type": self.covariance} if self.covariance else {}
        return MixtureHyperparameters.parse(self.param_values | overrides, seed)


class FitScore(FrozenStruct, frozen=True):
    """Scores of one fit. `log_likelihood`, `bic` and `aic` are computed in the original units."""

    k: int
    covariance: CovarianceType
    bic: float
    aic: float
    log_likelihood: float
    converged: bool
    iteration_count: int = msgspec.field(name="iterations")


class Component(FrozenStruct, frozen=True):
    """One Gaussian component. `means` and `standard_deviations` are by column, in the original units."""

    weight: float
    means: dict[str, float]
    formatted_means: dict[str, str]
    standard_deviations: dict[str, float]


class Iteration(FrozenStruct, frozen=True):
    """`log_likelihood` is that after the iteration's M step, in the original units."""

    iteration: int
    log_likelihood: float


class RowMembership(FrozenStruct, frozen=True):
    """One row's probability of belonging to each cluster, and a suggested action."""

    name: str
    probabilities: list[float]
    advice: str


class ConfidenceCounts(FrozenStruct, frozen=True):
    """Row counts by maximum posterior probability. Uncertain rows are either borderline or outliers."""

    high_count: int
    medium_count: int
    low_count: int
    borderline_count: int = msgspec.field(name="borderline")
    outlier_count: int = msgspec.field(name="unusual")


class MixtureResult(FrozenStruct, frozen=True):
    """The best covariance type at one k. `kmeans_ari` is the adjusted Rand index with k-means at the same k.

    `uncertain_contrasts` compare the uncertain rows with all others, and `cluster_contrasts` do so within each cluster.
    `memberships` are of the least confident rows.
    """

    score: FitScore
    clustering: Clustering
    components: list[Component]
    confidence: ConfidenceCounts
    kmeans_ari: float = msgspec.field(name="like_kmeans")
    kmeans_silhouette: float | None
    uncertain_contrasts: list[FeatureContrast]
    cluster_contrasts: list[list[FeatureContrast]]
    memberships: list[RowMembership]


class Result(FrozenStruct, frozen=True):
    """All but `candidates` and `fits` describe the fit at `k`, which is `recommended_k` unless `--k` is given."""

    k: int
    covariance: CovarianceType
    bic: float
    aic: float
    log_likelihood: float
    clusters: list[Cluster]
    recommended_k: int = msgspec.field(name="recommended")
    candidates: list[FitScore]
    fits: list[MixtureResult]
    projection: Projection = msgspec.field(name="map")
    trace: list[Iteration]
    replay: Replay
