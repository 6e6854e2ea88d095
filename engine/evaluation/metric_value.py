"""The result type that the influence function of every metric returns."""

from collections.abc import Sequence
from dataclasses import dataclass

from engine.tables.array_types import Array


@dataclass(frozen=True)
class ClassTerm:
    """One term, between 0 and 1, of a metric that is a weighted mean over classes."""

    weight: float
    value: float
    variance: float  # If rows are independent.
    sample_size: float  # Sets the interval of a `value` of 0 or 1, which has no variance.

    @classmethod
    def from_fraction(cls, weight: float, value: float, sample_size: float) -> ClassTerm:
        """Create the term of a binomial fraction."""
        return cls(weight, value, value * (1 - value) / sample_size if sample_size else 0.0, sample_size)


@dataclass(frozen=True)
class MetricValue:
    """A metric's value and its derivative with respect to each row's weight."""

    value: float
    influence: Array
    terms: Sequence[ClassTerm] = ()  # Only for a metric between 0 and 1.
    extra_variance: float = 0.0  # Variance that `influence` omits in a small class.


def average_row_losses(losses: Array) -> MetricValue:
    """Return the mean of the per-row `losses` as a metric value."""
    return MetricValue(float(losses.mean()), (losses - losses.mean()) / len(losses))
