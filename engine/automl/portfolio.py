"""The configurations that automatic training can try. `portfolio.toml` lists them."""

import math
from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from typing import Any, Literal

import msgspec
import numpy as np

from engine.checks.sample_statistics import compute_skewness
from engine.model_selection import search_space
from engine.models import registry
from engine.models.family import SearchSpace
from engine.persistence import disclosure
from engine.problem.problem import Problem
from engine.schema.base import FrozenStruct
from engine.schema.recipe import Recipe

Condition = Literal["text", "no-text", "skewed-target", "prefer-simple"]

_MIN_SKEWNESS = 0.9
_VARIANT_GAIN_DECAY = 0.7


class ModelProfile(FrozenStruct, frozen=True, forbid_unknown_fields=True):
    """How a model's cost grows with the table, and which parameters trade its cost for accuracy."""

    row_offset: int  # Fit time is proportional to the row count plus this.
    feature_exponent: float
    output_exponent: float
    max_rows: float = math.inf  # More rows cost no more time.
    indicator_cost: float = 1.0  # The cost of a feature with two values, relative to that of a continuous one.
    save_ratio: float = 0.0  # The time to save a fitted model, relative to the time to fit it.
    size_param: str | None = None  # Fit time is proportional to this: rounds, epochs, trees or components.
    min_size: int = 1
    max_cells: float = math.inf  # Limits size × rows × (outputs + 8), to which a forest's memory is proportional.
    is_staged: bool = False  # The folds choose the size, from one fit at the largest.
    rate_param: str | None = None  # The learning rate, which is inversely proportional to the size.
    rate_range: tuple[float, float] = (1.0, 1.0)


class Configuration(FrozenStruct, frozen=True, forbid_unknown_fields=True):
    """A model with parameters. One with `parents` waits for them, and inherits the parameters of the best."""

    name: str
    model: str
    gain: float  # The expected benefit to the ensemble, in arbitrary units.
    seconds: float  # The time of one fit of `size` on the reference table of `cost_model`.
    size: int = 1
    params: dict[str, Any] = {}
    log_target: bool = False
    parents: list[str] = []
    duration_ratio: float | None = None  # Its size × learning rate, relative to the value that its parent needed.
    underfit_exponent: float = 0  # `gain` scales with this power of the factor by which the parent stopped too early.
    conditions: list[Condition] = []
    min_rows: int = 0
    max_rows: float = math.inf
    fallback_for: str | None = None  # It applies only if this model is unavailable.
    variant_count: int = 0  # If set, it stands for this many draws from `search`, each with its own seed.
    search: SearchSpace = {}

    @property
    def profile(self) -> ModelProfile:
        return _load_portfolio().models[self.model]


class _Portfolio(FrozenStruct, frozen=True, forbid_unknown_fields=True):
    models: dict[str, ModelProfile]
    configurations: list[Configuration]


@cache
def _load_portfolio() -> _Portfolio:
    return msgspec.toml.decode(files(__package__).joinpath("portfolio.toml").read_bytes(), type=_Portfolio)


def list_configurations(problem: Problem, base_recipe: Recipe, *, prefer_simple: bool) -> list[Configuration]:
    """Return the configurations that apply to `problem` with the options of `base_recipe`, in file order."""
    stats = problem.compute_stats([name for name in base_recipe.columns if name in problem.table.columns])
    available_models = {
        family.name
        for family in registry.list_families(stats)
        if not disclosure.reveals_rows(family, problem) and (family.supports_class_weights or not base_recipe.weighted)
    }
    conditions: dict[Condition, bool] = {
        "text": stats.has_text,
        "no-text": not stats.has_text,
        "skewed-target": problem.is_regression and not base_recipe.log_target and _has_skewed_target(problem),
        "prefer-simple": prefer_simple,
    }
    return [
        variant
        for configuration in _load_portfolio().configurations
        if configuration.model in available_models
        and configuration.fallback_for not in available_models
        and configuration.min_rows <= stats.row_count <= configuration.max_rows
        and all(conditions[condition] for condition in configuration.conditions)
        for variant in _iter_variants(configuration, problem.study.seed)
    ]


def _has_skewed_target(problem: Problem) -> bool:
    """Return whether the development targets are non-negative and skewed to the right."""
    y = problem.y[problem.development_indices]
    return bool(y.min() >= 0 and compute_skewness(y) > _MIN_SKEWNESS)


def _iter_variants(configuration: Configuration, seed: int) -> Iterator[Configuration]:
    if not configuration.variant_count:
        yield configuration
        return
    rng = np.random.default_rng(seed)
    draws = search_space.generate_candidates(configuration.search, configuration.variant_count, seed)
    draw_order = rng.permutation(len(draws))
    for index in range(configuration.variant_count):
        params = configuration.params | draws[draw_order[index % len(draws)]]
        yield configuration.replace(
            name=f"{configuration.name}-{index + 1}",
            params=params | {"random_state": int(rng.integers(1, 10_000))},
            gain=configuration.gain * _VARIANT_GAIN_DECAY**index,
        )
