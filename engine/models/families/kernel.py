"""A linear model on random Fourier features, which approximate an RBF kernel."""

from typing import Any, override

from engine.models.families.spline import BasisFamily


class KernelFamily(BasisFamily):
    """Unlike a support vector machine, it stores no training row."""

    @override
    def build_stored_form(self, estimator: Any) -> Any:
        from engine.array_models.nonlinear import FourierModel, wrap_soft_clipped_model
        from engine.array_models.parametric import LinearModel

        linear = LinearModel(estimator.coefficients_, estimator.intercepts_)
        return wrap_soft_clipped_model(FourierModel(estimator.frequencies_, estimator.phases_, linear), estimator)


FAMILY = KernelFamily(
    name="kernel",
    description="RBF kernel model on random Fourier features",
    estimators={
        "classification": "engine.estimators.basis_expansion:KernelClassifier",
        "regression": "engine.estimators.basis_expansion:KernelRegressor",
    },
    search_space={"alpha": [0.01, 0.1, 1.0, 10.0], "bandwidth": [0.5, 1.0, 2.0]},
    cost_rank=58,
    complexity_rank=85,
    display_rank=100,
)
