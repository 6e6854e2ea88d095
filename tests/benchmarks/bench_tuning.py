"""Benchmarks tuning and permutation importance against scikit-learn on mixed tables of about 20 columns."""

import json
import os
from pathlib import Path

import pandas as pd

from tests.benchmarks.measurement import Measurement, report_speedup, time_script, time_tenfold, write_csv
from tests.support import tables

ROW_COUNTS = (4000, 10_000)
KNN_GRID = {
    "n_neighbors": [1, 3, 5, 7, 9, 11, 15],
    "weights": ["uniform", "distance"],
    "metric": ["euclidean", "manhattan"],
}


def _iter_datasets(directory):
    """Write each benchmark dataset to `directory`, and yield its name and path."""
    for row_count in ROW_COUNTS:
        yield (
            f"{row_count:,} rows",
            write_csv(tables.make_mixed_table(row_count, numeric_count=10, categorical_count=10), directory),
        )
    if data_directory := os.environ.get("TENFOLD_TEST_DATA"):
        telco = pd.read_csv(Path(data_directory) / "Telco-Customer-Churn.csv", na_values=" ").dropna()
        yield "Telco", write_csv(telco.drop(columns="customerID").rename(columns={"Churn": "label"}), directory)


def _measure_grid_search(directory, model, params, grid, min_speedup):
    """Yield the speedup of `tune` over `GridSearchCV` for `model` and `grid` on each dataset."""
    flags = [argument for name, value in params.items() for argument in ("--param", f"{name}={value}")]
    flags += [
        argument for name, values in grid.items() for argument in ("--grid", f"{name}={','.join(map(str, values))}")
    ]
    for name, path in _iter_datasets(directory):
        tenfold_run = time_tenfold("run", "tune", path, "--target", "label", "--model", model, *flags, "--json")
        reference_run = time_script("grid_search", path, "label", model, json.dumps(params), json.dumps(grid))
        candidates = tenfold_run.json["result"]["candidates"]
        assert len(candidates) == reference_run.json["candidates"]
        # The two split the rows differently, so they agree only within the interval.
        assert candidates[0]["score"]["low"] < reference_run.json["auc"] < candidates[0]["score"]["high"]
        yield report_speedup(
            f"tune, {len(candidates)} {model} candidates, {name}", tenfold_run, reference_run, min_speedup
        )


def bench_knn_grid(directory):
    """Measure the grid search speedup for k-NN."""
    yield from _measure_grid_search(directory, "knn", {}, KNN_GRID, 8)


def bench_forest_grid(directory):
    """Measure the grid search speedup for random forests."""
    yield from _measure_grid_search(
        directory, "forest", {}, {"n_estimators": [25, 50, 100, 150, 200], "min_samples_leaf": [1, 5]}, 2.5
    )


def bench_boosting_grid(directory):
    """Measure the grid search speedup for gradient boosting."""
    params = {"early_stopping": False, "l2_regularization": 1.0, "max_leaf_nodes": 31}
    grid = {"max_iter": [50, 100, 150, 200, 250], "learning_rate": [0.03, 0.1, 0.3]}
    yield from _measure_grid_search(directory, "boosting", params, grid, 2.5)


def bench_permutation_importance(directory):
    """Compare `importance` with scikit-learn's `permutation_importance`."""
    for name, path in _iter_datasets(directory):
        tenfold_run = time_tenfold("run", "importance", path, "--target", "label", "--model", "forest", "--json")
        reference_run = time_script("permutation_importance", path)
        for column in tenfold_run.json["result"]["columns"]:
            assert abs(column["permutation"]["value"] - reference_run.json[column["name"]]) < 0.02
        yield report_speedup(f"importance of a forest, {name}", tenfold_run, reference_run, 3.5)


def bench_grid_limit(directory):
    """Measure `tune` on a grid of 10,000 candidates."""
    values = ",".join(map(str, range(1, 101)))
    path = write_csv(tables.make_mixed_table(500), directory)
    grid = ["--grid", f"n_neighbors={values}", "--grid", f"leaf_size={values}"]
    run = time_tenfold("run", "tune", path, "--target", "label", "--model", "knn", *grid, "--json")
    yield Measurement(f"tune, {run.json['result']['tried']:,} knn candidates, 500 rows", f"{run.seconds:.1f} s")
