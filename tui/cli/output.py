"""Results on standard output; progress and warnings on standard error."""

import json
import os
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TextIO

import msgspec

from engine.schema.protocol import EngineMessage, Progress, ResponseMessage, StepResponse
from tui.render.sanitize import sanitize_text
lazy from tui.render.lines import Line, apply_ascii_fallback  # --json and --help need no renderer.
lazy from tui.render.text import format_lines

_MAX_TEXT_WIDTH = 110


@contextmanager
def show_progress() -> Iterator[Callable[[Progress], None]]:
    """Yield a callback that prints progress if stderr is a terminal, and clear the line on exit."""

    def write_line(text: str) -> None:
        if sys.stderr.isatty():
            print(f"\r\x1b[K{text}", end="", file=sys.stderr, flush=True)

    def print_progress(progress: Progress) -> None:
        counts = f" {progress.completed_count}/{progress.total_count}" if progress.total_count else ""
        write_line(progress.unit + counts)

    try:
        yield print_progress
    finally:
        write_line("")


def wait_for_reply(replies: Iterable[EngineMessage]) -> EngineMessage:
    """Consume `replies` while showing progress, and return the last one."""
    with show_progress() as on_progress:
        for reply in replies:
            if isinstance(reply, Progress):
                on_progress(reply)
    return reply


def wait_for_response(replies: Iterable[EngineMessage], step: str) -> StepResponse[Any]:
    """Consume `replies` and decode the last one as the response of `step`."""
    reply = wait_for_reply(replies)
    assert isinstance(reply, ResponseMessage)
    return reply.decode_response(step)


def print_diagnostic(text: str) -> None:
    """Print `text` to stderr. A closed pipe there must not stop the command before it has written its outputs."""
    try:
        print(text, file=sys.stderr)
    except BrokenPipeError:
        discard_stream(sys.stderr)


def discard_stream(stream: TextIO) -> None:
    """Redirect `stream` to the null device, so that later writes and the flush at interpreter exit cannot fail."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def print_warnings(response: StepResponse[Any]) -> None:
    """Print warning findings to stderr if stdout is redirected, where they could go unnoticed."""
    if not sys.stdout.isatty():
        for finding in response.findings:
            if finding.level == "warning":
                print_diagnostic(f"warning: {sanitize_text(finding.text)}")


def print_json(value: Any) -> None:
    """Print `value` as JSON, indented if stdout is a terminal."""
    # msgspec writes NaN as null; the standard library escapes terminal control characters.
    print(json.dumps(json.loads(msgspec.json.encode(value)), indent=2 if sys.stdout.isatty() else None))


def get_text_width() -> int:
    """Return the terminal width, clamped to the range that text output supports."""
    return max(40, min(shutil.get_terminal_size((100, 24)).columns, _MAX_TEXT_WIDTH))


def print_lines(lines: Iterable[Line]) -> None:
    """Write `lines` to stdout, in color if it is a terminal and NO_COLOR is unset."""
    use_color = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    sys.stdout.buffer.write(format_lines(map(apply_ascii_fallback, lines), use_color).encode())
