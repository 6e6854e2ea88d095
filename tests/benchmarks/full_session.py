"""Times the app in a pseudo-terminal."""

import time

from engine.schema.step_registry import get_step
from tests.support.terminal import Terminal

TERMINAL_SIZE = (140, 40)


def launch_app(directory, *arguments):
    """Start the app with `arguments`, with its home directory under `directory`."""
    return Terminal(
        *arguments, size=TERMINAL_SIZE, env={"TENFOLD_HOME": str(directory / "home"), "COLORTERM": "truecolor"}
    )


def time_step_screen(terminal, step_name, start_time, timeout=300):
    """Return the seconds from `start_time` to the step's first result and to its completion, each None on timeout."""
    step, first_result_seconds, is_started = get_step(step_name), None, step_name != "final"
    while (elapsed_seconds := time.perf_counter() - start_time) < timeout:
        if not terminal.read(0.2):
            continue
        header = "".join(cell.data for _, cell in sorted(terminal.screen.buffer[1].items()))
        if f"› {step.title} " not in header:
            continue
        assert "failed" not in header, terminal.text
        if not is_started:
            terminal.press("enter")
            is_started = True
        if "✓" in header:
            return first_result_seconds or time.perf_counter() - start_time, time.perf_counter() - start_time
        if (
            first_result_seconds is None
            and step_name != "final"
            and "q quit" in (text := terminal.text)
            and step.question not in text
        ):
            first_result_seconds = elapsed_seconds
    return first_result_seconds, None


def time_app_session(directory, path, flags, steps):
    """Return the seconds to complete each of `steps` in one app session. The first includes startup."""
    start_time, seconds_by_step = time.perf_counter(), {}
    with launch_app(directory, path, *flags, "--step", steps[0]) as terminal:
        for step in steps:
            if seconds_by_step:
                start_time = time.perf_counter()
                terminal.press(f":{step}", "enter")
            seconds_by_step[step] = time_step_screen(terminal, step, start_time)[1]
    return seconds_by_step
