"""The `--param` values of the unsupervised models, under scikit-learn's names."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

import msgspec

from engine.schema.base import FrozenStruct, PositiveInt, declare_option
from engine.schema.exceptions import UsageError, make_unknown_name_error

ParamValues = Annotated[
    dict[str, Any],
    declare_option("A model hyperparameter, by scikit-learn's name", metavar="NAME=VALUE"),
]
AnomalyScore = Annotated[float, msgspec.Meta(ge=0, le=1)]
Contamination = Annotated[float, msgspec.Meta(gt=0, le=0.5)]
CovarianceType = Literal["spherical", "diag", "tied", "full"]
_Tolerance = Annotated[float, msgspec.Meta(ge=0)]
_Fraction = Annotated[float, msgspec.Meta(gt=0, le=1)]
_Seed = Annotated[int, msgspec.Meta(ge=0, le=2**32 - 1)]


class Hyperparameters(FrozenStruct, frozen=True):
    """Validated hyperparameters of the model called `MODEL`. `random_state` defaults to the study's seed."""

    MODEL: ClassVar[str]

    random_state: _Seed = 0

    @classmethod
    def parse(cls, values: Mapping[str, Any], seed: int) -> Self:
        """Convert `values`. Raise `UsageError` for an unsupported name or an invalid value."""
        for name in values.keys() - cls.get_external_names():
            if name in ("n_clusters", "n_components"):
                raise UsageError(f"--param {name} is not supported. The number of clusters is --k.", option="param")
            error = make_unknown_name_error(f"{cls.MODEL} parameter", name, cls.get_external_names())
            raise UsageError(f"Invalid --param. {error}", option="param")
        try:
            return msgspec.convert({"random_state": seed, **values}, cls)
        except msgspec.ValidationError as error:
            raise UsageError(f"Invalid --param for {cls.MODEL}: {error}", option="param") from None


class KMeansHyperparameters(Hyperparameters, frozen=True):
    """Keyword arguments of `KMeans`."""

    MODEL = "kmeans"

    init: Literal["k-means++", "random"] = "k-means++"
    n_init: PositiveInt | Literal["auto"] = 10
    max_iter: PositiveInt = 300
    tol: _Tolerance = 1e-4
    algorithm: Literal["lloyd", "elkan"] = "lloyd"


class MixtureHyperparameters(Hyperparameters, frozen=True):
    """Keyword arguments of `GaussianMixture`. A field that is None is chosen from the data."""

    MODEL = "gmm"

    covariance_type: CovarianceType | None = None
    tol: _Tolerance | None = None
    max_iter: PositiveInt | None = None
    reg_covar: _Tolerance | None = None
    n_init: PositiveInt | None = None
    init_params: Literal["kmeans", "k-means++", "random", "random_from_data"] | None = None


class IsolationForestHyperparameters(Hyperparameters, frozen=True):
    """Keyword arguments of `IsolationForest`, and the `review` and `block` thresholds."""

    MODEL = "isolation-forest"

    n_estimators: PositiveInt = 200
    max_samples: PositiveInt | _Fraction | Literal["auto"] = "auto"
    max_features: PositiveInt | _Fraction = 1.0
    bootstrap: bool = False
    contamination: Contamination | Literal["auto"] = "auto"
    review: AnomalyScore | None = None
    block: AnomalyScore | None = None
