"""Benchmarks the `explain`, `lift` and `subgroups` steps with their folds cached."""

import time

from engine.client import EngineClient
from engine.schema.protocol import ResponseMessage, RunStep
from tests.benchmarks.measurement import report_with_limit
from tests.support import tables
from tests.support.engine import EngineDriver, make_request


def bench_cached_folds(directory):
    """Measure the time to the first result, which only for `explain` is partial, on 10,000 rows of 20 columns."""
    path = directory / "table.csv"
    tables.make_mixed_table(10_000, numeric_count=16, categorical_count=4).to_csv(path, index=False)
    with EngineClient(cache=False) as client:
        EngineDriver(client).run_step("metrics", path, target="label")
        for step, max_seconds in (("lift", 1), ("subgroups", 1), ("explain", 3)):
            start_time, request = time.monotonic(), make_request(step, path, target="label")
            replies = client.iter_replies(RunStep, request, is_interactive=step == "explain")
            seconds = [time.monotonic() - start_time for reply in replies if isinstance(reply, ResponseMessage)]
            yield report_with_limit(f"`{step}` with cached folds, 10,000 × 20", seconds[0], max_seconds, "s")
