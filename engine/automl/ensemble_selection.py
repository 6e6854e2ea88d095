"""Greedy ensemble selection with replacement (Caruana et al., 2004) on out-of-fold predictions."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize_scalar

from engine.automl.selection_loss import SelectionLoss
from engine.automl.trials import Trial
from engine.model_selection.ranking import Candidate
from engine.schema import formatting
from engine.schema.ensemble_methods import WEIGHTED_VOTE
from engine.schema.recipe import Recipe
from engine.tables.array_types import Array
from engine.training.ensemble_estimators import SoftVotingCombiner
from engine.training.voting import apply_temperature

_STEP_COUNT = 12  # Also the largest number of members.
_MAX_INITIAL_MEMBERS = 3
_MAX_INITIAL_LOSS_RATIO = 1.05
_MIN_WEIGHT = 0.03
_BOOTSTRAP_COUNT = 7
_MAX_BOOTSTRAP_ROWS = 2400
_MAX_SELECTION_ROWS = 20_000
_TEMPERATURE_RANGE = (0.4, 1.5)
_MIN_TEMPERATURE_GAIN = 1.0  # In log-likelihood: Akaike's penalty for one parameter.


@dataclass(frozen=True)
class Selection:
    """`trials` by decreasing weight. A weight is the number of times that a trial was selected."""

    trials: list[Trial]
    weights: list[int]
    temperature: float | None = None

    def get_weight(self, model: str) -> float:
        """Return the fraction of the total weight that the trials of `model` have."""
        pairs = zip(self.trials, self.weights, strict=True)
        return sum(weight for trial, weight in pairs if trial.model == model) / sum(self.weights)

    def describe(self) -> str:
        """Return the model of a single trial, or else the models with their total weights."""
        if len(self.trials) == 1:
            return self.trials[0].model
        models = sorted(dict.fromkeys(trial.model for trial in self.trials), key=self.get_weight, reverse=True)
        shares = [f"{model} {self.get_weight(model):.0%}" for model in models]
        return f"a vote of {len(self.trials)} ({formatting.format_list(shares, len(shares))})"

    def build_vote(self, base_recipe: Recipe) -> Candidate:
        """Return the weighted vote of `trials`, with the other options of `base_recipe`."""
        response = SoftVotingCombiner([*self.weights]).combine([trial.predictions.response for trial in self.trials])
        params: dict[str, object] = {"weights": self.weights}
        if self.temperature:
            params["temperature"], response = self.temperature, apply_temperature(response, self.temperature)
        members = [trial.member for trial in self.trials]
        recipe = base_recipe.replace(model=WEIGHTED_VOTE.name, params=params, members=members)
        return Candidate(WEIGHTED_VOTE.name, recipe, self.trials[0].predictions.with_response(response))


def select_members(trials: Sequence[Trial], loss_function: SelectionLoss, bootstrap_count: int = 0) -> Selection:
    """Repeatedly add the trial that gives the mean prediction the lowest loss.

    It starts from the best few trials, which overfits less. The selections on all rows and on `bootstrap_count`
    resamples are summed.
    """
    reduced, row_indices = _reduce_responses(trials, loss_function)
    resamples = np.random.default_rng(0).integers(len(row_indices), size=(bootstrap_count, len(row_indices)))
    counts = Counter[int]()
    for sample in (np.arange(len(row_indices)), *resamples):
        candidates = reduced[:, sample]
        losses = loss_function.compute_reduced_losses(candidates, row_indices[sample])
        initial_indices = np.argsort(losses, kind="stable")[:_MAX_INITIAL_MEMBERS]
        initial_indices = initial_indices[losses[initial_indices] <= _MAX_INITIAL_LOSS_RATIO * losses.min()]
        counts.update(initial_indices.tolist())
        total = candidates[initial_indices].sum(axis=0)
        for member_count in range(len(initial_indices) + 1, len(initial_indices) + _STEP_COUNT + 1):
            losses = loss_function.compute_reduced_losses((total + candidates) / member_count, row_indices[sample])
            total += candidates[best_index := int(losses.argmin())]
            counts[best_index] += 1
    min_count = min(_MIN_WEIGHT * counts.total(), max(counts.values()))
    indices, weights = zip(*(item for item in counts.most_common(_STEP_COUNT) if item[1] >= min_count), strict=True)
    return Selection([trials[index] for index in indices], list(weights))


def select_ensemble(
    costs: Mapping[Trial, float], loss_function: SelectionLoss, max_cost: float = math.inf
) -> Selection:
    """Select among the trials of `costs`, so that the members cost at most `max_cost`. It must cover the cheapest.

    While they cost more, the member that gains least per cost is excluded.
    """
    trials = [trial for trial, cost in costs.items() if cost <= max_cost]
    bootstrap_count = _BOOTSTRAP_COUNT if len(trials[0].predictions.y) <= _MAX_BOOTSTRAP_ROWS else 0
    selection = select_members(trials, loss_function, bootstrap_count)
    while (member_costs := np.array([costs[trial] for trial in selection.trials])).sum() > max_cost:
        gains = _compute_member_gains(selection, loss_function)
        trials.remove(selection.trials[int(np.argmin(gains / member_costs))])
        selection = select_members(trials, loss_function)
    return _fit_temperature(selection, loss_function)


def _compute_member_gains(selection: Selection, loss_function: SelectionLoss) -> Array:
    """Return how much the loss would rise without each member."""
    reduced, row_indices = _reduce_responses(selection.trials, loss_function)
    weights = np.array(selection.weights)[:, None]
    total = (weights * reduced).sum(axis=0)
    ablated = (total - weights * reduced) / (weights.sum() - weights)
    full_loss = loss_function.compute_reduced_losses(total / weights.sum(), row_indices)
    return np.asarray(loss_function.compute_reduced_losses(ablated, row_indices) - full_loss)


def _fit_temperature(selection: Selection, loss_function: SelectionLoss) -> Selection:
    """Return `selection` with a temperature, if that lowers the log loss of its vote enough."""
    predictions = selection.trials[0].predictions
    if predictions.is_regression or len(selection.trials) == 1 or loss_function.is_rebalanced:
        return selection
    rows = _get_selection_rows(selection.trials[0])
    responses = [trial.predictions.response[rows] for trial in selection.trials]
    response = SoftVotingCombiner([*selection.weights]).combine(responses)

    def compute_loss(temperature: float) -> float:
        return loss_function.compute_loss(apply_temperature(response, temperature), predictions.row_indices[rows])

    optimum = minimize_scalar(compute_loss, bounds=_TEMPERATURE_RANGE, options={"xatol": 0.01})
    if (compute_loss(1) - optimum.fun) * len(response) < _MIN_TEMPERATURE_GAIN:
        return selection
    return replace(selection, temperature=round(float(optimum.x), 2))


def _reduce_responses(trials: Sequence[Trial], loss_function: SelectionLoss) -> tuple[Array, Array]:
    """Return the reduced responses as trials × selection rows, and the indices of those rows in the table."""
    rows = _get_selection_rows(trials[0])
    row_indices = trials[0].predictions.row_indices[rows]
    reduced = [loss_function.reduce_response(trial.predictions.response[rows], row_indices) for trial in trials]
    return np.array(reduced), row_indices


def _get_selection_rows(trial: Trial) -> slice:
    """Return evenly spaced rows of the predictions. More would not change the selection enough to pay for them."""
    return slice(None, None, math.ceil(len(trial.predictions.y) / _MAX_SELECTION_ROWS))
