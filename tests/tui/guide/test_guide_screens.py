"""Lessons in the app: navigation, live checks, progress, and isolation from the user's own study."""

import pytest

from engine.schema.step_registry import get_step
from tests.snapshots.scenes import get_screen_text, press_keys
from tui import history
from tui.guide import progress
from tui.guide.lesson import Check, ComparisonRun, list_lesson_ids, load_lesson
from tui.screens.file_browser import FileBrowserScreen
from tui.screens.guide import GuideScreen

LESSON_ID = "evaluation-5"


@pytest.fixture
def make_lesson(monkeypatch):
    """Return a function that makes the guide's only lesson, from `fields` and a quick model and sample."""

    def replace_lessons(**fields):
        defaults = {"source": "sample:cancer", "options": {"model": "logistic"}, "runs": {}, "values": {}}
        lesson = load_lesson(LESSON_ID).replace(**defaults | fields)
        monkeypatch.setattr("tui.screens.guide.load_lessons", lambda: [lesson])
        return lesson

    return replace_lessons


def list_check_values(app):
    return [check.value for check in app.lesson_session.get_outcome().checks]


def test_checks_follow_the_learner_and_progress_survives_a_restart(drive_app):
    async def study_lesson(app, pilot):
        await press_keys(pilot)
        assert "7 × 2 × 2 = 28 candidates" in get_screen_text(app)
        assert "Checks · 3 of 3" in get_screen_text(app)
        await press_keys(pilot, "E")
        assert "Top 10 of 28" in get_screen_text(app)
        app.screen.set_params("random", random=8)
        await press_keys(pilot, "E")
        assert "✗  The search covers the whole grid: 8 of 28" in get_screen_text(app)
        await press_keys(pilot, "u")  # A key of the step's screen also leaves the explanation.
        assert "✓✓✓" in get_screen_text(app)

    async def reopen_guide(app, pilot):
        await press_keys(pilot, "G")
        assert f"✓  {LESSON_ID}" in get_screen_text(app)

    drive_app(study_lesson, initial_screen=load_lesson(LESSON_ID))
    assert progress.list_completed_lessons() == {LESSON_ID}
    drive_app(reopen_guide)


def test_wide_screen_shows_both_and_keys_change_the_lesson(drive_app):
    async def interact(app, pilot):
        await press_keys(pilot)
        assert all(text in get_screen_text(app) for text in ("Top 10 of 28", "Idea:", "Checks · 3 of 3"))
        await pilot.press("greater_than_sign")
        assert app.lesson_session.lesson.id == list_lesson_ids()[list_lesson_ids().index(LESSON_ID) + 1]
        await pilot.press("less_than_sign")
        assert app.lesson_session.lesson.id == LESSON_ID
        await press_keys(pilot, "escape escape")
        assert isinstance(app.screen, FileBrowserScreen)
        assert app.session is None
        await press_keys(pilot, "shift+tab enter")
        assert isinstance(app.screen, GuideScreen)

    drive_app(interact, initial_screen=load_lesson(LESSON_ID), size=(140, 40))


def test_lesson_leaves_own_study_and_holdout_count_unchanged(drive_app, make_lesson):
    make_lesson(step="final", checks=[Check("Model", "recipe.model", "value == 'tree'")])

    async def interact(app, pilot):
        await press_keys(pilot, "enter")
        own_screen, saved_session = app.screen, history.load_session("sample:cancer")
        evaluation_count = own_screen.response.result.holdout_evaluation_count
        await press_keys(pilot, "G enter")
        assert list_check_values(app) == ["logistic"]
        assert progress.list_completed_lessons() == set()
        await press_keys(pilot, "m t r e e enter enter")
        assert list_check_values(app) == ["tree"]
        await press_keys(pilot, "G G")
        assert app.screen is own_screen
        assert app.session.recipe.model == "bayes"
        assert history.load_session("sample:cancer") == saved_session
        await press_keys(pilot, "r")
        assert own_screen.response.result.holdout_evaluation_count == evaluation_count

    drive_app(interact, "sample:cancer", get_step("final"), model="bayes")


def test_further_runs_and_saved_model_follow_the_learner(drive_app, make_lesson):
    runs = {
        "folds": ComparisonRun("cv", options={"repeats": 1}),
        "reloaded": ComparisonRun("predict", save_options={}),
    }
    expressions = ("runs.folds.recipe.model", "runs.folds.params.repeats", "runs.reloaded.view.panels.model | string")
    lesson = make_lesson(step="metrics", runs=runs, checks=[Check("", text, "true") for text in expressions])

    async def interact(app, pilot):
        await press_keys(pilot, "right_square_bracket")
        assert app.screen.params.to_dict()["repeats"] == 1
        assert "logistic" in list_check_values(app)[2]
        app.screen.set_params("repeats", repeats=2)
        await press_keys(pilot, "m b a y enter")
        model, repeat_count, model_panel_text = list_check_values(app)
        assert (model, repeat_count) == ("bayes", 2)
        assert "bayes" in model_panel_text
        assert app.session.runs["metrics"].response.recipe.model == "bayes"

    drive_app(interact, initial_screen=lesson)
