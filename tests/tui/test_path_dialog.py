"""Tab completion of paths."""

import pytest

from tui.widgets.path_dialog import complete_path


@pytest.fixture
def directory(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "new data").mkdir()
    for name in ("new data/june 1.csv", "new data/june 2.csv", "new data/.hidden", "[a]*.csv"):
        (tmp_path / name).touch()
    return tmp_path


@pytest.mark.parametrize(
    ("text", "expected_text", "expected_note"),
    [
        ("ne", "new data/", ""),
        ("~", "~/", ""),
        ("~/new data/", "~/new data/june ", "june 1.csv and june 2.csv"),
        ("new data/june 2", "new data/june 2.csv", ""),
        ("new data/.", "new data/.hidden", ""),
        ("[a", "[a]*.csv", ""),
        ("x", "x", "No name starts with 'x'."),
        ("absent/x", "absent/x", "Cannot list the directory absent/"),
        ("~no such user/x", "~no such user/x", "Cannot list the directory ~no such user/"),
    ],
)
def test_path_is_extended_to_the_common_prefix(directory, text, expected_text, expected_note):
    completion = complete_path(text, directory, timeout=60)
    assert (completion.text, completion.note) == (expected_text, expected_note)


def test_scan_that_times_out_leaves_the_text_unchanged(directory):
    completion = complete_path("ne", directory, timeout=0)
    assert completion.text == "ne"
    assert "too many entries" in completion.note
