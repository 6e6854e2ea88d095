"""Benchmarks `data` on long tables, and the rejection of a file that decompresses beyond a memory limit."""

import gzip
import resource
import time

from tests.benchmarks.measurement import Measurement, report_with_limit, time_tenfold, write_csv
from tests.support import tables
from tests.support.engine import run_cli

MEMORY_LIMIT_BYTES = 2 * 10**9


def bench_table_reading(directory):
    """Measure the time and memory of `data` on 100,000 and 1,000,000 rows."""
    for row_count in (100_000, 1_000_000):
        name = f"`data`, {row_count:,} × 20"
        path = write_csv(
            tables.make_mixed_table(row_count, numeric_count=14, categorical_count=5, missing_fraction=0.01), directory
        )
        command = ("run", "data", path, "--target", "label", "--json")
        run = time_tenfold(*command)
        assert run.json["study"]["rows"] == row_count
        yield report_with_limit(name, run.seconds, 10, "s")
        yield Measurement(f"{name}, memory", f"{time_tenfold(*command, measure_memory=True).peak_megabytes:,.0f} MB")


def bench_oversized_file_rejection(directory):
    """Measure the time to reject 20 GB of gzipped CSV under a 2 GB memory limit."""
    (path := directory / "compressed.csv.gz").write_bytes(gzip.compress(b"1,2,3,4\n" * 1_000_000) * 2500)
    start_time = time.perf_counter()
    process = run_cli(
        "run",
        "data",
        path,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (MEMORY_LIMIT_BYTES, MEMORY_LIMIT_BYTES)),
    )
    assert process.returncode == 2 and "memory" in process.stderr
    yield report_with_limit("Rejecting 20 GB of gzip under a 2 GB limit", time.perf_counter() - start_time, 10, "s")
