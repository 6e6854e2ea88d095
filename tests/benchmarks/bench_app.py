"""Benchmarks the app's responsiveness in a pseudo-terminal."""

import contextlib
import re
import statistics
import time
from itertools import takewhile

import psutil

from engine.schema.step_registry import can_prefetch
from tests.benchmarks import shapes
from tests.benchmarks.full_session import launch_app, time_step_screen
from tests.benchmarks.measurement import Measurement, report_with_limit, time_tenfold, write_csv
from tests.support import tables
from tests.support.faulty_models import MODULE
from tests.support.terminal import find_surviving_processes

BODY_CURSOR_PATTERN = re.compile(rb"\x1b\[(?:[3-9]|\d\d);\d+H")
PAUSE_SECONDS = 10
MAX_READY_SECONDS = 0.2


def drain_output(terminal, timeout=0.05):
    """Read from `terminal` until it is silent for `timeout` seconds."""
    while terminal.read(timeout):
        pass


def measure_key_latencies(terminal, keys):
    """Return the milliseconds from each of `keys` to the first bytes of a repaint below the header's clock."""
    latencies = []
    for key in keys:
        drain_output(terminal, 0.02)
        start_time = time.perf_counter()
        terminal.press(key)
        while (latency := terminal.wait_for_output(1) - start_time) < 1 and not BODY_CURSOR_PATTERN.search(
            terminal.read(0)
        ):
            pass
        latencies.append(1000 * latency)
    return latencies


def compute_99th_percentile(values):
    """Return the 99th percentile of `values`."""
    return statistics.quantiles(values, n=100, method="inclusive")[-1]


def measure_cpu_seconds(terminal, timeout):
    """Return the CPU time that the app and its descendants use until `terminal` is silent for `timeout` seconds."""
    processes = [psutil.Process(terminal.process.pid), *terminal.list_descendants()]

    def sum_cpu_seconds():
        total_seconds = 0
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):  # A cancelled worker.
                total_seconds += sum(process.cpu_times()[:2])
        return total_seconds

    start_seconds = sum_cpu_seconds()
    drain_output(terminal, timeout)
    return abs(sum_cpu_seconds() - start_seconds)


def wait_until_idle(terminal, timeout):
    """Wait until the app and its descendants use no CPU time, or for `timeout` seconds."""
    deadline = time.perf_counter() + timeout
    while (remaining := deadline - time.perf_counter()) > 0 and measure_cpu_seconds(terminal, min(remaining, 0.5)):
        pass


def measure_prefetching(directory, steps):
    """Yield the time from `]` until each of the consecutive `steps` is done, after a pause on the one before.

    A pause ends early once every process is idle. The times include the terminal emulator's.
    """
    path, seconds_by_step = shapes.write_labeled_table("usual", directory), {}
    with launch_app(directory, path, *shapes.TARGET_FLAGS, "--step", steps[0]) as terminal:
        time_step_screen(terminal, steps[0], time.perf_counter())
        for step in steps[1:]:
            wait_until_idle(terminal, PAUSE_SECONDS)
            start_time = time.perf_counter()
            terminal.press("]")
            seconds_by_step[step] = time_step_screen(terminal, step, start_time, timeout=120)[1]
    ready_count = sum(seconds <= MAX_READY_SECONDS for seconds in seconds_by_step.values())
    details = ", ".join(f"`{step}` {seconds:.2f} s" for step, seconds in seconds_by_step.items())
    yield Measurement(
        f"Next screen ready within {MAX_READY_SECONDS} s, after {PAUSE_SECONDS} s on a screen, 10,000 rows",
        f"{ready_count} of {len(seconds_by_step)} ({details})",
        "most",
        ready_count > len(seconds_by_step) / 2,
    )


def bench_prefetching(directory):
    """Measure prefetching on each step of the list up to `final`, which is never prefetched."""
    yield from measure_prefetching(directory, list(takewhile(can_prefetch, shapes.SUPERVISED_STEPS)))


def bench_startup_time(directory):
    """Measure the time to the first frame, of `--help` and of a cached run."""
    first_frame_seconds = []
    for _ in range(7):
        start_time = time.perf_counter()
        with launch_app(directory, "sample:churn", "--no-cache") as terminal:
            while b"Tenfold" not in terminal.received.partition(b"\x1b[?1049h")[2]:
                output_time = terminal.wait_for_output()
                terminal.read(0)
            first_frame_seconds.append(output_time - start_time)
            processes = terminal.list_descendants()
        find_surviving_processes(processes)
    yield report_with_limit("First frame", statistics.median(first_frame_seconds), 0.4, "s")
    yield report_with_limit("`--help`", statistics.median(time_tenfold("--help").seconds for _ in range(7)), 0.15, "s")
    run_seconds = [
        time_tenfold("run", "roc", "sample:churn", home_directory=directory / "home").seconds for _ in range(6)
    ]
    yield report_with_limit("A cached `tenfold run`", statistics.median(run_seconds[1:]), 0.5, "s")


