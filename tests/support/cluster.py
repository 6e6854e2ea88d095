"""A real Dask scheduler and workers on 127.0.0.1."""

import contextlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil


class DaskCluster:
    def __init__(self, directory):
        self._directory, self._processes = directory, []
        listen_flags = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        self._listen_flags = listen_flags
        self._start_process("scheduler", *listen_flags, "--port", "0", "--scheduler-file", directory / "scheduler.json")
        self.address = wait_until(self._read_scheduler_address)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._processes:
            self.kill_process_tree(process)

    def add_worker(self, *flags, env=None):
        worker_arguments = [
            "worker",
            self.address,
            *self._listen_flags,
            "--nthreads",
            "1",
            "--local-directory",
            self._directory,
        ]
        return self._start_process(*worker_arguments, *flags, env=env)

    def wait_for_workers(self, worker_count):
        from distributed import Client

        with Client(self.address, set_as_default=False) as client:
            wait_until(lambda: len(client.nthreads()) == worker_count)

    def kill_process_tree(self, process):
        with contextlib.suppress(psutil.NoSuchProcess):
            for member in (process, *process.children(recursive=True)):
                with contextlib.suppress(psutil.NoSuchProcess):
                    member.kill()
            process.wait()

    def _start_process(self, *arguments, env=None):
        env = dict(env or os.environ)
        env["PYTHONPATH"] = os.pathsep.join(filter(None, [env.get("PYTHONPATH"), str(Path(__file__).parents[2])]))
        command = [sys.executable, "-m", "dask", *map(str, arguments)]
        with (self._directory / "dask.log").open("a") as log_file:
            # In another working directory, a client's relative paths do not exist, as on another machine.
            self._processes.append(
                psutil.Popen(command, stdout=log_file, stderr=subprocess.STDOUT, env=env, cwd=self._directory)
            )
        return self._processes[-1]

    def _read_scheduler_address(self):
        with contextlib.suppress(OSError, ValueError):
            return json.loads((self._directory / "scheduler.json").read_text())["address"]


def wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"condition not met within {timeout} s"
        time.sleep(0.05)
    return result
