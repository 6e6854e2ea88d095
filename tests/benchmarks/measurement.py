"""Measures the wall time of a process and the peak memory of its process tree."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from tests.support.engine import TENFOLD_COMMAND

SCRIPTS_DIRECTORY = Path(__file__).with_name("scripts")


@dataclass(frozen=True)
class Measurement:
    """One row of the benchmark table. `meets_target` is None if there is no target."""

    name: str
    value: str
    target: str = ""
    meets_target: bool | None = None

    def replace_fields(self, **changes):
        """Return a copy with `changes` applied."""
        return replace(self, **changes)


@dataclass(frozen=True)
class TimedRun:
    """The wall time, peak memory and standard output of a process."""

    seconds: float
    peak_megabytes: float = 0
    output: str = ""

    @property
    def json(self):
        return json.loads(self.output)


def time_command(command, home_directory=None, measure_memory=False):
    """Run and time `command`. The cache is cold unless `home_directory` is given; `measure_memory` adds overhead."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        environment, start_time = (
            os.environ | {"TENFOLD_HOME": str(home_directory or temporary_directory)},
            time.perf_counter(),
        )
        with (
            Path(temporary_directory, "out").open("w") as output,
            Path(temporary_directory, "errors").open("w") as error_output,
        ):
            process = subprocess.Popen([*map(str, command)], stdout=output, stderr=error_output, env=environment)
        with monitor_memory(process.pid) if measure_memory else contextlib.nullcontext([0]) as memory_samples:
            exit_code, seconds = process.wait(), time.perf_counter() - start_time
        assert exit_code == 0, f"{command} failed: {Path(temporary_directory, 'errors').read_text()[-2000:]}"
        return TimedRun(seconds, max(memory_samples), Path(temporary_directory, "out").read_text())


@contextlib.contextmanager
def monitor_memory(pid):
    """Yield a list to which the memory of process `pid` and its descendants, in MB, is appended every 0.25 s."""
    memory_samples, stop_event = [0], threading.Event()

    def sample_memory():
        while not stop_event.wait(0.25):
            memory_samples.append(_measure_resident_bytes(pid) / 1e6)

    threading.Thread(target=sample_memory, daemon=True).start()
    try:
        yield memory_samples
    finally:
        stop_event.set()


def time_tenfold(*arguments, **options):
    """Run and time the Tenfold command line with `arguments`."""
    return time_command([*TENFOLD_COMMAND, *arguments], **options)


def time_script(name, *arguments, **options):
    """Run and time the scikit-learn reference script `scripts/{name}.py`, which prints its result as JSON."""
    return time_command([sys.executable, SCRIPTS_DIRECTORY / f"{name}.py", *arguments], **options)


def select_median_run(runs):
    """Return the run of `runs` with the median time."""
    return sorted(runs, key=lambda run: run.seconds)[len(runs) // 2]


def report_speedup(name, tenfold_run, reference_run, min_speedup=None):
    """Return the speedup of `tenfold_run` over `reference_run`, with `min_speedup` as its optional target."""
    speedup = reference_run.seconds / tenfold_run.seconds
    value = f"{speedup:.1f}× ({tenfold_run.seconds:.1f} s against {reference_run.seconds:.1f} s)"
    return Measurement(
        name, value, f"≥ {min_speedup}×" if min_speedup else "", speedup >= min_speedup if min_speedup else None
    )


def report_with_limit(name, value, limit, unit):
    """Return a measurement whose target is `value <= limit`."""
    return Measurement(name, f"{value:,.{0 if value >= 10 else 2}f} {unit}", f"≤ {limit:,} {unit}", value <= limit)


def write_csv(table, directory, file_name="table.csv"):
    """Write the data frame `table` as CSV in `directory`, and return its path."""
    table.to_csv(directory / file_name, index=False)
    return directory / file_name


def _measure_resident_bytes(pid):
    """Return the resident memory of process `pid` and its descendants, counting shared pages once."""
    total_bytes = 0
    with contextlib.suppress(psutil.Error):
        process = psutil.Process(pid)
        for tree_process in (process, *process.children(recursive=True)):
            with contextlib.suppress(psutil.Error):
                memory_info = tree_process.memory_full_info()
                total_bytes += getattr(memory_info, "pss", memory_info.uss)
    return total_bytes
