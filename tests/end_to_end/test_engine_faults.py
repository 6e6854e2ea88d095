"""Fault injection: worker crashes, cache corruption, resource limits and changed input files."""

import gzip
import resource
import shutil
import subprocess
from pathlib import Path

import pytest

from engine.client import EngineClient
from engine.schema.exceptions import InternalError, UsageError
from engine.schema.protocol import RunStep
from engine.system.directories import get_app_directory
from tests.support import tables
from tests.support.engine import TENFOLD_COMMAND, EngineDriver, make_request, run_cli
from tests.support.faulty_models import MODULE

LOGISTIC_OPTIONS = {"target": "label", "model": "logistic"}


def test_task_is_retried_after_worker_is_killed(engine, write_table, tmp_path):
    path, marker_path = write_table(tables.make_mixed_table()), tmp_path / "died"
    response = engine.run_step(
        "metrics", path, target="label", model=f"{MODULE}:SigkillClassifier", param={"marker_path": str(marker_path)}
    )
    assert marker_path.exists()
    assert response.result == engine.run_step("metrics", path, target="label", model="bayes").result


@pytest.mark.parametrize(
    ("model", "cause"), [("SigkillClassifier", "died twice"), ("MemoryErrorClassifier", "out of memory")]
)
def test_out_of_memory_task_is_reported_and_engine_recovers(engine, write_table, model, cause):
    path = write_table(tables.make_mixed_table())
    with pytest.raises(UsageError, match=cause):
        engine.run_step("metrics", path, target="label", model=f"{MODULE}:{model}")
    assert engine.run_step("metrics", path, **LOGISTIC_OPTIONS).result.metrics["auc"].value > 0.7


def test_base_exception_in_worker_is_an_internal_error(engine, write_table):
    with pytest.raises(InternalError, match="panic"):
        engine.run_step(
            "metrics", write_table(tables.make_mixed_table()), target="label", model=f"{MODULE}:PanickingClassifier"
        )


@pytest.mark.usefixtures("empty_cache")
@pytest.mark.parametrize(
    "damage",
    [lambda content: content[:99], lambda content: content[:-9] + bytes([content[-9] ^ 64]) + content[-8:]],
    ids=["truncated", "flipped-bit"],
)
def test_damaged_cache_entries_are_recomputed(engine, write_table, damage):
    path = write_table(tables.make_mixed_table())
    original = engine.run_step("metrics", path, **LOGISTIC_OPTIONS)
    for entry in get_app_directory("cache").iterdir():
        entry.write_bytes(damage(entry.read_bytes()))
    recomputed = engine.run_step("metrics", path, **LOGISTIC_OPTIONS)
    assert (recomputed.result, recomputed.stats.fit_count) == (original.result, 5)


def test_full_or_unwritable_cache_does_not_change_results(engine, write_table, tmp_path, monkeypatch):
    path = write_table(tables.make_mixed_table())
    expected = [engine.run_step(step, path, **LOGISTIC_OPTIONS).result for step in ("metrics", "learning")]
    monkeypatch.setenv("TENFOLD_HOME", str(tmp_path / "home"))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with EngineClient(jobs=1) as client:
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))  # Writes fail part-way, as on a full disk.
        try:
            client.start()
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert EngineDriver(client).run_step("metrics", path, **LOGISTIC_OPTIONS).result == expected[0]
        assert not list((tmp_path / "home" / "cache").glob("*part"))
        shutil.rmtree(tmp_path / "home" / "cache")
        (tmp_path / "home" / "cache").touch()  # A regular file as the cache directory is unwritable even for root.
        assert EngineDriver(client).run_step("learning", path, **LOGISTIC_OPTIONS).result == expected[1]


def test_full_disk_is_reported_at_startup():
    process = run_cli(
        "run", "data", "sample:wine", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
    )
    assert (process.returncode, process.stdout) == (2, "")
    assert "the disk may be full" in process.stderr


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_stdout_on_full_disk_exits_with_usage_error():
    with Path("/dev/full").open("w") as full_device:
        process = subprocess.run([*TENFOLD_COMMAND, "steps"], stdout=full_device, stderr=subprocess.PIPE, text=True)
    assert process.returncode == 2
    assert process.stderr == "tenfold: The output could not be written: No space left on device. Free some space.\n"


def test_source_changes_are_ignored_until_reload(engine, write_table):
    path = write_table(tables.make_mixed_table(300))
    assert engine.run_step("data", path).study.row_count == 300
    write_table(tables.make_mixed_table(200))
    *_, final_reply = engine.client.iter_replies(RunStep, make_request("metrics", path, **LOGISTIC_OPTIONS))
    assert final_reply.decode_response("metrics").study.row_count == 300
    assert engine.run_step("metrics", path, **LOGISTIC_OPTIONS).study.row_count == 200


def test_decompression_beyond_memory_limit_is_rejected(tmp_path):
    (path := tmp_path / "packed.csv.gz").write_bytes(gzip.compress(b"1,2,3,4\n" * 500_000) * 2000)
    process = run_cli("run", "data", path, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (2 * 10**9,) * 2))
    assert (process.returncode, process.stdout) == (2, "")
    assert "of available memory" in process.stderr
