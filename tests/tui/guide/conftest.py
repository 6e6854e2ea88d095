import asyncio

import pytest

from tui.app import TenfoldApp
from tui.cli.flags import ParsedArguments


@pytest.fixture
def drive_app(engine, tmp_path, monkeypatch):
    """Return a function that runs the coroutine function `interact(app, pilot)` on an app with its own state."""
    engine.client.start()
    monkeypatch.setenv("TENFOLD_HOME", str(tmp_path / "home"))

    def run_interaction(interact, source=None, initial_screen=None, size=(80, 24), **options):
        async def run_app():
            async with app.run_test(size=size) as pilot:
                await interact(app, pilot)

        app = TenfoldApp(engine.client, source, ParsedArguments(options, {}), initial_screen)
        asyncio.run(run_app())

    return run_interaction
