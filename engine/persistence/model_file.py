"""The model file: a zip archive of JSON metadata and the serialized model. See `docs/model-format.md`."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

import msgspec
import numpy as np

from engine.array_models.base import require
from engine.models import registry
from engine.persistence import serialization, skops_objects
from engine.persistence.archive import format_array, open_archive, parse_array
from engine.persistence.drift import ColumnProfile
from engine.persistence.input_schema import InputSchema
from engine.persistence.migration import migrate_format_1
from engine.persistence.predictors import ClassifierPredictor, Predictor, RegressorPredictor
from engine.persistence.validation import validate_predictor
from engine.schema.base import FrozenStruct
from engine.schema.exceptions import UsageError
from engine.schema.metrics import MetricEstimates, MetricName
from engine.schema.recipe import Recipe
from engine.tables.column import NUMERIC_TYPES, Column, ColumnFormat

FORMAT_VERSION = 2
_SKOPS_MEMBER = "objects.skops"
_METADATA_MEMBER, _DOCUMENT_MEMBER, _ARRAY_SUFFIX = "tenfold.json", "predictor.json", ".npy"
_LIBRARIES = ("tenfold", "scikit-learn", "numpy", "scipy", "skops", *registry.LIBRARIES)


class TrainingFileInfo(FrozenStruct, frozen=True):
    """Identifies the training file and its ID columns."""

    name: str
    digest: str
    row_count: int = msgspec.field(name="rows")
    id_columns: list[str] = msgspec.field(name="ids")


class SavedScores(FrozenStruct, frozen=True):
    """The test and cross-validation scores recorded when the model was saved."""

    scored_on: str
    row_count: int = msgspec.field(name="rows")
    metric: MetricName
    metrics: MetricEstimates
    cv_metrics: MetricEstimates = msgspec.field(name="cross_validated")


class ModelMetadata(FrozenStruct, frozen=True):
    """Metadata that is readable without loading the model. It embeds no step result type, so those can change."""

    format_version: int = msgspec.field(name="format")
    library_versions: dict[str, str] = msgspec.field(name="versions")
    training_file: TrainingFileInfo = msgspec.field(name="origin")
    seed: int
    recipe: Recipe
    input_schema: InputSchema = msgspec.field(name="layout")
    profiles: dict[str, ColumnProfile]
    classes: list[str] = []
    positive_label: str | None = msgspec.field(default=None, name="positive")
    scores: SavedScores | None = None
    target_format: ColumnFormat | None = None  # Of a regressor.
    # A regressor's out-of-fold predictions and its own for the training rows. Those for new rows resemble the first
    # if it overfits, and the second if it predicts few distinct values.
    prediction_profiles: list[ColumnProfile] = []


@dataclass(frozen=True)
class SavedModel:
    """The contents of a model file."""

    metadata: ModelMetadata
    predictor: Predictor
    uses_skops: bool = False  # It was loaded with an estimator that depends on the version of its library.

    def to_bytes(self) -> bytes:
        """Serialize the metadata and the predictor as a zip archive in the current format."""
        encoded = serialization.encode_predictor(self.predictor)
        members = {
            _METADATA_MEMBER: msgspec.json.format(
                msgspec.json.encode(self.metadata.replace(format_version=FORMAT_VERSION))
            ),
            _DOCUMENT_MEMBER: msgspec.json.encode(encoded.document),
            **{name + _ARRAY_SUFFIX: format_array(array) for name, array in encoded.arrays.items()},
        }
        if encoded.objects:
            members[_SKOPS_MEMBER] = skops_objects.dump_objects(encoded.objects)
        try:
            _decode_valid_predictor(replace(encoded, document=msgspec.json.decode(members[_DOCUMENT_MEMBER])))
        except ValueError as error:
            raise UsageError(f"This model cannot be saved: {error}. Change its parameters.") from error
        buffer = io.BytesIO()
        with ZipFile(buffer, "w") as archive:
            for name, content in members.items():
                archive.writestr(ZipInfo(name), content, ZIP_DEFLATED, compresslevel=1)
        return buffer.getvalue()


def get_library_versions() -> dict[str, str]:
    """Return the installed versions of the libraries that a model file depends on."""
    return {name: version(name) for name in _LIBRARIES}


def describe_version_mismatch(versions: dict[str, str]) -> str | None:
    """Describe how the scikit-learn version in `versions` differs from the installed one, or return None."""
    saved_version, installed_version = versions.get("scikit-learn"), version("scikit-learn")
    return (
        None
        if saved_version == installed_version
        else f"was saved with scikit-learn {saved_version}, but {installed_version} is installed"
    )


def load_model(model_path: str) -> SavedModel:
    """Load the model at `model_path`. Raise `UsageError` if the file is unreadable, corrupt or too new."""
    return parse_model(read_model_file(model_path), model_path)


def read_model_file(model_path: str) -> bytes:
    """Return the content of the file at `model_path`."""
    try:
        return Path(model_path).read_bytes()
    except OSError as error:
        raise UsageError(f"Cannot read the model file {model_path}: {error.strerror}. Check the path.") from None


def parse_model(content: bytes, model_path: str) -> SavedModel:
    """Decode and validate the `content` of a model file. `model_path` is for error messages."""
    if not content.startswith(b"PK") or content[30 : 30 + len(_METADATA_MEMBER)] != _METADATA_MEMBER.encode():
        raise UsageError(f"{model_path} is not a Tenfold model. Create one with: tenfold train FILE -o MODEL.tenfold")
    with translate_corruption_errors(model_path), open_archive(content) as archive:
        fields = msgspec.json.decode(archive.read(_METADATA_MEMBER))
        if fields["format"] > FORMAT_VERSION:
            raise UsageError(
                f"{model_path} was saved by a newer Tenfold (format {fields['format']}). Upgrade to use it."
            )
        metadata = msgspec.convert(fields, ModelMetadata)
        try:
            encoded = _read_predictor(archive, metadata.format_version, model_path)
        except skops_objects.EstimatorLoadError as error:
            if version_mismatch := describe_version_mismatch(metadata.library_versions):
                raise UsageError(f"Cannot load {model_path}: it {version_mismatch}. Retrain the model.") from error
            raise
        model = SavedModel(metadata, _decode_valid_predictor(encoded), uses_skops=bool(encoded.objects))
        _validate_against_metadata(model)
        return model


def has_skops_member(model_path: str) -> bool:
    """Return whether loading `model_path` may rebuild an estimator whose arrays are not checked."""
    try:
        with ZipFile(model_path) as archive:
            return _SKOPS_MEMBER in archive.namelist()
    except Exception:  # `load_model` reports why the file cannot be read.
        return True


def _read_predictor(archive: ZipFile, format_version: int, model_path: str) -> serialization.EncodedPredictor:
    if format_version == 1:
        return migrate_format_1(archive.read("parts.json"), archive.read(_SKOPS_MEMBER), model_path)
    names = archive.namelist()
    return serialization.EncodedPredictor(
        msgspec.json.decode(archive.read(_DOCUMENT_MEMBER)),
        {
            name.removesuffix(_ARRAY_SUFFIX): parse_array(archive.read(name))
            for name in names
            if name.endswith(_ARRAY_SUFFIX)
        },
        skops_objects.load_objects(archive.read(_SKOPS_MEMBER), model_path) if _SKOPS_MEMBER in names else [],
    )


def _decode_valid_predictor(encoded: serialization.EncodedPredictor) -> Predictor:
    predictor = serialization.decode_predictor(encoded)
    validate_predictor(predictor)
    return predictor


def _validate_against_metadata(model: SavedModel) -> None:
    """Raise an exception unless the metadata describes the predictor, which must predict a row of missing values."""
    metadata, column_formats = model.metadata, model.metadata.input_schema.column_formats
    require(metadata.profiles.keys() == column_formats.keys(), "the profiles do not match the columns")
    for profile in (*metadata.profiles.values(), *metadata.prediction_profiles):
        profile.validate()
    if isinstance(model.predictor, ClassifierPredictor):
        require(metadata.classes == model.predictor.outcomes, "the classes do not match the predictor")
    target_type = metadata.target_format and metadata.target_format.column_type
    expected_type = "number" if isinstance(model.predictor, RegressorPredictor) else None
    require(target_type == expected_type, "target_format does not match the predictor")
    _validate_derivation(metadata.input_schema)
    if model.uses_skops:  # A custom estimator may reject some rows by design.
        return
    model.predictor.predict(
        {
            name: Column(name, column_format, np.full(1, np.nan if column_format.column_type in NUMERIC_TYPES else -1))
            for name, column_format in column_formats.items()
        }
    )


def _validate_derivation(schema: InputSchema) -> None:
    """Raise an exception unless each expression of `schema` is safe, and reads only columns of the training file."""
    try:
        schema.derivation.parse_expressions()
    except UsageError as error:
        raise ValueError(error) from None
    file_names = schema.derivation.find_file_names([*schema.column_formats, *schema.derivation.source_formats])
    require(file_names <= set(schema.column_names), "a column is neither in the training file nor derived")


@contextmanager
def translate_corruption_errors(model_path: str) -> Iterator[None]:
    """Re-raise unexpected exceptions as a usage error that reports `model_path` as corrupt."""
    try:
        yield
    except UsageError, MemoryError:
        raise
    except Exception as error:
        reason = " ".join(str(error).split())[:200] or type(error).__name__
        raise UsageError(
            f"{model_path} is truncated or corrupt ({reason}). Copy it again, or retrain the model."
        ) from error
