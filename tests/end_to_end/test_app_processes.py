"""Process lifecycle tests of the app on a pseudo-terminal."""

import json
import os
import re
import signal
import subprocess

import psutil
import pytest

from tests.support import tables
from tests.support.engine import TENFOLD_COMMAND
from tests.support.faulty_models import MODULE
from tests.support.terminal import Terminal, find_surviving_processes

ALTERNATE_SCREEN_OFF = b"\x1b[?1049l"


@pytest.fixture
def home_env(tmp_path):
    (home := tmp_path / "home").mkdir()
    (home / "config.toml").write_text("prefetch = false\n")  # test_ssh.py covers the processes with prefetching.
    return {"TENFOLD_HOME": str(home)}


@pytest.fixture
def hanging_fit(write_table, tmp_path):
    """CLI arguments for a fit that hangs, and a function that waits for the workers running it."""
    model_flags = ["--model", f"{MODULE}:HangingClassifier", "--param", f"pid_directory={tmp_path}", "--jobs", "1"]

    def wait_for_workers(terminal):
        terminal.wait_for(lambda _: list(tmp_path.glob("*.pid")))
        return [psutil.Process(int(path.stem)) for path in tmp_path.glob("*.pid")]

    return [write_table(tables.make_mixed_table()), "--target", "label", *model_flags], wait_for_workers


def get_engine_process(terminal):
    (engine,) = psutil.Process(terminal.process.pid).children()
    return engine


def test_piped_table_accepts_keys_and_quit_terminates_all_processes(write_table, home_env):
    with (
        write_table(tables.make_mixed_table()).open() as table,
        Terminal(
            "-", "--target", "label", "--model", "logistic", "--step", "roc", stdin=table, env=home_env
        ) as terminal,
    ):
        terminal.wait_for("✓ 5 fits")
        terminal.wait_for("ROC · AUC 0.8")
        terminal.press("left", "left")
        terminal.wait_for("At threshold 0.48")
        terminal.press(":hier", "enter")  # A single write, as delivered by a high-latency connection.
        terminal.wait_for("Ward linkage")
        terminal.press("L")
        terminal.wait_for(lambda text: "clusters ·" in text and "(suggested)" not in text)
        processes = terminal.list_descendants()
        # Niceness affects scheduling only within a session.
        assert {os.getsid(process.pid) for process in processes if process.nice() > os.nice(0)} == {
            terminal.process.pid
        }
        terminal.press("q")
        assert terminal.wait_for_exit() == 0
        assert ALTERNATE_SCREEN_OFF in terminal.received
        assert len(processes) >= 3
        assert not find_surviving_processes(processes)


def test_x_cancels_fit_and_ctrl_c_terminates_app(hanging_fit, home_env):
    arguments, wait_for_workers = hanging_fit
    with Terminal(*arguments, "--step", "metrics", env=home_env) as terminal:
        workers = wait_for_workers(terminal)
        terminal.press("x")
        terminal.wait_for("stopped")
        assert not find_surviving_processes(workers)
        processes = terminal.list_descendants()
        terminal.press("ctrl+c")
        assert terminal.wait_for_exit() == 130
        assert not find_surviving_processes(processes)


def test_ctrl_c_terminates_cli_and_workers(hanging_fit, home_env):
    arguments, wait_for_workers = hanging_fit
    with Terminal("run", "metrics", *arguments, env=home_env) as terminal:
        wait_for_workers(terminal)
        processes = terminal.list_descendants()
        terminal.press("ctrl+c")
        assert terminal.wait_for_exit() == 130
        assert b"Traceback" not in terminal.received
        assert not find_surviving_processes(processes)


