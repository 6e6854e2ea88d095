"""Runs AutoGluon on a public table, and stores the result so that later benchmarks on this machine reuse it."""

import hashlib
import json
import os
import tempfile
from pathlib import Path

import pandas as pd

from tests.benchmarks.measurement import SCRIPTS_DIRECTORY, time_command

PRESETS = ("default", "bagged")
_TIMEOUT_ERROR = "TimeLimitExceeded"
_SCRIPT_PATH = SCRIPTS_DIRECTORY / "autogluon_job.py"


def has_autogluon():
    """Return whether `AUTOGLUON_VENV` names an environment, which `make autogluon` builds."""
    return "AUTOGLUON_VENV" in os.environ and Path(os.environ["AUTOGLUON_VENV"], "bin", "python").exists()


def get_autogluon_result(table, train_path, test_path, preset):
    """Return AutoGluon's `error`, fit `seconds`, `models` and `failed_models` for the split of `table`.

    `AUTOGLUON_VENV` names its environment, in which results are stored by the content of the split and the script.
    """
    environment = Path(os.environ["AUTOGLUON_VENV"])
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in (train_path, test_path, _SCRIPT_PATH))).hexdigest()
    result_path = environment / "results" / f"{table.file_name}-{preset}-{digest[:12]}.json"
    if not result_path.exists():
        with tempfile.TemporaryDirectory() as directory:
            output_path = Path(directory, "predictions.csv")
            python = environment / "bin" / "python"
            run = time_command([python, _SCRIPT_PATH, train_path, test_path, output_path, table.kind, preset])
            result = run.json | {"error": table.compute_error(test_path, pd.read_csv(output_path))}
        # A version clash drops a model with only a warning, which would weaken the reference.
        failures = {name: error for name, error in result["failed_models"].items() if error != _TIMEOUT_ERROR}
        assert not failures, f"AutoGluon's {preset} preset failed to fit models on {table.file_name}: {failures}"
        result_path.parent.mkdir(exist_ok=True)
        result_path.write_text(json.dumps(result))
    return json.loads(result_path.read_text())
