"""Signals, closed pipes and temporary files."""

import os
import queue
import signal
import subprocess

import psutil
import pytest

from engine.client import EngineClient
from engine.schema.protocol import JobFailed, RunStep
from tests.support import models, tables
from tests.support.cluster import wait_until
from tests.support.engine import TENFOLD_COMMAND, make_request
from tests.support.faulty_models import MODULE


@pytest.fixture
def temp_root(tmp_path, monkeypatch):
    """A `TMPDIR` whose path is too long for a socket."""
    (path := tmp_path / ("t" * 110)).mkdir()
    monkeypatch.setenv("TMPDIR", str(path))
    return path


def test_sigterm_removes_spooled_input(temp_root):
    command = [*TENFOLD_COMMAND, "predict", models.FIXTURE_DIRECTORY / "logistic.tenfold", "-"]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as process:
        wait_until(lambda: list(temp_root.glob("*/standard input")))
        process.terminate()
        assert process.wait() == 128 + signal.SIGTERM
    assert not list(temp_root.iterdir())


def test_workers_use_tmpdir_at_normal_priority_and_killed_engine_leaves_no_entries(temp_root, write_table, tmp_path):
    model_options = {"model": f"{MODULE}:HangingClassifier", "param": {"pid_directory": str(tmp_path)}}
    request = make_request("metrics", write_table(tables.make_mixed_table(60)), target="label", **model_options)
    replies = queue.SimpleQueue()
    with EngineClient(jobs=1, cache=False) as client:
        client.submit(replies.put, RunStep, request)
        worker = psutil.Process(int(wait_until(lambda: list(tmp_path.glob("*.pid")))[0].stem))
        assert worker.nice() == os.nice(0)
        assert list(temp_root.glob("*/*.entry"))
        psutil.Process(os.getpgid(worker.pid)).kill()
        wait_until(lambda: isinstance(replies.get(timeout=60), JobFailed))
        assert not list(temp_root.iterdir())


@pytest.mark.parametrize(
    ("arguments", "stream", "expected"), [(["steps"], "stdout", 0), (["run", "nonexistent"], "stderr", 2)]
)
def test_closed_pipe_does_not_change_exit_code(arguments, stream, expected):
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    environment = os.environ | {"PYTHONUNBUFFERED": "1"}  # The write fails inside the command, as a long output's does.
    with os.fdopen(write_descriptor, "wb") as pipe:
        assert subprocess.call([*TENFOLD_COMMAND, *arguments], env=environment, **{stream: pipe}) == expected
