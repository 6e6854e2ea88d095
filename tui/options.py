"""Parsing and formatting of user-settable struct fields, for flags, the options form and generated commands."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec import inspect

from engine.models.search_parameters import parse_param_value
from engine.schema.exceptions import UsageError, make_unknown_name_error
from engine.schema.metrics import list_metric_names
from engine.schema.problem_types import INAPPLICABLE_OPTIONS, ProblemTypeName
from engine.schema.study import DERIVATION_METAVAR


@dataclass(frozen=True)
class Option:
    """A user-settable struct field, with conversion between its value and flag arguments."""

    name: str  # The field's external name.
    description: str
    metavar: str
    default: Any
    annotation: Any
    type_info: inspect.Type  # With `None` and metadata removed.

    @property
    def flag(self) -> str:
        return f"--{self.name.replace('_', '-')}"

    @property
    def is_boolean(self) -> bool:
        return isinstance(self.type_info, inspect.BoolType)

    @property
    def is_path(self) -> bool:
        return self.metavar in ("FILE", "MODEL.tenfold")

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.type_info, inspect.DictType)

    @property
    def is_repeatable(self) -> bool:
        return self.is_mapping or isinstance(self.type_info, inspect.CollectionType)

    @property
    def choices(self) -> list[str]:
        return _get_choices(_get_item_type(self.type_info))

    def applies_to(self, task: ProblemTypeName | None) -> bool:
        """Return whether `task` accepts the option. None, an unknown task, accepts every option."""
        return task is None or self.name not in INAPPLICABLE_OPTIONS[task]

    def list_choices(self, task: ProblemTypeName | None) -> list[str]:
        """Return the `choices` that `task` accepts."""
        inapplicable_metrics = {*list_metric_names(None)} - {*list_metric_names(task)}
        return [choice for choice in self.choices if choice not in inapplicable_metrics]

    def parse(self, texts: Sequence[str]) -> Any:
        """Parse `texts`, one per occurrence of the flag, into the field's value."""
        item_type = _get_item_type(self.type_info)
        value: Any = None
        if self.is_mapping:
            value = dict(self._parse_key_value(text, item_type) for text in texts)
        elif self.is_repeatable:
            # Column names, recipes, cells and expressions can contain commas; other values are comma-separated.
            allows_commas = self.metavar in ("COL", "RECIPE", "TEXT", DERIVATION_METAVAR)
            parts = texts if allows_commas else [part for text in texts for part in text.split(",")]
            value = [self._parse_scalar(part, item_type) for part in parts]
        elif len(texts) > 1 and self.metavar == "EXPR":
            raise UsageError(f"{self.flag} takes one condition. Join several with AND.", option=self.name)
        elif texts:
            value = self._parse_scalar(texts[-1], item_type)
        try:
            return msgspec.convert(value, self.annotation, strict=False)
        except msgspec.ValidationError as error:
            raise UsageError(
                f"{self.flag} cannot be {', '.join(texts)!r}. {_format_validation_error(error)}."
            ) from None

    def format_value(self, value: Any) -> list[str]:
        """Format `value` as flag arguments; the inverse of `parse`."""
        if self.is_mapping:
            return [f"{key}={_format_item(item, _get_item_type(self.type_info))}" for key, item in value.items()]
        if self.is_repeatable:
            return [str(item) for item in value]
        return [] if value is None else [str(value)]

    def _parse_scalar(self, text: str, type_info: inspect.Type) -> Any:
        if (choices := _get_choices(type_info)) and text not in choices:
            raise make_unknown_name_error(self.name.replace("_", " "), text, choices)
        if isinstance(type_info, inspect.FloatType):
            return self._parse_number(text)
        return parse_param_value(text) if isinstance(type_info, inspect.AnyType) else text

    def _parse_number(self, text: str) -> float:
        try:
            number = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
        except ValueError:
            number = math.nan
        if not math.isfinite(number):
            raise UsageError(f"{self.flag} takes a number, such as 0.5, not {text!r}.")
        return number

    def _parse_key_value(self, text: str, type_info: inspect.Type) -> tuple[str, Any]:
        key, separator, value = text.rpartition("=") if _get_choices(type_info) else text.partition("=")
        if not key or not separator:
            raise UsageError(f"{self.flag} takes {self.metavar}, not {text!r}.")
        if isinstance(type_info, inspect.CollectionType):
            return key.strip(), [
                self._parse_scalar(part.strip(), _get_item_type(type_info)) for part in value.split(",") if part.strip()
            ]
        return key.strip(), self._parse_scalar(value.strip(), type_info)


def get_options(struct_type: type[msgspec.Struct]) -> list[Option]:
    """Return the options of `struct_type`: its fields that are annotated with a description."""
    options = []
    for field in msgspec.structs.fields(struct_type):
        annotations = [annotation for annotation in getattr(field.type, "__metadata__", ()) if annotation.description]
        if annotations:
            default = field.default_factory() if callable(field.default_factory) else field.default
            type_info = _unwrap_type(inspect.type_info(field.type))
            options.append(
                Option(
                    field.encode_name,
                    annotations[0].description,
                    annotations[0].extra["metavar"],
                    default,
                    field.type,
                    type_info,
                )
            )
    return options


def filter_option_values(struct_type: type[msgspec.Struct], values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the items of `values` that are options of `struct_type`. Several structs may share an option name."""
    return {option.name: values[option.name] for option in get_options(struct_type) if option.name in values}


def _unwrap_type(type_info: inspect.Type) -> inspect.Type:
    if isinstance(type_info, inspect.Metadata):
        return _unwrap_type(type_info.type)
    if isinstance(type_info, inspect.UnionType):
        return _unwrap_type(next(member for member in type_info.types if not isinstance(member, inspect.NoneType)))
    return type_info


def _get_item_type(type_info: inspect.Type) -> inspect.Type:
    if isinstance(type_info, inspect.DictType):
        return _unwrap_type(type_info.value_type)
    return _unwrap_type(type_info.item_type) if isinstance(type_info, inspect.CollectionType) else type_info


def _get_choices(type_info: inspect.Type) -> list[str]:
    return [str(value) for value in type_info.values] if isinstance(type_info, inspect.LiteralType) else []


def _format_item(value: Any, type_info: inspect.Type) -> str:
    if isinstance(type_info, inspect.CollectionType):
        return ",".join(_format_item(item, _get_item_type(type_info)) for item in value)
    return value if isinstance(value, str) and parse_param_value(value) == value else repr(value)


def _format_validation_error(error: msgspec.ValidationError) -> str:
    text = str(error).partition(" - at ")[0].replace(", got `str`", "").replace(" | null", "")
    return text.replace("`int`", "a whole number").replace("`float`", "a number").replace("`", "")
