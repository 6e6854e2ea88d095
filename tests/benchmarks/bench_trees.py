"""Benchmarks `compare` against `cross_validate` and on a large table, and the score lost by subsampling."""

import re
import time

from threadpoolctl import threadpool_limits

from engine.evaluation import scoring
from engine.models.search_parameters import format_hyperparameters
from engine.schema import formatting
from engine.schema.recipe import Recipe
from engine.training import cross_validation
from tests.benchmarks.measurement import (
    Measurement,
    report_speedup,
    report_with_limit,
    select_median_run,
    time_script,
    time_tenfold,
    write_csv,
)
from tests.support import tables
from tests.support.problems import load_problem
from tests.support.terminal import Terminal, find_surviving_processes


def _write_large_table(directory, row_count=300_000):
    return write_csv(tables.make_mixed_table(row_count, numeric_count=15, categorical_count=5), directory)


def _time_compare(path, *flags, **options):
    return time_tenfold("run", "compare", path, "--target", "label", "--json", *flags, **options)


def _time_first_model(path):
    """Return the seconds from a cold launch of the app until the first non-baseline score is displayed."""
    start_time, environment = time.perf_counter(), {"TENFOLD_HOME": str(path.parent / "home")}
    with Terminal(path, "--target", "label", "--step", "compare", "--no-cache", env=environment) as terminal:
        terminal.wait_for(lambda text: re.search(r"(logistic|bayes|tree|lightgbm) +0\.\d{3}", text), 300)
        seconds, processes = time.perf_counter() - start_time, terminal.list_descendants()
    find_surviving_processes(processes)
    return seconds


def bench_compare(directory):
    """Measure `compare` on 4,500 rows, as the median of three runs."""
    yield from measure_compare(directory, repeat_count=3)


def measure_compare(directory, repeat_count):
    """Compare the time and scores of `compare` with those of `cross_validate`, and time its first model."""
    path = write_csv(
        tables.make_mixed_table(4500, numeric_count=9, categorical_count=4, missing_fraction=0.02), directory
    )
    # The reference script has the other seven models.
    flags = ["--model=boosting", *(f"--without={name}" for name in ("lightgbm", "spline", "kernel", "mlp"))]
    run_pairs = [(_time_compare(path, *flags), time_script("compare", path)) for _ in range(repeat_count)]
    tenfold_run, reference_run = map(select_median_run, zip(*run_pairs, strict=True))
    scores = {
        model["name"]: model["metrics"]["auc"] for model in tenfold_run.json["result"]["models"] if model["metrics"]
    }
    assert scores.keys() == {"majority", *reference_run.json}
    # The two split the rows differently, so they agree only within the interval.
    assert all(scores[name]["low"] < auc < scores[name]["high"] for name, auc in reference_run.json.items())
    yield report_speedup("compare, seven models, 4,500 mixed rows", tenfold_run, reference_run, 2)
    max_difference = max(abs(scores[name]["value"] - auc) for name, auc in reference_run.json.items())
    yield Measurement("compare, largest difference in AUC from `cross_validate`", f"{max_difference:.3f}")
    first_model_seconds = sorted(_time_first_model(path) for _ in range(3))[1]
    yield report_with_limit("compare, 4,500 mixed rows, first model", first_model_seconds, 1.5, "s")


def bench_large_compare(directory):
    """Measure the time and memory of `compare` on 300,000 rows."""
    path = _write_large_table(directory)
    yield report_with_limit("compare, 300,000 × 20, first model", _time_first_model(path), 15, "s")
    run = _time_compare(path, measure_memory=True)
    assert all(model["metrics"]["auc"] for model in run.json["result"]["models"])
    yield report_with_limit("compare, 300,000 × 20", run.seconds, 180, "s")
    yield report_with_limit("compare, 300,000 × 20, peak memory", run.peak_megabytes, 4000, "MB")


def _measure_approximation_loss(problem, model, exact_params):
    """Return the paired AUC difference of `model` with defaults and with `exact_params`, on one fold and core."""

    def fit_and_time(recipe):
        start_time = time.process_time()
        with threadpool_limits(1):
            fold_result = cross_validation.fit_fold(
                problem.dataset.value, problem.folds[0].value, cross_validation.build_fit_spec(problem, recipe)
            )
        predictions = cross_validation.concatenate_oof_predictions(problem, [fold_result])
        model_size = formatting.format_bytes(len(fold_result.serialized_model))
        return predictions, f"{time.process_time() - start_time:.0f} s, {model_size}"

    default_predictions, default_cost = fit_and_time(Recipe(model))
    exact_predictions, exact_cost = fit_and_time(Recipe(model, exact_params))
    auc_difference = formatting.format_score_with_interval(
        scoring.compare_paired(default_predictions, exact_predictions, "auc").difference
    )
    name = f"{model} on {problem.table.row_count:,} × 20, against `{format_hyperparameters(exact_params)}`"
    return Measurement(name, f"AUC {auc_difference}; {default_cost} against {exact_cost}")


def bench_sampled_models(directory):
    """Measure the AUC that the large-table defaults lose against the exact models."""
    problem = load_problem(_write_large_table(directory))
    for model in ("forest", "extra-trees", "knn"):
        yield _measure_approximation_loss(problem, model, {"max_samples": None})
    yield _measure_approximation_loss(
        load_problem(_write_large_table(directory, 1_000_000)), "boosting", {"learning_rate": 0.1}
    )
