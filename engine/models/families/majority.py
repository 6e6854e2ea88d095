"""The majority-class baseline."""

from typing import Any, override

from engine.models.family import ModelFamily


class MajorityFamily(ModelFamily):
    """Constant class probabilities, unless `strategy` is "stratified", which draws them at random."""

    @override
    def build_stored_form(self, estimator: Any) -> Any | None:
        import numpy as np

        from engine.array_models.estimators import ProbabilityClassifier
        from engine.array_models.parametric import ConstantModel

        priors, classes = estimator.class_prior_, estimator.classes_
        match estimator.strategy:
            case "prior":
                probabilities = priors
            case "most_frequent":
                probabilities = np.eye(len(classes))[priors.argmax()]
            case "constant":
                probabilities = (classes == estimator.constant).astype(float)
            case "uniform":
                probabilities = np.full(len(classes), 1 / len(classes))
            case _:
                return None
        return ProbabilityClassifier(ConstantModel(probabilities), classes)


FAMILY = MajorityFamily(
    name="majority",
    description="Majority-class baseline: the score to beat",
    estimators={"classification": "sklearn.dummy:DummyClassifier"},
    search_space={"strategy": ["prior", "most_frequent"]},
    cost_rank=20,
    complexity_rank=10,
    display_rank=10,
    interpretability="yes",
    is_baseline=True,
)
