"""The distribution of a regressor's predictions, and their drift, accumulated in bounded memory."""

from collections.abc import Iterator

import numpy as np

from engine.persistence.drift import ColumnProfile, DriftMonitor, build_prediction_column
from engine.schema import formatting
from engine.schema.findings import Finding
from engine.schema.steps.predict import PredictionDistribution, Result
from engine.tables.array_types import Array

_MAX_SAMPLE_SIZE = 100_000
_BIN_COUNT = 30


class PredictionSummary:
    """Accumulates predictions batch by batch. `profiles` are those of `ModelMetadata.prediction_profiles`."""

    def __init__(self, profiles: list[ColumnProfile]) -> None:
        self._monitors = [DriftMonitor(profile) for profile in profiles]
        self._rng = np.random.default_rng(0)
        self._sample, self._sample_keys = np.empty(0), np.empty(0)
        self._minimum, self._maximum, self._total = np.inf, -np.inf, 0.0

    def add_batch(self, y_pred: Array) -> None:
        """Add the predictions `y_pred`. The rows with the smallest random keys form a uniform sample."""
        column = build_prediction_column(y_pred)
        for monitor in self._monitors:
            monitor.bin_counts += monitor.profile.compute_bin_counts(column)
        self._minimum, self._maximum = min(self._minimum, y_pred.min()), max(self._maximum, y_pred.max())
        self._total += y_pred.sum()
        self._sample = np.append(self._sample, y_pred)
        self._sample_keys = np.append(self._sample_keys, self._rng.random(len(y_pred)))
        if len(self._sample) > _MAX_SAMPLE_SIZE:
            indices = np.argpartition(self._sample_keys, _MAX_SAMPLE_SIZE)[:_MAX_SAMPLE_SIZE]
            self._sample, self._sample_keys = self._sample[indices], self._sample_keys[indices]

    def add_to_result(self, result: Result) -> Result:
        """Return `result` with the distribution, and with the drift from the nearest training profile."""
        minimum, maximum = float(self._minimum), float(self._maximum)
        counts, edges = np.histogram(self._sample, np.unique(np.linspace(minimum, maximum, _BIN_COUNT + 1)))
        distribution = PredictionDistribution(
            minimum=minimum,
            quartiles=np.quantile(self._sample, [0.25, 0.5, 0.75]).tolist(),
            maximum=maximum,
            mean=float(self._total / result.row_count),
            edges=edges.tolist(),
            counts=counts.tolist(),
            sample_size=len(self._sample),
        )
        drifts = (monitor.compute_drift("prediction") for monitor in self._monitors)
        nearest_drift = min(drifts, key=lambda drift: drift.psi or 0, default=None)
        return result.replace(distribution=distribution, prediction_drift=nearest_drift)


def describe_distribution(distribution: PredictionDistribution) -> str:
    """Return the median and the range of the predictions as a clause."""
    minimum, median, maximum = map(
        distribution.format_value, (distribution.minimum, distribution.quartiles[1], distribution.maximum)
    )
    return minimum if minimum == maximum else f"median {median}, from {minimum} to {maximum}"


def build_prediction_drift_findings(result: Result) -> Iterator[Finding]:
    """Yield a warning if the predictions of `result` have drifted."""
    if (drift := result.prediction_drift) and drift.has_drift:
        text = (
            f"The predictions are distributed differently from those for the training rows "
            f"(PSI {formatting.format_number(drift.psi or 0)}), so the intervals may cover less than stated."
        )
        yield Finding("prediction-drift", "warning", text)
