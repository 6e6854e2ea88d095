"""Loads model files whose zip checksums are valid but whose contents are damaged."""

import io
import json
import struct
import zipfile

import numpy as np
import pytest

from engine.persistence.archive import format_array
from engine.persistence.model_file import load_model
from engine.schema.exceptions import UsageError
from tests.support import models

MUTATIONS_PER_FILE = 15
TREES = "predictor/model/estimator/model"
FOREST_PATH = models.FIXTURE_DIRECTORIES[2] / "forest.tenfold"
INVALID_VALUES = (None, -1, 0, 1, 2**31, 10**15, 1e300, "", "trees", True, [], {}, [[]])


def read_members(content):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def build_archive(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def load_content(content, tmp_path):
    (tmp_path / "model").write_bytes(content)
    return load_model(str(tmp_path / "model"))


def replace_item(array, index, value):
    modified = array.copy()
    modified.flat[index] = value
    return modified


def iter_json_slots(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from iter_json_slots(value[key])


def mutate_archive(content, rng):
    """Return the archive `content` with one JSON value, array element, array shape or byte changed."""
    members = read_members(content)
    suffix = rng.choice(sorted({name.rpartition(".")[2] for name in members}))
    name = rng.choice([name for name in members if name.endswith(suffix)])
    if suffix == "skops":
        members[name] = mutate_archive(members[name], rng)
    elif suffix == "json":
        document = json.loads(members[name])
        slots = list(iter_json_slots(document))
        container, key = slots[rng.integers(len(slots))]
        container[key] = INVALID_VALUES[rng.integers(len(INVALID_VALUES))]
        members[name] = json.dumps(document).encode()
    elif (array := np.load(io.BytesIO(members[name]))).size and array.ndim and rng.random() < 0.6:
        value = rng.choice([-(2**31), -1, 0, 1, array.size, 2**31 - 1])
        variants = [array[1:], array[..., 1:], array[None], replace_item(array, rng.integers(array.size), value)]
        members[name] = format_array(variants[min(rng.integers(6), 3)])
    else:
        damaged = bytearray(members[name])
        damaged[rng.integers(len(damaged))] = rng.integers(256)
        members[name] = bytes(damaged)
    return build_archive(members)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # A damaged number can overflow.
@pytest.mark.parametrize(
    "model_path",
    [
        *sorted(models.FIXTURE_DIRECTORIES[2].glob("*.tenfold")),
        *(models.FIXTURE_DIRECTORY / f"{name}.tenfold" for name in ("tree", "knn", "boosting")),
    ],
    ids=models.format_fixture_id,
)
def test_mutated_file_is_rejected_or_predicts(tmp_path, model_path):
    rng, rejected_count = np.random.default_rng(0), 0
    columns = models.parse_rows(load_model(str(model_path)), models.get_new_rows_path(model_path))
    for _ in range(MUTATIONS_PER_FILE):
        try:
            predictor = load_content(mutate_archive(model_path.read_bytes(), rng), tmp_path).predictor
        except UsageError:
            rejected_count += 1
        else:
            output = predictor.predict(columns)
            assert output.scores.shape == (3, len(predictor.outcomes))
            assert {len(column) for column in predictor.build_output_columns(columns, output).values()} == {3}
    assert rejected_count


@pytest.mark.parametrize(
    ("name", "transform", "message"),
    [
        ("children", lambda array: replace_item(array, 0, 0), "unique parent"),
        ("children", lambda array: replace_item(array, 0, 10**6), "unique parent"),
        ("children", lambda array: array[:, :1], "shape"),
        ("features", lambda array: replace_item(array, 0, 1000), "features has an index outside"),
        ("features", lambda array: replace_item(array, 0, -1), "features has an index outside"),
        ("features", lambda array: array.astype(float), "dtype"),
        ("thresholds", lambda array: replace_item(array, 0, np.nan), "not finite"),
        ("leaf_values", lambda array: array[1:], "leaves"),
        ("leaf_values", lambda array: np.empty((2**40, 0)), "leaf_values does not match"),
    ],
)
def test_rejects_invalid_tree_array(tmp_path, name, transform, message):
    members, name = read_members(FOREST_PATH.read_bytes()), f"{TREES}/{name}.npy"
    members[name] = format_array(transform(np.load(io.BytesIO(members[name]))))
    with pytest.raises(UsageError, match=f"corrupt.*{message}"):
        load_content(build_archive(members), tmp_path)


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("predictor.json", b'"output_count":1', b'"output_count":2', "expected 1 outputs"),
        ("predictor.json", b'"scale":', b'"scale":-', "target_transform is invalid"),
        ("tenfold.json", b'"target_format"', b'"other"', "target_format does not match"),
    ],
)
def test_rejects_inconsistent_regressor(tmp_path, name, old, new, message):
    members = read_members((models.FIXTURE_DIRECTORIES[2] / "log-linear.tenfold").read_bytes())
    with pytest.raises(UsageError, match=message):
        load_content(build_archive(members | {name: members[name].replace(old, new)}), tmp_path)


def test_rejects_regressor_whose_prediction_is_not_finite(tmp_path):
    members = read_members((models.FIXTURE_DIRECTORIES[2] / "bagged-linear.tenfold").read_bytes())
    name = next(name for name in members if name.endswith("intercepts.npy"))
    with pytest.raises(UsageError, match="not finite"):
        load_content(build_archive(members | {name: format_array(np.array([np.inf]))}), tmp_path)


def test_rejects_cycle_in_which_every_node_has_one_parent(tmp_path):
    members = read_members(FOREST_PATH.read_bytes())
    roots, children = (np.load(io.BytesIO(members[f"{TREES}/{name}.npy"])) for name in ("roots", "children"))
    roots[0], children[0, 0] = children[0, 0], roots[0]
    members |= {f"{TREES}/roots.npy": format_array(roots), f"{TREES}/children.npy": format_array(children)}
    with pytest.raises(UsageError, match="does not precede its children"):
        load_content(build_archive(members), tmp_path)


def test_rejects_array_header_that_declares_more_data(tmp_path):
    members, header = read_members(FOREST_PATH.read_bytes()), io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": (2**40,)})
    members[f"{TREES}/thresholds.npy"] = header.getvalue() + bytes(8)
    with pytest.raises(UsageError, match="size does not match its shape"):
        load_content(build_archive(members), tmp_path)


def test_rejects_zip_entry_that_declares_more_data(tmp_path):
    content = bytearray(FOREST_PATH.read_bytes())
    struct.pack_into("<I", content, content.rindex(b"PK\x01\x02") + 24, 2**31)
    with pytest.raises(UsageError, match="members declare"):
        load_content(bytes(content), tmp_path)
