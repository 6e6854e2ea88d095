"""Logistic regression."""

from typing import Any, override

from engine.models.dataset_stats import DatasetStats
from engine.models.family import Hyperparameters, ModelFamily, SearchSpace


class LogisticFamily(ModelFamily):
    """The default for text and for wide tables. TF-IDF features need weaker regularization."""

    @override
    def get_defaults(self, params: Hyperparameters, stats: DatasetStats) -> Hyperparameters:
        return {"C": 30.0 if stats.has_text else 1.0, "max_iter": 1000}

    @override
    def get_search_space(self, stats: DatasetStats) -> SearchSpace:
        return {"C": [1.0, 3.0, 10.0, 30.0, 100.0, 300.0]} if stats.has_text else self.search_space

    @override
    def build_stored_form(self, estimator: Any) -> Any:
        from engine.array_models.estimators import MarginClassifier
        from engine.array_models.parametric import LinearModel

        return MarginClassifier(LinearModel(estimator.coef_, estimator.intercept_), estimator.classes_)

    @override
    def get_default_priority(self, stats: DatasetStats) -> int:
        return 30 if stats.is_high_dimensional else 0


FAMILY = LogisticFamily(
    name="logistic",
    description="Logistic regression: fast and interpretable",
    estimators={"classification": "sklearn.linear_model:LogisticRegression"},
    search_space={"C": [0.001, 0.01, 0.1, 1.0, 10.0, 100.0]},
    cost_rank=10,  # Before the baseline, so that the first leaderboard row to appear is a real model.
    complexity_rank=20,
    display_rank=20,
    interpretability="yes",
    needs_scaling=True,
    is_sensitive_to_ties=False,
    max_terms=None,
)
