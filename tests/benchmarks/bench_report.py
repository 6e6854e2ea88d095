"""Benchmarks the report against the same study in one scikit-learn script."""

import json
import os
from pathlib import Path

import pandas as pd

from tests.benchmarks.baselines import ESTIMATE_GETTERS, matches_reference, time_reference_steps
from tests.benchmarks.measurement import report_speedup, report_with_limit, time_tenfold, write_csv


def bench_report(directory):
    """Measure `report` on the Telco data with a cold and a warm cache. Requires TENFOLD_TEST_DATA."""
    if not (data_directory := os.environ.get("TENFOLD_TEST_DATA")):
        return
    telco_path = Path(data_directory) / "Telco-Customer-Churn.csv"
    command = ("report", telco_path, "--target", "Churn", "--all-steps", "-o")
    cold_run, warm_run, _ = (
        time_tenfold(*command, directory / name, home_directory=directory)
        for name in ("cold.html", "warm.html", "all.json")
    )
    responses = json.loads((directory / "all.json").read_text())["steps"]
    del responses["history"]  # It fits nothing new, so it has no reference script.
    cleaned_table = pd.read_csv(telco_path, na_values=" ").drop(columns="customerID").rename(columns={"Churn": "label"})
    reference_run = time_reference_steps(write_csv(cleaned_table, directory), responses)
    measurement = report_speedup("`report`, Telco", cold_run, reference_run, 3)
    for step, response in responses.items():
        if not matches_reference(step, response["result"], reference_run.json[step]):
            comparison = (
                f"{ESTIMATE_GETTERS[step](response['result'])['value']:.3f} against {reference_run.json[step]:.3f}"
            )
            measurement = measurement.replace_fields(value=f"{measurement.value}; `{step}` differs, {comparison}")
    yield measurement
    yield report_with_limit("`report`, Telco, cached", warm_run.seconds, 3, "s")
