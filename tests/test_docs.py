"""Checks that the documented commands run and that links resolve."""

import asyncio
import re
import shlex
import shutil
from contextlib import nullcontext
from itertools import pairwise
from pathlib import Path

import pandas as pd
import pytest

from engine.client import EngineClient
from engine.schema.sample_datasets import SAMPLE_PREFIX, SAMPLES
from engine.schema.step_registry import STEPS
from tests.snapshots.scenes import press_keys
from tui.app import TenfoldApp
from tui.cli.commands import tenfold
from tui.config import DEFAULT_KEYS, load_config

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
HEAD_ROW_COUNT = 200
MIN_ROWS_PER_CLASS = 25


def extract_commands(page):
    lines = re.findall(r"^(?:    |\$ )?(tenfold .*)", page.read_text(), re.MULTILINE)
    # test_cluster.py covers --cluster.
    return [shlex.split(line, comments=True)[1:] for line in lines if "--cluster" not in line]


def write_truncated_sample(sample):
    """Write the first rows of `sample`, with enough rows of each class, and return CLI arguments for short runs."""
    table = pd.read_csv(sample.path, dtype=str, keep_default_na=False)
    per_class_indices = table.groupby(sample.target).head(MIN_ROWS_PER_CLASS).index if sample.target else []
    table.loc[table.index[:HEAD_ROW_COUNT].union(per_class_indices)].to_csv(f"{sample.name}.csv", index=False)
    target_flags = ["--target", sample.target, "--folds", "2"] if sample.target else []
    return [f"{sample.name}.csv", *target_flags]


def expand_samples(arguments, samples):
    """Replace each sample in `arguments` by its truncated file, and its study flags if the command takes them."""
    part_count = 1 if arguments[0] in ("history", "predict") else None
    return [part for argument in arguments for part in samples.get(argument, [argument])[:part_count]]


def run_app(*arguments):
    async def drive_app():
        async with app.run_test() as pilot:
            await press_keys(pilot)
            assert not app.session or not any(run.failure for run in app.session.runs.values())

    app = TenfoldApp(*arguments)
    asyncio.run(drive_app())


def test_documented_commands_run_in_order(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TENFOLD_HOME", str(tmp_path / "home"))
    monkeypatch.setattr("tui.cli.launch.run_app", run_app)
    for stream in ("stdin", "stderr"):
        monkeypatch.setattr(f"sys.{stream}.isatty", lambda: True)
    samples = {SAMPLE_PREFIX + sample.name: write_truncated_sample(sample) for sample in SAMPLES}
    for name in ("table.csv", "new.csv"):
        shutil.copy("churn.csv", name)
    with EngineClient(jobs=2) as client:
        for client_factory in ("tui.cli.flags.ParsedArguments.create_client", "tui.cli.predict.EngineClient"):
            monkeypatch.setattr(client_factory, lambda *_, **__: nullcontext(client))
        initial_files = set(tmp_path.glob("*.*"))
        for page in PAGES:
            for arguments in extract_commands(page):
                assert not tenfold.main(expand_samples(arguments, samples), "tenfold", standalone_mode=False), arguments
                assert all(Path(path).stat().st_size for flag, path in pairwise(arguments) if flag in ("-o", "--rows"))
            for output_path in set(tmp_path.glob("*.*")) - initial_files:
                output_path.unlink()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target_path = page.parent / path if path else page
        assert target_path.exists(), path
        assert not anchor or anchor in extract_anchors(target_path), f"{path}#{anchor}"


def extract_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_steps_are_documented_in_navigation_order():
    documented_names = re.findall(r"^### ([a-z-]+)$", (ROOT / "docs/steps.md").read_text(), re.MULTILINE)
    assert documented_names == [step.name for step in STEPS]


def test_every_step_has_screenshot():
    assert {step.name for step in STEPS} <= {path.stem for path in ROOT.glob("screenshots/*.png")}


def test_documented_config_loads_and_lists_all_actions(tmp_path, monkeypatch):
    text = (ROOT / "docs/terminal.md").read_text()
    monkeypatch.setenv("TENFOLD_HOME", str(tmp_path))
    (tmp_path / "config.toml").write_text(re.search(r"```toml\n(.*?)```", text, re.DOTALL)[1])
    assert load_config().keys
    assert all(f"`{action}`" in text for action in DEFAULT_KEYS)
