"""Contract tests that every registered step must pass on each edge-case table."""

import json
import queue
import re

import msgspec
import pandas as pd
import pytest

from engine.schema.protocol import JobFailed, RunStats, RunStep, is_final_reply
from engine.schema.step_registry import EXPLORE_SECTION, STEPS
from engine.schema.study import Study
from tests.support import models, tables
from tests.support.engine import make_request
from tui.render.lines import measure_line
from tui.render.panels import render_panel
from tui.render.text import format_lines, render_response

UNSAFE_TEXT = "[/]\x1b[2J<b>漢"


def make_unsafe_regression_table(scale):
    """Return a table with missing values, unsafe text and a target of both signs in units of `scale`."""
    table = tables.make_regression_table(160, seed=4, missing_fraction=0.1)
    table["label"] = ((table["label"] - 190) * scale).map("{:.4g}".format).mask(table.index % 40 == 7)
    return table.rename(columns={"x0": UNSAFE_TEXT}).replace({"a": UNSAFE_TEXT})


TABLES = {
    "binary": lambda: tables.make_mixed_table(160),
    "multi-class": lambda: tables.make_mixed_table(160, class_count=3, seed=1),
    "tiny": lambda: tables.make_mixed_table(24, numeric_count=2, categorical_count=1, seed=2),
    "missing-values": lambda: (
        tables.make_mixed_table(160, missing_fraction=0.15, seed=3)
        .rename(columns={"x0": UNSAFE_TEXT})
        .replace({"a": UNSAFE_TEXT, "yes": UNSAFE_TEXT})
    ),
    "regression": lambda: make_unsafe_regression_table(1e9),
    "regression-tiny-unit": lambda: make_unsafe_regression_table(1e-9),
}
# What a number in the target's units must not look like: needless decimals, or a value rounded to 0.
MISFORMATTED_PATTERNS = {"regression": r"(\d{6}|\d{3},\d{3})\.\d", "regression-tiny-unit": r"0\.000\D{1,4}0\.000(?!\d)"}
# The same cases as user × item matrices, which the recommend step requires.
INTERACTION_TABLES = {
    "binary": lambda: tables.make_interaction_table().clip(upper=1),
    "multi-class": lambda: tables.make_interaction_table(seed=1).assign(label=["a", "b", "c"] * 40),
    "tiny": lambda: tables.make_interaction_table(12, 4, seed=2),
    "missing-values": lambda: (
        tables.make_interaction_table(seed=3)
        .replace(0, None)
        .rename(columns={"item 0": UNSAFE_TEXT})
        .reset_index(names="id")
    ),
}
# Options that shorten the runs. The default model, a random forest, has a high fixed cost on small tables.
FAST_MODELS = {"classification": "logistic", "regression": "linear"}
# Other tables have 2 folds. With 3, a sum depends on the order of the folds; with 5, those of "tiny" have few rows.
FOLD_COUNTS = {"binary": 3, "tiny": 5}
FAST_OPTIONS_BY_STEP = {
    "forest": {"trees": 5},
    "ensemble": {"bags": 3},
    "boosting": {"rounds": 5, "rates": [0.3], "folds": 2},
    "compare": {"without": ["forest", "extra-trees", "boosting", "kernel", "mlp"]},
}

parametrize_steps = pytest.mark.parametrize("step", STEPS, ids=lambda step: step.name)


def get_task(table_name):
    return "regression" if table_name in MISFORMATTED_PATTERNS else "classification"


def is_applicable(step, table_name):
    """Return whether to run `step` on the table. Steps that print no score need only one regression table."""
    if step.name == "recommend":
        return table_name in INTERACTION_TABLES
    is_redundant = table_name == "regression-tiny-unit" and step.section == EXPLORE_SECTION
    return get_task(table_name) in step.problem_types and not is_redundant


