"""Naive Bayes."""

from typing import Any, override

from engine.models.dataset_stats import DatasetStats
from engine.models.family import ModelFamily, SearchSpace

_BERNOULLI_PATH = "sklearn.naive_bayes:BernoulliNB"


class NaiveBayesFamily(ModelFamily):
    """Bernoulli naive Bayes for a table with text, and Gaussian otherwise."""

    @override
    def get_estimator_path(self, stats: DatasetStats) -> str:
        return _BERNOULLI_PATH if stats.has_text else super().get_estimator_path(stats)

    @override
    def list_estimator_paths(self) -> list[str]:
        return [*super().list_estimator_paths(), _BERNOULLI_PATH]

    @override
    def build_stored_form(self, estimator: Any) -> Any:
        import numpy as np

        from engine.array_models.estimators import ProbabilityClassifier
        from engine.array_models.parametric import BernoulliBayes, GaussianBayes, LinearModel

        if hasattr(estimator, "theta_"):
            model = GaussianBayes(estimator.class_prior_, estimator.theta_, estimator.var_)
            return ProbabilityClassifier(model, estimator.classes_)
        log_complements = np.log(1 - np.exp(estimator.feature_log_prob_))
        intercepts = estimator.class_log_prior_ + log_complements.sum(axis=1)
        log_odds = LinearModel(estimator.feature_log_prob_ - log_complements, intercepts)
        return ProbabilityClassifier(BernoulliBayes(log_odds, estimator.binarize), estimator.classes_)

    @override
    def get_search_space(self, stats: DatasetStats) -> SearchSpace:
        return {"alpha": [0.0001, 0.001, 0.01, 0.1, 1.0, 10.0]} if stats.has_text else self.search_space


FAMILY = NaiveBayesFamily(
    name="bayes",
    description="Naive Bayes: assumes independent features",
    estimators={"classification": "sklearn.naive_bayes:GaussianNB"},
    search_space={"var_smoothing": [1e-9, 1e-6, 0.001, 0.01, 0.1, 1.0]},
    cost_rank=30,
    complexity_rank=30,
    display_rank=40,
    interpretability="partly",
    is_default_member=True,
    needs_scaling=True,
    is_sensitive_to_ties=False,
    max_terms=None,
    accepts_fractional_indicators=False,  # A fraction has no likelihood in a class where the indicator is constant.
    stores_class_means=True,
)
