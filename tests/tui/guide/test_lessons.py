"""Every lesson passes on its sample, and checks fail on noise."""

import json

import pandas as pd
import pytest

from engine.schema.exceptions import UsageError
from engine.schema.protocol import RunStep
from engine.schema.sample_datasets import find_sample
from tui.cli.commands import tenfold
from tui.cli.guide import run_lesson
from tui.guide import requests
from tui.guide.lesson import Check, list_lesson_ids, load_lesson
from tui.guide.outcome import build_run_variables, evaluate_lesson
from tui.guide.views import build_checks_panel
from tui.render.panels import render_panel
from tui.widgets.lesson_pane import render_explanation

NOISE_LESSONS = (
    *(f"evaluation-{number}" for number in (1, 3, 4, 5, 6, 7)),
    *(f"advanced-{number}" for number in (1, 4, 6, 10, "ex5")),
)
NOISE_ROW_COUNT = 400
MAX_SUMMARY_LENGTH = 72
PAGE_WIDTH, PAGE_HEIGHT = 76, 18  # The space inside the two borders at 80×24.


def write_noise_lesson(lesson, write_table):
    """Return `lesson` on rows of its sample in which every column is shuffled independently."""
    sample = find_sample(lesson.source)
    table = pd.read_csv(sample.path).head(NOISE_ROW_COUNT)
    columns = {name: table[name].sample(frac=1, random_state=seed).to_numpy() for seed, name in enumerate(table)}
    return lesson.replace(source=str(write_table(columns)), options={"target": sample.target} | lesson.options)


@pytest.mark.parametrize("lesson_id", list_lesson_ids())
def test_lesson_passes_and_fits_one_page(engine, lesson_id):
    lesson = load_lesson(lesson_id)
    outcome = run_lesson(engine.client, lesson)
    assert outcome.checks
    assert [check for check in outcome.checks if not check.passed] == []
    assert [section for section in outcome.sections if not section.paragraphs] == []
    assert len(lesson.summary) <= MAX_SUMMARY_LENGTH
    check_lines = render_panel(build_checks_panel(outcome), PAGE_WIDTH)
    assert len(render_explanation(outcome, PAGE_WIDTH, 0)) + len(check_lines) <= PAGE_HEIGHT

    request = requests.build_initial_state(lesson).build_request(lesson.step)
    *_, reply = engine.client.iter_replies(RunStep, request)
    view_state = requests.build_view_state(lesson.step, lesson.options)
    panels = build_run_variables(request, reply.decode_response(lesson.step), view_state)["view"]["panels"]
    assert lesson.focused_panel in ("", *panels)


@pytest.mark.parametrize("lesson_id", list_lesson_ids())
def test_no_check_passes_without_a_result(lesson_id):
    assert not any(check.passed for check in evaluate_lesson(load_lesson(lesson_id), {}, {}).checks)


@pytest.mark.parametrize("lesson_id", NOISE_LESSONS)
def test_lesson_fails_on_noise(engine, write_table, lesson_id):
    outcome = run_lesson(engine.client, write_noise_lesson(load_lesson(lesson_id), write_table))
    assert any(not check.passed and check.error is None for check in outcome.checks)


def test_undefined_name_fails_the_check():
    lesson = load_lesson("advanced-4").replace(checks=[Check("Misspelled", "result.scoer", "value != 0")])
    (check,) = evaluate_lesson(lesson, {"result": {"score": 1}}, {}).checks
    assert not check.passed
    assert "scoer" in check.error


def test_unknown_option_is_rejected():
    with pytest.raises(UsageError, match="modle"):
        requests.build_initial_state(load_lesson("advanced-4").replace(options={"modle": "knn"}))


@pytest.mark.parametrize(("condition", "exit_code"), [("value == 28", 0), ("value == 27", 1)])
def test_check_command_reports_json_and_exit_code(shared_engine, monkeypatch, capsys, condition, exit_code):
    lesson = load_lesson("evaluation-5").replace(checks=[Check("Candidates", "result.tried", condition)])
    monkeypatch.setattr("tui.cli.guide.load_lessons", lambda: [lesson])
    assert tenfold.main(["guide", "--check", "--json"], standalone_mode=False) == exit_code
    (record,) = json.loads(capsys.readouterr().out)["lessons"]
    assert (record["id"], record["title"], record["step"]) == ("evaluation-5", lesson.title, "tune")
    assert record["checks"][0].items() >= {"text": "Candidates", "value": 28, "passed": not exit_code}.items()
