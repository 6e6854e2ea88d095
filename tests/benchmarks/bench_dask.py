"""Benchmarks the per-task overhead of Dask."""

import subprocess
import sys

from tests.benchmarks.measurement import Measurement
from tests.support.cluster import DaskCluster

# Runs in a separate process, because the workers' fork server reimports the main module.
BENCHMARK_SCRIPT = """
import operator, os, sys, time
from pathlib import Path
from engine.runtime.dask_pool import ClusterPool
from engine.runtime.disk_cache import DiskCache
from engine.runtime.job import Job
from engine.runtime.scheduler import Scheduler
from engine.runtime.tasks import Task
from engine.runtime.worker_pool import LocalPool

cache = DiskCache(Path(sys.argv[1]))
for offset, pool in enumerate((LocalPool(cache, niceness=0), ClusterPool(sys.argv[2], cache))):
    scheduler = Scheduler(cache, pool, 2)
    scheduler.start()
    job = Job(1, scheduler, lambda progress: None)
    job.gather_results([Task(operator.mul, n, offset + 5) for n in range(20)], "warm-up")
    wall_start, cpu_start = time.perf_counter(), time.process_time()
    job.gather_results([Task(operator.add, n, offset) for n in range(400)], "task")
    print((time.perf_counter() - wall_start) / 200 * 1000, (time.process_time() - cpu_start) / 400 * 1000, flush=True)
os._exit(0)  # A normal exit would wait for the idle workers to end.
"""


def bench_task_overhead(directory):
    """Measure the overhead of a trivial task on local workers and on Dask workers."""
    with DaskCluster(directory) as cluster:
        cluster.add_worker()
        cluster.add_worker()
        cluster.wait_for_workers(2)
        output = subprocess.check_output(
            [sys.executable, "-c", BENCHMARK_SCRIPT, directory, cluster.address], text=True
        )
    for backend, line in zip(("locally", "through Dask"), output.splitlines(), strict=True):
        worker_milliseconds, cpu_milliseconds = map(float, line.split())
        yield Measurement(
            f"An empty task {backend}",
            f"{worker_milliseconds:.1f} ms of a worker's time, {cpu_milliseconds:.1f} ms of the engine's CPU",
        )
