import json
import os
import subprocess
import sys

import pytest

from engine.schema.recipe import Recipe
from engine.schema.sample_datasets import SAMPLES
from engine.schema.step_registry import STEPS
from tests.support import tables
from tests.support.engine import run_cli
from tui.main import main
from tui.recipe_file import dump_recipe

LOGISTIC_FLAGS = ("--target", "label", "--model", "logistic")


@pytest.fixture
def get_usage_error(monkeypatch, capsys, engine):
    """A function that runs the CLI in-process on the shared engine, asserts exit code 2 and returns stderr."""
    monkeypatch.setattr("tui.cli.flags.ParsedArguments.create_client", lambda *_: engine.client)
    monkeypatch.setattr("engine.client.EngineClient.__exit__", lambda *_: None)

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["tenfold", *map(str, arguments)])
        with pytest.raises(SystemExit, match="2"):
            main()
        stdout, stderr = capsys.readouterr()
        assert not stdout
        assert len(stderr.splitlines()) == 1
        return stderr

    return run_command


def test_stdin_source_supports_json_row_export_and_cached_rerun(write_table, tmp_path):
    csv_text = write_table(tables.make_mixed_table()).read_text()
    first_run = run_cli(
        "run", "metrics", "-", *LOGISTIC_FLAGS, "--json", "--rows", tmp_path / "rows.csv", input=csv_text
    )
    response = json.loads(first_run.stdout)
    assert (first_run.returncode, first_run.stderr) == (0, "")
    assert {"format", "step", "study", "params", "result", "findings", "work"} <= response.keys()
    assert response["result"]["metrics"]["auc"].keys() == {"value", "low", "high"}
    assert (tmp_path / "rows.csv").read_text().partition("\n")[0].endswith(",label,prediction,p_no,p_yes")

    text = run_cli("run", "metrics", "-", *LOGISTIC_FLAGS, input=csv_text).stdout
    assert f"{response['result']['metrics']['auc']['value']:.3f}" in text
    assert "\x1b" not in text


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        (None, [], "There is no file"),
        (b"", [], "is empty"),
        (b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 9, [], "CSV"),
        (b"a,b\n1,x\n2,y\n", ["--target", "B1"], "Did you mean 'b'"),
        (b"a,b\n1,x\n2,x\n", ["--target", "b"], "only one class"),
        (
            b"a,b\n" + b"".join(b"%d,%d.5\n" % (n % 3, n) for n in range(30)),
            ["--target", "b", "--task", "classification"],
            "too many classes",
        ),
        (b"a,b\n" + b"1,x\n2,y\n" * 9, ["--target", "b", "--model", "forrest"], "Did you mean 'forest'"),
    ],
    ids=["missing", "empty", "binary", "column", "one-class", "too-many-classes", "model"],
)
def test_invalid_input_prints_one_line_error(get_usage_error, tmp_path, content, options, cause):
    if content is not None:
        (tmp_path / "table.csv").write_bytes(content)
    assert cause in get_usage_error("run", "metrics", tmp_path / "table.csv", *options)


def test_misspelled_names_suggest_closest_match(get_usage_error):
    assert "Did you mean 'roc'" in get_usage_error("run", "rock", "sample:churn")
    assert "Did you mean 'run'" in get_usage_error("rnu", "roc", "sample:churn")
    assert "Did you mean 'churn'" in get_usage_error("run", "roc", "sample:chrun")
    assert "not valid UTF-8" in get_usage_error("run", "roc", os.fsdecode(b"caf\xe9.csv"))
    assert "--target" in get_usage_error("run", "roc", "sample:churn", "--targt", "x")


def test_overwrite_requires_force_and_never_replaces_input(get_usage_error, write_table):
    source, existing_path = write_table(tables.make_mixed_table()), write_table("precious", "other.csv")
    assert "--force" in get_usage_error("run", "metrics", source, *LOGISTIC_FLAGS, "--rows", existing_path)
    assert "input file" in get_usage_error("run", "metrics", source, *LOGISTIC_FLAGS, "--rows", source, "--force")
    assert existing_path.read_text() == "precious"


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("run metrics t.csv --recipe r.toml --rows r.toml", "input file"),
        ("report t.csv --target b --recipe r.toml -o link.md", "input file"),
        ("train t.csv --model own:Model -o m --script own.py", "input file"),
        ("run predict t.csv --model-file r.toml --rows r.toml", "input file"),
        ("predict r.toml t.csv -o r.toml", "input file"),
        ("run final t.csv --rows x --script ./x", "--script and --rows are the same file"),
        ("train t.csv -o x --script x", "--output and --script are the same file"),
        ("train t.csv -o new/", "no file name"),
        ("run metrics t.csv --rows=", "no file name"),
        (f"train t.csv -o {'x' * 256}", "too long"),
    ],
    ids=lambda value: value[:50],
)
def test_conflicting_or_invalid_outputs_are_rejected(get_usage_error, tmp_path, monkeypatch, command, cause):
    monkeypatch.chdir(tmp_path)
    contents = {"t.csv": b"a,b", "own.py": b"pass", "r.toml": dump_recipe(Recipe("logistic"))}
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
    (tmp_path / "link.md").symlink_to("r.toml")
    assert cause in get_usage_error(*command.split(), "--force")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == contents | {"link.md": contents["r.toml"]}


def test_steps_samples_and_cache_commands(tmp_path):
    assert [line.split()[0] for line in run_cli("steps").stdout.splitlines()] == [step.name for step in STEPS]
    assert len(run_cli("samples").stdout.splitlines()) == len(SAMPLES)
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache" / "a.entry").write_bytes(bytes(2000))
    environment = os.environ | {"TENFOLD_HOME": str(tmp_path)}
    assert run_cli("cache", "clear", env=environment).stdout == "Removed 1 entry, 2 kB.\n"
    assert "0 entries" in run_cli("cache", env=environment).stdout


def test_tui_does_not_import_numerical_libraries():
    code = (
        "import sys, tui.main, tui.app, tui.render.plots; from engine.schema.step_registry import STEPS;"
        "[step.import_module('tui.screens.steps') for step in STEPS];"
        "print(*{'numpy', 'pandas', 'sklearn', 'scipy', 'pyarrow', 'matplotlib'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == []
