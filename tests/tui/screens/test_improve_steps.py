"""Key bindings of the tune, importance and select screens, tested against a real engine."""

import asyncio
from unittest.mock import patch

import pytest

from engine.schema.step_registry import get_step
from tests.snapshots.scenes import press_keys
from tests.support import tables
from tui.app import TenfoldApp
from tui.cli.flags import ParsedArguments


@pytest.fixture
def run_screen(engine, write_table):
    def run_on_step(step, interact, **options):
        cli_options = ParsedArguments({"target": "label"} | options, {})
        app = TenfoldApp(engine.client, str(write_table(tables.make_mixed_table(200))), cli_options, get_step(step))

        async def run_app():
            async with app.run_test() as pilot:
                await interact(app, pilot)

        with patch.object(engine.client, "close"):
            asyncio.run(run_app())

    return run_on_step


def test_model_change_resets_grid_and_undo_restores_it(run_screen):
    async def interact(app, pilot):
        await press_keys(pilot)
        app.screen.set_params("grid", grid={"n_neighbors": [3, 30]})
        await press_keys(pilot, "a")
        assert app.session.recipe.params == {"n_neighbors": 30}
        assert app.screen.response.result.candidates[0].is_current
        await press_keys(pilot, "m l o g enter")
        assert list(app.screen.response.result.grid) == ["C"]
        await press_keys(pilot, "u")
        assert app.screen.response.result.grid == {"n_neighbors": [3, 30]}

    run_screen("tune", interact, model="knn")


def test_cancelled_search_keeps_best_candidate_and_is_reproducible(run_screen):
    async def interact(app, pilot):
        await press_keys(pilot)
        # With the default seed, the fast candidate is evaluated first.
        app.screen.set_params("grid", grid={"alpha": [50.0], "sleep_seconds": [0, 600]})
        async with asyncio.timeout(60):
            while not (app.screen.response and app.screen.response.result.planned_count == 2):
                await pilot.pause(0.02)
        await pilot.press("x")
        await press_keys(pilot, "a")
        assert app.session.recipe.params == {"alpha": 50.0, "sleep_seconds": 0}
        assert app.screen.get_displayed_request().params["first"] == app.screen.response.result.evaluated_count == 1

    run_screen("tune", interact, model="tests.support.custom_estimators:SlowClassifier")


def test_selected_feature_can_be_ignored(run_screen):
    async def interact(app, pilot):
        await press_keys(pilot)
        first_name, second_name, *other_names = (column.name for column in app.screen.response.result.columns)
        await press_keys(pilot, "down d")
        assert app.session.study.ignored_columns == [second_name]
        assert {column.name for column in app.screen.response.result.columns} == {first_name, *other_names}

    run_screen("importance", interact, model="logistic")


def test_selected_feature_subset_is_adopted(run_screen):
    async def interact(app, pilot):
        await press_keys(pilot, "H right a")
        result = app.screen.response.result
        assert app.session.recipe.columns == [column.name for column in result.ranking[: result.subsets[1].size]]
        await press_keys(pilot, "L a")
        assert app.session.recipe.columns == []

    run_screen("select", interact, model="logistic")
