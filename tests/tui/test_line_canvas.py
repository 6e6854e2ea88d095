"""Repaint throttling in `LineCanvas`."""

import asyncio

import pytest
from textual.app import App

from tui.render.lines import make_segment
from tui.widgets import line_canvas
from tui.widgets.line_canvas import LineCanvas


@pytest.mark.parametrize(("line_count", "expected_updates"), [(1, [1, 2, 3]), (24, [1, 3])])
def test_updates_are_immediate_after_small_repaint_and_coalesced_after_large_repaint(
    line_count, expected_updates, monkeypatch
):
    monkeypatch.setattr(line_canvas, "_BURST_SECONDS", 0.2)
    monkeypatch.setattr(line_canvas, "_MAX_BYTES_PER_SECOND", 100_000)
    updates, rendered_updates = [0], []

    def render_content(width, height):
        rendered_updates.append(updates[-1])
        return [[make_segment(str(updates[-1]), column % 2) for column in range(width)]] * line_count

    async def run_app():
        async with App().run_test(size=(80, 24)) as pilot:
            await pilot.app.mount(widget := LineCanvas(render_content))
            await pilot.pause()
            for update in (1, 2, 3):
                updates.append(update)
                widget.repaint_throttled()
            async with asyncio.timeout(30):
                while not widget.render_line(0).text.startswith("3"):
                    await pilot.pause(0.02)

    asyncio.run(run_app())
    assert [update for update in rendered_updates if update] == expected_updates
