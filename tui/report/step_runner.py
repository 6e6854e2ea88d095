"""Runs the steps of a report concurrently, so that no worker is idle."""

import queue
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress

from engine.client import EngineClient
from engine.schema.exceptions import InternalError, UsageError
from engine.schema.protocol import EngineMessage, JobFailed, Progress, RunStep, StepRequest, is_final_reply

_POLL_INTERVAL_SECONDS = 0.1
_REQUIRED_STEP_NAMES = ("metrics", "final", "choose-k")  # Any other step but the first is skipped if it is refused.


def run_steps(
    client: EngineClient,
    requests: Sequence[StepRequest],
    on_progress: Callable[[Progress], object],
    cancel_event: threading.Event,
) -> dict[str, EngineMessage]:
    """Return the final reply of each step that finishes before `cancel_event` is set, by step name.

    An internal error in any step, or a usage error in a required one, cancels all jobs and is raised.
    """
    replies: queue.SimpleQueue[EngineMessage] = queue.SimpleQueue()
    step_names_by_job: dict[int, str] = {}
    final_replies: dict[str, EngineMessage] = {}

    def wait_for_final_reply() -> EngineMessage | None:
        while not (cancel_event.is_set() and replies.empty()):
            with suppress(queue.Empty):
                if is_final_reply(reply := replies.get(timeout=_POLL_INTERVAL_SECONDS)):
                    return reply
        return None

    try:
        for is_history in (False, True):  # The history lists the scores of the other steps, so it runs after them.
            for request in requests:
                if (request.step == "history") == is_history and not cancel_event.is_set():
                    step_names_by_job[client.submit(replies.put, RunStep, request)] = request.step
            while len(final_replies) < len(step_names_by_job):
                on_progress(Progress(0, "step", len(final_replies), len(requests)))
                if (reply := wait_for_final_reply()) is None:
                    return final_replies
                step_name = step_names_by_job[reply.job_id]
                if isinstance(reply, JobFailed) and not reply.is_usage_error:
                    raise InternalError(reply.message)
                if isinstance(reply, JobFailed) and step_name in (requests[0].step, *_REQUIRED_STEP_NAMES):
                    raise UsageError(reply.message)
                final_replies[step_name] = reply
        return final_replies
    finally:
        for job_id in step_names_by_job:
            client.cancel_job(job_id)
