"""Parses the lines of an ARFF file. Exported scripts include these definitions."""

import re
from collections.abc import Iterator

type ArffAttribute = tuple[str, str, str]  # The name, the type, and a nominal's first level or a date's pattern.

_ARFF_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_ARFF_ATTRIBUTE_PATTERN = re.compile(rf"(?i)@attribute\s+({_ARFF_QUOTED}|[^\s{{]+)\s*(\{{|[a-z]+)\s*(.*)")
_ARFF_VALUE_PATTERN = re.compile(rf"{_ARFF_QUOTED}|[^\s,{{}}%](?:[^,\t{{}}%]*[^\s,{{}}%])?|(?P<end>[{{}}%])")
_ARFF_SPARSE_VALUE_PATTERN = re.compile(rf"(\d+)\s+({_ARFF_QUOTED}|[^,}}]*[^\s,}}])|(?P<end>}})")
_ARFF_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}


def parse_arff_header(lines: Iterator[str]) -> list[ArffAttribute]:
    """Consume stripped `lines` up to `@data`, and return the attributes that they declare."""
    attributes: list[ArffAttribute] = []
    for line in lines:
        if line.lower().startswith("@data") and attributes:
            return attributes
        if match := _ARFF_ATTRIBUTE_PATTERN.match(line):
            name, type_name = _unquote_arff_value(match[1]), match[2].lower().replace("{", "nominal")
            if type_name == "relational":
                raise ValueError(f"the relational attribute {name!r} is not supported")
            first_value = _ARFF_VALUE_PATTERN.match(match[3])
            argument = _unquote_arff_value(first_value[0]) if first_value and not first_value["end"] else ""
            attributes.append((name, type_name, argument))
    raise ValueError("it has no @data line after its @attribute lines")


def split_arff_row(line: str, attributes: list[ArffAttribute]) -> list[str]:
    """Return the values of a dense or sparse data `line`, with "" for missing. Weights and comments are ignored."""
    is_sparse = line.startswith("{")
    # A sparse row omits zeros and the first level of each nominal attribute.
    cells = [level if type_name == "nominal" else "0" for _, type_name, level in attributes] if is_sparse else []
    for match in (_ARFF_SPARSE_VALUE_PATTERN if is_sparse else _ARFF_VALUE_PATTERN).finditer(line):
        if match["end"]:
            break
        if is_sparse:
            cells[int(match[1])] = _unquote_arff_value(match[2])
        else:
            cells.append(_unquote_arff_value(match[0]))
    if len(cells) < len(attributes) and len(words := line.split()) == len(attributes):  # Delimited by spaces.
        return [_unquote_arff_value(word) for word in words]
    return cells


def _unquote_arff_value(text: str) -> str:
    if text[0] in "'\"" and text[-1] == text[0]:
        return re.sub(r"\\(.)", lambda match: _ARFF_ESCAPES.get(match[1], match[1]), text[1:-1])
    return "" if text == "?" else text
