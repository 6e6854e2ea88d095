"""Prefetching fills the cache, yields to the client's jobs, is bounded, and never evaluates the holdout."""

import queue
from types import SimpleNamespace

import psutil
import pytest

from engine.runtime.job import Job
from engine.schema.holdout_usage import list_holdout_evaluations
from engine.schema.protocol import FetchRows, PrefetchSteps, Progress, RunStep
from engine.service import prefetcher as prefetcher_module
from engine.service.prefetcher import Prefetcher
from engine.service.server import Server
from engine.system.directories import get_app_directory
from tests.support import tables
from tests.support.cluster import wait_until
from tests.support.engine import make_request
from tests.support.faulty_models import MODULE
from tests.support.terminal import find_surviving_processes

CV, LEARNING, DATA = (make_request(step, "sample:wine") for step in ("cv", "learning", "data"))


@pytest.fixture
def started(monkeypatch):
    """A queue of the (job, request) pairs that the `prefetcher` fixture starts."""
    monkeypatch.setattr(prefetcher_module, "_IDLE_DELAY_SECONDS", 0)
    return queue.SimpleQueue()


@pytest.fixture
def prefetcher(started):
    """A prefetcher whose requests run until they are cancelled."""

    def run_request(job, request):
        started.put((job, request))
        wait_until(lambda: job.is_cancelled)

    prefetcher = Prefetcher(lambda: Job(0, None, None), run_request)
    yield prefetcher
    prefetcher.set_requests([])


def test_prefetch_yields_to_a_row_query_and_then_resumes(prefetcher, started):
    prefetcher.set_requests([CV, LEARNING])
    job, _ = started.get(timeout=10)
    prefetcher.handle_job_start(FetchRows(1, CV, [], 0, 10))
    assert job.is_cancelled
    with pytest.raises(queue.Empty):
        started.get(timeout=0.15)
    prefetcher.handle_job_end(1)
    assert started.get(timeout=10)[1] == CV


def test_run_of_the_prefetched_step_takes_over_its_tasks(prefetcher, started):
    prefetcher.set_requests([CV, LEARNING])
    job, _ = started.get(timeout=10)
    prefetcher.handle_job_start(RunStep(1, CV))
    prefetcher.handle_job_progress(Progress(1, "fold", 5, 5))
    assert not job.is_cancelled
    prefetcher.handle_job_progress(Progress(1, "fold", 2, 5))
    assert job.is_cancelled


def test_new_requests_replace_the_running_one(prefetcher, started):
    prefetcher.set_requests([CV])
    job, _ = started.get(timeout=10)
    prefetcher.set_requests([CV, DATA])
    assert not job.is_cancelled
    prefetcher.set_requests([make_request(step, "sample:wine") for step in ("final", "train", "predict", "learning")])
    assert job.is_cancelled
    assert started.get(timeout=10)[1] == LEARNING


def test_prefetch_stops_at_its_time_limit(prefetcher, started, monkeypatch):
    monkeypatch.setattr(prefetcher_module, "MAX_PREFETCH_SECONDS", 0.01)
    prefetcher.set_requests([CV, LEARNING])
    job, _ = started.get(timeout=10)
    wait_until(lambda: job.is_cancelled)
    with pytest.raises(queue.Empty):
        started.get(timeout=0.15)


def test_cluster_is_not_prefetched_on(monkeypatch):
    monkeypatch.setattr(Prefetcher, "set_requests", lambda self, requests: received.append(requests))
    received = []
    for is_remote, request in ((True, CV), (False, DATA)):
        Server(None, SimpleNamespace(cache=None, is_remote=is_remote)).dispatch_message(PrefetchSteps(0, [request]))
    assert received == [[DATA]]


def test_engine_caches_prefetched_steps_and_kills_their_fits_for_a_request(engine, write_table, tmp_path):
    path, options = write_table(tables.make_mixed_table(120, seed=1801)), {"target": "label", "model": "logistic"}
    hanging_options = options | {"model": f"{MODULE}:HangingClassifier", "param": {"pid_directory": str(tmp_path)}}
    engine.client.prefetch_steps(
        [
            make_request("final", path, **options),
            make_request("metrics", path, **options),
            make_request("metrics", path, **hanging_options),
        ]
    )
    workers = [psutil.Process(int(file.stem)) for file in wait_until(lambda: list(tmp_path.glob("*.pid")))]
    assert not [file for file in get_app_directory("state").rglob("*") if file.is_file()]  # No run is recorded.
    response = engine.run_step("metrics", path, **options)
    assert (response.stats.fit_count, response.stats.cached_fit_count) == (0, 5)
    assert not find_surviving_processes(workers)
    assert not list_holdout_evaluations(response.study.digest, "label")
