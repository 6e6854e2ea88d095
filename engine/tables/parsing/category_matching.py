"""Recognizes the spelling variants of a category, and the markers of a missing one."""

import re
import unicodedata
from collections.abc import Sequence

# Case-sensitive, because Na is sodium and Nan is a name.
MISSING_MARKERS = frozenset({
    "", "?", "NA", "na", "N/A", "n/a", "N/a", "#N/A", "<NA>", "NULL", "null", "Null", r"\N",
    "NaN", "nan", "NAN", "NaT", "n.a.", "N.A.",
})  # fmt: skip
BOOLEAN_VALUES = dict.fromkeys(("no", "n", "false", "f", "0"), False) | dict.fromkeys(
    ("yes", "y", "true", "t", "1"), True
)
_BOOLEAN_PAIRS = ({"no", "yes"}, {"n", "y"}, {"false", "true"}, {"f", "t"}, {"0", "1"})
_INTEGRAL_DECIMAL_PATTERN = re.compile(r"(-?\d+)[.,]00?")
TRAILING_PERIOD_PATTERN = re.compile(r"(?<=\w\w)\.$")


def is_boolean_pair(categories: Sequence[str]) -> bool:
    """Return whether `categories` are a false and a true value, such as no and yes."""
    return len(categories) == 2 and are_boolean_keys({normalize_category(category) for category in categories})


def normalize_category(category: str) -> str:
    """Return a comparison key that ignores case, whitespace, Unicode composition and a ".0" suffix."""
    key = " ".join(unicodedata.normalize("NFKC", category).casefold().split())
    return integer_match[1] if (integer_match := _INTEGRAL_DECIMAL_PATTERN.fullmatch(key)) else key


def _normalize_category_leniently(category: str) -> str:
    """Return a comparison key that also ignores what spreadsheets drop: a leading apostrophe or zeros, a period."""
    key = TRAILING_PERIOD_PATTERN.sub("", normalize_category(category.removeprefix("'")))
    return key.lstrip("0") or "0" if key.isdigit() else key


def are_boolean_keys(keys: set[str]) -> bool:
    """Return whether `keys` are all boolean words and include a false/true pair (F and N may be female and north)."""
    return keys <= BOOLEAN_VALUES.keys() and any(pair <= keys for pair in _BOOLEAN_PAIRS)


def match_training_categories(
    categories: Sequence[str], training_categories: Sequence[str], is_boolean: bool
) -> dict[str, str]:
    """Return the spelling in `training_categories` of each of `categories` that is one of them or a variant of one."""
    category_by_key = {_normalize_category_leniently(category): category for category in training_categories}
    if is_boolean and is_boolean_pair(training_categories):
        category_by_boolean = {BOOLEAN_VALUES[key]: category for key, category in category_by_key.items()}
        category_by_key = {word: category_by_boolean[is_true] for word, is_true in BOOLEAN_VALUES.items()}
    keys = {category: _normalize_category_leniently(category) for category in categories}
    matches = {category: category_by_key[key] for category, key in keys.items() if key in category_by_key}
    return matches | {category: category for category in training_categories if category in keys}
