"""Flattens nested records to string cells. Exported scripts include these definitions."""

import json
from functools import cache
from typing import Any


class NumberText(str):
    """A JSON number that keeps its source text."""

    __slots__ = ()


def decode_json(text: str) -> Any:
    """Decode `text`, keeping the source text of numbers. Only lists need the slower `NumberText` to identify them."""
    return _get_json_decoder(NumberText if "[" in text else str).decode(text)


@cache
def _get_json_decoder(number_type: type[str]) -> json.JSONDecoder:
    return json.JSONDecoder(parse_float=number_type, parse_int=number_type, parse_constant=number_type, strict=False)


def format_json_value(value: Any) -> str:
    """Format `value` as a string: empty for None, and JSON for other non-strings."""
    if isinstance(value, str):
        return value if value.isascii() else value.encode(errors="replace").decode()
    return "" if value is None else json.dumps(value, ensure_ascii=False, default=str)


def flatten_record(record: dict[str, Any], prefix: str = "", *, expands_lists: bool = True) -> dict[str, str]:
    """Return a cell for each value in `record`, named by its dotted path. A list of numbers gives one per element."""
    cells: dict[str, str] = {}
    for key, value in record.items():
        if isinstance(value, str) and value.isascii() and key.isascii():  # The common case needs no conversion.
            cells[prefix + key] = value
            continue
        name = prefix + format_json_value(key)
        if expands_lists and isinstance(value, list) and value and _contains_only_numbers(value):
            value = {str(index): element for index, element in enumerate(value)}
        if isinstance(value, dict):
            cells |= flatten_record(value, f"{name}.", expands_lists=expands_lists)
        else:
            cells[name] = format_json_value(value)
    return cells


def _contains_only_numbers(values: list[Any]) -> bool:
    return all(
        _contains_only_numbers(value) if isinstance(value, list) else isinstance(value, NumberText | None)
        for value in values
    )


def extract_records(document: Any) -> list[Any]:
    """Return the records of `document`, in any of the orientations that pandas and web APIs write."""
    if isinstance(document, list):
        return document
    values = list(document.values())
    record_lists = [value for value in values if isinstance(value, list) and value and isinstance(value[0], dict)]
    if len(record_lists) == 1:
        return record_lists[0]
    column_names, rows = document.get("columns"), document.get("data")
    if (
        isinstance(column_names, list)
        and isinstance(rows, list)
        and all(_is_list_of_length(row, len(column_names)) for row in rows)
    ):
        return [dict(zip(map(str, column_names), row, strict=True)) for row in rows]
    if values and isinstance(values[0], list) and all(_is_list_of_length(value, len(values[0])) for value in values):
        return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
    if values and all(isinstance(value, dict) for value in values):
        if all(key.isdigit() for key in document):
            return values
        keys = dict.fromkeys(key for value in values for key in value)
        return [{name: value.get(key) for name, value in document.items()} for key in keys]
    return [document]


def _is_list_of_length(value: Any, length: int) -> bool:
    return isinstance(value, list) and len(value) == length
