"""The full simulation that validates the confidence intervals, on seeds that chose no method or constant."""

import os
from itertools import product

import numpy as np
from threadpoolctl import threadpool_limits

from engine.client import EngineClient
from engine.schema.metrics import METRICS
from tests.benchmarks import public_tables
from tests.benchmarks.measurement import Measurement
from tests.support import regression_coverage
from tests.support.coverage import REPORTING_SEEDS, SCENARIOS, measure_coverage, measure_type_i_error_rate
from tests.support.engine import EngineDriver

MIN_COVERAGE, MAX_TYPE_I_ERROR_RATE, MAX_BEATS_BASELINE_RATE = 0.90, 0.10, 0.05


def bench_interval_coverage(directory):
    """Measure the fraction of confidence intervals that contain the true score."""
    yield from _report_coverage(SCENARIOS, measure_coverage)


def bench_regression_interval_coverage(directory):
    """Measure the coverage of the intervals of regression metrics, and how often noise beats the baseline."""
    yield from _report_coverage(regression_coverage.SCENARIOS, regression_coverage.measure_coverage)
    for name, scenario in regression_coverage.NOISE_SCENARIOS.items():
        with threadpool_limits(1):
            results = regression_coverage.measure_beats_baseline_rate(scenario, REPORTING_SEEDS[:200])
        for scored_on, rates in results.items():
            title, target = f"Beats the baseline: {name} noise, {scored_on}", f"at most {MAX_BEATS_BASELINE_RATE:.0%}"
            yield Measurement(title, _format_rates(rates), target, max(rates.values()) <= MAX_BEATS_BASELINE_RATE)


def bench_prediction_intervals(directory):
    """Measure the coverage of 90% prediction intervals on unseen rows of public tables."""
    if "TENFOLD_TEST_DATA" not in os.environ:
        yield Measurement("Prediction interval coverage", "skipped: TENFOLD_TEST_DATA is not set")
        return
    file_names = ("california_housing.csv", "kc_house_data.csv", "abalone.csv")
    with EngineClient() as client:
        for file_name, options in product(file_names, ({}, {"model": "linear"}, {"log_target": True})):
            coverage, lowest_coverage = measure_prediction_coverage(EngineDriver(client), directory, file_name, options)
            yield Measurement(
                f"Prediction interval coverage: {file_name} {options}",
                f"{coverage:.1%}, lowest fifth {lowest_coverage:.1%}",
                "87% to 93%, lowest fifth at least 80%",
                0.87 <= coverage <= 0.93 and lowest_coverage >= 0.8,
            )


def measure_prediction_coverage(engine, directory, file_name, options):
    """Return the coverage on the test rows of a public table, and the lowest in any fifth of the predictions."""
    all_tables = (*public_tables.SELECTION_TABLES, *public_tables.EVALUATION_TABLES)
    train_path, test_path = next(table for table in all_tables if table.file_name == file_name).write_split(directory)
    rows = engine.export_rows("final", train_path, target="target", test=str(test_path), **options)
    rows = rows.sort_values("prediction")
    covered_mask = rows.target.between(rows.prediction_low, rows.prediction_high).to_numpy()
    return covered_mask.mean(), min(fifth.mean() for fifth in np.array_split(covered_mask, 5))


def _report_coverage(scenarios, measure_scenario):
    for name, scenario in scenarios.items():
        with threadpool_limits(1):
            coverage = measure_scenario(scenario, REPORTING_SEEDS)
        for scored_on, rates in coverage.items():
            title, meets_target = f"Interval coverage: {name}, {scored_on}", min(rates.values()) >= MIN_COVERAGE
            yield Measurement(title, _format_rates(rates), f"at least {MIN_COVERAGE:.0%}", meets_target)


def bench_false_positive_rate(directory):
    """Measure how often two equivalent models are reported as significantly different."""
    for name, scenario in SCENARIOS.items():
        with threadpool_limits(1):
            rates = measure_type_i_error_rate(scenario, REPORTING_SEEDS[:200])
        target, meets_target = f"at most {MAX_TYPE_I_ERROR_RATE:.0%}", max(rates.values()) <= MAX_TYPE_I_ERROR_RATE
        yield Measurement(f"Type I error rate: {name}", _format_rates(rates), target, meets_target)


def _format_rates(rates):
    return ", ".join(f"{METRICS[metric].title} {rate:.1%}" for metric, rate in rates.items())
