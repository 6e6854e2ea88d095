import signal
import stat
import subprocess
import sys

import pytest

from engine.launcher import create_temp_directory
from engine.schema.exceptions import UsageError
from engine.system.directories import get_app_directory, get_log_path
from engine.system.temp_files import TempDirectory, sweep_temp_directories, write_atomically

INTERRUPTED_WRITE_SCRIPT = """
import os, pathlib, sys
from engine.system import signals, temp_files

def generate_chunks():
    yield b"new"
    os.kill(os.getpid(), int(sys.argv[2]))

with signals.exit_on_termination_signals():
    temp_files.write_atomically(pathlib.Path(sys.argv[1]), generate_chunks())
"""


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_interrupted_write_leaves_only_the_old_file(tmp_path, monkeypatch, signal_number):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    (path := tmp_path / "out.csv").write_text("old")
    process = subprocess.run(
        [sys.executable, "-c", INTERRUPTED_WRITE_SCRIPT, path, str(signal_number)],
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
    )
    if signal_number == signal.SIGKILL:
        assert len(list(tmp_path.iterdir())) == 3
        create_temp_directory(tmp_path).remove()  # As the next run does.
    else:
        assert process.returncode == 128 + signal_number
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("out.csv", "old")]


def test_sweep_keeps_running_instances_and_other_directories(tmp_path):
    (other_directory := tmp_path / "tenfold-checkout").mkdir()
    with TempDirectory(tmp_path) as directory:
        sweep_temp_directories(tmp_path)
        assert set(tmp_path.iterdir()) == {other_directory, directory.path}
    assert list(tmp_path.iterdir()) == [other_directory]


def test_writes_reuse_the_directory_of_the_run_and_leave_no_files(tmp_path, monkeypatch):
    def generate_chunks():
        yield b"new"
        (link,) = set(directory.path.iterdir()) - initial_paths
        assert link.readlink().parent == tmp_path
        raise ValueError("interrupted")

    with TempDirectory(tmp_path) as directory:
        monkeypatch.setenv("TMPDIR", str(directory.path))
        initial_paths = set(directory.path.iterdir())
        write_atomically(path := tmp_path / "out.csv", [b"old"], mode=None)
        with pytest.raises(ValueError, match="interrupted"):
            write_atomically(path, generate_chunks())
        assert set(tmp_path.rglob("*")) == {path, directory.path, *initial_paths}
    assert path.read_bytes() == b"old"


def test_longest_file_name_is_written(tmp_path):
    write_atomically(path := tmp_path / ("x" * 255), [b"content"])
    assert path.read_bytes() == b"content"


def test_unusable_temp_root_is_reported(tmp_path):
    with pytest.raises(UsageError, match=r"absent.*TMPDIR"):
        create_temp_directory(tmp_path / "absent")


def test_app_directories_are_private(tmp_path, monkeypatch):
    monkeypatch.setenv("TENFOLD_HOME", str(home := tmp_path / "home"))
    log_directory = get_log_path().parent
    (home / "state").mkdir(mode=0o755)
    assert {stat.S_IMODE(path.stat().st_mode) for path in (home, log_directory, get_app_directory("state"))} == {0o700}
