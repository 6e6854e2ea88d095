"""The glossary that the help and the command palette share."""

import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from engine.schema.base import FrozenStruct


class Term(FrozenStruct, frozen=True, forbid_unknown_fields=True):
    """One table of `glossary.toml`."""

    name: str
    definition: str
    spellings: tuple[str, ...] = ()  # Other forms that screens show, such as an abbreviation.
    synonyms: tuple[str, ...] = ()  # Further search terms for the palette.
    step: str | None = None  # The step and the panel that the palette opens.
    panel: str | None = None
    # If set, `spellings` count only on these steps' screens, as they mean something else on others.
    spelling_steps: tuple[str, ...] = msgspec.field(default=(), name="only")

    def list_shown_forms(self, text: str, step: str | None) -> list[str]:
        """Return the name and spellings that occur in `text`, which is shown on the screen of `step`."""
        has_spellings = not self.spelling_steps or step in self.spelling_steps
        forms = (self.name, *self.spellings) if has_spellings else (self.name,)
        return [form for form in forms if _compile_form_pattern(form).search(text)]


@cache
def load_glossary() -> list[Term]:
    """Return all terms, in the file's order."""
    tables = msgspec.toml.decode(Path(__file__).with_suffix(".toml").read_bytes(), type=dict[str, dict[str, Any]])
    return [msgspec.convert(fields | {"name": name}, Term) for name, fields in tables.items()]


def define_shown_terms(texts: Iterable[str], step: str | None) -> dict[str, str]:
    """Return the definition of each term in `texts`, sorted by a label that includes its abbreviations in `texts`."""
    text, definitions = "\n".join(texts), {}
    for term in load_glossary():
        if forms := term.list_shown_forms(text, step):
            other_forms = [form for form in forms if form.casefold() not in term.name.casefold()]
            definitions[", ".join([term.name, *other_forms])] = term.definition
    return {label: definitions[label] for label in sorted(definitions, key=str.casefold)}


@cache
def _compile_form_pattern(form: str) -> re.Pattern[str]:
    """Match `form` or its plural as whole words, joined by spaces or hyphens. An acronym is case-sensitive."""
    words = "[ -]".join(map(re.escape, re.split("[ -]", form)))
    return re.compile(rf"(?<!\w){words}s?(?!\w)", re.NOFLAG if form.isupper() else re.IGNORECASE)
