"""Benchmarks automatic training against published scores, and prediction on a million rows."""

import os
from pathlib import Path

import pandas as pd

from engine.schema.sample_datasets import resolve_source_path
from tests.benchmarks.measurement import Measurement, report_with_limit, time_tenfold, write_csv
from tests.support import tables

PUBLIC_DATA_DIRECTORY = os.environ.get("TENFOLD_TEST_DATA")


def _time_training(directory, source, *options):
    return time_tenfold("train", source, *options, "-o", directory / "model.tenfold", "--force", "--json")


def _get_metric_value(run, metric):
    return run.json["result"]["metrics"][metric]["value"]


def bench_spam_filter(directory):
    """Measure the accuracy, precision and recall of `train` on the SMS spam data."""
    if PUBLIC_DATA_DIRECTORY:
        run = _time_training(directory, Path(PUBLIC_DATA_DIRECTORY, "SMSSpamCollection"), "--target", "column_1")
        for metric, min_score in (("accuracy", 0.98), ("precision", 0.9), ("recall", 0.9)):
            score = _get_metric_value(run, metric)
            yield Measurement(f"train on SMS messages: {metric}", f"{score:.3f}", f"≥ {min_score}", score >= min_score)


def bench_adult_test_file(directory):
    """Measure the error rate of `train` on the Adult test file."""
    if PUBLIC_DATA_DIRECTORY:
        run = _time_training(
            directory,
            Path(PUBLIC_DATA_DIRECTORY, "adult.data"),
            "--target",
            "column_15",
            "--test",
            Path(PUBLIC_DATA_DIRECTORY, "adult-test.csv"),
        )
        error_rate = _get_metric_value(run, "error_rate")
        yield Measurement("train on Adult with --test: error", f"{error_rate:.2%}", "about 12.7%", error_rate < 0.132)


def bench_predict_million_rows(directory):
    """Measure the time and memory of `predict` on a million rows."""
    for name, model, table in (
        ("20 columns, forest", "forest", tables.make_mixed_table(5000, numeric_count=10, categorical_count=10)),
        ("text, logistic", "logistic", pd.read_csv(resolve_source_path("sample:spam"))),
    ):
        _time_training(directory, write_csv(table, directory), "--target", "label", "--model", model)
        input_path = write_csv(table.sample(1_000_000, replace=True, random_state=0), directory, "long.csv")
        run = time_tenfold(
            "predict",
            directory / "model.tenfold",
            input_path,
            "-o",
            directory / "out.csv",
            "--force",
            measure_memory=True,
        )
        yield report_with_limit(f"predict a million rows, {name} ({run.seconds:.0f} s)", run.peak_megabytes, 1000, "MB")
