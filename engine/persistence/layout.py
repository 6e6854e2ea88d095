"""The components of a format 2 model file and the types of their fields. See `docs/model-format.md`.

The names here are the file format and never change. Fields are listed in the order of their dataclass, so its
attributes can be renamed freely. Classes are named by import string, so that a file imports only those that it has.
"""

import dataclasses
import pkgutil
from dataclasses import dataclass
from typing import Any, Literal

FLOAT64, INT32 = "<f8", "<i4"


@dataclass(frozen=True)
class ArrayField:
    """An array with one of `shapes`. Within a component, dimensions of the same name have the same length."""

    dtype: str
    shapes: tuple[str, ...]  # Space-separated dimension names or lengths.
    is_optional: bool = False
    allows_infinity: bool = False


@dataclass(frozen=True)
class ComponentField:
    """A nested component, or a list of them, of one of `types`."""

    types: tuple[str, ...]
    is_list: bool = False


@dataclass(frozen=True)
class Component:
    """A dataclass and its stored fields. A field that is no array or component is JSON of the given Python type."""

    import_path: str
    fields: dict[str, Any]
    factory_path: str | None = None  # If set, this builds the dataclass from its last fields, which alone are stored.

    def get_attribute_names(self) -> list[str]:
        """Return the name of the attribute that holds each of `fields`. Keyword-only attributes are not stored."""
        names = [
            field.name for field in dataclasses.fields(pkgutil.resolve_name(self.import_path)) if not field.kw_only
        ]
        return names[-len(self.fields) :] if self.factory_path else names

    def create(self, values: list[Any]) -> Any:
        """Return an instance with `values` for `fields`."""
        return pkgutil.resolve_name(self.factory_path or self.import_path)(*values)


def _declare(import_path: str, /, **fields: Any) -> Component:
    return Component(f"engine.{import_path}", fields)


def _floats(*shapes: str, is_optional: bool = False, allows_infinity: bool = False) -> ArrayField:
    return ArrayField(FLOAT64, shapes, is_optional, allows_infinity)


def _integers(shape: str) -> ArrayField:
    return ArrayField(INT32, (shape,))


def _one_of(*types: str) -> ComponentField:
    return ComponentField(types)


def _list_of(*types: str) -> ComponentField:
    return ComponentField(types, is_list=True)


SKOPS_TYPE = "skops"  # Its only field, `index`, refers to the list in the skops member.
PREDICTOR = _one_of(
    "classifier_predictor", "regressor_predictor", "kmeans_predictor", "mixture_predictor", "anomaly_predictor"
)
_ARRAY_MODEL = _one_of(
    "trees",
    "linear",
    "constant",
    "gaussian_bayes",
    "bernoulli_bayes",
    "neighbors",
    "neighbor_mean",
    "log_link",
    "soft_clipped",
)
_CLASSIFIERS = ("probability_classifier", "margin_classifier", "bagging", "margin_bagging", "calibrated", "ensemble")
_REGRESSORS = ("regressor", "transformed_regressor", "regression_bagging", "regression_ensemble")
_ESTIMATOR = _one_of(*_CLASSIFIERS, *_REGRESSORS, SKOPS_TYPE)
_CLASSES = _integers("classes")
_ROWS = _one_of("dense_rows", "sparse_rows")
_NEIGHBOR_SEARCH_FIELDS = {
    "n_neighbors": int,
    "weights": Literal["uniform", "distance"],
    "metric": str,
    "p": float,
    "algorithm": Literal["brute", "kd_tree", "ball_tree"],
    "leaf_size": int,
}

