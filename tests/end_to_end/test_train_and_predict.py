"""`train` and `predict` as commands and in the app."""

import csv
import io
import json
import os
import resource
import subprocess

from engine.schema.sample_datasets import resolve_source_path
from tests.support import models, tables
from tests.support.engine import TENFOLD_COMMAND, run_cli
from tests.support.terminal import Terminal

MODEL_PATH = models.FIXTURE_DIRECTORY / "logistic.tenfold"
UNSAFE_NAMES = ["<script>", "$x$", "=1+1", '"; import os', "[/]", "$(touch run) `touch run` it's"]


def test_unsafe_names_are_escaped_in_reproduction_command_and_csv(write_table, tmp_path):
    table = (
        tables.make_mixed_table(120, seed=80)
        .set_axis([*UNSAFE_NAMES, "-label; touch run"], axis=1)
        .replace({"yes": "=2+2"})
    )
    column_flags = [argument for name in UNSAFE_NAMES[1:] for argument in ("--column", name)]
    options = ["--target=-label; touch run", "--folds", 2, "--budget", 0.01, *column_flags, "--json"]
    first_run = run_cli("train", write_table(table, "my $table.csv"), *options, "-o", "a b.tenfold", cwd=tmp_path)
    command = first_run.stderr.partition("exactly: tenfold")[2].strip()
    script = f'"$@" {command} --json --force'
    second_run = subprocess.run(
        ["bash", "-c", script, "-", *TENFOLD_COMMAND], cwd=tmp_path, capture_output=True, text=True
    )
    assert json.loads(second_run.stdout)["result"]["metrics"] == json.loads(first_run.stdout)["result"]["metrics"]
    assert not (tmp_path / "run").exists()

    predict_run = run_cli("predict", "a b.tenfold", "-", "--reasons", cwd=tmp_path, input=table.to_csv(index=False))
    rows = list(csv.reader(io.StringIO(predict_run.stdout)))
    assert len(rows) == 121
    assert rows[0][:6] == [name.replace("=", "'=") for name in UNSAFE_NAMES]
    assert {row[7] for row in rows[1:]} == {"no", "'=2+2"}
    assert not any(cell.startswith("=") for row in rows for cell in row)


def test_row_from_value_flags_is_explained():
    process = run_cli("predict", MODEL_PATH, "--value", "support_calls=9", "--value", "age=400")
    assert "Threshold for yes: 30%." in process.stdout
    assert "age: out of range" in process.stdout


def test_failed_write_preserves_existing_output(write_table, tmp_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    existing_path, env_overrides = (
        write_table("old", "out.csv"),
        {"TMPDIR": str(tmp_path), "PYTHONDONTWRITEBYTECODE": "1"},
    )
    arguments = ("predict", MODEL_PATH, resolve_source_path("sample:churn"), "-o", existing_path, "--force")
    process = run_cli(*arguments, preexec_fn=limit_file_size, env=os.environ | env_overrides)
    assert (process.returncode, len(process.stderr.splitlines())) == (2, 1)
    assert "Nothing changed" in process.stderr
    assert [path.read_text() for path in tmp_path.rglob("*") if path.is_file()] == ["old"]


def test_predict_screen_loads_model_saved_in_app(write_table, tmp_path):
    path = write_table(tables.make_mixed_table(150, seed=81))
    with Terminal(path, "--target", "label", "--model", "logistic", "--step", "final", cwd=tmp_path) as app:
        for expected_text, keys in [
            ("Holdout evaluation", ["enter"]),
            ("save model", ["s"]),
            ("table-model.tenfold", ["enter"]),
            ("Saved", ["]"]),
            ("Line 2:", ["g"]),
            ("Go to a line", ["140", "enter"]),
            ("Line 140:", ["enter"]),
            ("Edit a cell", ["enter"]),
            ("Leave it empty", ["ctrl+u", "5", "enter"]),
            ("Line 140, edited: yes", ["q"]),
        ]:
            app.wait_for(expected_text)
            app.press(*keys)
        assert app.wait_for_exit() == 0


def test_saved_spam_model_classifies_new_messages(engine, public_data_directory, write_table, tmp_path):
    """Uses a fixed recipe; the benchmarks cover automatic improvement."""
    source = public_data_directory / "SMSSpamCollection"
    model_path, response = models.train_model(
        engine, source, tmp_path / "m", target="column_1", model="logistic", folds=2
    )
    scores = {name: response.result.metrics[name].value for name in ("accuracy", "precision", "recall")}
    assert scores["accuracy"] >= 0.98
    assert min(scores.values()) >= 0.9
    new_rows_path = write_table(
        "WINNER! Claim your free £900 prize, call 09061701461 now\nAre we still on for lunch, then?\n"
    )
    assert list(models.predict_file(engine, model_path, new_rows_path).prediction) == ["spam", "ham"]


def test_predict_starts_no_worker_and_imports_no_scipy(tmp_path):
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1", "TENFOLD_HOME": str(tmp_path)}
    run = run_cli("predict", models.FIXTURE_DIRECTORIES[2] / "stacking.tenfold", "sample:churn", env=environment)
    assert "labelled rows: AUC" in run.stderr
    (log_path,) = tmp_path.rglob("*.log")
    imported_modules = {line.rpartition("|")[2].strip() for line in log_path.read_text().splitlines()}
    assert "engine.array_models.trees" in imported_modules
    assert not imported_modules & {"scipy", "sklearn", "skops", "engine.training.preload"}
