"""Linear regression."""

from typing import Any, override

from engine.models.dataset_stats import DatasetStats
from engine.models.family import ModelFamily


class LinearFamily(ModelFamily):
    """Ridge regression on standardized features. The default for text and for wide tables."""

    @override
    def build_stored_form(self, estimator: Any) -> Any:
        from engine.array_models.estimators import convert_linear_regressor

        return convert_linear_regressor(estimator)

    @override
    def get_default_priority(self, stats: DatasetStats) -> int:
        return 30 if stats.is_high_dimensional else 0


FAMILY = LinearFamily(
    name="linear",
    description="Linear regression (ridge): fast and interpretable",
    estimators={"regression": "sklearn.linear_model:Ridge"},
    search_space={"alpha": [0.01, 0.1, 1.0, 10.0, 100.0, 1000.0]},
    cost_rank=10,
    complexity_rank=20,
    display_rank=20,
    interpretability="yes",
    is_default_member=True,
    needs_scaling=True,
    is_sensitive_to_ties=False,
    max_terms=None,
)
