"""The family of a user's own estimator, named `package.module:name`."""

import importlib
import os
import sys
from dataclasses import dataclass
from typing import Any, override

from engine.models.dataset_stats import DatasetStats
from engine.models.family import LAST_RANK, Hyperparameters, ModelFamily
from engine.schema.exceptions import UsageError

# Types in scikit-learn estimators that only a custom estimator can be.
CUSTOM_TRUSTED_TYPES = (
    "sklearn.neural_network._stochastic_optimizers.AdamOptimizer",
    "sklearn.neural_network._stochastic_optimizers.SGDOptimizer",
)


@dataclass(frozen=True, kw_only=True)
class CustomEstimatorFamily(ModelFamily):
    """`name` is the import string of an estimator class, a factory or an instance."""

    @override
    def create_estimator(self, stats: DatasetStats) -> Any:
        from sklearn.base import BaseEstimator, clone, is_classifier, is_clusterer, is_regressor

        module_name, _, attribute_name = self.name.partition(":")
        enable_custom_imports()
        try:
            attribute = getattr(importlib.import_module(module_name), attribute_name)
            estimator = attribute() if callable(attribute) else attribute
        except Exception as error:  # The user's code can raise anything.
            raise UsageError(f"{self.name} cannot be loaded: {error}. Name it as package.module:name.") from error
        expected_type = "regressor" if stats.problem_type == "regression" else "classifier"
        if not all(hasattr(estimator, method) for method in ("fit", "predict", "get_params")):
            raise UsageError(
                f"{self.name} is not a scikit-learn {expected_type}: it needs fit, predict and get_params."
            )
        type_checks = {"classifier": is_classifier, "regressor": is_regressor, "clusterer": is_clusterer}
        for estimator_type, has_type in type_checks.items():
            if estimator_type != expected_type and isinstance(estimator, BaseEstimator) and has_type(estimator):
                raise UsageError(f"{self.name} is a {estimator_type}. Name a {expected_type}.")
        return clone(estimator)

    @override
    def resolve_params(self, params: Hyperparameters, stats: DatasetStats) -> Hyperparameters:
        """Return `params` unchanged: finding the defaults would run the user's code outside a worker."""
        return dict(params)


def create_custom_family(import_path: str) -> ModelFamily:
    """Return the family of the estimator at `import_path`, without importing it."""
    return CustomEstimatorFamily(
        name=import_path,
        description=import_path,
        estimators={},
        cost_rank=LAST_RANK,
        complexity_rank=LAST_RANK,
        needs_scaling=True,
        is_sensitive_to_ties=False,
        stores_training_rows=True,  # It may.
    )


def enable_custom_imports() -> None:
    """Append the working directory to `sys.path`. It goes last so that it cannot shadow an installed library."""
    if (working_directory := os.getcwd()) not in sys.path:  # noqa: PTH109
        sys.path.append(working_directory)
