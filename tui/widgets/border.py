"""A titled border around rendered lines."""

from rich.segment import Segment
from rich.style import Style

from tui.render.lines import Line, fit_line, get_style, make_segment, measure_line, measure_text, truncate_line
from tui.theme import appearance

BORDER_WIDTH = 4  # Columns occupied by the left and right borders and their padding.


def draw_border(
    title: str, lines: list[Line], width: int, height: int, is_focused: bool = True, footer_text: str = ""
) -> list[Line]:
    """Draw a border around `lines`. Trailing parts of `title` that do not fit move to the bottom border."""
    style = get_style(0) if is_focused else Style.parse(appearance.palette.border)
    while measure_text(title) > width - BORDER_WIDTH and " · " in title:
        title, _, last_part = title.rpartition(" · ")
        footer_text = (
            " · ".join(filter(None, [last_part, footer_text]))
            if measure_text(last_part + footer_text) + 3 < width - BORDER_WIDTH
            else footer_text or last_part
        )
    top = truncate_line([make_segment(f" {title} ", bold=True)], width - 2)
    bottom = truncate_line([make_segment(f" {footer_text} ", "muted")], width - 3) if footer_text else []
    left, right = Segment("│ ", style), Segment(" │", style)
    body = [*lines, *[[]] * height][: height - 2]
    return [
        [Segment("╭", style), *top, Segment("─" * (width - 2 - measure_line(top)) + "╮", style)],
        *([left, *fit_line(line, width - BORDER_WIDTH), right] for line in body),
        [Segment("╰" + "─" * (width - 3 - measure_line(bottom)), style), *bottom, Segment("─╯", style)],
    ]
