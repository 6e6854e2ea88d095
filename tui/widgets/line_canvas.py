"""A widget whose content is a function of its size. Only changed regions are sent to the terminal."""

import time
from collections.abc import Callable
from itertools import takewhile

from textual.geometry import Region, Size
from textual.strip import Strip
from textual.widget import Widget

from tui.render.lines import Line, apply_ascii_fallback, fit_line, measure_line

_MAX_BYTES_PER_SECOND = 10_000  # Rate limit of throttled repaints, so that a slow connection does not lag.
_BYTES_PER_STYLE = 40  # Length of the escape sequences for two 24-bit colors.
_BURST_SECONDS = 1.0  # Burst allowance accumulated while idle, and the maximum throttle delay.


class LineCanvas(Widget):
    """Displays the lines returned by `render_callback(width, height)`."""

    DEFAULT_CSS = "LineCanvas { width: 1fr; height: 1fr; }"

    def __init__(self, render_callback: Callable[[int, int], list[Line]]) -> None:
        super().__init__()
        self._render_callback = render_callback
        self._rendered_size = Size(0, 0)
        self._lines: list[Line] = []
        self._throttled_until = 0.0
        self._is_repaint_pending = False

    def repaint(self) -> None:
        """Render again and refresh only the regions that changed."""
        if self._lines and self.size == self._rendered_size:
            previous_lines = self._lines
            self._update_lines()
            line_pairs = enumerate(zip(previous_lines, self._lines, strict=True))
            if changes := [_diff_line(y, before, after) for y, (before, after) in line_pairs if before != after]:
                self.refresh(*(region for region, _ in changes))
                self._extend_throttle([segment for _, line in changes for segment in line])

    def repaint_throttled(self) -> None:
        """Repaint after a delay proportional to the number of bytes that earlier repaints sent."""

        def run_pending_repaint() -> None:
            self._is_repaint_pending = False
            self.repaint()

        if self._is_repaint_pending:
            return
        if (delay := self._throttled_until - time.monotonic()) > 0:
            self._is_repaint_pending = True
            self.set_timer(delay, run_pending_repaint)
        else:
            self.repaint()

    def render_line(self, y: int) -> Strip:
        if self.size != self._rendered_size:
            self._update_lines()
        return Strip(self._lines[y], self.size.width).apply_style(self.rich_style)

    def _extend_throttle(self, sent_segments: Line) -> None:
        now, byte_count = (
            time.monotonic(),
            sum(_BYTES_PER_STYLE + len(segment.text.encode()) for segment in sent_segments),
        )
        start_time = max(self._throttled_until, now - _BURST_SECONDS)
        self._throttled_until = min(start_time + byte_count / _MAX_BYTES_PER_SECOND, now + _BURST_SECONDS)

    def _update_lines(self) -> None:
        width, height = self._rendered_size = self.size
        lines = self._render_callback(width, height)[:height]
        self._lines = [apply_ascii_fallback(fit_line(line, width)) for line in (*lines, *[[]] * (height - len(lines)))]


def _diff_line(y: int, before: Line, after: Line) -> tuple[Region, Line]:
    """Return the region of line `y` in which `after` differs from `before`, and its new segments."""

    def count_common_prefix(first: Line, second: Line) -> int:
        return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False)))

    prefix_length = count_common_prefix(before, after)
    changed_segments = after[prefix_length : len(after) - count_common_prefix(before[::-1], after[::-1])]
    return Region(measure_line(after[:prefix_length]), y, max(1, measure_line(changed_segments)), 1), changed_segments
