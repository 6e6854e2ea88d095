"""Hard voting, and the weights and temperature of a soft vote."""

from collections.abc import Sequence

import numpy as np

from engine.tables.array_types import Array

TIE_BREAK_EPSILON = 1e-6


def compute_vote_fractions(outputs: Sequence[Array]) -> Array:
    """Return each class's fraction of the votes. A tie goes to the class with the highest mean probability."""
    one_hot = np.eye(outputs[0].shape[1])
    votes = [one_hot[output.argmax(axis=1)] for output in outputs]
    fractions = np.mean(votes, axis=0)
    is_top_class = fractions == fractions.max(axis=1, keepdims=True)
    winner = one_hot[np.where(is_top_class, np.mean(outputs, axis=0), -1).argmax(axis=1)]
    is_tied = is_top_class.sum(axis=1, keepdims=True) > 1
    return np.asarray(fractions + is_tied * TIE_BREAK_EPSILON * (winner - fractions))


def apply_temperature(probabilities: Array, temperature: float) -> Array:
    """Return `probabilities` with their logarithms divided by `temperature`. A value below 1 sharpens them."""
    powers = (probabilities / probabilities.max(axis=1, keepdims=True)) ** (1 / temperature)
    return np.asarray(powers / powers.sum(axis=1, keepdims=True))


def fit_voting_weights(outputs: Sequence[Array], y: Array) -> list[float]:
    """Return the non-negative least-squares weights of the members' `outputs`, normalized to sum to 1."""
    from sklearn.linear_model import LinearRegression

    member_outputs = np.column_stack([output.ravel() for output in outputs])
    if outputs[0].shape[1] == 1:  # The weights must not depend on the target's unit or offset.
        targets, member_outputs = ((values - y.mean()) / (y.std() or 1) for values in (y, member_outputs))
    else:
        targets = np.eye(outputs[0].shape[1])[y].ravel()
    weights = LinearRegression(positive=True, fit_intercept=False).fit(member_outputs, targets).coef_
    weights = weights if weights.any() else np.ones(len(outputs))
    rounded: list[float] = (weights / weights.sum()).round(2).tolist()
    return rounded
