"""Null reference datasets, one Gaussian and one uniform, with the covariance of the data but no clusters."""

import numpy as np

from engine.tables.array_types import Array
from engine.unsupervised.dataset import UnsupervisedDataset
from engine.unsupervised.scaling import NumericScaler

DENSITY_TEST_ROWS = 1200  # Sample size of the test for dense clusters.
_MAX_COVARIANCE_DIMENSIONS = 200  # Above this, the references match only the variances.


def find_discrete_spans(dataset: UnsupervisedDataset) -> list[tuple[int, int]]:
    """Return the (start, stop) dimensions of categorical columns and of numeric columns with few distinct values."""
    spans = zip(dataset.scaler.column_scalers, dataset.scaler.get_spans(), strict=True)
    return [
        (span.start, span.stop)
        for column_scaler, span in spans
        if not isinstance(column_scaler, NumericScaler)
        or dataset.columns[column_scaler.column].unique_count <= min(5, dataset.row_count // 10)
    ]


def generate_null_references(points: Array, discrete_spans: list[tuple[int, int]], seed: int) -> list[Array]:
    """Return the Gaussian and the uniform reference. Each of `discrete_spans` is permuted instead of simulated."""
    rng, continuous_mask = np.random.default_rng(seed), np.ones(points.shape[1], bool)
    reference = points.copy()
    for start, stop in discrete_spans:
        continuous_mask[start:stop] = False
        reference[:, start:stop] = points[rng.permutation(len(points)), start:stop]
    centered_points = points[:, continuous_mask] - points[:, continuous_mask].mean(axis=0)
    references = []
    for draws in (rng.normal(size=centered_points.shape), rng.uniform(-np.sqrt(3), np.sqrt(3), centered_points.shape)):
        if 0 < centered_points.shape[1] <= _MAX_COVARIANCE_DIMENSIONS:
            variances, axes = np.linalg.eigh(centered_points.T @ centered_points / len(centered_points))
            reference[:, continuous_mask] = draws @ (axes * np.sqrt(variances.clip(0))) @ axes.T
        else:
            reference[:, continuous_mask] = draws * centered_points.std(axis=0)
        references.append(reference.copy())
    return references
