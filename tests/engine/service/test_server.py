"""Every request gets a final reply, whatever is raised while it is handled."""

import os
import queue
from types import SimpleNamespace

import pytest

from engine.runtime.job import JobCancelledError
from engine.schema.exceptions import UsageError
from engine.schema.protocol import EngineMessage, JobFailed, RunStep, read_messages
from engine.service.request_handler import RequestHandler
from engine.service.server import Server
from tests.support.cluster import wait_until
from tests.support.engine import make_request

REQUEST = make_request("data", "sample:wine")


@pytest.mark.parametrize(
    "error", [BaseException("panic"), SystemExit(), JobCancelledError(), UsageError(os.fsdecode(b"caf\xe9"))], ids=repr
)
def test_exception_in_handler_is_answered(monkeypatch, tmp_path, error):
    def raise_error(*_):
        raise error

    monkeypatch.setattr(RequestHandler, "handle_message", raise_error)
    with (path := tmp_path / "replies").open("wb") as reply_pipe:
        Server(reply_pipe, SimpleNamespace(cache=None)).dispatch_message(RunStep(7, REQUEST))
        wait_until(lambda: path.stat().st_size, timeout=10)
    with path.open("rb") as reply_pipe:
        (reply,) = read_messages(reply_pipe, EngineMessage)
    assert (reply.job_id, reply.is_usage_error) == (7, isinstance(error, UsageError))


def test_exception_in_reply_callback_fails_only_its_job(engine):
    failures = queue.SimpleQueue()

    def handle_reply(reply):
        if not isinstance(reply, JobFailed):
            raise ValueError("undecodable")
        failures.put(reply)

    engine.client.submit(handle_reply, RunStep, REQUEST)
    assert "undecodable" in failures.get(timeout=60).message
    assert engine.run_step("data", "sample:wine").study.row_count > 0
