"""Help defines the terms that each recorded screen shows."""

import gzip
import re

import msgspec
import pytest

from engine.models.registry import FAMILIES
from engine.schema.metrics import METRICS
from engine.schema.protocol import ResponseMessage
from engine.schema.sample_datasets import resolve_source_path
from engine.schema.step_registry import STEPS, get_step
from tests.snapshots.replay import REPLY_DIRECTORY
from tests.snapshots.scenes import get_screen_text, press_keys
from tui.guide.glossary import define_shown_terms, load_glossary
from tui.views.blocks import Table
from tui.views.view_text import iter_view_text

ACRONYM_PATTERN = re.compile(r"\b[A-Z][A-Z0-9]{1,5}\b")
ABBREVIATED_HEADER_PATTERN = re.compile(r"[\w-]+\.(?!\w)")
UPPERCASE_WORDS = {"IF", "THEN", "AND", "ROW", "UTF"}


def load_recorded_views(step):
    """Return the (table name, view with all findings) of each recorded response of `step`."""
    views = []
    for path in REPLY_DIRECTORY.glob(f"{step}-????????.json.gz"):
        if body := msgspec.json.decode(gzip.decompress(path.read_bytes())).get("response"):
            response = ResponseMessage(1, msgspec.msgpack.encode(body), is_final=True).decode_response(step)
            view_module = get_step(step).import_module("tui.views.steps")
            view = view_module.build_view(response, view_module.State())
            views.append((response.study.name, view.replace(findings=[*view.findings, *response.findings])))
    assert views, f"No response of {step} is recorded. Run: make snapshots"
    return views


@pytest.mark.parametrize("step", [step.name for step in STEPS])
def test_metrics_and_abbreviations_on_screen_are_defined(step):
    for source, view in load_recorded_views(step):
        text = "\n".join(iter_view_text(view))
        tables = [block for panel in view.panels.values() for block in panel.blocks if isinstance(block, Table)]
        table_acronyms = set(ACRONYM_PATTERN.findall(resolve_source_path(source).read_text()))
        shown_names = {
            *(set(ACRONYM_PATTERN.findall(text)) - table_acronyms - UPPERCASE_WORDS),
            *ABBREVIATED_HEADER_PATTERN.findall(" ".join(name for table in tables for name in table.header)),
            *(metric.title for metric in METRICS.values() if re.search(rf"\b{metric.title}\b", text)),
        }
        labels_text = ", ".join(define_shown_terms([text], step))
        assert {name for name in shown_names if not re.search(rf"\b{re.escape(name)}(?!\w)", labels_text)} == set()


@pytest.mark.parametrize("step", [step.name for step in STEPS])
def test_terms_refer_to_panels_that_exist(step):
    panel_names = {name for _, view in load_recorded_views(step) for name in view.panels}
    assert {term.panel for term in load_glossary() if term.step == step} <= {None, *panel_names}


def test_terms_refer_to_steps_that_exist():
    step_names = {name for term in load_glossary() for name in (term.step, *term.spelling_steps) if name}
    assert {get_step(name).name for name in step_names} == step_names


def test_every_metric_and_model_is_defined():
    assert [
        name
        for name in (*(metric.title for metric in METRICS.values()), *FAMILIES)
        if not define_shown_terms([name], None)
    ] == []


def test_terms_match_whole_words_on_their_own_screens():
    assert list(define_shown_terms(["An item of the system has 3 FPs"], None)) == ["false positive, FP"]
    assert list(define_shown_terms(["gain"], "tree")) == ["impurity decrease, gain"]
    assert list(define_shown_terms(["gain"], "tune")) == []


def test_help_defines_only_the_terms_on_its_screen(drive_app):
    async def interact(app, pilot):
        await press_keys(pilot, "question_mark")
        assert "Matthews correlation" in get_screen_text(app)
        assert "silhouette" not in get_screen_text(app)

    drive_app(interact, "sample:cancer", get_step("metrics"), size=(100, 150), model="logistic")
