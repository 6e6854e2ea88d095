import json

import pytest

from engine.schema.exceptions import UsageError
from engine.schema.findings import SuggestedFix
from engine.schema.recipe import Recipe
from engine.schema.study import Study
from engine.system.directories import get_app_directory
from tui import history

SOURCE = "sample:wine"
STATE = {"label": "opened", "study": {"source": SOURCE}}
SESSION = {"format": 1, "source": SOURCE, "step": "data", "history": [STATE]}


def write_session_file(content):
    history.save_session("data", [history.SessionState("opened", Study(SOURCE))])
    (path := next(get_app_directory("state").glob("choices-*.json"))).write_text(content)
    return path


@pytest.mark.parametrize(
    "content",
    [
        "",
        json.dumps(SESSION)[:-9],
        "{}",
        json.dumps(SESSION | {"history": []}),
        json.dumps(SESSION | {"history": [STATE | {"params": {"nonexistent": {}}}]}),
        json.dumps(SESSION | {"history": [STATE | {"params": {"cv": {"repeats": "many"}}}]}),
    ],
    ids=["empty", "truncated", "no-format", "no-history", "unknown-step", "invalid-parameter"],
)
def test_damaged_session_file_is_set_aside_with_a_message(content):
    path, messages = write_session_file(content), []
    assert history.list_recent_sessions(5) == []
    assert history.load_session(SOURCE, messages.append) is None
    assert path.with_suffix(".damaged").read_text() == content
    assert history.load_session(SOURCE, messages.append) is None
    assert [str(path.with_suffix(".damaged")) in message for message in messages] == [True]


def test_change_of_features_resets_the_threshold():
    state = history.SessionState("opened", Study(SOURCE), Recipe("logistic", threshold=0.6))
    assert state.apply_fix(state.build_ignore_fix("proline"), "data").recipe.threshold is None
    assert state.apply_fix(SuggestedFix("3 folds", study={"folds": 3}), "cv").recipe.threshold == 0.6


def test_recipe_survives_the_first_target_but_not_a_change_of_target():
    state = history.SessionState("opened", Study(SOURCE), Recipe("logistic"))
    state = state.apply_fix(SuggestedFix("target", study={"target": "cultivar"}), "data")
    assert state.recipe == Recipe("logistic")
    assert state.apply_fix(SuggestedFix("target", study={"target": "proline"}), "data").recipe == Recipe()


def test_session_file_of_newer_version_is_kept():
    write_session_file(json.dumps(SESSION))
    assert history.load_session(SOURCE).step == "data"
    path = write_session_file(json.dumps(SESSION | {"format": 2}))
    with pytest.raises(UsageError, match="newer"):
        history.load_session(SOURCE)
    assert path.exists()
