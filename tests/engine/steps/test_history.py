"""Tests for recording scored runs, storing them and comparing them."""

import json
import shlex
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from click.testing import CliRunner

from engine import run_history
from engine.model_selection.scored_runs import build_run
from engine.schema.exceptions import UsageError
from engine.schema.metrics import Estimate
from engine.schema.protocol import RunStep
from engine.schema.recipe import Recipe
from engine.schema.steps.history import ScoredRun
from engine.schema.study import Study
from engine.system.directories import get_app_directory
from tests.support import tables
from tests.support.engine import get_finding_codes, make_request
from tests.support.problems import load_problem
from tui.cli.commands import tenfold
from tui.views.run_changes import describe_changes

LOGISTIC_OPTIONS = {"target": "label", "model": "logistic", "folds": 2}
LINEAR_OPTIONS = LOGISTIC_OPTIONS | {"model": "linear"}


def make_run(index, source="sample:churn"):
    return ScoredRun(f"{index:x}", "digest", Study(source), Recipe("logistic"), ["x"], "auc", Estimate(0.5, 0.4, 0.6))


def load_runs(source="sample:churn"):
    return run_history.load_history(str(source)).runs


def list_run_paths():
    return sorted(get_app_directory("state").glob("runs/*/*.json"))


def test_steps_record_each_distinct_run_once_also_from_the_cache(engine, write_table):
    table = tables.make_mixed_table(150).replace({"label": {"yes": "secret-a", "no": "secret-b"}})
    path = write_table(table, "it's a $table.csv")
    request = make_request("roc", path, **LOGISTIC_OPTIONS)
    list(engine.client.iter_replies(RunStep, request, is_recorded=False))
    engine.run_step("metrics", path, holdout_namespace="guide", **LOGISTIC_OPTIONS)
    assert not load_runs(path)
    engine.run_step("roc", path, **LOGISTIC_OPTIONS)
    score = engine.run_step("metrics", path, **LOGISTIC_OPTIONS).result.metrics["auc"]
    assert [(run.score, run.holdout) for run in load_runs(path)] == [(score, None)]
    engine.run_step("metrics", path, ignore=["x0", "x1"], **LOGISTIC_OPTIONS)
    holdout = engine.run_step("train", path, ignore=["x1", "x0"], **LOGISTIC_OPTIONS).result.metrics["auc"]

    first, second = json.loads(CliRunner().invoke(tenfold, ["history", str(path), "--json"]).output)["runs"]
    assert (first["score"], first["holdout"], second["holdout"]) == (score.to_dict(), None, holdout.to_dict())
    assert (second["columns"], second["change"]) == (["x2", "x3", "c0", "c1"], "− x0, − x1")
    assert shlex.split(second["command"])[:4] == ["tenfold", "run", "metrics", str(path)]
    assert not any("secret" in run_path.read_text() for run_path in list_run_paths())


def test_differences_are_paired_on_the_rows_that_both_runs_scored(engine, write_table):
    path = write_table(tables.make_regression_table(200))
    filtered_options = LINEAR_OPTIONS | {"where": "x1 > 9"}
    engine.run_step("metrics", path, ignore=["x0"], **LINEAR_OPTIONS)
    engine.run_step("metrics", path, **LINEAR_OPTIONS)
    response = engine.run_step("history", path, **filtered_options)
    first, second, third = response.result.entries
    assert (second.from_previous.difference.verdict, first.from_reference.difference.verdict) == ("better", "worse")
    assert describe_changes(third.run, second.run) == "where x1 > 9"
    assert "many-runs" in get_finding_codes(response)

    exports = [engine.export_rows("metrics", path, **options) for options in (LINEAR_OPTIONS, filtered_options)]
    all_rows, kept_rows = (rows.dropna(subset="prediction") for rows in exports)
    shared_rows = all_rows.merge(kept_rows, on=["x0", "x1", "label"])
    errors = [np.sqrt(np.mean((shared_rows[f"prediction_{side}"] - shared_rows["label"]) ** 2)) for side in "xy"]
    comparison = third.from_previous
    assert comparison.difference.difference.value == pytest.approx(errors[0] - errors[1], abs=1e-3)
    assert comparison.shared_row_count == len(shared_rows) == len(all_rows) - comparison.unshared_row_count


def test_runs_with_another_target_or_file_version_are_not_compared(engine, write_table):
    table = tables.make_mixed_table(120)
    engine.run_step("metrics", write_table(table.head(110)), **LOGISTIC_OPTIONS)
    path = write_table(table)
    engine.run_step("metrics", path, **LINEAR_OPTIONS | {"target": "x0"})
    old_version, other_target, _ = engine.run_step("history", path, **LOGISTIC_OPTIONS).result.entries
    assert "another version of the file" in old_version.from_reference.reason
    assert "targets differ" in other_target.from_reference.reason
    assert old_version.from_reference.difference is other_target.from_reference.difference is None


def test_id_column_identifies_a_run_if_it_changes_the_holdout(write_table):
    ids = {f"{name}_id": [f"{name}-{index}" for index in range(120)] for name in ("order", "invoice")}
    path = write_table(tables.make_mixed_table(120).assign(**ids))
    first, second = load_problem(path), load_problem(path, id="invoice_id")
    assert not np.array_equal(first.holdout_indices, second.holdout_indices)
    assert len({build_run(problem, problem.study, Recipe("logistic")).run_id for problem in (first, second)}) == 2


def test_concurrent_writers_lose_no_run():
    with ThreadPoolExecutor(4) as executor:
        list(executor.map(run_history.record_run, map(make_run, [*range(12), *range(12)])))
    assert [run.number for run in load_runs()] == list(range(1, 13))


def test_damaged_run_is_replaced_and_newer_run_is_left_unchanged():
    for index in range(3):
        run_history.record_run(make_run(index))
    damaged_path, newer_path, _ = list_run_paths()
    damaged_path.write_text('{"format": 1, "run": {"id"')
    newer_path.write_text(newer_content := '{"format": 2, "run": []}')
    history = run_history.load_history("sample:churn")
    assert ([run.number for run in history.runs], get_finding_codes(history)) == ([3], ["unreadable-runs"])
    for index in range(2):
        run_history.record_run(make_run(index))
    assert ([run.number for run in load_runs()], newer_path.read_text()) == ([1, 3], newer_content)


def test_history_is_bounded_and_keeps_notes_longest(monkeypatch):
    monkeypatch.setattr(run_history, "MAX_RUN_COUNT", 3)
    monkeypatch.setattr(run_history, "MAX_SOURCE_COUNT", 2)
    run_history.record_run(make_run(0))
    run_history.set_note(load_runs()[0], "baseline")
    for index in range(6):
        run_history.record_run(make_run(index))
    assert [(run.number, run.note) for run in load_runs()] == [(1, "baseline"), (5, ""), (6, "")]
    with pytest.raises(UsageError, match="at most 500"):
        run_history.set_note(load_runs()[0], "x" * 501)
    for source in ("a.csv", "b.csv", "c.csv"):
        run_history.record_run(make_run(0, source))
    assert len({path.parent for path in list_run_paths()}) == 2
