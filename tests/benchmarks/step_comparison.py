"""Times steps and app sessions against the scikit-learn scripts."""

import statistics
import tempfile
from dataclasses import dataclass
from pathlib import Path

from engine.schema.step_registry import get_step
from tests.benchmarks import shapes
from tests.benchmarks.baselines import describe_scores, time_reference_steps
from tests.benchmarks.full_session import time_app_session
from tests.benchmarks.measurement import Measurement, TimedRun, report_speedup, select_median_run, time_tenfold

DEFAULT_FOLD_COUNT = 5
SHORT_FOLD_COUNT = 2  # On both sides. With the default, the scripts alone take 10 minutes.


@dataclass(frozen=True)
class StepComparison:
    """The cold runs of one step. `lightgbm_run` is the script with LightGBM, or None if the step does not fit it."""

    step: str
    tenfold_run: TimedRun
    reference_run: TimedRun
    lightgbm_run: TimedRun | None

    @property
    def speedup(self):
        return self.reference_run.seconds / self.tenfold_run.seconds

    @property
    def lightgbm_speedup(self):
        return self.lightgbm_run.seconds / self.tenfold_run.seconds

    def report_speedup(self, title, min_speedup=1):
        """Return the speedup with both scores, the speedup over the LightGBM script, and memory if measured."""
        measurement = report_speedup(f"`{self.step}`, {title}", self.tenfold_run, self.reference_run, min_speedup)
        scores = describe_scores(self.step, self.tenfold_run.json["result"], self.reference_run.json[self.step])
        clauses = [measurement.value, scores]
        if self.lightgbm_run:
            lightgbm_details = f"{self.lightgbm_run.seconds:.1f} s, {self.lightgbm_run.json[self.step]:.4g}"
            clauses.append(f"{self.lightgbm_speedup:.1f}× the LightGBM script ({lightgbm_details})")
        if self.tenfold_run.peak_megabytes:
            clauses.append(f"{self.tenfold_run.peak_megabytes:,.0f} MB")
        return measurement.replace_fields(value="; ".join(clauses))


def build_flags(steps, fold_count):
    """Return the study's flags for the table on which `steps` run."""
    target_flags = shapes.get_target_flags(steps)
    return [*target_flags, "--folds", fold_count] if target_flags and fold_count != DEFAULT_FOLD_COUNT else target_flags


def compare_step(step, path, flags, fold_count=DEFAULT_FOLD_COUNT, repeat_count=1, with_lightgbm=True, **options):
    """Time `step` and its scripts on `path`, each as the median of `repeat_count` runs. `options` apply to Tenfold."""
    tenfold_runs, reference_runs, lightgbm_runs = [], [], []
    for _ in range(repeat_count):  # The sides alternate, since a virtual machine's speed drifts.
        tenfold_runs.append(time_tenfold("run", step, path, *flags, "--json", **options))
        responses = {step: tenfold_runs[-1].json}
        reference_runs.append(time_reference_steps(path, responses, fold_count))
        if with_lightgbm and responses[step]["recipe"].get("model") == "lightgbm" and not get_step(step).models:
            lightgbm_runs.append(time_reference_steps(path, responses, fold_count, allows_lightgbm=True))
    lightgbm_run = select_median_run(lightgbm_runs) if lightgbm_runs else None
    return StepComparison(step, select_median_run(tenfold_runs), select_median_run(reference_runs), lightgbm_run)


def report_mean_speedups(title, comparisons, min_speedup=None):
    """Yield the geometric mean speedup of `comparisons`, and that over the scripts with LightGBM."""
    mean_speedup = statistics.geometric_mean(comparison.speedup for comparison in comparisons)
    target = (f"≥ {min_speedup}×", mean_speedup >= min_speedup) if min_speedup else ()
    yield Measurement(f"Geometric mean of {len(comparisons)} steps, {title}", f"{mean_speedup:.1f}×", *target)
    if speedups := [comparison.lightgbm_speedup for comparison in comparisons if comparison.lightgbm_run]:
        name = f"Geometric mean of {len(speedups)} steps against the LightGBM scripts, {title}"
        yield Measurement(name, f"{statistics.geometric_mean(speedups):.1f}×")


def report_session(title, comparisons_by_path, min_speedup, fold_count=DEFAULT_FOLD_COUNT):
    """Return the speedup of a cold app session on each path, without pauses, over one script of the same steps."""
    session_seconds, reference_seconds = 0, 0
    for path, comparisons in comparisons_by_path.items():
        responses = {comparison.step: comparison.tenfold_run.json for comparison in comparisons}
        with tempfile.TemporaryDirectory() as directory:
            flags = build_flags(list(responses), fold_count)
            session_seconds += sum(time_app_session(Path(directory), path, flags, list(responses)).values())
        reference_seconds += time_reference_steps(path, responses, fold_count).seconds
    return report_speedup(title, TimedRun(session_seconds), TimedRun(reference_seconds), min_speedup)


def measure_steps(title, steps_by_path, fold_count=DEFAULT_FOLD_COUNT, min_mean_speedup=None, **options):
    """Yield each step's speedup and then their means. Return the `StepComparison`s by path."""
    comparisons_by_path = {path: [] for path in steps_by_path}
    for path, steps in steps_by_path.items():
        for step in steps:
            comparison = compare_step(step, path, build_flags(steps, fold_count), fold_count, **options)
            comparisons_by_path[path].append(comparison)
            yield comparison.report_speedup(title)
    comparisons = [comparison for group in comparisons_by_path.values() for comparison in group]
    yield from report_mean_speedups(title, comparisons, min_mean_speedup)
    return comparisons_by_path


def measure_short_steps(steps_by_path, **options):
    """Yield the speedups of the steps with `SHORT_FOLD_COUNT` folds, and of a session on the first path."""
    title = f"10,000 rows, {SHORT_FOLD_COUNT} folds"
    comparisons_by_path = yield from measure_steps(title, steps_by_path, SHORT_FOLD_COUNT, 3.5, **options)
    path = next(iter(steps_by_path))
    yield report_session(f"The screens in one session, {title}", {path: comparisons_by_path[path]}, 6, SHORT_FOLD_COUNT)
