"""Opens format 1 model files, whose estimators are skops objects, by converting their state to format 2."""

import dataclasses
import pkgutil
from collections.abc import Callable
from functools import cache
from typing import Any

import msgspec

from engine.persistence import skops_objects
from engine.persistence.layout import COMPONENTS
from engine.persistence.serialization import EncodedPredictor, encode_predictor
from engine.persistence.skops_reader import EstimatorState, read_skops_list
from engine.persistence.stored_forms import build_stored_form

# Format 1 part -> (format 2 component, the part's field names in the order of the component's dataclass).
_PARTS: dict[str, tuple[str, tuple[str, ...]]] = {
    "classifier": ("classifier_predictor", ("model", "outcomes", "positive", "threshold")),
    "model": ("pipeline", ("encoder", "estimator", "classes")),
    "encoder": ("encoder", ("numbers", "categories", "texts", "dense")),
    "numbers": (
        "numeric_encoder",
        ("sources", "fill", "flagged", "centre", "spread", "origins", "units", "round_to_float32"),
    ),
    "categories": ("category_encoder", ("column", "labels", "lookup", "features")),
    "feature": ("feature", ("column", "part", "label")),
    "terms": ("text_encoder", ("column", "analyzer", "terms", "idf")),
    "calibrated": ("calibrated", ("estimator", "curves")),
    "joint encoder": ("joint_encoder", ("numbers", "categories", "texts", "dense", "parts")),
    "ensemble": ("ensemble", ("members", "rule", "classes_", "classes")),
    "member": ("ensemble_member", ("estimator", "start", "stop", "dense")),
    "hard vote": ("hard_vote", ()),
    "soft vote": ("soft_vote", ("weights",)),
    "stack": ("stacking", ("judge",)),
    "segmenter": ("kmeans_predictor", ("model",)),
    "segments": ("kmeans", ("space", "centres", "names")),
    "mixer": ("mixture_predictor", ("model",)),
    "mixture": ("mixture", ("space", "model", "order", "names")),
    "space": ("scaler", ("parts",)),
    "number scale": ("numeric_scaler", ("column", "fill", "centre", "spread", "anchor", "softness")),
    "label scale": ("categorical_scaler", ("column", "labels")),
    "screener": ("anomaly_predictor", ("model",)),
    "detector": ("anomaly_detector", ("norms", "forest", "review", "block")),
    "number norm": (
        "numeric_statistics",
        ("column", "median", "softness", "typical", "reach", "gap_share", "digits", "usual"),
    ),
    "label norm": ("categorical_statistics", ("column", "labels", "shares")),
}


def migrate_format_1(parts_json: bytes, skops_data: bytes, model_path: str) -> EncodedPredictor:
    """Return the predictor of a format 1 file in format 2. Only an estimator without a stored form needs skops."""
    states = read_skops_list(skops_data)
    load_objects = cache(lambda: skops_objects.load_objects(skops_data, model_path))

    @cache
    def get_object(index: int) -> Any:
        if not isinstance(states[index], EstimatorState):
            return states[index]
        return build_stored_form(states[index]) or load_objects()[index]

    return encode_predictor(_decode_value(msgspec.json.decode(parts_json), get_object))


def _decode_value(encoded: Any, get_object: Callable[[int], Any]) -> Any:
    if isinstance(encoded, list):
        return [_decode_value(item, get_object) for item in encoded]
    if not isinstance(encoded, dict):
        return encoded
    if "tuple" in encoded:
        return tuple(_decode_value(encoded["tuple"], get_object))
    if "object" in encoded:
        return get_object(encoded["object"])
    type_name, field_names = _PARTS[encoded["part"]]
    component_class = pkgutil.resolve_name(COMPONENTS[type_name].import_path)
    attributes = dict(zip(field_names, (field.name for field in dataclasses.fields(component_class)), strict=False))
    return component_class(
        **{attributes[name]: _decode_value(item, get_object) for name, item in encoded["fields"].items()}
    )
