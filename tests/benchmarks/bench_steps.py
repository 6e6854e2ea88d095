"""Benchmarks every step and command on each table shape, in the CLI and the app, against scikit-learn scripts."""

import time

import pandas as pd

from tests.benchmarks import shapes
from tests.benchmarks.baselines import time_reference_steps
from tests.benchmarks.full_session import launch_app, time_step_screen
from tests.benchmarks.measurement import Measurement, monitor_memory, report_speedup, report_with_limit, time_tenfold
from tests.benchmarks.step_comparison import (
    SHORT_FOLD_COUNT,
    StepComparison,
    compare_step,
    measure_short_steps,
    measure_steps,
    report_session,
)

LARGE_TABLE_TIMEOUT = 30


def _measure_train_and_predict(directory, shape, path):
    model_path = directory / "model.tenfold"
    model_name = time_tenfold("run", "metrics", path, *shapes.TARGET_FLAGS, "--json").json["recipe"]["model"]
    train_run = time_tenfold(
        "train", path, *shapes.TARGET_FLAGS, "--model", model_name, "-o", model_path, "--json", measure_memory=True
    )
    reference_run = time_reference_steps(path, {"train": train_run.json})
    yield StepComparison("train", train_run, reference_run, None).report_speedup(shape)
    predict_run = time_tenfold("predict", model_path, path, "-o", directory / "predictions.csv", measure_memory=True)
    reference_run = time_reference_steps(path, {"predict": train_run.json})
    mean_probability = pd.read_csv(directory / "predictions.csv")[f"p_{train_run.json['study']['positive']}"].mean()
    measurement = report_speedup(f"`predict`, {shape}", predict_run, reference_run, 2 if shape == "usual" else 1)
    yield measurement.replace_fields(
        value=f"{measurement.value}; mean probability {mean_probability:.3f} against "
        f"{reference_run.json['predict']:.3f}; {predict_run.peak_megabytes:,.0f} MB"
    )


def _measure_all_steps(directory, shape, min_speedup=None, min_session_speedup=None):
    """Yield each step's speedup on tables of `shape` and their geometric mean, whose target is `min_speedup`.

    If `min_session_speedup` is given, also yield the speedup of one app session over one script of all steps.
    """
    steps_by_path = shapes.write_datasets(shape, directory)
    comparisons_by_path = yield from measure_steps(
        shape, steps_by_path, min_mean_speedup=min_speedup, measure_memory=True
    )
    yield from _measure_train_and_predict(directory, shape, next(iter(steps_by_path)))
    if min_session_speedup:
        yield report_session(f"Every screen in one session, {shape}", comparisons_by_path, min_session_speedup)


def bench_each_step(directory):
    """Measure every step on 10,000 rows and 20 columns with few folds, and a session through the supervised ones."""
    yield from measure_short_steps(shapes.write_datasets("usual", directory))


def bench_regression_steps(directory):
    """Measure every regression step on 10,000 rows and 20 columns, to set beside `bench_each_step`."""
    path = shapes.write_regression_table("usual", directory)
    steps_by_path = {path: shapes.list_supervised_steps("regression")}
    yield from measure_steps("regression", steps_by_path, SHORT_FOLD_COUNT, with_lightgbm=False)


def bench_predict_speedup(directory):
    """Measure only `train` and `predict` on 10,000 rows and 20 columns."""
    yield from _measure_train_and_predict(directory, "usual", shapes.write_labeled_table("usual", directory))


def bench_small_table(directory):
    """Measure every step on 500 rows and 12 columns."""
    yield from _measure_all_steps(directory, "small")


def bench_usual_table(directory):
    """Measure every step on 10,000 rows and 20 columns."""
    yield from _measure_all_steps(directory, "usual", 3.5, 6)


def bench_wide_table(directory):
    """Measure every step on 1,000 rows and 300 columns."""
    yield from _measure_all_steps(directory, "wide")


def bench_text_table(directory):
    """Measure every supervised step on 3,000 text messages."""
    yield from _measure_all_steps(directory, "text")


def bench_large_screens(directory):
    """Measure each screen on a million rows, with a timeout. Most reference scripts cannot run at this size."""
    steps_by_path = shapes.write_datasets("large", directory)
    for path, steps in steps_by_path.items():
        for step in steps:
            start_time, flags = time.perf_counter(), [*shapes.get_target_flags(steps), "--step", step, "--no-cache"]
            with (
                launch_app(directory, path, *flags) as terminal,
                monitor_memory(terminal.process.pid) as memory_samples,
            ):
                first_result_seconds, completion_seconds = time_step_screen(
                    terminal, step, start_time, LARGE_TABLE_TIMEOUT
                )
            first_result_text, completion_text = (
                f"{seconds:.0f} s" if seconds else f"over {LARGE_TABLE_TIMEOUT} s"
                for seconds in (first_result_seconds, completion_seconds)
            )
            value = f"first result {first_result_text}; done {completion_text}; {max(memory_samples):,.0f} MB"
            meets_target = bool(first_result_seconds) and first_result_seconds <= 20 and max(memory_samples) < 6000
            yield Measurement(f"`{step}`, large, app", value, "≤ 20 s, 6 GB", meets_target)


def bench_million_row_commands(directory):
    """Measure `data` and `metrics` on a million rows from the command line."""
    path = shapes.write_labeled_table("large", directory)
    for step, max_seconds in (("data", 10), ("metrics", 15)):
        # Sampling gigabytes of memory uses much of a core, so only `bench_large_screens` measures it.
        comparison = compare_step(step, path, shapes.TARGET_FLAGS)
        yield report_with_limit(f"`{step}`, large", comparison.tenfold_run.seconds, max_seconds, "s")
        yield comparison.report_speedup("large")
