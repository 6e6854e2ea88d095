"""Fitted ensembles and the combiners that merge their members' outputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from engine.preprocessing.feature_encoder import Columns, Feature, FeatureEncoder, Matrix
from engine.problem.response import compute_response
from engine.runtime.tasks import compute_fingerprint
from engine.tables.array_types import Array
from engine.training.voting import apply_temperature, compute_vote_fractions


@dataclass(frozen=True)
class HardVotingCombiner:
    """Combines members by majority vote."""

    def combine(self, outputs: Sequence[Array]) -> Array:
        """Return each class's fraction of the votes in `outputs`."""
        return compute_vote_fractions(outputs)


@dataclass(frozen=True)
class SoftVotingCombiner:
    """Averages the members' responses, with equal weights if `weights` is None."""

    weights: list[float] | None = None

    def combine(self, outputs: Sequence[Array]) -> Array:
        """Return the weighted mean of `outputs`."""
        return np.asarray(np.average(outputs, axis=0, weights=self.weights))


@dataclass(frozen=True)
class TemperedVotingCombiner(SoftVotingCombiner):
    """Applies temperature scaling to the weighted mean of the members' probabilities."""

    temperature: float = 1.0

    def combine(self, outputs: Sequence[Array]) -> Array:
        """Return the weighted mean of `outputs` at `temperature`."""
        return apply_temperature(super().combine(outputs), self.temperature)


@dataclass(frozen=True)
class StackingCombiner:
    """Combines the members' outputs with a fitted final estimator."""

    final_estimator: Any

    def combine(self, outputs: Sequence[Array]) -> Array:
        """Return the final estimator's response for `outputs`."""
        return compute_response(self.final_estimator, _stack_outputs(outputs), outputs[0].shape[1])


Combiner = HardVotingCombiner | SoftVotingCombiner | StackingCombiner


def fit_stacking_combiner(outputs: Sequence[Array], y: Array, params: dict[str, Any]) -> StackingCombiner:
    """Fit a logistic regression with `params`, or non-negative least squares, on the out-of-fold `outputs`."""
    from sklearn.linear_model import LinearRegression, LogisticRegression

    estimator = LinearRegression(positive=True) if outputs[0].shape[1] == 1 else LogisticRegression(**params)
    return StackingCombiner(estimator.fit(_stack_outputs(outputs), y))


def _stack_outputs(outputs: Sequence[Array]) -> Array:
    """Concatenate `outputs` horizontally. A binary output contributes only its second column."""
    return np.hstack([output[:, 1:] if output.shape[1] == 2 else output for output in outputs])


@dataclass(frozen=True)
class JointEncoder(FeatureEncoder):
    """Concatenates the matrices of several `encoders` of the same columns. Inherited fields are the first one's."""

    encoders: list[FeatureEncoder]

    @classmethod
    def from_encoders(cls, encoders: list[FeatureEncoder]) -> JointEncoder:
        """Return the joint encoder of `encoders`."""
        return cls(**vars(encoders[0]), encoders=encoders)

    def get_features(self) -> list[Feature]:
        """Return the features of all encoders, in matrix order."""
        return [feature for encoder in self.encoders for feature in encoder.get_features()]

    def encode(self, columns: Columns, row_indices: Array) -> Matrix:
        """Return the concatenated feature matrices of `columns` at `row_indices`."""
        blocks = [encoder.encode(columns, row_indices) for encoder in self.encoders]
        is_dense = all(isinstance(block, np.ndarray) for block in blocks)
        return np.hstack(blocks) if is_dense else sparse.hstack(blocks, format="csr")


@dataclass(frozen=True)
class EnsembleMember:
    """An estimator and its column range, `start:stop`, in the joint feature matrix."""

    estimator: Any
    start: int
    stop: int
    is_dense: bool

    def predict_response(self, matrix: Matrix, output_count: int) -> Array:
        """Return the estimator's response for its column range of the joint `matrix`."""
        member_matrix = matrix[:, self.start : self.stop]
        return compute_response(
            self.estimator,
            member_matrix.toarray() if self.is_dense and not isinstance(member_matrix, np.ndarray) else member_matrix,
            output_count,
        )


@dataclass(frozen=True)
class EnsembleClassifier:
    """A fitted voting or stacking ensemble with scikit-learn's `predict_proba` interface."""

    members: list[EnsembleMember]
    combiner: Combiner
    classes_: Array  # The class indices present in the training rows.
    output_count: int

    def predict_proba(self, matrix: Matrix) -> Array:
        """Return the combined response for the joint `matrix`, with a column per class in `classes_`."""
        return self.combiner.combine([member.predict_response(matrix, self.output_count) for member in self.members])[
            :, self.classes_
        ]


@dataclass(frozen=True)
class EnsembleRegressor:
    """A fitted voting or stacking ensemble of regressors, each of which predicts in the target's units."""

    members: list[EnsembleMember]
    combiner: Combiner

    def predict(self, matrix: Matrix) -> Array:
        """Return the combined prediction for the joint `matrix`."""
        return self.combiner.combine([member.predict_response(matrix, 1) for member in self.members])[:, 0]


def join_encoders(encoders: Sequence[FeatureEncoder]) -> tuple[FeatureEncoder, list[tuple[int, int, bool]]]:
    """Return one encoder for `encoders` fitted on the same rows, and each one's (start, stop, is_dense).

    Equal encoders share a column range.
    """
    keys = [compute_fingerprint(encoder) for encoder in encoders]
    distinct = dict(zip(keys, encoders, strict=True))
    feature_ranges, start = {}, 0
    for key, encoder in distinct.items():
        stop = start + len(encoder.get_features())
        feature_ranges[key], start = (start, stop, encoder.is_dense or not encoder.text_encoders), stop
    first, *others = distinct.values()
    joint = JointEncoder.from_encoders([first, *others]) if others else first
    return joint, [feature_ranges[key] for key in keys]
