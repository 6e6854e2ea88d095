"""Fallback characters for terminals that display only ASCII."""

import re
import unicodedata
from functools import cache

from rich.cells import cell_len

# These replacements change the text's width, so they are applied before layout.
_SYMBOL_EXPANSIONS = str.maketrans(
    {"≤": "<=", "≥": ">=", "≠": "!=", "±": "+/-", "⏎": "enter", "€": "EUR", "£": "GBP", "ß": "ss", "½": "1/2"}
)
_AXIS_ARROWS_PATTERN = re.compile(r"(?<=\w)↓ (\S+)→")  # Fallbacks would give "actualv predicted>".
_SYMBOLS_BY_FALLBACK = {
    "-": "–—−─╌·",
    "=": "━",
    "|": "│▏▎▍",
    ":": "┊",
    "+": "╭╮╰╯┌┐└┘├┤┬┴┼✓",
    "#": "█▉▊▋▌▇▆■",
    "_": "▁▂",
    "o": "▃▄▅○",
    ".": "░⋯",
    "~": "…≈◐",
    "*": "●•★",
    "!": "▲",
    "^": "↑△",
    "v": "↓▼▽▾",
    "<": "←◂‹",
    ">": "→▸›",
    "x": "×✗",
    "@": "◆",
    "%": "□",
    "&": "◇",
    "'": "‘’",
    '"': "“”",
    "/": "÷↵",
}
_FALLBACK_BY_SYMBOL = {symbol: fallback for fallback, symbols in _SYMBOLS_BY_FALLBACK.items() for symbol in symbols}
_BRAILLE_CODE_POINTS = range(0x2800, 0x2900)
_BRAILLE_ROW_MASKS = (0x09, 0x12, 0x24, 0xC0)  # The dots of each row, from the top.


def expand_symbols(text: str) -> str:
    """Replace the symbols whose ASCII form has a different width, such as ≤. Call this before layout."""
    return _AXIS_ARROWS_PATTERN.sub(r" \\ \1", text).translate(_SYMBOL_EXPANSIONS)


def to_ascii(text: str) -> str:
    """Convert `text` to ASCII of the same display width."""
    return text if text.isascii() else "".join(map(_get_ascii_fallback, text))


@cache
def _get_ascii_fallback(symbol: str) -> str:
    if ord(symbol) in _BRAILLE_CODE_POINTS:
        dot_rows = [row for row, row_mask in enumerate(_BRAILLE_ROW_MASKS) if ord(symbol) & row_mask]
        if not dot_rows:
            return " "
        if len(dot_rows) > 2:
            return ":"
        return "'--."[(dot_rows[0] + dot_rows[-1] + (dot_rows[-1] == 3)) // 2]
    fallback = _FALLBACK_BY_SYMBOL.get(symbol) or unicodedata.normalize("NFKD", symbol)[0]
    return (fallback if fallback.isascii() else "?") * cell_len(symbol)
