"""Styled lines of known display width, which every block is rendered to."""

from functools import cache

from rich.cells import cell_len, chop_cells
from rich.segment import Segment
from rich.style import Style

from tui.render.ascii import expand_symbols, to_ascii
from tui.render.sanitize import sanitize_text
from tui.theme import Palette, appearance
from tui.views.blocks import ColorRole

Line = list[Segment]


def get_style(color_role: ColorRole = "plain", bold: bool = False, background: str | None = None) -> Style:
    """Return the style for `color_role` in the current palette."""
    return _build_style(appearance.palette, color_role, bold, background)


@cache
def _build_style(palette: Palette, color_role: ColorRole, bold: bool, background: str | None) -> Style:
    """Build a style. Plain text keeps the terminal's default color unless `background` is set."""
    uses_default_color = color_role == "plain" and background is None
    return Style.parse("" if uses_default_color else palette.get_style(color_role)) + Style(
        bold=bold or None, bgcolor=background
    )


def _to_display_text(text: str) -> str:
    """Sanitize `text` and, in ASCII mode, expand its symbols."""
    return expand_symbols(sanitize_text(text)) if appearance.ascii else sanitize_text(text)


def apply_ascii_fallback(line: Line) -> Line:
    """Convert `line` to ASCII if ASCII mode is on."""
    return [Segment(to_ascii(text), style) for text, style, _ in line] if appearance.ascii else line


def make_segment(
    text: str, color_role: ColorRole = "plain", bold: bool = False, background: str | None = None
) -> Segment:
    """Build a styled segment of sanitized `text`."""
    return Segment(_to_display_text(text), get_style(color_role, bold, background))


def make_padding(width: int) -> Segment:
    """Build a segment of `width` spaces."""
    return Segment(" " * width, get_style())


def measure_line(line: Line) -> int:
    """Return the display width of `line` in terminal cells."""
    return sum(cell_len(segment.text) for segment in line)


def measure_text(text: str) -> int:
    """Return the display width of sanitized `text` in terminal cells."""
    return cell_len(_to_display_text(text))


def truncate_line(line: Line, width: int) -> Line:
    """Truncate `line` to `width` cells, ending with an ellipsis if it was longer."""
    if measure_line(line) <= width:
        return line
    return [*Segment.adjust_line_length(line, width - 1), make_segment("…", "muted")] if width > 0 else []


def fit_line(line: Line, width: int, align: str = "<") -> Line:
    """Truncate or pad `line` to exactly `width` cells. `align` is "<", "^" or ">"."""
    line = truncate_line(line, width)
    padding = width - measure_line(line)
    left_padding = {"<": 0, "^": padding // 2, ">": padding}[align]
    return [
        segment for segment in (make_padding(left_padding), *line, make_padding(padding - left_padding)) if segment.text
    ]


def justify_line(left: Line, right: Line, width: int) -> Line:
    """Align `left` and `right` to opposite ends of `width` cells.

    If they overlap, `right` is limited to two thirds of `width` and `left` is truncated.
    """
    right = truncate_line(right, width * 2 // 3) if measure_line(left) + measure_line(right) >= width else right
    return [*fit_line(left, width - measure_line(right) - 1), make_padding(1), *right]


def highlight_line(line: Line) -> Line:
    """Apply the palette's highlight style to `line`."""
    return list(Segment.apply_style(line, post_style=Style.parse(appearance.palette.highlight)))


def wrap_text(text: str, width: int) -> list[str]:
    """Wrap `text` at spaces to `width` terminal cells. `textwrap` ignores the width of wide characters."""
    width, lines = max(width, 2), [""]
    for word in _to_display_text(text).split(" "):
        if lines[-1] and cell_len(lines[-1]) + 1 + cell_len(word) <= width:
            lines[-1] += f" {word}"
        elif word:
            lines += chop_cells(word, width)
    return lines[1:] or lines


def compute_visible_range(item_count: int, max_visible: int, cursor_index: int) -> range:
    """Return the indices of at most `max_visible` of `item_count` items, centered on `cursor_index` where possible."""
    max_visible = max(1, min(max_visible, item_count))
    start = max(0, min(cursor_index - max_visible // 2, item_count - max_visible))
    return range(start, min(start + max_visible, item_count))


def format_overflow_hint(visible_range: range, item_count: int, before_arrow: str = "↑", after_arrow: str = "↓") -> str:
    """Format how many of `item_count` items are hidden before and after `visible_range`."""
    hidden_counts = ((before_arrow, visible_range.start), (after_arrow, item_count - visible_range.stop))
    return "  ".join(f"{arrow} {hidden_count:,} more" for arrow, hidden_count in hidden_counts if hidden_count)
