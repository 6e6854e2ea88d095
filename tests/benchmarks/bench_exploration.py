"""Benchmarks the row viewer's queries and the `relations` step in a running engine that has read the table."""

import time

from engine.client import EngineClient
from engine.schema.protocol import FetchRows, RowQuery, RunStep
from tests.benchmarks.measurement import Measurement, report_with_limit, write_csv
from tests.support import tables
from tests.support.engine import make_request


def _time_message(client, *arguments):
    start_time = time.perf_counter()
    list(client.iter_replies(*arguments))
    return time.perf_counter() - start_time


def _write_table(directory, row_count, numeric_count, categorical_count):
    table = tables.make_mixed_table(
        row_count, seed=806, numeric_count=numeric_count, categorical_count=categorical_count, missing_fraction=0.02
    )
    return write_csv(table, directory, f"{row_count}.csv")


def bench_row_viewer(directory):
    request = make_request("data", _write_table(directory, 1_000_000, 16, 4), target="label")
    queries = {
        "Sorting by a number": RowQuery(sort_column_index=2, is_descending=True),
        "Sorting by a category": RowQuery(sort_column_index=1),
        "Filtering, with the import of DuckDB": RowQuery(condition="x0 > 0 AND label = 'yes'"),
        "Filtering again": RowQuery(condition="x1 < x2"),
        "Searching": RowQuery(search_text="yes"),
    }
    with EngineClient(cache=False) as client:
        _time_message(client, FetchRows, request, [], 0, 300)
        for name, query in queries.items():
            seconds, next_page_seconds = (
                _time_message(client, FetchRows, request, [], offset, 300, query) for offset in (0, 100_000)
            )
            measurement = report_with_limit(f"{name}, 1,000,000 × 20", seconds, 1, "s")
            yield measurement.replace_fields(value=f"{measurement.value}; next page {next_page_seconds * 1000:.0f} ms")


def bench_relations(directory):
    with EngineClient(cache=False) as client:
        for row_count, numeric_count, categorical_count in ((10_000, 12, 8), (1_000_000, 16, 4), (5000, 950, 50)):
            path = _write_table(directory, row_count, numeric_count, categorical_count)
            _time_message(client, RunStep, make_request("data", path, target="label"))
            seconds = _time_message(client, RunStep, make_request("relations", path, target="label"))
            name = f"`relations` after `data`, {row_count:,} × {numeric_count + categorical_count:,}"
            yield (
                report_with_limit(name, seconds, 1, "s")
                if row_count == 10_000
                else Measurement(name, f"{seconds:.1f} s")
            )
