"""Starts the engine and the terminal app."""

import os
import sys

from engine.schema.exceptions import UsageError
from engine.schema.steps.base import Step
from tui.cli.flags import ParsedArguments, normalize_source
from tui.config import load_config
from tui.guide.lesson import Lesson
lazy from tui.app import run_app

_WORKER_NICENESS = 10  # Gives rendering priority over model fitting.


def launch_app(file: str | None, arguments: ParsedArguments, initial_screen: Step | Lesson | None) -> int:
    """Run the app on `file`, starting at the step or lesson `initial_screen`, and return its exit code."""
    if not (sys.stdout.isatty() or sys.stderr.isatty()):
        command = "guide LESSON --check" if isinstance(initial_screen, Lesson) else "run STEP FILE"
        raise UsageError(f"The app needs a terminal. Over SSH add -t; in a script use: tenfold {command}")
    with arguments.create_client(file, _WORKER_NICENESS) as client:
        client.start()
        if not sys.stdin.isatty():
            os.dup2(os.open("/dev/tty", os.O_RDONLY), 0)  # The table was piped, so read key presses from the TTY.
        os.environ.setdefault("TEXTUAL_FPS", "240")  # Input latency includes the wait for the next frame.
        return run_app(client, file and normalize_source(file), arguments, initial_screen, load_config())
