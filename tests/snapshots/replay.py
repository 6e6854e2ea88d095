"""A client that replays recorded replies, so that a snapshot depends only on the screen's code."""

import gzip
import hashlib
import queue
from pathlib import Path

import msgspec

from engine.schema.protocol import (
    ExpressionPreview,
    FetchRows,
    JobFailed,
    PreviewExpression,
    ResponseMessage,
    RowPage,
    is_final_reply,
)
from tui.cli.command_builder import build_command

REPLY_DIRECTORY = Path(__file__).with_name("replies")


class ReplayClient:
    """Replays recorded replies. If `recorder` is a real client, missing replies are recorded from it."""

    def __init__(self, recorder=None):
        self._recorder = recorder

    def submit(self, listener, message_type, request, *fields, **keyword_fields):
        request_key = f"{build_command(request)} {fields if message_type in (FetchRows, PreviewExpression) else ''}"
        path = REPLY_DIRECTORY / f"{request.step}-{hashlib.sha256(request_key.encode()).hexdigest()[:8]}.json.gz"
        if not path.exists():
            assert self._recorder, f"No reply is recorded for {request_key}. Run: make snapshots"
            self._record_reply(path, message_type, request, *fields)
        recording = msgspec.json.decode(gzip.decompress(path.read_bytes()))
        if "response" in recording:
            listener(ResponseMessage(1, msgspec.msgpack.encode(recording["response"]), is_final=True))
        else:
            listener(msgspec.convert(recording, RowPage | ExpressionPreview | JobFailed))
        return 1

    def prioritize_job(self, job):
        pass

    def cancel_job(self, job):
        pass

    def _record_reply(self, path, *message_args):
        replies = queue.SimpleQueue()
        self._recorder.submit(replies.put, *message_args)
        while not is_final_reply(reply := replies.get(timeout=120)):
            pass
        recording = {"response": msgspec.msgpack.decode(reply.body)} if isinstance(reply, ResponseMessage) else reply
        REPLY_DIRECTORY.mkdir(exist_ok=True)
        path.write_bytes(gzip.compress(msgspec.json.encode(recording), mtime=0))
