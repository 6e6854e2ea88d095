"""Scenarios for snapshots and screenshots: a table, options, and the screen's main interaction."""

import asyncio
from dataclasses import dataclass, field

from textual.events import Paste

from engine.schema.step_registry import get_step
from tui.app import TenfoldApp
from tui.cli.flags import ParsedArguments

TERMINAL_SIZES = {"80x24": (80, 24), "140x40": (140, 40)}


@dataclass(frozen=True)
class Scenario:
    source: str | None
    keys: str  # The main interaction.
    options: dict = field(default_factory=dict)
    setup_keys: str = ""  # Keys to press before the screen has content.
    reads_repository_files: bool = False  # A shared scenario otherwise runs in a temporary directory.

    def create_app(self, client, step):
        return TenfoldApp(client, self.source, ParsedArguments(self.options, {}), get_step(step))


STEP_SCENARIOS = {
    "data": Scenario("sample:credit", "down down"),
    "relations": Scenario("sample:churn", "down right"),
    "metrics": Scenario("sample:churn", "down n"),
    "cv": Scenario("sample:churn", "n"),
    "roc": Scenario("sample:churn", "H H"),
    "lift": Scenario("sample:churn", "L right"),
    "residuals": Scenario("sample:houses", "tab tab", {"model": "linear"}),
    "learning": Scenario("sample:churn", "v l o g enter"),
    "errors": Scenario("sample:spam", "down"),
    "subgroups": Scenario("sample:churn", "right down"),
    "tune": Scenario("sample:churn", "down down tab tab", {"model": "knn"}),
    "importance": Scenario("sample:churn", "down enter"),
    "explain": Scenario("sample:churn", "down right right"),
    "select": Scenario("sample:churn", "right", {"model": "logistic"}),
    "ensemble": Scenario("sample:churn", "1 down"),
    "imbalance": Scenario("sample:fraud", "left down down down"),
    "tree": Scenario("sample:churn", "f w 7 enter"),
    "forest": Scenario("sample:credit", "down"),
    "boosting": Scenario("sample:churn", "down"),
    "compare": Scenario("sample:churn", "n down down s"),
    "kmeans": Scenario("sample:customers", "right down"),
    "gmm": Scenario("sample:customers", "left down"),
    "dbscan": Scenario("sample:shapes", "left down"),
    "meanshift": Scenario("sample:customers", "left down"),
    "choose-k": Scenario("sample:customers", "right"),
    "hierarchy": Scenario("sample:customers", "right right"),
    "anomaly": Scenario("sample:transactions", "right right right right comma down"),
    "recommend": Scenario("sample:browsing", "down down right"),
    "final": Scenario("sample:churn", "tab tab tab", {"threshold": 0.3}, setup_keys="enter"),
    "predict": Scenario("sample:churn", "down down", setup_keys="m paste:tests/models/boosting.tenfold enter"),
}

# Dialogs and screens common to all steps, opened from `metrics`.
SHARED_SCENARIOS = {
    "open": Scenario(None, "down"),
    "metrics-regression": Scenario("sample:houses", "down", {"model": "linear"}),
    "final-regression": Scenario("sample:houses", "colon f i n a l enter enter", {"model": "linear"}),
    "tree-regression": Scenario("sample:houses", "colon t r e e enter down", {"model": "linear"}),
    "predict-regression": Scenario(
        "sample:churn",
        "colon p r e d i c t enter m paste:tests/models/format-2/log-linear.tenfold enter",
        reads_repository_files=True,
    ),
    "palette": Scenario("sample:churn", "colon t r"),
    "palette-synonym": Scenario("sample:churn", "colon s e n s"),
    "help-terms": Scenario("sample:churn", "question_mark pagedown"),
    "help": Scenario("sample:churn", "question_mark"),
    "options": Scenario("sample:churn", "o"),
    "derive": Scenario("sample:churn", "D enter paste:long=tenure_months>24"),
    "filter": Scenario("sample:churn", "D down enter paste:tenure_months>3"),
    "models": Scenario("sample:churn", "m"),
    "export": Scenario("sample:churn", "e"),
    "rows": Scenario("sample:churn", "down enter"),
    "rows-query": Scenario("sample:churn", "down enter right right right s s f paste:tenure_months>24 enter"),
    "report-steps": Scenario("sample:churn", "colon f i n a l enter enter R down space"),
    "guide": Scenario("sample:churn", "G down"),
    "lesson": Scenario("sample:churn", "G tab enter"),
    "lesson-switched": Scenario("sample:churn", "G tab enter E"),
    "improve": Scenario("sample:churn", "i enter"),
    "history": Scenario("sample:churn", "m l o g enter D down enter paste:tenure_months>3 enter V"),
    "target": Scenario("sample:houses", "t up up up up tab"),
    "relations-scatter": Scenario("sample:houses", "colon r e l a t i o n s enter s enter enter", {"model": "linear"}),
    "data-regression": Scenario("sample:houses", "colon d a t a enter tab"),
    "errors-regression": Scenario("sample:houses", "colon e r r o r s enter", {"model": "linear"}),
    "usage-error": Scenario("sample:churn", "", {"target": "churnd"}),
}


async def press_keys(pilot, keys=""):
    """Press each of the space-separated `keys`, waiting until the app is idle before and after each."""
    await wait_until_idle(pilot)
    for key in keys.split():
        if key.startswith("paste:"):
            pilot.app.post_message(Paste(key.removeprefix("paste:")))
        else:
            await pilot.press(key)
        await wait_until_idle(pilot)


async def wait_until_idle(pilot):
    app = pilot.app
    await pilot.pause()
    async with asyncio.timeout(120):
        while getattr(app.screen, "is_fetching", False) or app.has_running_steps:
            await pilot.pause(0.02)


def get_screen_text(app):
    """Return the text of the topmost screen or dialog."""
    widgets = app.screen.query("LineCanvas, Input")
    return "\n".join(widget.render_line(y).text for widget in widgets for y in range(widget.size.height))
