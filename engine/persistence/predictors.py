"""A common prediction interface for every type of saved model."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar, Protocol

import numpy as np

from engine.array_models.prediction_intervals import ConformalIntervals
from engine.preprocessing.feature_encoder import Columns
from engine.problem.classification import CLASSIFICATION
from engine.problem.response import apply_threshold
from engine.schema.exceptions import UsageError
from engine.schema.steps.anomaly import ACTIONS
from engine.schema.steps.predict import ScoreType
from engine.schema.study import DEFAULT_COVERAGE
from engine.tables.array_types import Array
from engine.training.pipeline import FittedModel
from engine.unsupervised.clustering.cluster_models import KMeansModel, MixtureModel

if TYPE_CHECKING:
    from engine.unsupervised.anomaly.detector import AnomalyDetector


@dataclass(frozen=True)
class PredictorOutput:
    """The predicted outcome and the per-outcome scores of each row."""

    outcome_indices: Array  # Each row's index in the predictor's `outcomes`.
    scores: Array  # Shape (rows, outcomes), of the predictor's `score_type`.


class Predictor(Protocol):
    """A fitted model that assigns each row one of `outcomes`."""

    @property
    def score_type(self) -> ScoreType:
        """What the values of `PredictorOutput.scores` represent."""

    @property
    def outcomes(self) -> list[str]:
        """The class labels, cluster names or anomaly actions that can be predicted, or a regressor's target."""

    def predict(self, columns: Columns) -> PredictorOutput:
        """Predict every row of `columns`."""

    def build_output_columns(self, columns: Columns, output: PredictorOutput) -> dict[str, Array]:
        """Return the columns that are appended to the input rows."""


@dataclass(frozen=True)
class ClassifierPredictor:
    """A fitted classifier with its class labels and decision threshold."""

    model: FittedModel
    outcomes: list[str]
    positive_index: int
    threshold: float | None

    @property
    def score_type(self) -> ScoreType:
        return "probability" if self.model.response_method == "probability" else "score"

    def predict(self, columns: Columns) -> PredictorOutput:
        """Predict class probabilities and apply `threshold`."""
        probabilities = _predict_response(self.model, columns)
        return PredictorOutput(apply_threshold(probabilities, self.positive_index, self.threshold), probabilities)

    def build_output_columns(self, columns: Columns, output: PredictorOutput) -> dict[str, Array]:
        """Return `prediction` and one `p_LABEL` column per class, which is NaN if the model gives only labels."""
        probabilities = output.scores if self.model.response_method != "label" else np.full_like(output.scores, np.nan)
        return CLASSIFICATION.build_prediction_columns(output.outcome_indices, probabilities, self.outcomes)


@dataclass(frozen=True)
class RegressorPredictor:
    """A fitted regressor with its prediction intervals. Its one outcome is `target`, whose score is the prediction."""

    model: FittedModel
    target: str
    intervals: ConformalIntervals
    coverage: float = field(default=DEFAULT_COVERAGE, kw_only=True)
    score_type: ClassVar[ScoreType] = "value"

    @property
    def outcomes(self) -> list[str]:
        return [self.target]

    def predict(self, columns: Columns) -> PredictorOutput:
        """Predict each row's value, in the target's units."""
        response = _predict_response(self.model, columns)
        if not np.isfinite(response).all():
            raise UsageError(
                f"The model predicts a {self.target} that is not finite. Check the input for extreme values, "
                "or retrain the model."
            )
        return PredictorOutput(np.zeros(len(response), int), response)

    def compute_bounds(self, output: PredictorOutput) -> tuple[Array, Array]:
        """Return the lower and upper bounds of each row's prediction interval at `coverage`."""
        return self.intervals.compute_bounds(output.scores[:, 0], self.coverage)

    def build_output_columns(self, columns: Columns, output: PredictorOutput) -> dict[str, Array]:
        """Return `prediction`, `prediction_low` and `prediction_high`."""
        low, high = self.compute_bounds(output)
        return {"prediction": output.scores[:, 0], "prediction_low": low, "prediction_high": high}


@dataclass(frozen=True)
class KMeansPredictor:
    """Assigns rows to the nearest centroid. Scores are inverse squared distances, normalized to sum to 1."""

    model: KMeansModel
    score_type: ClassVar[ScoreType] = "closeness"

    @property
    def outcomes(self) -> list[str]:
        return self.model.names

    def predict(self, columns: Columns) -> PredictorOutput:
        """Assign each row to its nearest centroid."""
        squared_distances = self.model.compute_squared_distances(columns)
        inverse_distances = 1 / np.maximum(squared_distances, 1e-100)
        return PredictorOutput(
            squared_distances.argmin(axis=1), inverse_distances / inverse_distances.sum(axis=1, keepdims=True)
        )

    def build_output_columns(self, columns: Columns, output: PredictorOutput) -> dict[str, Array]:
        """Return the `cluster` and `segment` columns."""
        return _build_cluster_columns(self.outcomes, output)


@dataclass(frozen=True)
class MixturePredictor:
    """Assigns rows to the components of a Gaussian mixture."""

    model: MixtureModel
    score_type: ClassVar[ScoreType] = "probability"

    @property
    def outcomes(self) -> list[str]:
        return self.model.names

    def predict(self, columns: Columns) -> PredictorOutput:
        """Assign each row to the component with the highest posterior probability."""
        probabilities = self.model.predict_proba(columns)
        return PredictorOutput(probabilities.argmax(axis=1), probabilities)

    def build_output_columns(self, columns: Columns, output: PredictorOutput) -> dict[str, Array]:
        """Return `cluster`, `segment` and one probability column per component."""
        probability_columns = {f"p_{cluster}": column for cluster, column in enumerate(output.scores.round(6).T)}
        return _build_cluster_columns(self.outcomes, output) | probability_columns


@dataclass(frozen=True)
class AnomalyPredictor:
    """Maps anomaly scores to actions. A row has the same score for all three outcomes."""

    model: AnomalyDetector
    score_type: ClassVar[ScoreType] = "anomaly score"

    @property
    def outcomes(self) -> list[str]:
        return list(ACTIONS)

    def predict(self, columns: Columns) -> PredictorOutput:
        """Compute each row's anomaly score and assign its action."""
        scores = self.model.compute_scores(columns)
        return PredictorOutput(self.model.assign_actions(scores), np.tile(scores[:, None], len(ACTIONS)))

    def build_output_columns(self, columns: Columns, output: PredictorOutput) -> dict[str, Array]:
        """Return the `anomaly_score`, `action` and `reasons` columns."""
        return self.model.build_output_columns(columns, output.scores[:, 0])


def _predict_response(model: FittedModel, columns: Columns) -> Array:
    return model.predict_response(columns, np.arange(len(next(iter(columns.values())).values)))


def _build_cluster_columns(names: list[str], output: PredictorOutput) -> dict[str, Array]:
    return {"cluster": output.outcome_indices, "segment": np.array(names, object)[output.outcome_indices]}
