"""An additive model of splines, and the base class of linear models on a basis expansion."""

from dataclasses import dataclass
from typing import Any, override

from engine.models.dataset_stats import DatasetStats
from engine.models.family import MAX_SAMPLES_PARAM, SUBSAMPLING_MIN_ROWS, Hyperparameters, ModelFamily

_MIN_ROWS_FOR_MORE_KNOTS = 2000


@dataclass(frozen=True, kw_only=True)
class BasisFamily(ModelFamily):
    """The expanded matrix is many times as wide as the table, so a large table is subsampled."""

    needs_scaling: bool = True
    use_tfidf: bool = False
    needs_pipeline_subsampling: bool = True
    subsampling_clause: str = "each fit of {models} uses {size} of them"

    @override
    def get_defaults(self, params: Hyperparameters, stats: DatasetStats) -> Hyperparameters:
        return {MAX_SAMPLES_PARAM: SUBSAMPLING_MIN_ROWS} if stats.row_count > SUBSAMPLING_MIN_ROWS else {}


class SplineFamily(BasisFamily):
    """Its stored knots are means of several rows."""

    @override
    def get_defaults(self, params: Hyperparameters, stats: DatasetStats) -> Hyperparameters:
        return super().get_defaults(params, stats) | {"n_knots": 5 if stats.row_count < _MIN_ROWS_FOR_MORE_KNOTS else 8}

    @override
    def build_stored_form(self, estimator: Any) -> Any:
        from engine.array_models.nonlinear import SplineKnots, SplineModel, wrap_soft_clipped_model
        from engine.array_models.parametric import LinearModel

        splines = [SplineKnots(feature, knots) for feature, knots in estimator.knots_.items()]
        linear = LinearModel(estimator.coefficients_, estimator.intercepts_)
        return wrap_soft_clipped_model(SplineModel(splines, linear), estimator)


FAMILY = SplineFamily(
    name="spline",
    description="Additive model: a smooth curve for each column",
    estimators={
        "classification": "engine.estimators.basis_expansion:SplineClassifier",
        "regression": "engine.estimators.basis_expansion:SplineRegressor",
    },
    search_space={"alpha": [0.01, 0.1, 1.0, 10.0, 100.0], "n_knots": [3, 5, 9]},
    cost_rank=45,
    complexity_rank=45,
    display_rank=95,
    interpretability="partly",
)
