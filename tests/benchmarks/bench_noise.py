"""How often `final` reports that a model of pure noise beats the baseline, on tables with related rows."""

import os
from itertools import product
from unittest.mock import patch

from threadpoolctl import threadpool_limits

from tests.benchmarks.measurement import Measurement
from tests.support.noise_studies import find_false_positive_seeds

SEEDS = range(1000, 1200)
MAX_RATE = 0.05


def bench_noise_beats_baseline(directory):
    """Measure the rate with default options, and with the right `--group` or `--time`."""
    for is_regression, has_options in product((False, True), repeat=2):
        task = "regression" if is_regression else "classification"
        title = f"{task}, {'--group or --time' if has_options else 'default options'}"
        with threadpool_limits(1), patch.dict(os.environ, TENFOLD_HOME=str(directory)):
            # The verdict uses only the holdout, so the number of folds does not affect it.
            seeds = find_false_positive_seeds(
                directory, SEEDS, has_options=has_options, is_regression=is_regression, folds=2
            )
        rate = len(seeds) / len(SEEDS)
        yield Measurement(f"Noise beats the baseline: {title}", f"{rate:.1%}", f"{MAX_RATE:.0%}", rate <= MAX_RATE)
