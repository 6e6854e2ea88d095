"""A trial: the cross-validation of one configuration, at a size that the time budget allows."""

import math
from dataclasses import dataclass

import numpy as np

from engine.automl.portfolio import Configuration
from engine.automl.selection_loss import SelectionLoss
from engine.evaluation.predictions import Predictions
from engine.model_selection import shared_fits
from engine.problem.problem import Problem
from engine.runtime.tasks import Task
from engine.schema.recipe import Recipe
from engine.training import cross_validation, ensemble_recipes
from engine.training.cross_validation import FoldResult

_CHECKPOINT_FRACTIONS = (0.04, 0.07, 0.11, 0.17, 0.25, 0.35, 0.48, 0.63, 0.8, 1.0)
# A loss that still falls by this fraction over the second half of a fit is assumed to need twice the size.
_DOUBLING_LOSS_DECREASE = 0.06
_MAX_EXTRAPOLATION_FACTOR = 4
_MIN_DURATION_FRACTION = 0.6  # A child that must stop earlier than this would be no better than its parent.
_FOREST_NODE_CELLS = 8


@dataclass(frozen=True, eq=False)
class TrialPlan:
    """`member` has the model, parameters and target transform of `configuration`, at `size`."""

    configuration: Configuration
    member: Recipe
    size: int

    def list_sizes(self) -> list[int]:
        """Return the sizes that one fit scores, in increasing order."""
        fractions = _CHECKPOINT_FRACTIONS if self.configuration.profile.is_staged else (1,)
        return sorted({max(1, round(self.size * fraction)) for fraction in fractions})


@dataclass(frozen=True, eq=False)
class Trial:
    """The result of `plan` at the `size` that the folds chose. `predictions` are exactly those of `member`."""

    plan: TrialPlan
    member: Recipe
    size: int
    optimal_size: float  # Where the loss is lowest, extrapolated if that is beyond the largest size.
    predictions: Predictions
    loss: float
    fit_seconds: float  # The mean over the folds.

    @property
    def model(self) -> str:
        return self.plan.configuration.model


def get_size_range(configuration: Configuration, parent: Trial | None, problem: Problem) -> range:
    """Return the sizes at which `configuration` is worth fitting. The last is the one for an unlimited budget."""
    profile = configuration.profile
    cells_per_unit = problem.stats.row_count * (problem.output_count + _FOREST_NODE_CELLS)
    max_size = min(configuration.size, profile.max_cells / cells_per_unit)
    min_size: float = profile.min_size
    if parent and configuration.duration_ratio:
        slowest_size, fastest_size = (_compute_duration(configuration, parent) / rate for rate in profile.rate_range)
        max_size = min(max_size, max(slowest_size, min_size))
        fastest_size *= min(parent.size / parent.optimal_size, 1)
        min_size = max(min_size, _MIN_DURATION_FRACTION * min(fastest_size, max_size))
    return range(math.floor(min_size), math.floor(max_size) + 1)


def compute_underfit_factor(configuration: Configuration, parent: Trial | None) -> float:
    """Return the factor on the gain of `configuration`, given how far `parent` stopped short of its optimal size."""
    return math.pow(max(parent.optimal_size / parent.size, 1), configuration.underfit_exponent) if parent else 1


def build_plan(configuration: Configuration, parent: Trial | None, size: int) -> TrialPlan:
    """Return the plan of `configuration` at `size`. A smaller size gets a higher learning rate."""
    profile, inherited = configuration.profile, parent.member if parent else Recipe()
    params = inherited.params | configuration.params
    if profile.size_param:
        params[profile.size_param] = size
    if profile.rate_param:
        rate = np.clip(_compute_duration(configuration, parent) / size, *profile.rate_range)
        params[profile.rate_param] = float(f"{rate:.2g}")
    log_target = configuration.log_target or inherited.log_target
    return TrialPlan(configuration, Recipe(configuration.model, params, log_target=log_target), size)


def _compute_duration(configuration: Configuration, parent: Trial | None) -> float:
    """Return the product of size and learning rate to which `configuration` should train."""
    rate_param = configuration.profile.rate_param
    if not (parent and configuration.duration_ratio):
        return float(configuration.size * configuration.params[rate_param or ""])
    parent_rate: float = parent.member.params[rate_param] if rate_param else 1
    return configuration.duration_ratio * parent.optimal_size * parent_rate


def create_trial_tasks(problem: Problem, base_recipe: Recipe, plan: TrialPlan) -> list[Task[list[FoldResult]]]:
    """Create a task per fold, which returns a result for each of `plan.list_sizes()`."""
    recipe, profile = (
        ensemble_recipes.resolve_member(base_recipe, plan.member, problem.stats),
        plan.configuration.profile,
    )
    if not profile.is_staged:
        return shared_fits.create_single_fit_tasks(problem, recipe)
    shared_fit, _ = shared_fits.split_fit_spec(cross_validation.build_fit_spec(problem, recipe))
    grid_points = [{profile.size_param or "": size} for size in plan.list_sizes()]
    return shared_fits.create_shared_fit_tasks(problem, shared_fit, grid_points)


def build_trial(
    problem: Problem, plan: TrialPlan, results_by_fold: list[list[FoldResult]], loss_function: SelectionLoss
) -> Trial:
    """Return the trial of `plan` at the size after that with the lowest loss, as the final fits have more rows."""
    results_by_size = list(zip(*results_by_fold, strict=True))
    losses = [loss_function.compute_fold_loss(fold_results) for fold_results in results_by_size]
    sizes, best_index = plan.list_sizes(), int(np.argmin(losses))
    index, optimal_size = min(best_index + 1, len(sizes) - 1), float(sizes[best_index])
    if index == best_index and losses[-1] > 0:
        loss_decrease = float(np.interp(plan.size / 2, sizes, losses)) / losses[-1] - 1
        optimal_size *= min(1 + loss_decrease / _DOUBLING_LOSS_DECREASE, _MAX_EXTRAPOLATION_FACTOR)
    size, fold_results = sizes[index], results_by_size[index]
    size_param = plan.configuration.profile.size_param
    return Trial(
        plan,
        plan.member.replace(params=plan.member.params | ({size_param: size} if size_param else {})),
        size,
        optimal_size,
        cross_validation.concatenate_oof_predictions(problem, fold_results),
        losses[index],
        float(np.mean([fold_result.fit_seconds for fold_result in fold_results])),
    )