def bench_key_latency_under_load(directory):
    """Measure the latency of sliders and screen switches while all workers are busy."""
    path = write_csv(tables.make_mixed_table(20_000, numeric_count=12), directory)
    with launch_app(directory, path, "--target", "label", "--model", "boosting") as terminal:  # Its grid takes longer.
        sliders = {"roc": "threshold", "choose-k": "k", "hierarchy": "cut", "dbscan": "eps", "anomaly": "threshold"}
        sliders |= {"kmeans": "k", "gmm": "k"}
        terminal.wait_for("q quit")
        for step in sliders:
            terminal.press(f":{step}", "enter")
            drain_output(terminal, 0.3)
            terminal.wait_for(lambda text: "✓" in text.splitlines()[1], 300)
        terminal.press(":tune", "enter", "ogrid", "enter")
        drain_output(terminal, 0.3)
        terminal.press(
            "ctrl+u", "max_iter=3000 learning_rate=" + ",".join(f"0.0{digits}" for digits in range(11, 60)), "enter"
        )
        terminal.wait_for("task ")
        terminal.wait_for("Grid ")
        switch_latencies = []
        for step, slider_name in sliders.items():
            terminal.press(f":{step}")
            switch_latencies += measure_key_latencies(terminal, ["enter"])
            latencies = measure_key_latencies(terminal, ["right", "left"] * 50)
            yield report_with_limit(
                f"Sliding the {slider_name} of `{step}`, all workers busy, 99th percentile",
                compute_99th_percentile(latencies),
                50,
                "ms",
            )
        assert "◐ Tune" in terminal.text, "the workers became idle"
        yield report_with_limit(
            f"Changing screens, all workers busy, slowest of {len(switch_latencies)}", max(switch_latencies), 100, "ms"
        )


def bench_row_scroll_latency(directory):
    """Measure the scroll latency of the row browser on a small and a large table."""
    for row_count in (100, 1_000_000):
        path = write_csv(tables.make_mixed_table(row_count, numeric_count=15, categorical_count=4), directory)
        with launch_app(directory, path, "--target", "label", "--step", "data") as terminal:
            time_step_screen(terminal, "data", time.perf_counter())
            terminal.press("enter")
            terminal.wait_for("row 1 of")
            drain_output(terminal, 3)
            start_offset = len(terminal.received)
            latencies = measure_key_latencies(
                terminal, ["down"] * 400 if row_count > 400 else (["down"] * 99 + ["up"] * 99) * 2
            )
            assert b"Fetching" not in terminal.received[start_offset:]
            yield report_with_limit(
                f"Scrolling through {row_count:,} rows, 99th percentile", compute_99th_percentile(latencies), 50, "ms"
            )


def bench_cancel_latency(directory):
    """Measure the time from the cancel key to the exit of the workers."""
    model_flags = ["--model", f"{MODULE}:HangingClassifier", "--param", f"pid_directory={directory}"]
    with launch_app(directory, "sample:churn", *model_flags, "--step", "metrics") as terminal:
        terminal.wait_for(lambda _: len(list(directory.glob("*.pid"))) > 1)
        workers = [psutil.Process(int(path.stem)) for path in directory.glob("*.pid")]
        start_time = time.perf_counter()
        terminal.press("x")
        assert not find_surviving_processes(workers)
        yield report_with_limit("`x` until the fits have ended", time.perf_counter() - start_time, 0.3, "s")


def bench_terminal_bandwidth(directory):
    """Measure the terminal output rate while steps run, and the output and CPU time while idle."""
    with launch_app(
        directory,
        write_csv(tables.make_mixed_table(20_000, numeric_count=12), directory),
        "--target",
        "label",
        "--step",
        "data",
    ) as terminal:
        terminal.wait_for("features")
        for step in ("learning", "tune", "boosting", "compare"):
            terminal.press(f":{step}", "enter")
            drain_output(terminal, 0.2)
            start_time, start_offset = time.perf_counter(), len(terminal.received)
            terminal.wait_for(lambda text: "✓" in text.splitlines()[1], 300)
            kilobytes_per_second = (len(terminal.received) - start_offset) / (time.perf_counter() - start_time) / 1000
            yield report_with_limit(f"Sent while `{step}` runs", kilobytes_per_second, 20, "kB/s")
        drain_output(terminal, 2)
        start_offset = len(terminal.received)
        wait_until_idle(terminal, 60)  # Prefetching uses CPU time, but it must send nothing either.
        cpu_seconds = measure_cpu_seconds(terminal, 5)
        sent_bytes = len(terminal.received) - start_offset
        yield Measurement(
            "Idle for 5 s",
            f"{sent_bytes} bytes, {cpu_seconds:.2f} s of CPU",
            "nothing",
            sent_bytes == 0 and cpu_seconds < 0.02,
        )
