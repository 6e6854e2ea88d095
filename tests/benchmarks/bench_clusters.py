"""Benchmarks `choose-k` and `hierarchy` against scikit-learn and scipy, and other clustering steps on large tables."""

import pytest

from tests.benchmarks.bench_anomalies import measure_scaling
from tests.benchmarks.measurement import report_speedup, report_with_limit, time_script, time_tenfold, write_csv
from tests.support import tables


def bench_choose_k(directory):
    """Compare `choose-k` with a scikit-learn k-means sweep."""
    path = write_csv(tables.make_blobs(15_000, 7, cluster_count=5, seed=11, cluster_std=2.5), directory)
    tenfold_run, reference_run = (
        time_tenfold("run", "choose-k", path, "--scale", "standard", "--json"),
        time_script("choose_k", path),
    )
    for actual, expected in zip(tenfold_run.json["result"]["candidates"], reference_run.json, strict=True):
        assert (actual["wcss"], actual["silhouette"]) == pytest.approx(tuple(expected), rel=1e-3)
    yield report_speedup("`choose-k`, 15,000 × 7", tenfold_run, reference_run, 6)


def bench_hierarchy(directory):
    """Compare `hierarchy` with scipy's Ward linkage, and measure its memory."""
    path = write_csv(tables.make_blobs(20_000, 7, cluster_count=5, seed=12, cluster_std=2.5), directory)
    command = ("run", "hierarchy", path, "--scale", "standard", "--k", 5, "--json")
    tenfold_run, reference_run = time_tenfold(*command), time_script("hierarchy", path)
    assert [cluster["size"] for cluster in tenfold_run.json["result"]["clusters"]] == reference_run.json
    yield report_speedup("`hierarchy`, 20,000 × 7", tenfold_run, reference_run, 4)
    yield report_with_limit(
        "`hierarchy`, 20,000 × 7, memory", time_tenfold(*command, measure_memory=True).peak_megabytes, 500, "MB"
    )


def bench_clustering_scale(directory):
    """Measure how `kmeans`, `dbscan` and `gmm` scale with the row count."""
    table = tables.make_blobs(300_000, 10, cluster_count=5)
    for step, *flags in (["kmeans"], ["dbscan"], ["dbscan", "--radius", "1e6"], ["gmm"]):
        yield from measure_scaling(directory, step, table, "cluster", *flags)