COMPONENTS = {
    "classifier_predictor": _declare(
        "persistence.predictors:ClassifierPredictor",
        model=_one_of("pipeline"),
        outcomes=list[str],
        positive_index=int,
        threshold=float | None,
    ),
    "regressor_predictor": _declare(
        "persistence.predictors:RegressorPredictor",
        model=_one_of("pipeline"),
        target=str,
        intervals=_one_of("conformal_intervals"),
    ),
    "conformal_intervals": _declare(
        "array_models.prediction_intervals:ConformalIntervals",
        knots=_floats("knots"),
        lower_scales=_floats("knots"),
        upper_scales=_floats("knots"),
        coverages=_floats("coverages"),
        score_quantiles=_floats("coverages"),
        is_non_negative=bool,
    ),
    "pipeline": _declare(
        "training.pipeline:FittedModel",
        encoder=_one_of("encoder", "joint_encoder"),
        estimator=_ESTIMATOR,
        output_count=int,
    ),
    "encoder": _declare(
        "preprocessing.feature_encoder:FeatureEncoder",
        numeric_encoder=_one_of("numeric_encoder"),
        category_encoders=_list_of("category_encoder"),
        text_encoders=_list_of("text_encoder"),
        is_dense=bool,
    ),
    "joint_encoder": Component(
        "engine.training.ensemble_estimators:JointEncoder",
        {"encoders": _list_of("encoder")},
        "engine.training.ensemble_estimators:JointEncoder.from_encoders",
    ),
    "numeric_encoder": _declare(
        "preprocessing.feature_encoder:NumericEncoder",
        sources=list[tuple[str, str]],
        fill_values=_floats("sources"),
        indicator_indices=_integers("indicators"),
        means=_floats("sources"),
        scales=_floats("sources"),
        origins=_floats("sources", is_optional=True),
        units=_floats("sources", is_optional=True, allows_infinity=True),
        round_to_float32=bool,
    ),
    "category_encoder": _declare(
        "preprocessing.feature_encoder:CategoryEncoder",
        column=str,
        categories=list[str | None],
        lookup=_floats("rows features"),
        features=_list_of("feature"),
    ),
    "feature": _declare("preprocessing.feature_encoder:Feature", column=str, component=str, category=str | None),
    "text_encoder": _declare(
        "preprocessing.text:TextEncoder",
        column=str,
        analyzer=Literal["char_wb", "word"],
        terms=list[str],
        idf=_floats("terms", is_optional=True),
    ),
    "probability_classifier": _declare(
        "array_models.estimators:ProbabilityClassifier", model=_ARRAY_MODEL, classes=_CLASSES
    ),
    "margin_classifier": _declare("array_models.estimators:MarginClassifier", model=_ARRAY_MODEL, classes=_CLASSES),
    "regressor": _declare("array_models.estimators:ArrayRegressor", model=_ARRAY_MODEL),
    "transformed_regressor": _declare(
        "array_models.target_transform:TransformedRegressor",
        estimator=_ESTIMATOR,
        target_transform=_one_of("target_transform"),
    ),
    "target_transform": _declare(
        "array_models.target_transform:TargetTransform",
        center=float,
        scale=float,
        log_shift=float | None,
        max_log=float,
    ),
    "log_link": _declare("array_models.parametric:LogLinkModel", model=_ARRAY_MODEL),
    "trees": _declare(
        "array_models.trees:TreeEnsemble",
        roots=_integers("trees"),
        features=_integers("splits"),
        thresholds=_floats("splits", allows_infinity=True),
        children=_integers("splits 2"),
        leaf_values=_floats("leaves width"),
        intercepts=_floats("outputs"),
        is_averaged=bool,
        round_to_float32=bool,
    ),
    "linear": _declare(
        "array_models.parametric:LinearModel",
        coefficients=_floats("outputs features", allows_infinity=True),
        intercepts=_floats("outputs", allows_infinity=True),
    ),
    "soft_clipped": _declare(
        "array_models.nonlinear:SoftClippedModel",
        centers=_floats("features"),
        scales=_floats("features"),
        model=_one_of("splines", "fourier", "network", "ramps"),
    ),
    "splines": _declare("array_models.nonlinear:SplineModel", splines=_list_of("knots"), linear=_one_of("linear")),
    "knots": _declare("array_models.nonlinear:SplineKnots", feature=int, knots=_floats("knots")),
    "fourier": _declare(
        "array_models.nonlinear:FourierModel",
        frequencies=_floats("features components"),
        phases=_floats("components"),
        linear=_one_of("linear"),
    ),
    "network": _declare("array_models.nonlinear:NetworkModel", layers=_list_of("linear")),
    "ramps": _declare("array_models.nonlinear:RampModel", ramps=_list_of("knots"), network=_one_of("network")),
    "constant": _declare("array_models.parametric:ConstantModel", outputs=_floats("outputs")),
    "gaussian_bayes": _declare(
        "array_models.parametric:GaussianBayes",
        priors=_floats("classes"),
        means=_floats("classes features"),
        variances=_floats("classes features"),
    ),
    "bernoulli_bayes": _declare(
        "array_models.parametric:BernoulliBayes", log_odds=_one_of("linear"), threshold=float | None
    ),
    "neighbors": _declare(
        "array_models.neighbors:NeighborVote", rows=_ROWS, labels=_integers("rows"), **_NEIGHBOR_SEARCH_FIELDS
    ),
    "neighbor_mean": _declare(
        "array_models.neighbors:NeighborMean", rows=_ROWS, targets=_floats("rows"), **_NEIGHBOR_SEARCH_FIELDS
    ),
    "dense_rows": _declare("array_models.neighbors:DenseRows", values=_floats("rows features")),
    "sparse_rows": _declare(
        "array_models.neighbors:SparseRows",
        values=_floats("entries"),
        features=_integers("entries"),
        row_offsets=_integers("offsets"),
        feature_count=int,
    ),
    "bagging": _declare(
        "array_models.estimators:BaggedClassifier", members=_list_of("bagging_member"), classes=_CLASSES
    ),
    "margin_bagging": _declare(
        "array_models.estimators:BaggedMarginClassifier", members=_list_of("bagging_member"), classes=_CLASSES
    ),
    "regression_bagging": _declare("array_models.estimators:BaggedRegressor", members=_list_of("bagging_member")),
    "bagging_member": _declare(
        "array_models.estimators:BaggingMember", estimator=_ESTIMATOR, features=_integers("features")
    ),
    "calibrated": _declare(
        "training.calibration:CalibratedClassifier", estimator=_ESTIMATOR, calibrators=_list_of("sigmoid", "isotonic")
    ),
    "sigmoid": _declare("array_models.estimators:SigmoidCalibrator", slope=float, intercept=float),
    "isotonic": _declare(
        "array_models.estimators:IsotonicCalibrator", scores=_floats("points"), probabilities=_floats("points")
    ),
    "ensemble": _declare(
        "training.ensemble_estimators:EnsembleClassifier",
        members=_list_of("ensemble_member"),
        combiner=_one_of("hard_vote", "soft_vote", "tempered_vote", "stacking"),
        classes=_CLASSES,
        output_count=int,
    ),
    "regression_ensemble": _declare(
        "training.ensemble_estimators:EnsembleRegressor",
        members=_list_of("ensemble_member"),
        combiner=_one_of("soft_vote", "stacking"),
    ),
    "ensemble_member": _declare(
        "training.ensemble_estimators:EnsembleMember", estimator=_ESTIMATOR, start=int, stop=int, is_dense=bool
    ),
    "hard_vote": _declare("training.ensemble_estimators:HardVotingCombiner"),
    "soft_vote": _declare("training.ensemble_estimators:SoftVotingCombiner", weights=list[float] | None),
    "tempered_vote": _declare(
        "training.ensemble_estimators:TemperedVotingCombiner", weights=list[float], temperature=float
    ),
    "stacking": _declare("training.ensemble_estimators:StackingCombiner", final_estimator=_ESTIMATOR),
    "kmeans_predictor": _declare("persistence.predictors:KMeansPredictor", model=_one_of("kmeans")),
    "kmeans": _declare(
        "unsupervised.clustering.cluster_models:KMeansModel",
        scaler=_one_of("scaler"),
        centers=_floats("clusters features"),
        names=list[str],
    ),
    "mixture_predictor": _declare("persistence.predictors:MixturePredictor", model=_one_of("mixture")),
    "mixture": _declare(
        "unsupervised.clustering.cluster_models:MixtureModel",
        scaler=_one_of("scaler"),
        components=_one_of("gaussian_components"),
        component_order=_integers("components"),
        names=list[str],
    ),
    "gaussian_components": _declare(
        "array_models.parametric:GaussianComponents",
        weights=_floats("components"),
        means=_floats("components features"),
        precision_factors=_floats("components features features", "components features"),
    ),
    "scaler": _declare(
        "unsupervised.scaling:FeatureScaler", column_scalers=_list_of("numeric_scaler", "categorical_scaler")
    ),
    "numeric_scaler": _declare(
        "unsupervised.scaling:NumericScaler",
        column=str,
        fill_value=float,
        center=float,
        scale=float,
        asinh_origin=float,
        asinh_scale=float,
    ),
    "categorical_scaler": _declare("unsupervised.scaling:CategoricalScaler", column=str, categories=list[str | None]),
    "anomaly_predictor": _declare("persistence.predictors:AnomalyPredictor", model=_one_of("anomaly_detector")),
    "anomaly_detector": _declare(
        "unsupervised.anomaly.detector:AnomalyDetector",
        column_statistics=_list_of("numeric_statistics", "categorical_statistics"),
        forest=_one_of("isolation_forest"),
        review_threshold=float,
        block_threshold=float,
    ),
    "isolation_forest": _declare(
        "array_models.estimators:IsolationTrees", path_lengths=_one_of("trees"), expected_path_length=float
    ),
    "numeric_statistics": _declare(
        "unsupervised.anomaly.column_statistics:NumericStatistics",
        column=str,
        median=float,
        asinh_scale=float,
        central_extent=tuple[float, float],
        tail_extent=tuple[float, float],
        missing_fraction=float,
        significant_digits=int,
        central_range_text=str,
    ),
    "categorical_statistics": _declare(
        "unsupervised.anomaly.column_statistics:CategoricalStatistics",
        column=str,
        categories=list[str],
        frequencies=_floats("entries"),
    ),
}
