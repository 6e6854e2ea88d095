"""Parameters and result of the `forest` step (random forest and extra trees)."""

from typing import Annotated

import msgspec

from engine.schema import formatting
from engine.schema.base import FrozenStruct, PositiveInt, declare_option
from engine.schema.leaderboard import ProfiledEntry
from engine.schema.metrics import METRICS, Estimate, MetricName

FOREST_MODELS = ("forest", "extra-trees")


class Params(FrozenStruct, frozen=True):
    """Unset fields default to the recipe's parameters if it uses the same model, otherwise to the model's defaults."""

    tree_count: Annotated[PositiveInt | None, declare_option("Trees in each forest (100)")] = msgspec.field(
        default=None, name="trees"
    )
    max_depth: Annotated[PositiveInt | None, declare_option("Maximum depth of every tree")] = msgspec.field(
        default=None, name="depth"
    )
    sample_fraction: Annotated[
        float | None, declare_option("Fraction of rows sampled per tree", metavar="FRACTION")
    ] = msgspec.field(default=None, name="sample_share")
    feature_fraction: Annotated[float | None, declare_option("Fraction of features per split", metavar="FRACTION")] = (
        msgspec.field(default=None, name="column_share")
    )


class ForestEntry(ProfiledEntry, frozen=True):
    """A leaderboard entry with its training score. `generalization_gap` is its advantage over the validation score."""

    train_score: Estimate | None = msgspec.field(default=None, name="train")
    generalization_gap: float | None = msgspec.field(default=None, name="gap")


class Result(FrozenStruct, frozen=True):
    """`oob_curve` has (tree count, out-of-bag `oob_metric`) pairs for one forest fitted on all development rows."""

    metric: MetricName
    models: list[ForestEntry]
    tree_count: int = msgspec.field(name="trees")
    oob_curve: list[tuple[int, float]] = msgspec.field(name="out_of_bag")
    recommended: str | None = msgspec.field(default=None, name="pick")

    @property
    def oob_metric(self) -> MetricName:
        return "rmse" if METRICS[self.metric].problem_type == "regression" else "error_rate"

    def format_error(self, error: float) -> str:
        """Format a value of `oob_metric`."""
        return formatting.format_quantity(error) if self.oob_metric == "rmse" else f"{error:.1%}"
