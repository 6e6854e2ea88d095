"""Parameters and result of the `compare` step (model comparison)."""

from typing import Annotated

import msgspec

from engine.schema.base import FrozenStruct, declare_option
from engine.schema.leaderboard import ProfiledEntry
from engine.schema.metrics import MetricName


class Params(FrozenStruct, frozen=True):
    """Recipes to add to the leaderboard and to exclude from it."""

    extra_recipes: Annotated[
        list[str], declare_option("More models, such as 'forest n_estimators=50,200', or JSON", metavar="RECIPE")
    ] = msgspec.field(default=[], name="also")
    selected_recipes: Annotated[
        list[str], declare_option("As --also, but in place of the built-in models", metavar="RECIPE")
    ] = msgspec.field(default=[], name="only")
    excluded_names: Annotated[list[str], declare_option("A leaderboard entry to skip", metavar="RECIPE")] = (
        msgspec.field(default=[], name="without")
    )


class Result(FrozenStruct, frozen=True):
    """The recommendations are names in `models`; each is None until all fits finish, or if no model qualifies."""

    metric: MetricName
    models: list[ProfiledEntry]
    current: str
    recommended: str | None = msgspec.field(default=None, name="pick")
    most_accurate: str | None = None
    fastest: str | None = None
    most_interpretable: str | None = msgspec.field(default=None, name="most_readable")
