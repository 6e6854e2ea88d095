"""SMOTE, Tomek link removal and the class counts of random resampling."""

from typing import Any

import numpy as np

from engine.tables.array_types import Array

SMOTE_M_NEIGHBORS = 10


def compute_oversampling_counts(y: Array, ratio: float) -> dict[int, int]:
    """Return the target row count of each class that must grow to reach the minority/majority `ratio`."""
    min_count = int(np.bincount(y).max() * ratio)
    return {class_index: min_count for class_index, count in enumerate(np.bincount(y)) if 0 < count < min_count}


def compute_undersampling_counts(y: Array, ratio: float) -> dict[int, int]:
    """Return the target row count of each class that must shrink to reach the minority/majority `ratio`."""
    max_count = int(np.unique(y, return_counts=True)[1].min() / ratio)
    return {class_index: max_count for class_index, count in enumerate(np.bincount(y)) if count > max_count}


def remove_tomek_links(matrix: Any, y: Array) -> Array:
    """Return the indices of the rows that remain after Tomek link removal."""
    from imblearn.under_sampling import TomekLinks

    sampler = TomekLinks()
    sampler.fit_resample(matrix / _compute_feature_scales(matrix) if isinstance(matrix, np.ndarray) else matrix, y)
    return np.asarray(sampler.sample_indices_)


def apply_smote(
    matrix: Array, y: Array, ratio: float, borderline: bool, k_neighbors: int, seed: int
) -> tuple[Array, Array]:
    """Append SMOTE rows to `matrix` and `y`. Binary features, including one-hot ones, take the nearer value."""
    from imblearn.over_sampling import SMOTE, BorderlineSMOTE

    # A training subset, as on a learning curve, can have fewer rows in a class than `k_neighbors` requires.
    class_counts = np.bincount(y)
    sampling_strategy = {
        class_index: count
        for class_index, count in compute_oversampling_counts(y, ratio).items()
        if class_counts[class_index] > 1
    }
    if not sampling_strategy:
        return matrix, y
    sampler = BorderlineSMOTE(m_neighbors=min(SMOTE_M_NEIGHBORS, len(y) - 1)) if borderline else SMOTE()
    k_neighbors = min(k_neighbors, int(class_counts[list(sampling_strategy)].min()) - 1)
    sampler.set_params(sampling_strategy=sampling_strategy, k_neighbors=k_neighbors, random_state=seed)
    scale, minimum, maximum = _compute_feature_scales(matrix), matrix.min(axis=0), matrix.max(axis=0)
    resampled_matrix, resampled_y = sampler.fit_resample(matrix / scale, y)
    synthetic_rows = resampled_matrix[len(y) :] * scale
    synthetic_rows = np.where(
        _find_binary_features(matrix),
        np.where(synthetic_rows > (minimum + maximum) / 2, maximum, minimum),
        synthetic_rows,
    )
    return np.vstack([matrix, synthetic_rows]), resampled_y


def _compute_feature_scales(matrix: Array) -> Array:
    """Return a divisor per feature that makes neighbor distances independent of its unit of measurement."""
    scales = np.where(_find_binary_features(matrix), np.ptp(matrix, axis=0), matrix.std(axis=0))
    return np.where(scales > 0, scales, 1)


def _find_binary_features(matrix: Array) -> Array:
    """Return a mask of the features with two values. A 0/1 indicator may have a third, for rare categories."""
    minimum, maximum = matrix.min(axis=0), matrix.max(axis=0)
    binary_mask = ((matrix == minimum) | (matrix == maximum)).all(axis=0)
    for index in np.flatnonzero(~binary_mask & (minimum == 0) & (maximum == 1)):
        binary_mask[index] = len(np.unique(matrix[:, index])) == 3
    return np.asarray(binary_mask)
