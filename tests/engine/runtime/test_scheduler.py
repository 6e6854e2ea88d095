"""Retries and pool sizes, with tasks that run in the dispatch threads."""

import pytest

from engine.runtime.dask_pool import ClusterWorkerLostError
from engine.runtime.disk_cache import DiskCache
from engine.runtime.job import Job
from engine.runtime.scheduler import Scheduler
from engine.runtime.task_queue import TaskQueue
from engine.runtime.tasks import SharedValue, Task
from engine.schema.exceptions import UsageError
from tests.support.inline_pool import InlinePool


@pytest.fixture
def pool(tmp_path):
    return InlinePool(DiskCache(tmp_path))


def run_task(pool, task):
    (scheduler := Scheduler(pool.cache, pool)).start()
    return Job(1, scheduler, lambda _: None).gather_results([task], "task")[0]


def test_damaged_result_and_all_of_its_damaged_inputs_are_recomputed(pool, tmp_path):
    task = Task(sum, [Task(abs, SharedValue(-number)) for number in range(5)])
    assert run_task(pool, task) == 10
    for path in tmp_path.iterdir():
        content = path.read_bytes()
        path.write_bytes(content[:-2] + bytes([content[-2] ^ 1]) + content[-1:])
    assert run_task(pool, task) == 10


def test_lost_cluster_worker_is_retried_and_not_blamed_on_memory(pool):
    pool.errors = [ClusterWorkerLostError()] * 3
    assert run_task(pool, Task(abs, -1)) == 1
    pool.errors = [ClusterWorkerLostError()] * 4
    with pytest.raises(UsageError, match="lost its cluster worker") as raised:
        run_task(pool, Task(abs, -2))
    assert "memory" not in str(raised.value)


def test_base_exception_in_dispatch_thread_fails_the_task(pool):
    pool.errors = [SystemExit()]
    with pytest.raises(SystemExit):
        run_task(pool, Task(abs, -1))


def test_worker_count_follows_pool_size(pool):
    scheduler = Scheduler(pool.cache, pool)
    for pool.size in (1, 3, 2):
        scheduler.start()
        assert scheduler.worker_count == pool.size


def test_task_queue_accepts_groups_while_running_and_records_failures(pool):
    (scheduler := Scheduler(pool.cache, pool)).start()
    completed = {}
    with TaskQueue(Job(1, scheduler, lambda _: None)) as queue:
        queue.submit_group("first", [Task(abs, -1), Task(abs, -2)])
        assert not queue.needs_tasks
        while not queue.needs_tasks:
            completed |= queue.pop_completed(None)
        queue.submit_group("second", [Task(abs, "text")])
        while queue.unfinished_counts:
            completed |= queue.pop_completed(None)
    assert completed["first"].values == [1, 2]
    assert "bad operand" in completed["second"].error_message
