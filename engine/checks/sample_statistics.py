"""Ranks and skewness, without the import time of `scipy.stats`."""

import numpy as np

from engine.tables.array_types import Array


def compute_ranks(codes: Array) -> Array:
    """Return the rank, from 1, of each of the non-negative integers `codes`. Ties have their mean rank."""
    counts = np.bincount(codes)
    ranks: Array = (np.cumsum(counts) - (counts - 1) / 2)[codes]
    return ranks


def compute_percentile_ranks(values: Array) -> Array:
    """Return the ranks of `values`, scaled to the open interval from 0 to 1. Ties have their mean rank."""
    ranks = compute_ranks(np.unique(values, return_inverse=True)[1])
    return np.asarray((ranks - 0.5) / max(len(values), 1))


def compute_skewness(values: Array) -> float:
    """Return the third standardized moment of `values`, or 0 if they are constant."""
    return float(np.mean(((values - values.mean()) / values.std()) ** 3)) if np.ptp(values) else 0.0
