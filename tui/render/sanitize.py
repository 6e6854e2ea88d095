"""The single place where user text is sanitized for a terminal."""

import re

# Control characters, line separators, bidirectional overrides and lone surrogates can reposition or forge output.
UNPRINTABLE_PATTERN = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_REPLACEMENTS = {"\n": "↵", "\r": "", "\t": " ", "\x1b": "␛"}


def sanitize_text(text: str) -> str:
    """Replace the characters in `text` that could move the cursor or forge terminal output."""
    return UNPRINTABLE_PATTERN.sub(lambda match: _REPLACEMENTS.get(match[0], "�"), text)
