"""The regression baseline."""

from typing import Any, override

from engine.models.family import ModelFamily


class MeanFamily(ModelFamily):
    """A constant prediction."""

    @override
    def build_stored_form(self, estimator: Any) -> Any:
        from engine.array_models.estimators import ArrayRegressor
        from engine.array_models.parametric import ConstantModel

        return ArrayRegressor(ConstantModel(estimator.constant_.ravel()))


FAMILY = MeanFamily(
    name="mean",
    description="Mean baseline: the score to beat",
    estimators={"regression": "sklearn.dummy:DummyRegressor"},
    search_space={"strategy": ["mean", "median"]},
    cost_rank=20,
    complexity_rank=10,
    display_rank=10,
    interpretability="yes",
    is_baseline=True,
)
