"""The recipe: the complete configuration for fitting a model to training rows."""

import re
from collections import Counter
from typing import Annotated, Any, Literal

import msgspec

from engine.schema import formatting
from engine.schema.base import FrozenStruct, PositiveInt, declare_option
from engine.schema.ensemble_methods import ENSEMBLE_METHODS, EnsembleMethod

UNSUPERVISED_MODELS = ("kmeans", "gmm", "isolation-forest")  # Fitted without a target.

Resampling = Literal["oversample", "undersample", "smote", "borderline-smote", "tomek"]
SMOTE_METHODS = ("smote", "borderline-smote")
DEFAULT_SMOTE_NEIGHBORS = 5
Calibration = Literal["sigmoid", "isotonic"]


def is_model_name(text: str) -> bool:
    """Return whether `text` has the syntax of a model name: `extra-trees` or `package.module:name`."""
    return re.fullmatch(r"[\w.:-]+", text) is not None


def is_custom_estimator(model: str | None) -> bool:
    """Return whether `model` is a user's `package.module:name` reference instead of a built-in model."""
    return ":" in (model or "")


class Recipe(FrozenStruct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A model and its training options. External field names are flag names and recipe file keys.

    An ensemble's `columns`, `resampling`, `weighted` and `log_target` apply to each of its `members`.
    """

    model: Annotated[str | None, declare_option("A model's name, or package.module:name", metavar="NAME")] = None
    params: Annotated[dict[str, Any], declare_option("A model hyperparameter", metavar="NAME=VALUE")] = msgspec.field(
        default={}, name="param"
    )
    columns: Annotated[list[str], declare_option("Fit on these features only", metavar="COL")] = msgspec.field(
        default=[], name="column"
    )
    resampling: Annotated[Resampling | None, declare_option("Resampling method for the training rows")] = None
    ratio: Annotated[float, declare_option("Minority ÷ majority class after resampling", gt=0, le=1)] = 1.0
    weighted: Annotated[bool, declare_option("Weight classes by inverse frequency")] = False
    calibration: Annotated[Calibration | None, declare_option("Probability calibration method")] = None
    threshold: Annotated[float | None, declare_option("Decision threshold for the positive class", metavar="P")] = None
    k: Annotated[PositiveInt | None, declare_option("Number of clusters")] = None
    members: list[Recipe] = []
    cost_ratio: Annotated[
        Annotated[float, msgspec.Meta(ge=0)] | None,
        declare_option("False negative ÷ false positive cost; sets the threshold", metavar="R"),
    ] = None
    smote_neighbors: Annotated[int, declare_option("Nearest neighbors that SMOTE interpolates towards", ge=1)] = (
        DEFAULT_SMOTE_NEIGHBORS
    )
    log_target: Annotated[bool, declare_option("Fit the logarithm of a numeric target")] = False

    @property
    def is_ensemble(self) -> bool:
        return self.model in ENSEMBLE_METHODS

    @property
    def ensemble_method(self) -> EnsembleMethod | None:
        return ENSEMBLE_METHODS.get(self.model or "")

    @property
    def wraps_single_member(self) -> bool:
        """Whether this is an ensemble that is fitted as one estimator around its only member."""
        return self.ensemble_method is not None and self.ensemble_method.has_single_member

    def describe_model(self) -> str:
        """Return the model name, followed by the member names of an ensemble."""
        name = self.model or "default model"
        counts = Counter(member.model or "" for member in self.members)
        member_names = ", ".join(model if count == 1 else f"{count} {model}" for model, count in counts.items())
        return f"{name} of {member_names}" if self.members else name

    def describe(self) -> str:
        """Return a one-line summary of the model and its non-default options."""
        parts = [self.describe_model()]
        parts += [f"{name} {value}" for name, value in self.params.items() if not isinstance(value, list)]
        if self.model in UNSUPERVISED_MODELS and self.k:
            parts.append(f"k = {self.k}")
        if self.columns:
            parts.append(f"{len(self.columns)} column{'s' if len(self.columns) > 1 else ''}")
        if self.resampling:
            parts.append(self.resampling if self.ratio == 1 else f"{self.resampling} {self.ratio:g}")
        if self.resampling in SMOTE_METHODS and self.smote_neighbors != DEFAULT_SMOTE_NEIGHBORS:
            parts.append(formatting.format_count(self.smote_neighbors, "neighbor"))
        if self.weighted:
            parts.append("class weights")
        if self.log_target:
            parts.append("log target")
        if self.calibration:
            parts.append(f"{self.calibration} calibration")
        if self.threshold is not None:
            parts.append(f"threshold {formatting.format_threshold(self.threshold)}")
        elif self.cost_ratio is not None:
            parts.append(f"min-cost threshold {self.cost_ratio:g}:1")
        return " · ".join(parts)
