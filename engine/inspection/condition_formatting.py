"""Formats column conditions for tree rules and error slices."""

import json
import re
from collections.abc import Sequence

_AMBIGUOUS_NAME_PATTERN = re.compile(r'[,"]|^(missing$|(not|one of|none of) )|^\s|\s$')
# Text count features that are formatted as present or absent, and the phrase for each.
TEXT_INDICATORS = {
    "digits": "digits",
    "links": "a link",
    "exclamation marks": "an exclamation mark",
    "currency signs": "a currency sign",
}


def quote_name(name: str) -> str:
    """Return `name`, quoted if it is unprintable or could be parsed as rule syntax."""
    if not name.isprintable():
        return json.dumps(name)
    return json.dumps(name, ensure_ascii=False) if _AMBIGUOUS_NAME_PATTERN.search(name) else name


def format_subject(column: str, component: str = "") -> str:
    """Format the left-hand side of a condition. `component` is a date component or a text count feature."""
    if component in ("", "value"):
        return quote_name(column)
    preposition = "in" if component == "capitals" or component in TEXT_INDICATORS else "of"
    return f"{component} {preposition} {quote_name(column)}"


def format_range(column: str, component: str, lower_bound: str | None, upper_bound: str | None) -> str:
    """Format `lower_bound < column ≤ upper_bound`. At least one bound must be given."""
    if component in TEXT_INDICATORS and {lower_bound, upper_bound} == {"0", None}:
        return f"{quote_name(column)} {'has' if lower_bound else 'lacks'} {TEXT_INDICATORS[component]}"
    subject = format_subject(column, component)
    if upper_bound is None:
        return f"{subject} > {lower_bound}"
    if lower_bound is None:
        return f"{subject} ≤ {upper_bound}"
    return f"{lower_bound} < {subject} ≤ {upper_bound}"


def format_membership(
    subject: str, categories: Sequence[str], is_included: bool = True, max_categories: int | None = None
) -> str:
    """Format a membership test. `subject` and `categories` are already quoted; a missing value is `missing`."""
    if len(categories) == 1:
        return f"{subject} is {'' if is_included else 'not '}{categories[0]}"
    listed = categories[:max_categories]
    suffix = f" and {len(categories) - len(listed):,} more" if len(listed) < len(categories) else ""
    return f"{subject} is {'one' if is_included else 'none'} of {', '.join(listed)}{suffix}"


def format_term_presence(column: str, term: str, is_present: bool = True) -> str:
    """Format a test for `term` in a text column. A leading or trailing space in `term` is a word boundary."""
    is_word_start, is_word_end = term.startswith(" "), term.endswith(" ")
    if is_word_start and is_word_end:
        prefix = "the word "
    elif is_word_start:
        prefix = "a word starting "
    elif is_word_end:
        prefix = "a word ending "
    else:
        prefix = ""
    quoted_term = json.dumps(term.strip(" "), ensure_ascii=False)
    return f"{quote_name(column)} {'has' if is_present else 'lacks'} {prefix}{quoted_term}"
