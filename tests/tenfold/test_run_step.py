import json
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tenfold
from tui.cli.commands import tenfold as command

pytestmark = pytest.mark.usefixtures("shared_engine")


def test_result_equals_the_json_of_the_command(churn_frame, write_table, capsys):
    path = write_table(churn_frame)
    flags = shlex.split("--target churned --model tree --param max_depth=2 --ignore age --folds 2 --weighted --json")
    command.main(["run", "metrics", str(path), *flags], standalone_mode=False)
    expected = json.loads(capsys.readouterr().out)
    options = {"model": "tree", "param": {"max_depth": np.int64(2)}, "ignore": "age", "folds": 2, "weighted": True}
    assert tenfold.run_step("metrics", path, target="churned", **options) | {"work": 0} == expected | {"work": 0}
    assert tenfold.run_step("metrics", churn_frame, target="churned", **options)["result"] == expected["result"]


def test_test_frame_is_the_holdout_and_rows_are_exported(churn_frame, tmp_path):
    options = {"target": "churned", "recipe": {"model": "bayes"}, "folds": 2, "rows": tmp_path / "rows.csv"}
    tenfold.run_step("final", churn_frame[:150], test=churn_frame[150:], **options)
    assert pd.read_csv(tmp_path / "rows.csv")["customer_id"].tolist() == churn_frame["customer_id"][150:].tolist()
    with pytest.raises(tenfold.UsageError, match="already exists"):
        tenfold.run_step("final", churn_frame, **options)


@pytest.mark.parametrize(
    ("step", "options", "message"),
    [
        ("metric", {}, "Did you mean 'metrics'"),
        ("metrics", {"tagret": "churned"}, "Did you mean 'target'"),
        ("metrics", {"folds": 1}, "folds cannot be '1'"),
        ("metrics", {"weighted": "no"}, "weighted cannot be 'no'"),
        ("metrics", {"jobs": 0}, "jobs must be a positive integer"),
        ("metrics", {"model": object()}, "model takes strings"),
        ("metrics", {"k": 3}, "does not apply"),
        ("metrics", {}, "needs a target column"),
    ],
)
def test_invalid_option_raises_usage_error(churn_frame, step, options, message):
    with pytest.raises(tenfold.UsageError, match=message):
        tenfold.run_step(step, churn_frame, **options)


def test_option_without_effect_gives_a_warning(churn_frame):
    with pytest.warns(tenfold.TenfoldWarning, match="scale has no effect"):
        tenfold.run_step("metrics", churn_frame, target="churned", model="bayes", folds=2, scale="minmax")


@pytest.mark.filterwarnings("ignore::tenfold.TenfoldWarning")
def test_documented_examples_run(churn_frame, tmp_path):
    page = Path(__file__).parents[2] / "docs/python.md"
    # The shared engine has another working directory, so the examples get absolute paths.
    code = "".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
    churn_frame.to_csv(tmp_path / "churn.csv", index=False)
    exec(re.sub(r'"(\w+\.(?:csv|tenfold))"', rf'"{tmp_path}/\1"', code), variables := {})
    assert variables["probabilities"].shape == (200, 2)
    assert set(variables["labels"]) <= {"no", "yes"} and set(variables["clusters"]) == {0, 1, 2}
    assert all(name in page.read_text() for name in tenfold.__all__)
