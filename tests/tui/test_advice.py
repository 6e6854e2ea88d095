"""Messages in the app name keys instead of flags."""

import ast
from pathlib import Path

from engine.schema.step_registry import STEPS, get_step
from tui.advice import FLAG_PATTERN, replace_flags

ROOT = Path(__file__).parents[2]
# No key can set these: they apply when the process starts, or to a command's output file.
LAUNCH_FLAGS = {"jobs", "cluster", "no-cache", "force"}
COMMAND_LINE_PATHS = ("tui/cli/", "tui/main.py", "tui/report/", "engine/steps/train.py")


def iter_string_literals(path):
    tree = ast.parse(path.read_text())
    docstrings = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in docstrings:
            yield node.value


def test_every_flag_in_a_message_has_a_key():
    """A message in a step's own module must be settable in that step, and any other in at least one step."""
    step_names = [step.name for step in (*STEPS, get_step("improve"))]
    checked_count, unreplaced_flags = 0, []
    for path in (*ROOT.glob("engine/**/*.py"), *ROOT.glob("tui/**/*.py")):
        if str(path.relative_to(ROOT)).startswith(COMMAND_LINE_PATHS) or "--" not in path.read_text():
            continue
        own_step = path.stem.replace("_", "-")
        candidates = [own_step] if path.parent.name == "steps" and own_step in step_names else step_names
        for text in iter_string_literals(path):
            for flag in set(FLAG_PATTERN.findall(text)) - LAUNCH_FLAGS:
                checked_count += 1
                if all("--" in replace_flags(f"--{flag}", name, {}) for name in candidates):
                    unreplaced_flags.append((path.name, flag))
    assert checked_count > 100
    assert unreplaced_flags == []


def test_flags_become_the_users_keys_and_other_text_is_kept():
    text = "Use --folds 3 (--script), not '--time', a--seed or --nonsense."
    expected = "Use [; › folds] 3 ([e › script]), not '--time', a--seed or --nonsense."
    assert replace_flags(text, "final", {"o": ";"}) == expected
