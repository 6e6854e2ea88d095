"""Extremely randomized trees."""

from engine.models.families.forest import ForestFamily

FAMILY = ForestFamily(
    name="extra-trees",
    description="Extra trees: 100 trees with random splits",
    estimators={
        "classification": "sklearn.ensemble:ExtraTreesClassifier",
        "regression": "sklearn.ensemble:ExtraTreesRegressor",
    },
    cost_rank=70,
    complexity_rank=80,
    display_rank=70,
)
