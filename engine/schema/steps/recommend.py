"""Parameters and result of the `recommend` step (item recommendations)."""

from typing import Annotated

import msgspec

from engine.schema.base import FrozenStruct, declare_option
from engine.schema.metrics import Estimate, PairedDifference


class Params(FrozenStruct, frozen=True):
    """The first user to show and the length of each recommendation list."""

    user: Annotated[str | None, declare_option("The user to show first: an ID, or a line number", metavar="USER")] = (
        None
    )
    top_n: Annotated[int, declare_option("Number of items to recommend", ge=1, le=50)] = msgspec.field(
        default=5, name="top"
    )


class PopularItem(FrozenStruct, frozen=True):
    """The fraction of users who interacted with `item`, in one segment and overall."""

    item: str
    segment_fraction: float = msgspec.field(name="share")
    overall_fraction: float


class Segment(FrozenStruct, frozen=True):
    """A cluster of `size` users and its most popular items."""

    name: str
    size: int
    popular_items: list[PopularItem] = msgspec.field(name="favourites")


class Recommendation(FrozenStruct, frozen=True):
    """`source_item` is the item in the user's history that contributes most to this recommendation, if any."""

    item: str
    confidence: float
    source_item: str | None


class User(FrozenStruct, frozen=True):
    """`top_items` are the most frequent of the user's `item_count` items."""

    line_number: int = msgspec.field(name="line")
    name: str
    cluster: int
    item_count: int = msgspec.field(name="items")
    top_items: list[str]
    recommendations: list[Recommendation] = msgspec.field(name="picks")


class MethodScore(FrozenStruct, frozen=True):
    """The hit rate of one recommendation method."""

    name: str
    hit_rate: Estimate


class HitRateEvaluation(FrozenStruct, frozen=True):
    """A hit is a held-out item in a user's `top_n`. `difference` compares `methods[0]` with the popularity baseline."""

    user_count: int = msgspec.field(name="users")
    top_n: int = msgspec.field(name="top")
    methods: list[MethodScore]
    random_hit_rate: float = msgspec.field(name="by_chance")
    difference: PairedDifference = msgspec.field(name="gain")


class Result(FrozenStruct, frozen=True):
    """`users` is a page that starts at the requested user. `evaluation` is None unless some user has two items."""

    evaluation: HitRateEvaluation | None = msgspec.field(name="test")
    item_count: int = msgspec.field(name="items")
    clusters: list[Segment]
    users: list[User]
