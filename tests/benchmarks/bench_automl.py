"""The test error of automatic training on public tables, relative to AutoGluon's at 60 seconds."""

import os
from statistics import geometric_mean

import pandas as pd

from tests.benchmarks.autogluon_reference import PRESETS, get_autogluon_result, has_autogluon
from tests.benchmarks.measurement import Measurement, time_tenfold
from tests.benchmarks.public_tables import EVALUATION_TABLES, TARGET

METRICS = {"binary": "auc", "multiclass": "log_loss", "regression": "rmse"}
MAX_WALL_TIME_RATIO = 1.15


def bench_budget_15(directory):
    """Measure `--budget 15`, a quarter of AutoGluon's time."""
    yield from compare_with_autogluon(EVALUATION_TABLES, directory, 15, {"default": 0.96, "bagged": 1.02}, {})


def bench_budget_60(directory):
    """Measure `--budget 60`, the same time as AutoGluon's."""
    yield from compare_with_autogluon(EVALUATION_TABLES, directory, 60, {"bagged": 0.98}, {"bagged": 1.10})


def compare_with_autogluon(tables, directory, budget, max_mean_ratios, max_table_ratios):
    """Yield the error on each of `tables`, and then its ratios to each preset's. The limits are keyed by preset."""
    title, presets = f"`--budget {budget}`", PRESETS if has_autogluon() else ()
    if "TENFOLD_TEST_DATA" not in os.environ:
        yield Measurement(title, "skipped: TENFOLD_TEST_DATA is not set")
        return
    ratios_by_preset, wall_time_ratios = {preset: [] for preset in presets}, []
    for table in tables:
        train_path, test_path = table.write_split(directory)
        error, seconds = measure_tenfold(table, train_path, test_path, budget)
        wall_time_ratios.append(seconds / budget)
        clauses = [f"error {error:.4g} in {seconds:.1f} s"]
        for preset, ratios in ratios_by_preset.items():
            ratios.append(error / get_autogluon_result(table, train_path, test_path, preset)["error"])
            clauses.append(f"{ratios[-1]:.3f} of {preset}")
        yield Measurement(f"{title}: {table.file_name}", ", ".join(clauses))
    for preset, ratios in ratios_by_preset.items():
        name = f"{title}: error ÷ AutoGluon's {preset} preset"
        yield _report_ratio(f"{name}, geometric mean", geometric_mean(ratios), max_mean_ratios.get(preset))
        yield _report_ratio(f"{name}, worst table", max(ratios), max_table_ratios.get(preset))
    yield _report_ratio(f"{title}: wall time ÷ budget, worst table", max(wall_time_ratios), MAX_WALL_TIME_RATIO)


def measure_tenfold(table, train_path, test_path, budget):
    """Train with a cold cache and predict `test_path`. Return the error and the wall time of training."""
    model_path, output_path = train_path.with_suffix(".tenfold"), test_path.with_suffix(".predicted.csv")
    task = "regression" if table.kind == "regression" else "classification"
    options = ["--target", TARGET, "--task", task, "--metric", METRICS[table.kind], "--budget", budget]
    training = time_tenfold("train", train_path, *options, "-o", model_path, "--force")
    time_tenfold("predict", model_path, test_path, "-o", output_path, "--force")
    return table.compute_error(test_path, pd.read_csv(output_path)), training.seconds


def _report_ratio(name, ratio, max_ratio):
    if max_ratio is None:
        return Measurement(name, f"{ratio:.3f}")
    return Measurement(name, f"{ratio:.3f}", f"≤ {max_ratio:.2f}", ratio <= max_ratio)
