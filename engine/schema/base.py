"""The base class of serializable values, and the annotation for user-facing options."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

import msgspec

# msgspec does not support constraints on a union, so an optional count is `PositiveInt | None`.
PositiveInt = Annotated[int, msgspec.Meta(ge=1)]


class FrozenStruct(msgspec.Struct, frozen=True):
    """An immutable struct. Each field has a Python name and an external name, set by `msgspec.field(name=...)`.

    Constructors, attributes and keyword arguments use Python names. Flags, JSON keys and every dict of option values
    use external names.
    """

    @classmethod
    def get_external_names(cls) -> tuple[str, ...]:
        """Return the external name of each field, in declaration order."""
        return cls.__struct_encode_fields__

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        """Construct an instance from `values`, keyed by external name, without validation or conversion."""
        return cls(**cls._key_by_python_name(values))

    def to_dict(self) -> dict[str, Any]:
        """Return every field, keyed by external name. Nested values are not converted."""
        return dict(zip(self.get_external_names(), msgspec.structs.astuple(self), strict=True))

    def with_values(self, values: Mapping[str, Any]) -> Self:
        """Return a copy with the fields in `values`, keyed by external name, replaced."""
        return self.replace(**self._key_by_python_name(values))

    def replace(self, **changes: Any) -> Self:
        """Return a copy with the fields in `changes`, keyed by Python name, replaced."""
        return msgspec.structs.replace(self, **changes)

    @classmethod
    def _key_by_python_name(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        python_names = dict(zip(cls.get_external_names(), cls.__struct_fields__, strict=True))
        return {python_names[name]: value for name, value in values.items()}


def declare_option(description: str, *, metavar: str = "", **constraints: Any) -> msgspec.Meta:
    """Annotate a field as a user option, which gives it a flag and a row in the options form.

    `metavar` is the placeholder shown in help, such as `COL=TYPE`. `constraints` are passed to `msgspec.Meta`.
    """
    return msgspec.Meta(description=description, extra={"metavar": metavar}, **constraints)
