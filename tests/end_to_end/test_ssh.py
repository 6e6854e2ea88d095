"""Runs the installed program through a local SSH server, with and without tmux."""

import base64
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from engine.schema.step_registry import STEPS
from tests.support import tables
from tests.support.ssh import SSHD_PATH, start_ssh_server
from tests.support.terminal import find_surviving_processes

pytestmark = pytest.mark.skipif(not (SSHD_PATH and shutil.which("tmux")), reason="needs OpenSSH's server and tmux")
TERMINAL_SIZE = (100, 30)


@pytest.fixture
def run_over_ssh(tmp_path):
    with start_ssh_server(tmp_path) as run_command:
        yield run_command


@pytest.fixture
def tmux_command():
    with tempfile.TemporaryDirectory() as directory:  # `tmp_path` can exceed the socket path limit.
        command = ["tmux", "-u", "-f", os.devnull, "-S", f"{directory}/socket"]
        yield command
        subprocess.run([*command, "kill-server"], capture_output=True)


def make_finished_predicate(step):
    def is_finished(text):
        status_line = text.splitlines()[1]
        waits_for_input = step.name in ("final", "predict")
        return f"› {step.title} " in status_line and (waits_for_input or "✓" in status_line or "failed" in status_line)

    return is_finished


def close_dialog(terminal):
    """Press Escape and wait for the dialog to close; an immediately following key would parse as an Alt sequence."""
    terminal.wait_for("esc back")
    terminal.press("escape")
    terminal.wait_for(lambda text: "esc back" not in text)


def visit_screens(terminal, step_count=None):
    """Visit the first `step_count` steps, or all, and return to the first."""
    terminal.press(":data", "enter")
    for step in [step for step in STEPS if "classification" in step.problem_types][:step_count]:
        terminal.wait_for(make_finished_predicate(step))
        assert "internal error" not in terminal.text.lower()
        assert step.name == "recommend" or "failed ·" not in terminal.text, terminal.text
        terminal.press("]")
    if step_count:
        terminal.press(":data", "enter")
    terminal.wait_for(make_finished_predicate(STEPS[0]))


def find_processes_by_home(home):
    return [
        process
        for process in psutil.process_iter(["environ"])
        if (process.info["environ"] or {}).get("TENFOLD_HOME") == home
    ]


def test_session_survives_resize_and_two_disconnects(run_over_ssh, tmux_command, write_table, tmp_path):
    home = str(tmp_path / "home")
    env_assignments = [f"TENFOLD_HOME={home}", "LANG=C.UTF-8", f"PYTHONPATH={os.environ.get('PYTHONPATH', '')}"]
    command = [
        "env",
        *env_assignments,
        Path(sys.executable).with_name("tenfold"),
        write_table(tables.make_mixed_table(150)),
        "--jobs",
        1,
    ]

    with run_over_ssh(
        *command, "--target", "label", "--model", "logistic", "--folds", 2, "--step", "roc", size=TERMINAL_SIZE
    ) as terminal:
        terminal.wait_for("✓ 2 fits")
        terminal.press("left", "left", "a")
        terminal.wait_for("logistic · threshold 0.48")
        visit_screens(terminal)

        terminal.resize(40, 10)
        terminal.wait_for("The terminal is 40×10")
        terminal.resize(140, 40)
        terminal.wait_for("EVALUATE")

        terminal.press("y")
        terminal.wait_for("tenfold run data")
        terminal.wait_for(lambda _: re.search(rb"\x1b\]52;c;([\w+/=]+)\a", terminal.received))
        clipboard_payload = re.search(rb"\x1b\]52;c;([\w+/=]+)", terminal.received)[1]
        assert base64.b64decode(clipboard_payload).startswith(b"tenfold run data ")
        close_dialog(terminal)
        terminal.press(":roc", "enter")
        terminal.wait_for("ROC · AUC")
        while terminal.read(0.5):
            pass
        assert terminal.read(1.2) == b"", "an idle app sends nothing"
        processes = find_processes_by_home(home)
    assert len(processes) >= 3
    assert not find_surviving_processes(processes)

    with run_over_ssh(*tmux_command, "new-session", *command, size=TERMINAL_SIZE) as terminal:
        terminal.wait_for("2 reused")
        assert "logistic · threshold 0.48" in terminal.text
        visit_screens(terminal, step_count=4)
        processes = find_processes_by_home(home)

    with run_over_ssh(*tmux_command, "attach", size=(80, 25)) as terminal:
        terminal.wait_for(make_finished_predicate(STEPS[0]))
        assert all(process.is_running() for process in processes)
        terminal.press("q")
        assert terminal.wait_for_exit() == 0
    assert not find_surviving_processes(processes)
