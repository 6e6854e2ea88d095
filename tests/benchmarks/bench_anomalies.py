"""Benchmarks `anomaly` and `recommend` on large tables, and the key latency of the anomaly thresholds."""

import re

import pandas as pd

from tests.benchmarks.bench_app import compute_99th_percentile, launch_app, measure_key_latencies
from tests.benchmarks.measurement import report_speedup, report_with_limit, time_script, time_tenfold, write_csv
from tests.support import tables


def measure_scaling(directory, step, table, output_column, *flags):
    """Yield the time and memory of `step` on 300,000 rows, and its slowdown from 30,000 rows."""
    name = " ".join([step, *flags])
    runs = []
    for row_count in (30_000, 300_000):
        output_path = directory / f"{row_count}.csv"
        runs.append(
            time_tenfold(
                "run",
                step,
                write_csv(table[:row_count], directory),
                *flags,
                "--rows",
                output_path,
                "--force",
                measure_memory=True,
            )
        )
        assert pd.read_csv(output_path)[output_column].notna().sum() == row_count
    small_run, large_run = runs
    yield report_with_limit(f"`{name}`, 300,000 × 10, with `--rows`", large_run.seconds, 60, "s")
    yield report_with_limit(f"`{name}`, 300,000 × 10, memory", large_run.peak_megabytes, 2000, "MB")
    yield report_with_limit(
        f"`{name}`, time for ten times the rows", large_run.seconds / small_run.seconds, 12, "times"
    )


def bench_anomaly_scale(directory):
    """Measure how `anomaly` scales with the row count."""
    yield from measure_scaling(directory, "anomaly", tables.make_blobs(300_000, 10, cluster_count=5), "anomaly_score")


def bench_recommend_scale(directory):
    """Measure how `recommend` scales with the row count."""
    yield from measure_scaling(directory, "recommend", tables.make_interaction_table(300_000, 10), "cluster")


def bench_anomaly_speedup(directory):
    """Compare `anomaly` with scikit-learn's isolation forest."""
    table = tables.make_noise_table(100_000, 10).drop(columns="label")
    table.iloc[:30] *= 5
    path = write_csv(table, directory)
    tenfold_run, reference_run = time_tenfold("run", "anomaly", path, "--json"), time_script("anomaly", path)
    assert len({row["line"] for row in tenfold_run.json["result"]["ranked"]} & {*reference_run.json}) >= 25
    yield report_speedup("`anomaly`, 100,000 × 10, against the forest alone", tenfold_run, reference_run)


def bench_anomaly_threshold_latency(directory):
    """Measure the key latency of moving the review and block thresholds."""
    with launch_app(directory, "sample:transactions", "--step", "anomaly") as terminal:
        terminal.wait_for(lambda text: re.search(r"Top [\d,]+ anomalies", text))
        for name, keys in (("review", ["right", "left"]), ("block", [".", ","])):
            latencies = measure_key_latencies(terminal, keys * 50)
            yield report_with_limit(
                f"Sliding the {name} threshold of `anomaly`, 99th percentile",
                compute_99th_percentile(latencies),
                50,
                "ms",
            )
