"""The headline figures, which `make bench` measures by default. They must take under 10 minutes on 2 cores."""

from tests.benchmarks import shapes
from tests.benchmarks.bench_app import measure_prefetching
from tests.benchmarks.bench_automl import compare_with_autogluon
from tests.benchmarks.bench_trees import measure_compare
from tests.benchmarks.measurement import report_with_limit, time_tenfold
from tests.benchmarks.public_tables import EVALUATION_TABLES
from tests.benchmarks.step_comparison import compare_step, measure_short_steps

PREFETCHED_STEP_COUNT = 6
AUTOML_FILES = ("spambase.csv", "winequality-white.csv", "SeoulBikeData.csv")  # One of each kind.


def bench_cold_metrics(directory):
    """Measure a cold `metrics` with default options, as the median of three runs."""
    path = shapes.write_labeled_table("usual", directory)
    comparison = compare_step("metrics", path, shapes.TARGET_FLAGS, repeat_count=3)
    yield comparison.report_speedup("10,000 rows, cold", 4.5)


def bench_main_steps(directory):
    """Measure the steps from `data` to `final` on 10,000 rows, one by one and in one session."""
    steps = shapes.SUPERVISED_STEPS[: shapes.SUPERVISED_STEPS.index("final") + 1]
    yield from measure_short_steps({shapes.write_labeled_table("usual", directory): steps}, with_lightgbm=False)


def bench_model_ranking(directory):
    """Measure `compare` against `cross_validate`, and its time to the first model."""
    yield from measure_compare(directory, repeat_count=1)


def bench_million_row_metrics(directory):
    """Measure a cold `metrics` on a million rows."""
    run = time_tenfold("run", "metrics", shapes.write_labeled_table("large", directory), *shapes.TARGET_FLAGS, "--json")
    measurement = report_with_limit("`metrics`, 1,000,000 × 20", run.seconds, 15, "s")
    auc = run.json["result"]["metrics"]["auc"]["value"]
    yield measurement.replace_fields(value=f"{measurement.value}; AUC {auc:.3f}")


def bench_next_screens(directory):
    """Measure how soon each of the first few screens is ready after a pause on the one before."""
    yield from measure_prefetching(directory, shapes.SUPERVISED_STEPS[: PREFETCHED_STEP_COUNT + 1])


def bench_short_budget(directory):
    """Measure `--budget 15` on three tables. The targets apply to the mean over all tables, so they are omitted."""
    tables = [table for table in EVALUATION_TABLES if table.file_name in AUTOML_FILES]
    yield from compare_with_autogluon(tables, directory, 15, {}, {})
