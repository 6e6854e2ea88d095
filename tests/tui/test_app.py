"""Key bindings shared by all screens, tested against a real engine."""

import asyncio
import json
import re
import time
from types import SimpleNamespace

import pandas as pd
import pytest

from engine import run_history
from engine.schema.recipe import Recipe
from engine.schema.step_registry import get_step, list_steps
from engine.schema.study import Study
from tests.snapshots.scenes import get_screen_text, press_keys
from tests.support import tables
from tui import history
from tui.app import TenfoldApp
from tui.cli.flags import ParsedArguments
from tui.recipe_file import load_recipe
from tui.screens.row_browser import RowBrowserScreen
from tui.widgets.chrome import render_step_list

LOGISTIC_OPTIONS = {"target": "label", "model": "logistic"}


@pytest.fixture
def run_app(engine, write_table, tmp_path, monkeypatch):
    """Return a function that starts the app on a table, presses `keys`, and returns (app, screen text).

    `keys` is a string of key names, or a list of such strings and of callbacks to run between them.
    """
    monkeypatch.setenv("TENFOLD_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    table = write_table(tables.make_mixed_table())

    def run_with_keys(keys="", step=None, source=str(table), size=(100, 30), **options):
        async def capture_screen_text():
            async with app.run_test(size=size) as pilot:
                for part in [keys] if isinstance(keys, str) else ["", *keys]:
                    if callable(part):
                        part()
                    else:
                        await press_keys(pilot, part)
                return get_screen_text(app)

        app = TenfoldApp(engine.client, source, ParsedArguments(options, {}), step and get_step(step))
        return app, asyncio.run(capture_screen_text())

    return run_with_keys


def format_key_sequence(text):
    return " ".join(text)


def test_file_without_target_prompts_for_target(run_app):
    _, prompt_text = run_app()
    assert "Which column should be predicted?" in prompt_text
    app, text = run_app("enter")
    assert app.session.study.target == "label"
    assert "label = yes" in text


def test_file_with_target_opens_on_the_data_step(run_app):
    assert "Start › Data" in run_app(target="label")[1]


def test_next_step_skips_supervised_steps_without_target(run_app):
    assert "Explore › K-means" in run_app("home enter ] ]")[1]


def test_step_list_shows_current_step_and_counts_hidden_ones():
    session, steps = SimpleNamespace(task="classification", get_status=lambda name: None), list_steps("classification")
    for step in steps:
        texts = ["".join(segment.text for segment in line).strip() for line in render_step_list(session, step, 21)]
        assert f"▸  {step.title}" in texts
        hidden_count = sum(int(text.split()[1]) for text in texts if text[0] in "↑↓")
        assert hidden_count == len({other.title for other in steps} - {step.title, *texts}) > 0


def test_key_without_effect_says_why(engine, write_table, tmp_path, monkeypatch):
    monkeypatch.setenv("TENFOLD_HOME", str(tmp_path / "home"))
    path = str(write_table(tables.make_mixed_table(class_count=4)))
    app = TenfoldApp(engine.client, path, ParsedArguments(LOGISTIC_OPTIONS, {}), get_step("metrics"))
    expected_text_by_keys = {
        "a": "Nothing to adopt",
        "x": "Nothing to cancel",
        "T": "Only a numeric target",
        "Z": "The Z key has no function",
        "right": "on another page. Tab goes there",
        "up": "That changed a panel on another page: Confusion matrix",
        "tab n": "· by row",
        "colon f i n a l enter w": "the step has not run yet",
        "left": "the step has not run yet",
    }

    async def check_messages():
        async with app.run_test(size=(80, 24)) as pilot:
            await press_keys(pilot)
            assert "normalize" not in get_screen_text(app)
            for keys, expected_text in expected_text_by_keys.items():
                await press_keys(pilot, keys)
                assert expected_text in get_screen_text(app), keys

    asyncio.run(check_messages())


def test_improve_prompts_for_budget_and_remembers_it(run_app):
    app, _ = run_app("i paste:0.5 enter", step="data", **LOGISTIC_OPTIONS)
    assert app.session.runs["improve"].request.params["budget"] == 0.5
    assert "0.5" in run_app("i", step="data")[1]


def test_workbook_prompts_for_sheet_then_target(run_app, tmp_path):
    with pd.ExcelWriter(path := tmp_path / "book.xlsx") as writer:
        tables.make_blobs(30).to_excel(writer, sheet_name="north", index=False)
        tables.make_mixed_table(40).to_excel(writer, sheet_name="south", index=False)
    assert "Which table should be opened?" in run_app(source=str(path))[1]
    assert "40 rows · label = yes" in run_app("down enter enter", source=str(path))[1]
    app, _ = run_app(f"w {format_key_sequence('sheet')} enter up enter", source=str(path))
    assert (app.session.study.sheet, app.session.study.target, app.session.summary.row_count) == ("north", None, 30)


def test_read_error_preselects_suggested_option(run_app, write_table):
    path = str(write_table("name,age\nann,3\nbob,4,5\ncy,6\ndi,7\n", "long.csv"))
    assert "more cells on line 3" in run_app(source=path)[1]
    assert "long.csv · 3 rows" in run_app("w enter end enter escape", source=path)[1]


def test_adopted_threshold_applies_to_other_steps_persists_and_can_be_undone(run_app):
    run_app("H H a", step="roc", **LOGISTIC_OPTIONS)
    app, text = run_app(step="metrics")
    assert "logistic · threshold 0.3" in text
    assert app.session.runs["metrics"].response.recipe.threshold == 0.3
    app, _ = run_app("u")
    assert app.session.recipe.describe() == "logistic"


@pytest.mark.parametrize("adoption_keys", ["f", "n n n n a"])
def test_cost_threshold_is_recomputed_when_model_changes(run_app, adoption_keys):
    keys = f"dollar_sign 5 enter enter {adoption_keys} m {format_key_sequence('bay')} enter"
    app, text = run_app(keys, step="roc", **LOGISTIC_OPTIONS)
    response = app.session.runs["roc"].response
    assert response.recipe.model == "bayes"
    assert response.recipe.threshold == response.result.candidate_thresholds[-1].threshold < 0.5
    assert "threshold" in text.splitlines()[0]


def test_dismissed_finding_is_hidden_on_every_step_persists_and_can_be_restored(run_app, write_table):
    tickets = [*map(str, range(40)), *["PC 17"] * 10] * 6
    source = str(write_table(tables.make_mixed_table().assign(ticket=tickets), "tickets.csv"))
    assert "mostly numbers" in run_app(step="data", source=source, **LOGISTIC_OPTIONS)[1]
    run_app(f"exclamation_mark {format_key_sequence('mostly')} delete", source=source)
    assert "mostly numbers" not in run_app(step="metrics", source=source)[1]
    assert "Dismissed: ticket is mostly numbers" in run_app("exclamation_mark", source=source)[1]
    assert "mostly numbers" in run_app("exclamation_mark end delete", source=source)[1]
    assert "mostly numbers" not in run_app("u", source=source)[1]


def test_model_change_marks_other_steps_stale(run_app):
    app, _ = run_app(
        f"colon {format_key_sequence('met')} enter m {format_key_sequence('bay')} enter", step="roc", **LOGISTIC_OPTIONS
    )
    assert (app.session.get_status("metrics"), app.session.get_status("roc")) == ("done", "stale")
    assert app.session.recipe.model == "bayes"


def test_adopting_the_top_fraction_selects_its_rows_and_keeps_the_slider(run_app):
    app, text = run_app("L right a", step="lift", **LOGISTIC_OPTIONS)
    result = app.session.runs["lift"].response.result
    assert result.predicted_positive_count == result.find_selection(0.21).row_count
    assert "Top 21%" in text


def test_subgroup_chooser_adds_a_column_and_enter_opens_its_rows(run_app, write_table):
    path = write_table(tables.make_mixed_table(120, numeric_count=9, categorical_count=0))
    app, text = run_app("c x 8 enter down enter", step="subgroups", source=str(path), **LOGISTIC_OPTIONS)
    assert app.session.state.params["subgroups"]["by"] == [f"x{index}" for index in range(9)]
    assert app.session.runs["subgroups"].response.result.list_subgroups("x8")[1].title in text


def test_setting_a_parameter_pins_the_default_model(run_app):
    app, _ = run_app(
        f"o {format_key_sequence('param')} enter paste:n_estimators=2 enter", step="roc", target="label", folds=2
    )
    assert (app.session.state.recipe.model, app.session.state.recipe.params) == ("forest", {"n_estimators": 2})


def test_options_are_validated_and_applied(run_app):
    _, error_text = run_app(f"o {format_key_sequence('fol')} enter 1 enter", **LOGISTIC_OPTIONS)
    assert "[o › folds] cannot be '1'" in error_text
    app, _ = run_app(f"o {format_key_sequence('fol')} enter 3 enter", step="roc", **LOGISTIC_OPTIONS)
    stats = app.session.runs["roc"].response.stats
    assert stats.fit_count + stats.cached_fit_count == 3


def test_kmeans_findings_follow_the_slider_and_their_fix_resets_it(run_app, write_table):
    path = str(write_table(tables.make_blobs(60, cluster_count=3), "blobs.csv"))
    assert "split into 4 segments" in run_app("right", step="kmeans", source=path)[1]
    assert "The recommended split has 3 segments" in run_app("right f", step="kmeans", source=path)[1]


def test_explore_hyperparameter_leaves_the_classifier_unchanged(run_app):
    keys = f"o {format_key_sequence('param')} enter {format_key_sequence('review')} equals_sign 1 enter"
    app, _ = run_app(keys, step="anomaly", param={"C": 2}, **LOGISTIC_OPTIONS)
    assert app.session.runs["anomaly"].response.result.review_threshold == 1
    assert app.session.recipe == Recipe("logistic", {"C": 2})


def test_data_screen_changes_column_role_and_type(run_app):
    app, _ = run_app(
        f"s {format_key_sequence('ign')} enter down c {format_key_sequence('cat')} enter",
        step="data",
        **LOGISTIC_OPTIONS,
    )
    assert (app.session.study.ignored_columns, app.session.study.column_types) == (["x0"], {"x1": "category"})


def test_copied_command_includes_view_overrides(run_app, tmp_path):
    app, _ = run_app("H y", step="roc", **LOGISTIC_OPTIONS)
    assert app.clipboard == f"tenfold run roc {tmp_path}/table.csv --target label --model logistic --threshold 0.4"


def test_export_writes_file_and_confirms_before_overwriting(run_app, tmp_path):
    run_app(
        f"H a e {format_key_sequence('rec')} enter enter e {format_key_sequence('js')} enter enter",
        step="roc",
        **LOGISTIC_OPTIONS,
    )
    assert load_recipe("table-recipe.toml").threshold == 0.4
    assert json.loads((tmp_path / "table-roc.json").read_text())["step"] == "roc"
    _, prompt_text = run_app(f"H a e {format_key_sequence('rec')} enter enter")
    assert "Overwrite it?" in prompt_text
    assert load_recipe("table-recipe.toml").threshold == 0.4


def test_confusion_matrix_cell_opens_its_rows(run_app):
    _, text = run_app("up enter", step="metrics", **LOGISTIC_OPTIONS)
    assert "Actual no, predicted yes" in text
    assert "prediction" in text


def test_row_browser_exports_the_sorted_and_filtered_rows(run_app, write_table, tmp_path):
    source = str(write_table(tables.make_mixed_table(40), "short.csv"))
    output_path = tmp_path / "rows.csv"
    keys = f"enter right s s f paste:x0>0 enter slash paste:YES enter e paste:{output_path} enter"

    def wait_for_export():
        deadline = time.monotonic() + 30
        while not output_path.exists() and time.monotonic() < deadline:
            time.sleep(0.01)

    _, text = run_app([keys, wait_for_export], step="data", source=source, target="label")
    expected = pd.read_csv(source).query("x0 > 0 and label == 'yes'").sort_values("x0", ascending=False)
    assert "sort: x0, descending · search: YES · filter: x0>0" in text
    assert f"{len(expected)} of 40 rows" in text
    assert pd.read_csv(output_path)["x0"].tolist() == expected["x0"].tolist()


def test_relations_ignores_the_selected_column(run_app):
    app, text = run_app("down d", step="relations", target="label")
    (name,) = app.session.study.ignored_columns
    assert f"Ignored {name}" in text
    assert name not in [column.name for column in app.session.runs["relations"].response.result.columns]


def test_row_browser_prefetches_next_page(run_app, write_table, monkeypatch):
    frames, original_render = [], RowBrowserScreen.render_content

    def record_frame(screen, width, height):
        lines = original_render(screen, width, height)
        frames.append("".join(segment.text for line in lines for segment in line))
        return lines

    monkeypatch.setattr(RowBrowserScreen, "render_content", record_frame)
    source = str(write_table(tables.make_mixed_table(400), "long.csv"))
    _, text = run_app(["enter", frames.clear, "pagedown " * 30], step="data", source=source, target="label")
    assert "row 301 of 400" in text
    assert not any("Fetching" in frame for frame in frames)


def test_file_browser_opens_sample(run_app):
    app, text = run_app("down down down down down down down enter", source=None)
    assert app.session.study.source == "sample:customers"
    assert "1,200 rows" in text


def test_invalid_target_shows_error_and_can_be_corrected(run_app):
    assert "Did you mean" in run_app(target="lable", model="logistic")[1]
    assert run_app("t enter")[0].session.study.target == "label"


def test_numeric_target_shows_only_regression_steps_and_models(run_app):
    _, text = run_app(step="roc", size=(140, 40), target="x0", model="linear")
    assert "› Residuals" in text
    assert "x0 · regression" in text
    assert "ROC" not in text
    assert "Imbalance" not in text
    _, model_text = run_app("m", target="x0")
    assert "linear" in model_text
    assert "bayes" not in model_text


def test_switching_task_leaves_roc_and_resets_recipe_until_undone(run_app, write_table):
    table = tables.make_mixed_table()
    source = str(write_table(table.assign(label=(table["label"] == "yes") * 5), "ratings.csv"))
    app, text = run_app("T", step="roc", source=source, metric="f1", **LOGISTIC_OPTIONS)
    assert (app.session.study.task, app.session.study.metric, app.session.state.recipe) == (
        "regression",
        None,
        Recipe(),
    )
    assert app.session.runs.keys() == {"roc", "residuals"}
    assert "› Residuals" in text
    app, text = run_app("u", source=source)
    assert (app.session.study.task, app.session.study.metric, app.session.recipe.model) == (None, "f1", "logistic")
    assert "› ROC" in text
    app, _ = run_app("t tab enter", step="data", source=source)
    assert (app.session.study.target, app.session.study.task) == ("label", "regression")


def test_keys_do_not_crash_error_screen(run_app):
    app, text = run_app("left down a f x n enter e y escape o escape tab z z ] [ r t p", source="absent.csv")
    assert app.unhandled_exception is None
    assert "There is no file absent.csv" in text


def test_modified_file_shows_warning_and_is_reloaded_on_reopen(run_app, write_table):
    _, text = run_app([lambda: write_table(tables.make_mixed_table(70)), "]"], step="data", **LOGISTIC_OPTIONS)
    assert "The file has changed on disk" in text
    assert "70 rows" not in text
    assert "70 rows" in run_app(step="data")[1]


def test_navigation_preserves_history_saved_by_another_instance(run_app, tmp_path):
    source = str(tmp_path / "table.csv")
    other_history = [history.SessionState("adopted", Study(source, "label"), Recipe("bayes"))]
    run_app([lambda: history.save_session("roc", other_history), "]"], step="data", **LOGISTIC_OPTIONS)
    assert history.load_session(source).history == other_history


def test_history_save_failure_shows_warning(run_app, tmp_path):
    (tmp_path / "home").touch()
    app, text = run_app("H a", step="roc", **LOGISTIC_OPTIONS)
    assert app.session.recipe.threshold == 0.4
    assert "could not be saved" in text


@pytest.mark.parametrize("keys", ["enter enter", "t", f"o {format_key_sequence('posi')} enter", "O"])
def test_dialogs_escape_control_characters_and_markup(run_app, write_table, keys):
    name = "[/]\x1b[2J漢"
    table = tables.make_mixed_table(30).rename(columns={"x0": name}).replace({"yes": name})
    _, text = run_app(keys, "data", str(write_table(table, "\x1b[2J漢.csv")), target="label", positive=name)
    assert "␛[2J漢" in text
    assert "\x1b" not in text


def test_small_terminal_shows_minimum_size(run_app):
    assert "needs 50×14" in " ".join(run_app(size=(40, 10), **LOGISTIC_OPTIONS)[1].split())


def test_expression_editor_previews_applies_and_removes(run_app):
    # Enter does not accept an invalid expression, and a column that reads the target is added as ignored.
    app, text = run_app(
        "D enter paste:sum=x0+x1 enter D enter paste:leak=label enter D down enter paste:sum>10 enter "
        "D down down delete D enter paste:bad=x9 enter",
        step="data",
        target="label",
    )
    study = app.session.study
    assert (study.derivations, study.row_filter) == (["sum=x0+x1", "leak=label"], "sum>10")
    assert study.ignored_columns == ["leak"]
    assert "Add a column" in text and "'x9'" in text
    assert history.load_session(study.source).history[-1].study == study
    app, _ = run_app("u D down down delete", step="data")
    assert (app.session.study.derivations, app.session.study.row_filter) == (["leak=label"], None)


def test_history_keeps_a_note_and_restores_a_run(run_app, isolated_home, monkeypatch):
    monkeypatch.setenv("TENFOLD_HOME", str(isolated_home))  # That of the engine, which records the runs.
    run_app(step="metrics", ignore=["x0"], **LOGISTIC_OPTIONS)
    app, text = run_app("V up n o l d enter enter", step="metrics", size=(80, 24), ignore=[], **LOGISTIC_OPTIONS)
    assert re.search(r"\+ x0 .* better +\+0\.\d+ better", text)
    assert (app.session.study.ignored_columns, app.session.state.label) == (["x0"], "restored run 1")
    assert [run.note for run in run_history.load_history(app.session.study.source).runs] == ["old", ""]


def test_report_steps_are_remembered(run_app):
    options = {"step": "metrics", "size": (80, 24), "target": "label", "scores": "x0"}
    assert re.search(r"\[x\] +Data.*\[x\] +Metrics", run_app("R space enter escape R d", **options)[1], re.DOTALL)
    assert re.search(r"\[ \] +Data.*\[x\] +Metrics", run_app("R", **options)[1], re.DOTALL)
