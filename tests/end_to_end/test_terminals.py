"""Limited terminals, the config file and shell completion."""

import re

import pytest
from click.shell_completion import ShellComplete

from engine.schema.exceptions import UsageError
from tests.support.engine import run_cli
from tests.support.terminal import Terminal
from tui.cli.commands import tenfold
from tui.config import load_config

LEARNING_ARGUMENTS = ("sample:wine", "--model", "bayes", "--step", "learning")
EXTENDED_COLOR_PATTERN = rb"[34]8;[25];"


@pytest.fixture
def write_config(tmp_path, monkeypatch):
    def write_file(text):
        monkeypatch.setenv("TENFOLD_HOME", str(tmp_path))
        (tmp_path / "config.toml").write_text(text)

    return write_file


def capture_output(*flags, **env):
    with Terminal(*LEARNING_ARGUMENTS, *flags, env={"COLORTERM": "", "LC_ALL": "", "LC_CTYPE": ""} | env) as terminal:
        terminal.wait_for(lambda text: "validation" in text and "more rows" in text)
        return bytes(terminal.received)


def test_16_color_terminal_in_c_locale_gets_ansi_colors_and_ascii():
    received = capture_output(TERM="xterm", LANG="C")
    assert received.isascii()
    assert re.search(rb"[\[;]36[;m]", received)
    assert not re.search(EXTENDED_COLOR_PATTERN, received)


def test_utf8_lc_ctype_overrides_c_lang():
    assert not capture_output(LANG="C", LC_CTYPE="C.UTF-8").isascii()


def test_no_color_disables_colors_and_uses_distinct_markers():
    received = capture_output(NO_COLOR="1")
    assert not re.search(EXTENDED_COLOR_PATTERN + rb"|\x1b\[(\d+;)*([34][0-7]|9[0-7])(;\d+)*m", received)
    assert "▲".encode() in received and "●".encode() in received


def test_config_file_sets_theme_and_key_bindings(write_config):
    write_config('\ufefftheme = "light"\n[keys]\nquit = "Q"\npalette = ";"\n')
    with Terminal(env={"COLORTERM": "truecolor"}) as terminal:
        terminal.wait_for("Q quit")
        assert b"48;2;252;252;252" in terminal.received
        terminal.press("tab", "enter")
        terminal.wait_for("; go to")
        terminal.press(";Q")
        terminal.wait_for("› Q")
        terminal.press("escape")
        terminal.wait_for(lambda text: "› Q" not in text)
        terminal.press("Q")
        assert terminal.wait_for_exit() == 0


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('theme = "pink"', "'pink'. Choose from: auto"),
        ("colour = 1", "colour"),
        ("theme = ", "config.toml"),
        ('[keys]\nadpot = "A"', "Did you mean 'adopt'"),
        ('[keys]\nquit = "x"', "both cancel and quit"),
        ('[keys]\nquit = "ctrl+q"', "one character"),
    ],
)
def test_invalid_config_file_raises_usage_error(write_config, text, cause):
    write_config(text)
    with pytest.raises(UsageError, match=cause):
        load_config()


def test_ascii_flag_restricts_stdout_to_ascii(run_command):
    stdout = run_command("run", "learning", *LEARNING_ARGUMENTS[:3], "--ascii").out
    assert "validation" in stdout
    assert stdout.isascii()


@pytest.mark.parametrize(
    ("before", "typed", "offered"),
    [
        ("", "r", ["report", "run", "rows.csv"]),
        ("", "sample:ch", ["sample:churn"]),
        ("", "other/", ["file"]),
        ("", "--targ", ["--target"]),
        ("rows.csv", "--pos", ["--positive"]),
        ("rows.csv --step", "ch", ["choose-k"]),
        ("run", "im", ["importance", "imbalance"]),
        ("run tune rows.csv", "--gr", ["--grid", "--group"]),
        ("train rows.csv --model", "bo", ["boosting"]),
        ("train rows.csv --metric", "au", ["auc"]),
        ("train rows.csv -o", "", ["file"]),
        ("predict", "", ["file"]),
    ],
)
def test_shell_completion_candidates(before, typed, offered, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rows.csv").touch()
    items = ShellComplete(tenfold, {}, "tenfold", "").get_completions(before.split(), typed)
    assert [item.value if item.type == "plain" else item.type for item in items] == offered


def test_completion_command_prints_script():
    assert "complete -o nosort -F _tenfold_completion tenfold" in run_cli("completion", "bash").stdout


def test_buffered_keys_and_paste_are_applied_in_order(tmp_path):
    with Terminal("sample:wine", "--model", "bayes", "--step", "cv", env={"TENFOLD_HOME": str(tmp_path)}) as terminal:
        terminal.wait_for("q quit")
        terminal.press("ofolds", "enter", "9", "ctrl+u", "\x1b[200~2\x1b[201~", "left", "1", "enter")
        terminal.wait_for("Folds 12")


@pytest.mark.parametrize("arguments", [["sample:houses"], ["run", "cv", "table.csv", "--task", "regression"]])
@pytest.mark.parametrize(
    ("flag", "incomplete", "included", "excluded"),
    [
        (["--model"], "", "linear", "logistic"),
        (["--metric"], "", "rmse", "auc"),
        ([], "--", "--log-target", "--positive"),
    ],
)
def test_shell_completion_follows_task(arguments, flag, incomplete, included, excluded):
    items = ShellComplete(tenfold, {}, "tenfold", "").get_completions([*arguments, *flag], incomplete)
    assert {included, excluded} & {item.value for item in items} == {included}
