"""Formats values and calls as Python source. A string is always a literal; only an `Expression` is code."""

import keyword
import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

MAX_LINE_LENGTH = 120
INDENT = "    "


@dataclass(frozen=True)
class Expression:
    """Source text of a trusted expression. It must never contain unescaped user input."""

    text: str


class Call:
    """The call `function(*arguments, **keywords)`. Its arguments may be literals, callables, calls or expressions."""

    def __init__(self, function: Callable[..., Any] | Expression, *arguments: Any, **keywords: Any) -> None:
        self.function = function
        self.arguments = arguments
        self.keywords = keywords


@dataclass(frozen=True)
class Import:
    """`from module import name`, or `import name` if `module` is empty. `name` may end with an `as` clause."""

    module: str
    name: str


class ScriptScope:
    """Formats values, and collects the imports and constants that they reference."""

    def __init__(self) -> None:
        self.constants: dict[str, Any] = {}
        self.imports: dict[str, Import] = {}

    def add_constant(self, name: str, value: Any) -> Expression:
        """Define a constant for `value`, unless an equal one exists, and return its name."""
        return define_variable(self.constants, name, value, key=repr)

    def add_import(self, module: str, name: str) -> Expression:
        """Import `name` from `module`, or the module `name` if `module` is empty."""
        self.imports[name.partition(".")[0]] = Import(module, name)
        return Expression(name)

    def format_value(self, value: Any, indent_level: int = 0, prefix_length: int = 0) -> str:
        """Format `value`, on one line if it fits after the indentation and `prefix_length` more characters."""
        if isinstance(value, Expression):
            return value.text
        if callable(value):
            return self.add_import(value.__module__.partition("._")[0], value.__name__).text
        if not isinstance(value, Call | dict | list | tuple):
            return format_literal(value)
        opening, items, closing = self._decompose_value(value)
        inline_items = [label + self.format_value(item, 0, -sys.maxsize) for label, item in items]
        trailing_comma = "," if isinstance(value, tuple) and len(value) == 1 else ""
        line = opening + ", ".join(inline_items) + trailing_comma + closing
        if len(INDENT) * indent_level + prefix_length + len(line) < MAX_LINE_LENGTH or not items:
            return line
        indent = INDENT * (indent_level + 1)
        if isinstance(value, list) and all(isinstance(item, str | int) for item in value):
            lines = _wrap_items(inline_items, MAX_LINE_LENGTH - len(indent))
        else:
            lines = [f"{label}{self.format_value(item, indent_level + 1, len(label))}," for label, item in items]
        return f"\n{indent}".join([opening, *lines]) + f"\n{INDENT * indent_level}{closing}"

    def _decompose_value(self, value: Any) -> tuple[str, list[tuple[str, Any]], str]:
        """Return the opening text, the (label, item) pairs and the closing bracket of a call or container."""
        if isinstance(value, dict):
            return "{", [(f"{format_literal(key)}: ", item) for key, item in value.items()], "}"
        if not isinstance(value, Call):
            opening, closing = "[]" if isinstance(value, list) else "()"
            return opening, [("", item) for item in value], closing
        items = [("", argument) for argument in value.arguments]
        items += [(f"{key}=", item) for key, item in value.keywords.items() if is_identifier(key)]
        if unpacked_keywords := {key: item for key, item in value.keywords.items() if not is_identifier(key)}:
            items.append(("**", unpacked_keywords))
        return f"{self.format_value(value.function)}(", items, ")"


def define_variable(variables: dict[str, Any], name: str, value: Any, key: Callable[[Any], str]) -> Expression:
    """Return the variable whose value has the same `key` as `value`. If none has, add one, named after `name`."""
    for existing_name, existing_value in variables.items():
        if key(existing_value) == key(value):
            return Expression(existing_name)
    candidate_names = [name, *(f"{name}_{number}" for number in range(2, len(variables) + 2))]
    unique_name = next(candidate for candidate in candidate_names if candidate not in variables)
    variables[unique_name] = value
    return Expression(unique_name)


def format_literal(value: str | float | None) -> str:
    """Format a scalar `value` as a literal."""
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    if not isinstance(value, str | int | float | None):
        raise TypeError(f"{type(value).__name__} cannot be written as a literal")
    text = repr(value)
    return f'"{text[1:-1]}"' if isinstance(value, str) and '"' not in text else text


def is_identifier(text: str) -> bool:
    """Return whether `text` is a valid variable name."""
    return text.isidentifier() and not keyword.iskeyword(text)


def _wrap_items(items: list[str], width: int) -> list[str]:
    lines = [f"{items[0]},"]
    for item in items[1:]:
        lines[-1:] = [f"{lines[-1]} {item},"] if len(lines[-1]) + len(item) + 2 <= width else [lines[-1], f"{item},"]
    return lines
