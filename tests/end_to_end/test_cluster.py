import os
import queue
import socket
import sys

import pandas as pd
import psutil
import pytest

from engine.client import EngineClient
from engine.runtime import dask_pool as cluster_module
from engine.runtime.dask_pool import ClusterPool
from engine.runtime.disk_cache import DiskCache
from engine.schema.exceptions import UsageError
from engine.schema.protocol import Progress, RunStep
from engine.schema.sample_datasets import resolve_source_path
from tests.support import models, tables
from tests.support.cluster import DaskCluster, wait_until
from tests.support.engine import EngineDriver, make_request
from tests.support.faulty_models import MODULE
from tests.support.terminal import find_surviving_processes


def test_cluster_matches_local_results_after_cancellation_and_worker_loss(engine, write_table, tmp_path):
    path, options = write_table(tables.make_mixed_table(600)), {"target": "label", "model": "tree"}
    with DaskCluster(tmp_path) as cluster:
        with pytest.raises(UsageError, match="has no workers"):
            ClusterPool(cluster.address, DiskCache(tmp_path)).open()
        worker_to_kill = cluster.add_worker("--no-nanny")
        cluster.wait_for_workers(1)
        with EngineClient(cache=False, cluster=cluster.address) as client:
            remote_response = EngineDriver(client).run_step("metrics", path, **options)
            assert (remote_response.result, remote_response.stats.fit_count) == (
                engine.run_step("metrics", path, **options).result,
                5,
            )
            assert EngineDriver(client).run_step("roc", path, **options).stats.cached_fit_count == 5

            model_path = os.path.relpath(models.FIXTURE_DIRECTORY / "logistic.tenfold")
            new_rows = os.path.relpath(
                write_table(pd.read_csv(resolve_source_path("sample:churn"), nrows=20), "new.csv")
            )
            assert EngineDriver(client).export_file("rows", "predict", new_rows, model_file=model_path) == (
                engine.export_file("rows", "predict", new_rows, model_file=model_path)
            )

            cluster.add_worker()  # The next step must use this worker too.
            cluster.wait_for_workers(2)
            hanging_request = make_request(
                "metrics",
                path,
                target="label",
                model=f"{MODULE}:HangingClassifier",
                param={"pid_directory": str(tmp_path)},
            )
            job_id = client.submit(queue.SimpleQueue().put, RunStep, hanging_request)
            wait_until(lambda: len(list(tmp_path.glob("*.pid"))) == 2)
            worker_processes = [psutil.Process(int(pid_file.stem)) for pid_file in tmp_path.glob("*.pid")]
            assert all(os.getpid() != process.ppid() for process in worker_processes)
            client.cancel_job(job_id)
            assert not find_surviving_processes(worker_processes)

            for reply in client.iter_replies(RunStep, make_request("tune", path, **options)):
                if isinstance(reply, Progress) and reply.completed_count > 10:
                    cluster.kill_process_tree(worker_to_kill)
            assert not worker_to_kill.is_running()
    scores = [(candidate.params, candidate.score) for candidate in reply.decode_response("tune").result.candidates]
    assert scores == [
        (candidate.params, candidate.score) for candidate in engine.run_step("tune", path, **options).result.candidates
    ]


def test_worker_version_mismatch_raises_usage_error(tmp_path):
    (tmp_path / "older" / "scikit_learn-1.0.dist-info").mkdir(parents=True)
    python_path = os.pathsep.join(filter(None, [str(tmp_path / "older"), os.environ.get("PYTHONPATH")]))
    with DaskCluster(tmp_path) as cluster:
        cluster.add_worker("--no-nanny", env=os.environ | {"PYTHONPATH": python_path})
        cluster.wait_for_workers(1)
        with pytest.raises(UsageError, match=r"Version mismatch on worker .*: scikit_learn 1\.0 \(expected 1\.\d"):
            ClusterPool(cluster.address, DiskCache(tmp_path)).open()


def test_unreachable_scheduler_raises_usage_error(tmp_path, monkeypatch):
    monkeypatch.setattr(cluster_module, "_CONNECT_TIMEOUT_SECONDS", 0.3)
    with socket.socket() as reserved_socket:
        reserved_socket.bind(("127.0.0.1", 0))  # Bound but not listening, so no other process can use the port.
        address = f"tcp://127.0.0.1:{reserved_socket.getsockname()[1]}"
        with pytest.raises(UsageError, match=f"Cannot connect to the scheduler at {address}"):
            ClusterPool(address, DiskCache(tmp_path)).open()


def test_missing_cluster_extra_raises_usage_error(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(UsageError, match=r"tenfold\[cluster\]"):
        ClusterPool("tcp://unused.invalid:1", DiskCache(tmp_path)).open()