@pytest.fixture(scope="session")
def prepare_study(tmp_path_factory, engine):
    """A function that returns the (path, options) for running a step on a named table, or else on a regression."""
    directory = tmp_path_factory.mktemp("contract")

    def prepare_inputs(step, table_name):
        if step.name == "recommend":
            INTERACTION_TABLES[table_name]().to_csv(path := directory / f"{table_name}-counts.csv", index=False)
            return path, {}
        table_name = table_name if is_applicable(step, table_name) else "regression"
        options = {
            "target": "label",
            "model": FAST_MODELS[get_task(table_name)],
            "folds": FOLD_COUNTS.get(table_name, 2),
        }
        path = directory / f"{table_name}.csv"
        TABLES[table_name]().to_csv(path, index=False)
        if step.name == "predict":
            return path, {"model_file": models.train_model(engine, path, directory / "model", **options)[0]}
        return path, options | FAST_OPTIONS_BY_STEP.get(step.name, {})

    return prepare_inputs


@pytest.mark.parametrize(
    ("step", "table_name"),
    [
        pytest.param(step, name, id=f"{name}-{step.name}")
        for name in TABLES
        for step in STEPS
        if is_applicable(step, name)
    ],
)
def test_response_has_strict_json_findings_and_safe_text(engine, prepare_study, step, table_name):
    path, options = prepare_study(step, table_name)
    response = engine.run_step(step.name, path, **options)

    json.dumps(msgspec.to_builtins(response), allow_nan=False)
    assert response.findings
    views = step.import_module("tui.views.steps")
    view = views.build_view(response, views.State())
    text = format_lines(render_response(response, views.State(), 80), use_color=False)
    assert "\x1b" not in text
    if pattern := MISFORMATTED_PATTERNS.get(table_name):
        assert [line for line in text.splitlines() if re.search(pattern, line)] == []
    for width, height in ((20, 3), (36, 15), (130, 40)):
        for panel in view.panels.values():
            assert render_panel(panel, width, height)
    assert all(measure_line(line) <= 80 for line in render_response(response, views.State(), 80))


@pytest.mark.parametrize(
    "step",
    [step for step in STEPS if any(export.name == "rows" for export in step.exports)],
    ids=lambda step: step.name,
)
def test_row_export_preserves_input_rows_and_order(engine, prepare_study, step):
    path, options = prepare_study(step, "missing-values")
    expected = pd.read_csv(path)
    pd.testing.assert_frame_equal(engine.export_rows(step.name, path, **options)[expected.columns], expected)


@parametrize_steps
def test_response_is_independent_of_cache_and_worker_count(engine, second_engine, prepare_study, step):
    path, options = prepare_study(step, "binary")
    responses = [driver.run_step(step.name, path, **options) for driver in (second_engine, engine, engine)]
    uncached, *others = (
        strip_timings(msgspec.to_builtins(response.replace(stats=RunStats()))) for response in responses
    )
    assert others == [uncached, uncached]
    assert responses[-1].stats.fit_count == 0


@parametrize_steps
def test_step_can_be_cancelled_and_rerun(engine, prepare_study, step):
    path, options = prepare_study(step, "binary")
    step_request, replies = make_request(step.name, path, **options, seed=7), queue.SimpleQueue()
    job_id = engine.client.submit(replies.put, RunStep, step_request, is_interactive=True)
    replies.get(timeout=60)
    engine.client.cancel_job(job_id)

    rerun_replies = queue.SimpleQueue()
    engine.client.submit(rerun_replies.put, RunStep, step_request, is_interactive=True)
    views = step.import_module("tui.views.steps")
    while True:
        reply = rerun_replies.get(timeout=60)
        assert not isinstance(reply, JobFailed), reply.message
        if hasattr(reply, "body"):  # Every partial response must be renderable.
            assert views.build_view(reply.decode_response(step.name), views.State()).panels
        if is_final_reply(reply):
            break


@parametrize_steps
def test_screen_has_help_and_a_layout(step):
    screen = step.import_module("tui.screens.steps").Screen
    assert len(screen.HELP) > 100
    assert screen.NARROW_PAGES


def strip_timings(value):
    """Remove the machine-dependent timings from `value`, and the recommendations derived from them."""
    if isinstance(value, dict):
        if str(value.get("code")).endswith("-time"):
            return value["code"]
        return {key: strip_timings(item) for key, item in value.items() if "second" not in key and key != "fastest"}
    return [strip_timings(item) for item in value] if isinstance(value, list | tuple) else value


@parametrize_steps
def test_step_options_do_not_collide_with_study_options(step):
    assert not set(step.spec.Params.get_external_names()) & set(Study.get_external_names())
