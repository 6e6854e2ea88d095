"""Encodes a predictor as a JSON document and named arrays, and decodes it with the checks of `layout`."""

import math
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np

from engine.array_models.base import require
from engine.persistence.layout import COMPONENTS, PREDICTOR, SKOPS_TYPE, ArrayField, ComponentField
from engine.persistence.predictors import Predictor
from engine.persistence.stored_forms import build_stored_form
from engine.tables.array_types import Array

_TYPE_NAMES = {component.import_path: type_name for type_name, component in COMPONENTS.items()}
_ROOT_PATH = "predictor"
_INFINITIES = {"Infinity": math.inf, "-Infinity": -math.inf}  # JSON has no such numbers.


@dataclass
class EncodedPredictor:
    """`document` refers to `arrays` by name, and by index to the `objects` that have no array model."""

    document: Any = None
    arrays: dict[str, Array] = field(default_factory=dict)
    objects: list[Any] = field(default_factory=list)


def encode_predictor(predictor: Predictor) -> EncodedPredictor:
    """Encode `predictor`, with each estimator in its stored form if it has one."""
    encoded = EncodedPredictor()
    encoded.document = _encode_component(predictor, _ROOT_PATH, encoded)
    return encoded


def decode_predictor(encoded: EncodedPredictor) -> Predictor:
    """Rebuild a predictor. Raise `ValueError` if a field has the wrong type, dtype or shape."""
    predictor: Predictor = _decode_component(encoded.document, PREDICTOR, _ROOT_PATH, encoded)
    return predictor


def _get_type_name(value: Any) -> str | None:
    return _TYPE_NAMES.get(f"{type(value).__module__}:{type(value).__qualname__}")


def _encode_component(value: Any, path: str, encoded: EncodedPredictor) -> dict[str, Any]:
    stored_form = value if _get_type_name(value) else build_stored_form(value)
    if not (type_name := _get_type_name(stored_form)):
        encoded.objects.append(value)
        return {"type": SKOPS_TYPE, "index": len(encoded.objects) - 1}
    component, document = COMPONENTS[type_name], {"type": type_name}
    for (name, field_type), attribute in zip(component.fields.items(), component.get_attribute_names(), strict=True):
        document[name] = _encode_field(getattr(stored_form, attribute), field_type, f"{path}/{name}", encoded)
    return document


def _encode_field(value: Any, field_type: Any, path: str, encoded: EncodedPredictor) -> Any:
    if isinstance(field_type, ComponentField):
        if field_type.is_list:
            return [_encode_component(item, f"{path}/{index}", encoded) for index, item in enumerate(value)]
        return _encode_component(value, path, encoded)
    if isinstance(field_type, ArrayField) and value is not None:
        encoded.arrays[path] = np.asarray(value, field_type.dtype)
        return path
    if field_type is float and math.isinf(value):
        return "Infinity" if value > 0 else "-Infinity"
    return msgspec.to_builtins(value, enc_hook=lambda scalar: scalar.item())


def _decode_component(document: Any, field_type: ComponentField, path: str, encoded: EncodedPredictor) -> Any:
    type_name = document["type"]
    require(type_name in field_type.types, f"{path} has the type {type_name!r}")
    if type_name == SKOPS_TYPE:
        require(document["index"] in range(len(encoded.objects)), f"{path} refers to a missing estimator")
        return encoded.objects[document["index"]]
    component, dimensions = COMPONENTS[type_name], dict[str, int]()
    require(document.keys() == {"type", *component.fields}, f"{path} has the fields {', '.join(document)}")
    return component.create(
        [
            _decode_field(document[name], item_type, f"{path}/{name}", encoded, dimensions)
            for name, item_type in component.fields.items()
        ]
    )


def _decode_field(value: Any, field_type: Any, path: str, encoded: EncodedPredictor, dimensions: dict[str, int]) -> Any:
    if isinstance(field_type, ComponentField):
        if field_type.is_list:
            return [_decode_component(item, field_type, f"{path}/{index}", encoded) for index, item in enumerate(value)]
        return _decode_component(value, field_type, path, encoded)
    if isinstance(field_type, ArrayField):
        if value is None and field_type.is_optional:
            return None
        require(value == path and path in encoded.arrays, f"the array {path} is missing")
        _validate_array(encoded.arrays[path], field_type, path, dimensions)
        return encoded.arrays[path]
    if field_type is float and isinstance(value, str):
        value = _INFINITIES.get(value, value)
    try:
        return msgspec.convert(value, field_type)
    except msgspec.ValidationError as error:
        raise ValueError(f"{path}: {error}") from error


def _validate_array(array: Array, field_type: ArrayField, path: str, dimensions: dict[str, int]) -> None:
    """Check `array` against `field_type`, and record the lengths of its named dimensions in `dimensions`."""
    require(array.dtype == field_type.dtype, f"{path} has the dtype {array.dtype}")
    shape_names = {len(names): names for names in map(str.split, field_type.shapes)}
    require(array.ndim in shape_names, f"{path} has {array.ndim} dimensions")
    for name, length in zip(shape_names[array.ndim], array.shape, strict=True):
        expected_length = int(name) if name.isdigit() else dimensions.setdefault(name, length)
        require(length == expected_length, f"{path} has the shape {array.shape}")
    invalid_mask = np.isnan(array) if field_type.allows_infinity else ~np.isfinite(array)
    require(not invalid_mask.any(), f"{path} has a value that is not finite")
