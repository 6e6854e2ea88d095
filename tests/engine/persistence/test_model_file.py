import errno
import io
import json
import pickle
import re
import zipfile
from pathlib import Path
from typing import get_args

import numpy as np
import pandas as pd
import pytest
import skops.io
from sklearn.neighbors import RadiusNeighborsClassifier

from engine.models.registry import FAMILIES
from engine.persistence import layout
from engine.persistence.model_file import FORMAT_VERSION, SavedModel, load_model
from engine.schema.ensemble_methods import ENSEMBLE_METHODS
from engine.schema.exceptions import UsageError
from engine.schema.output_file import OutputFile
from engine.schema.recipe import UNSUPERVISED_MODELS, Recipe, Resampling
from engine.schema.study import Study
from tests.support import models, tables
from tests.support.engine import get_finding_codes

CLASSIFIERS = {
    recipe_name: recipe
    for recipe_name, recipe in models.RECIPES.items()
    if recipe["model"] in FAMILIES | ENSEMBLE_METHODS and "target" not in recipe
}
CLASSIFIERS |= {method: {"model": "logistic", "resampling": method} for method in get_args(Resampling)}
CLASSIFIERS |= {"kd-tree": {"model": "knn"}, "custom": {"model": "sklearn.svm:LinearSVC"}}
VALID_MODEL_BYTES = (
    (models.FIXTURE_DIRECTORY / "tree.tenfold").read_bytes()
    if (models.FIXTURE_DIRECTORY / "tree.tenfold").exists()
    else b""
)


@pytest.fixture(scope="module")
def csv_paths(tmp_path_factory):
    """Training and prediction CSV paths, with every column type and a high-cardinality category."""
    table = tables.make_mixed_table(200, missing_fraction=0.05, seed=50)
    table["town"] = [f"town {index % 60}" for index in range(200)]
    table["day"] = pd.date_range("2024-01-01", periods=200).astype(str)
    table["note"] = [f"a note on row {index} for {label}" for index, label in enumerate(table.c0)]
    directory = tmp_path_factory.mktemp("models")
    for name, subset in (("train", table[:160]), ("new", table[160:])):
        subset.to_csv(directory / f"{name}.csv", index=False)
    return directory / "train.csv", directory / "new.csv"


def write_modified_model(path, member, transform):
    with (
        zipfile.ZipFile(io.BytesIO(VALID_MODEL_BYTES)) as original_archive,
        zipfile.ZipFile(path, "w") as modified_archive,
    ):
        for name in original_archive.namelist():
            modified_archive.writestr(
                name, transform(original_archive.read(name)) if name == member else original_archive.read(name)
            )
    return str(path)


def test_every_component_field_has_an_attribute_and_is_documented():
    manual = (Path(__file__).parents[3] / "docs" / "model-format.md").read_text()
    for type_name, component in layout.COMPONENTS.items():
        assert len(component.get_attribute_names()) == len(component.fields)
        (row,) = (
            line for line in manual.splitlines() if line.startswith("|") and f"`{type_name}`" in line.split("|")[1]
        )
        assert [name for name in component.fields if f"`{name}`" not in row] == []


def test_every_component_is_in_a_golden_file():
    documents = [
        zipfile.ZipFile(path).read("predictor.json").decode()
        for path in models.FIXTURE_DIRECTORIES[2].glob("*.tenfold")
    ]
    assert set(re.findall(r'"type":"(\w+)"', "".join(documents))) == set(layout.COMPONENTS)


def test_every_model_has_a_golden_file():
    assert {recipe["model"] for recipe in models.RECIPES.values()} >= {
        *FAMILIES,
        *ENSEMBLE_METHODS,
        *UNSUPERVISED_MODELS,
    }
    assert {path.stem for path in models.FIXTURE_DIRECTORIES[FORMAT_VERSION].glob("*.tenfold")} == set(models.RECIPES)


@pytest.mark.parametrize("recipe_name", CLASSIFIERS)
def test_probabilities_match_in_another_process(engine, second_engine, csv_paths, tmp_path, recipe_name):
    train_path, test_path = csv_paths
    options = {"target": "label", "folds": 2, "test": str(test_path)} | CLASSIFIERS[recipe_name]
    options |= {} if recipe_name in ("text", "soft-vote", "text-vote") else {"ignore": ["note"]}
    (tmp_path / "model").write_bytes(engine.export_file("save", "final", train_path, **options))
    loaded = models.predict_file(second_engine, tmp_path / "model", test_path)
    fitted = engine.export_rows("final", train_path, **options)[loaded.columns]
    pd.testing.assert_frame_equal(loaded, fitted.fillna(loaded), rtol=0, atol=1e-12)
    assert recipe_name in ("custom", "hard-vote") or fitted.notna().all().all()


@pytest.mark.parametrize(
    "recipe",
    [
        {"model": "weighted-vote", "members": [Recipe("knn"), Recipe("linear"), Recipe("tree")], "log_target": True},
        {"model": "sklearn.linear_model:BayesianRidge", "ignore": ["note"]},
    ],
    ids=["vote", "custom"],
)
def test_regression_predictions_match_in_another_process(engine, second_engine, csv_paths, tmp_path, recipe):
    train_path, test_path = (tmp_path / path.name for path in csv_paths)
    for path in csv_paths:
        pd.read_csv(path).eval("label = abs(x0)").dropna(subset="label").to_csv(tmp_path / path.name, index=False)
    options = {"target": "label", "folds": 2, "test": str(test_path), "coverage": 0.8} | recipe
    (tmp_path / "model").write_bytes(engine.export_file("save", "final", train_path, **options))
    loaded = models.predict_file(second_engine, tmp_path / "model", test_path, coverage=0.8, reasons=True)
    fitted = engine.export_rows("final", train_path, **options)
    pd.testing.assert_frame_equal(loaded.drop(columns="reasons"), fitted.filter(like="prediction"), rtol=1e-10)


