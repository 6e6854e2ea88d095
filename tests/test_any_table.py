"""Fuzz test: every step returns a result or raises `UsageError`. Set TENFOLD_TEST_SEEDS=40 for more tables.

A bug in the engine, also during a fit, raises `InternalError` and fails it.
"""

import json
import os
import zlib
from contextlib import suppress

import msgspec
import pytest

from engine.schema.exceptions import UsageError
from engine.schema.step_registry import EXPLORE_SECTION, STEPS
from tests.support import models
from tests.support.edge_case_tables import make_fuzz_table, make_regression_fuzz_table
from tests.test_contract import FAST_OPTIONS_BY_STEP
from tui.render.lines import measure_line
from tui.render.panels import render_panel
from tui.render.sanitize import UNPRINTABLE_PATTERN
from tui.render.text import format_lines, render_response

MODELS = {
    "classification": ["logistic", "tree", "bayes", "knn", "majority"],
    "regression": ["linear", "tree", "knn", "mean"],
}
TABLE_FACTORIES = {"classification": make_fuzz_table, "regression": make_regression_fuzz_table}


@pytest.mark.parametrize(
    ("step", "task"),
    [
        pytest.param(step, task, id=f"{task}-{step.name}")
        for step in STEPS
        for task in step.problem_types
        if task == "classification" or step.section != EXPLORE_SECTION
    ],
)
@pytest.mark.parametrize("seed_index", range(int(os.environ.get("TENFOLD_TEST_SEEDS", "1"))))
def test_step_returns_result_or_raises_usage_error(engine, write_table, tmp_path, step, task, seed_index):
    seed = zlib.crc32(f"{step.name} {seed_index}".encode())
    table, options = TABLE_FACTORIES[task](seed)
    path, options = write_table(table), options | {"model": MODELS[task][seed % len(MODELS[task])]}
    if step.is_supervised or step.name == "predict" or seed % 2:
        options["target"] = "label"
    with suppress(UsageError):
        if step.name == "predict":
            options = {"model_file": models.train_model(engine, path, tmp_path / "model", **options)[0]}
        options |= FAST_OPTIONS_BY_STEP.get(step.name, {})
        assert_renders_safely(step, engine.run_step(step.name, path, **options))
        if any(export.name == "rows" for export in step.exports):
            assert engine.export_file("rows", step.name, path, **options)


def assert_renders_safely(step, response):
    json.dumps(msgspec.to_builtins(response), allow_nan=False)
    views = step.import_module("tui.views.steps")
    view = views.build_view(response, views.State())
    lines = list(render_response(response, views.State(), 80))
    for panel in view.panels.values():
        lines += render_panel(panel, 60, 15)
    assert all(measure_line(line) <= 80 for line in lines)
    assert not UNPRINTABLE_PATTERN.search(format_lines(lines, use_color=False).replace("\n", ""))
