"""The registry of ensemble methods."""

from typing import Any

from engine.schema.base import FrozenStruct
from engine.schema.problem_types import ProblemTypeName


class EnsembleMethod(FrozenStruct, frozen=True):
    """A way to combine models. Its name is a valid `Recipe.model`."""

    name: str
    description: str
    default_params: dict[str, Any] = {}
    optional_params: tuple[str, ...] = ()  # These have no default: a recipe without them has no such stage.
    has_single_member: bool = False  # It refits one member on samples, instead of combining separately fitted ones.
    counts_votes: bool = False  # Its response is each class's fraction of the members' predicted labels.
    averages_probabilities: bool = False
    learns_weights: bool = False  # From out-of-fold predictions, unless the `weights` parameter is set.
    has_final_estimator: bool = False  # It fits a model on the members' out-of-fold predictions.
    regression_description: str | None = None  # Replaces a `description` that fits only classification.

    def get_description(self, problem_type: ProblemTypeName) -> str:
        """Return the description that fits `problem_type`."""
        return (self.regression_description if problem_type == "regression" else None) or self.description

    @property
    def is_vote(self) -> bool:
        """Whether it can be scored from its members' out-of-fold predictions, without another fit."""
        return self.counts_votes or self.averages_probabilities


SOFT_VOTE = EnsembleMethod(
    "soft-vote",
    "The mean of the members' probabilities",
    averages_probabilities=True,
    regression_description="The mean of the members' predictions",
)
WEIGHTED_VOTE = EnsembleMethod(
    "weighted-vote",
    "A weighted mean of the members' probabilities",
    {"weights": None},
    optional_params=("temperature",),
    averages_probabilities=True,
    learns_weights=True,
    regression_description="A weighted mean of the members' predictions",
)
HARD_VOTE = EnsembleMethod("hard-vote", "Majority vote; the mean probability breaks ties", counts_votes=True)
BAGGING = EnsembleMethod(
    "bagging",
    "One model fitted on many bootstrap samples",
    {"n_estimators": 25, "max_samples": None, "max_features": 1.0, "bootstrap": True},
    has_single_member=True,
)
STACKING = EnsembleMethod(
    "stacking",
    "Logistic regression on the members' predictions",
    {"C": 1.0, "max_iter": 1000},
    has_final_estimator=True,
    regression_description="Non-negative linear regression on the members' predictions",
)

# By name, simplest first.
ENSEMBLE_METHODS = {method.name: method for method in (SOFT_VOTE, WEIGHTED_VOTE, HARD_VOTE, BAGGING, STACKING)}
