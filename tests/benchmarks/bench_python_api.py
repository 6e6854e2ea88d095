"""Benchmarks the latency of the Python API, as CPU time."""

import statistics
import time

import pandas as pd

import tenfold
from engine.models.registry import FAMILIES
from engine.schema.sample_datasets import resolve_source_path
from tests.benchmarks.measurement import report_with_limit

CALL_COUNT = 200
MAX_MILLISECONDS = 5


def bench_single_row_latency(directory):
    """Measure the median CPU time of `predict_proba` on a one-row DataFrame, for each family's default model."""
    frame = pd.read_csv(resolve_source_path("sample:churn"))
    for model_name in FAMILIES:
        tenfold.TenfoldClassifier(model_name).fit(frame, "churned").save(path := directory / "model.tenfold")
        model, milliseconds = tenfold.load_model(path), []
        for row_index in range(CALL_COUNT):
            row, start_time = frame.iloc[[row_index]], time.process_time()
            model.predict_proba(row)
            milliseconds.append(1000 * (time.process_time() - start_time))
        median_milliseconds = statistics.median(milliseconds)
        yield report_with_limit(f"predict_proba on one row, {model_name}", median_milliseconds, MAX_MILLISECONDS, "ms")