@pytest.mark.parametrize("model_path", models.list_fixture_paths(), ids=models.format_fixture_id)
def test_golden_files_load_with_unchanged_predictions(engine, model_path):
    expected = [pytest.approx(row, abs=1e-8) for row in models.read_expected_predictions(model_path)]
    assert models.predict_new_rows(engine, model_path) == expected


def test_metadata_is_json_that_describes_the_model():
    metadata = json.loads(zipfile.ZipFile(models.FIXTURE_DIRECTORY / "logistic.tenfold").read("tenfold.json"))
    assert metadata["recipe"].items() >= {"model": "logistic", "threshold": 0.3}.items()
    assert metadata["classes"] == ["no", "yes"]
    assert metadata["scores"]["scored_on"] == "holdout"
    assert metadata["layout"]["spellings"]["age"]["kind"] == "number"
    assert sum(metadata["profiles"]["age"]["counts"]) == 300
    assert "scikit-learn" in metadata["versions"]


@pytest.mark.parametrize("length", [60, len(VALID_MODEL_BYTES) // 2, len(VALID_MODEL_BYTES) - 5])
def test_rejects_truncated_file(tmp_path, length):
    (tmp_path / "model").write_bytes(VALID_MODEL_BYTES[:length])
    with pytest.raises(UsageError, match="truncated or corrupt"):
        load_model(str(tmp_path / "model"))


def test_rejects_corrupted_byte(tmp_path):
    offset = len(VALID_MODEL_BYTES) * 3 // 4
    (tmp_path / "model").write_bytes(
        VALID_MODEL_BYTES[:offset] + bytes([VALID_MODEL_BYTES[offset] ^ 1]) + VALID_MODEL_BYTES[offset + 1 :]
    )
    with pytest.raises(UsageError, match="truncated or corrupt"):
        load_model(str(tmp_path / "model"))


class TouchOnUnpickle:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_rejects_other_formats_without_unpickling(tmp_path):
    pickled = pickle.dumps(TouchOnUnpickle(tmp_path / "touched"))
    for content in (b"", b"a,b\n1,2\n", pickled, skops.io.dumps([1])):
        (tmp_path / "model").write_bytes(content)
        with pytest.raises(UsageError, match="not a Tenfold model"):
            load_model(str(tmp_path / "model"))
    with pytest.raises(UsageError, match="corrupt"):
        load_model(write_modified_model(tmp_path / "model", "objects.skops", lambda _: pickled))
    assert not (tmp_path / "touched").exists()


def test_rejects_untrusted_type(tmp_path):
    with pytest.raises(UsageError, match=r"untrusted types \(json\.dumps"):
        load_model(write_modified_model(tmp_path / "model", "objects.skops", lambda _: skops.io.dumps([json.dumps])))


def test_only_skops_estimators_depend_on_the_library_version(engine, csv_paths, tmp_path):
    for model_name, uses_skops in (("sklearn.svm:LinearSVC", True), ("logistic", False)):
        options = {"target": "label", "folds": 2, "model": model_name, "column": ["x0"]}
        model = load_model(models.train_model(engine, csv_paths[0], tmp_path / "model", **options)[0])
        metadata = model.metadata.replace(library_versions={"scikit-learn": "0.1"})
        (tmp_path / "model").write_bytes(SavedModel(metadata, model.predictor).to_bytes())
        response = engine.run_step("predict", csv_paths[1], model_file=str(tmp_path / "model"))
        assert ("other-version" in get_finding_codes(response)) == uses_skops


def test_format_1_estimator_without_stored_form_loads_through_skops(tmp_path):
    tree_model = load_model(str(models.FIXTURE_DIRECTORY / "tree.tenfold"))
    columns = models.parse_rows(tree_model, models.write_sample_rows("tree", tmp_path, slice(3))[0])
    matrix = tree_model.predictor.model.encoder.encode(columns, np.arange(3))
    # It raises an error for any other row, so loading must not try one.
    estimator = RadiusNeighborsClassifier(0.01, algorithm="brute").fit(matrix, [1, 0, 1])

    def replace_estimator(skops_data):
        *arrays, _ = skops.io.loads(skops_data, ["sklearn.tree._tree.Tree"])
        return skops.io.dumps([*arrays, estimator])

    model = load_model(write_modified_model(tmp_path / "model", "objects.skops", replace_estimator))
    assert model.uses_skops
    assert model.predictor.predict(columns).outcome_indices.tolist() == [1, 0, 1]


def test_rejects_newer_format_version(tmp_path):
    with pytest.raises(UsageError, match="newer Tenfold"):
        load_model(write_modified_model(tmp_path / "model", "tenfold.json", lambda _: b'{"format": 3, "else": 1}'))


def test_saving_rejects_untrusted_estimator(engine, csv_paths):
    with pytest.raises(UsageError, match=r"cannot be saved.*--script"):
        model = "imblearn.ensemble:RUSBoostClassifier"
        engine.export_file("save", "final", csv_paths[0], target="label", folds=2, model=model, column=["x0"])


def test_full_disk_preserves_existing_file(tmp_path):
    def iter_chunks():
        yield VALID_MODEL_BYTES[:100]
        raise OSError(errno.ENOSPC, "No space left on device")

    (tmp_path / "model").write_bytes(VALID_MODEL_BYTES)
    with pytest.raises(UsageError, match="No space left"):
        OutputFile(str(tmp_path / "model"), force=True).write(iter_chunks(), Study("table.csv"))
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [VALID_MODEL_BYTES]