def test_interrupted_search_leaks_no_processes_and_resumes(write_table, home_env):
    def interrupt_search(terminate):
        terminal.wait_for(lambda text: re.search(r"task [1-9]\d+/|✓ \d+ (fits|reused)", text) and "› Tune" in text)
        terminal.wait_for("tree · threshold 0.4")
        processes = [psutil.Process(terminal.process.pid), *terminal.list_descendants()]
        terminate()
        assert not find_surviving_processes(processes)

    path = write_table(tables.make_mixed_table(1200))
    with Terminal(path, "--target", "label", "--model", "tree", "--step", "roc", env=home_env) as terminal:
        terminal.wait_for("✓ 5 fits")
        terminal.press("Ha", ":tune", "enter")
        interrupt_search(terminal.hang_up)
    with Terminal(path, env=home_env) as terminal:
        interrupt_search(lambda: terminal.process.send_signal(signal.SIGKILL))
    with Terminal(path, env=home_env) as terminal:
        terminal.wait_for("reused")
        assert "Improve › Tune" in terminal.text
        assert "tree · threshold 0.4" in terminal.text


def test_hangup_terminates_app_when_sighup_is_ignored(home_env):
    shell = ["sh", "-c", 'trap "" HUP; "$@"; true', "sh", *TENFOLD_COMMAND]
    with Terminal("sample:customers", command=shell, env=home_env) as terminal:
        terminal.wait_for("features")
        processes = terminal.list_descendants()
        terminal.hang_up()
        remaining = find_surviving_processes(processes)
        for process in remaining:
            process.kill()
        assert not remaining


def test_killed_engine_is_reported_and_restarts_with_session_state(write_table, home_env):
    with Terminal(
        write_table(tables.make_mixed_table()),
        "--target",
        "label",
        "--model",
        "logistic",
        "--step",
        "roc",
        env=home_env,
    ) as terminal:
        terminal.wait_for("✓ 5 fits")
        terminal.press("Ha")
        terminal.wait_for("5 reused")
        processes = terminal.list_descendants()
        get_engine_process(terminal).kill()
        terminal.wait_for("The engine stopped")
        assert not find_surviving_processes(processes)
        terminal.press(":metrics", "enter")
        terminal.wait_for(lambda text: "Scores for yes" in text and "5 reused" in text)
        assert "logistic · threshold 0.4" in terminal.text

        write_table(tables.make_mixed_table(70))  # The restarted engine has no copy of the original file.
        get_engine_process(terminal).kill()
        terminal.wait_for("The engine stopped")
        terminal.press(":data", "enter")
        terminal.wait_for("was read again")
        assert "70 rows" in terminal.text

        processes = terminal.list_descendants()
        terminal.process.terminate()
        assert terminal.wait_for_exit() == 128 + signal.SIGTERM
        assert ALTERNATE_SCREEN_OFF in terminal.received
        assert not find_surviving_processes(processes)


def test_unhandled_exception_restores_terminal_and_prints_log_path(write_table, home_env, tmp_path):
    failing_script = "import tui.views.steps.data as v, tui.main; v.build_view = lambda *_: 1 / 0; tui.main.main()"
    with Terminal(
        write_table(tables.make_mixed_table()),
        command=[TENFOLD_COMMAND[0], "-c", failing_script],
        env=home_env,
        size=(200, 30),
    ) as terminal:
        assert terminal.wait_for_exit() == 1
        final_output = terminal.received.partition(ALTERNATE_SCREEN_OFF)[2].decode()
    log_file = tmp_path / "home" / "log" / "tenfold.log"
    assert str(log_file) in final_output
    assert "Traceback" not in final_output
    assert "ZeroDivisionError" in log_file.read_text()


def test_two_instances_share_one_cache(write_table, home_env, monkeypatch):
    monkeypatch.setenv(*home_env.popitem())
    command = [
        *TENFOLD_COMMAND,
        "run",
        "learning",
        write_table(tables.make_mixed_table()),
        "--target",
        "label",
        "--model",
        "tree",
        "--json",
    ]
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(2)]
    first_result, second_result = (json.loads(process.communicate()[0])["result"] for process in processes)
    assert first_result == second_result
