"""Searches every member of a model file for planted values and for arrays with an entry per training row."""

import io
import re
import zipfile

import numpy as np
import pandas as pd
import pytest

from engine.persistence.model_file import load_model
from engine.schema.recipe import Recipe
from tests.support import models, tables
from tests.support.engine import get_finding, get_finding_codes

ROW_COUNT = 211  # No feature, node or term count of these models equals it.
PLANTED_STRINGS = ("zqxj", "wkvb", "jxqz", "qzzq")
PLANTED_NUMBERS = (987654.321, -876543.219, 4321.8765)
SMALL_FOREST = {"n_estimators": 3}
RECIPES = {
    "automatic": {"budget": 1},
    "weighted-forest": {"model": "forest", "weighted": True, "param": SMALL_FOREST | {"oob_score": True}},
    "calibrated-boosting": {"model": "boosting", "calibration": "isotonic", "param": {"max_iter": 3}},
    "nonlinear-vote": {
        "model": "soft-vote",
        "members": [Recipe("lightgbm", SMALL_FOREST), Recipe("spline"), Recipe("mlp", {"max_iter": 1})],
    },
    "weighted-bagging": {"model": "bagging", "weighted": True, "param": SMALL_FOREST},
    "stacking": {
        "model": "stacking",
        "weighted": True,
        "members": [Recipe("logistic"), Recipe("bayes"), Recipe("forest", SMALL_FOREST)],
    },
}


@pytest.fixture(scope="module")
def planted_path(tmp_path_factory):
    table = tables.make_mixed_table(ROW_COUNT, numeric_count=2, categorical_count=1)
    table["town"] = [
        f"town {index % 20}" if index > 50 else f"wkvb {index // 4}-{index % 4 // 3}" for index in table.index
    ]
    table["shop"] = [f"shop {index % 20}" if index > 60 else f"wkvb {index}" for index in table.index]
    table["note"] = [f"a note on row {index} for {category}" for index, category in enumerate(table.c0)]
    table["sparse"] = np.nan
    table.loc[:3, "c0"] = "zqxj@example.com"
    table.loc[:3, "note"] += " from jxqz"
    table.loc[4, "note"] += " by qzzq"
    table.loc[5, "x0"], table.loc[6, "x0"], table.loc[7, "sparse"] = PLANTED_NUMBERS
    path = tmp_path_factory.mktemp("disclosure") / "planted.csv"
    table.to_csv(path, index=False)
    return path


def iter_members(content):
    """Yield the (name, content) of each member of the zip archive `content`, and of those nested in it."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        for name in archive.namelist():
            member = archive.read(name)
            yield from iter_members(member) if member.startswith(b"PK") else [(name, member)]


def find_disclosures(model_path):
    """Return the planted values in the model file, and "per-row array" if it has one."""
    disclosures = set()
    for name, content in iter_members(model_path.read_bytes()):
        disclosures |= {text for text in PLANTED_STRINGS if text.encode() in content}
        if name.endswith(".npy"):
            array = np.load(io.BytesIO(content))
            disclosures |= {"per-row array"} if ROW_COUNT in array.shape and not array.dtype.names else set()
            fields = [array[field] for field in array.dtype.names] if array.dtype.names else [array]
            numbers = np.concatenate([[], *(field.ravel() for field in fields if field.dtype.kind == "f")])
        else:
            numbers = np.array(re.findall(rb"-?\d+\.\d+", content), float)
        disclosures |= {number for number in PLANTED_NUMBERS if np.isclose(numbers, number, rtol=1e-7).any()}
    return disclosures


@pytest.mark.parametrize("recipe_name", RECIPES)
def test_model_file_has_no_planted_value_or_per_row_array(engine, planted_path, tmp_path, recipe_name):
    model_path, response = models.train_model(
        engine, planted_path, tmp_path / "model", target="label", folds=2, **RECIPES[recipe_name]
    )
    assert find_disclosures(tmp_path / "model") == set()
    assert "stores-rows" not in get_finding_codes(response)
    profiles = load_model(model_path).metadata.profiles
    assert list(profiles) == ["x0", "x1", "c0", "town", "shop", "note", "sparse"] or recipe_name == "automatic"


def test_regression_file_has_no_planted_value_or_per_row_array(engine, planted_path, tmp_path):
    members = [Recipe("linear"), Recipe("tree"), Recipe("forest", SMALL_FOREST)]
    options = {"target": "x0", "folds": 2, "model": "stacking", "members": members, "ignore": ["note"]}
    models.train_model(engine, planted_path, tmp_path / "model", **options)
    assert find_disclosures(tmp_path / "model") == set()


def test_chosen_knn_is_reported_as_storing_rows(engine, planted_path, tmp_path):
    options = {"target": "label", "folds": 2, "model": "knn", "ignore": ["note"]}
    _, response = models.train_model(engine, planted_path, tmp_path / "model", **options)
    assert "per-row array" in find_disclosures(tmp_path / "model")
    assert "knn stores its training rows" in get_finding(response, "stores-rows").text
    assert "stores-rows" in get_finding_codes(engine.run_step("final", planted_path, **options))


def test_automatic_training_skips_models_that_reveal_rows(engine, write_table):
    table = tables.make_noise_table(40, 2)
    table.loc[:2, "label"] = "tiny"
    result = engine.run_step("improve", write_table(table), target="label", folds=2, budget=2).result
    summary = f"{[entry.name for entry in result.models]} {result.stages[0]}"  # Fitted, or omitted for lack of time.
    assert "extra-trees" in summary
    assert "knn" not in summary
    assert "bayes" not in summary


def test_boosting_with_scorer_is_saved_without_bin_edges(engine, write_table, tmp_path):
    path, params = (
        write_table(tables.make_mixed_table(120)),
        {"scoring": "roc_auc", "early_stopping": True, "max_iter": 3},
    )
    model_path, _ = models.train_model(
        engine, path, tmp_path / "model", target="label", folds=2, model="boosting", param=params
    )
    trees = load_model(model_path).predictor.model.estimator.model
    with np.load(model_path) as members:
        stored_values = np.concatenate([members[name].ravel() for name in members if "/estimator/" in name])
    assert len(stored_values) == 5 * len(trees.thresholds) + 2 * len(trees.roots) + 1 + 2  # Intercept and classes.
    assert pd.notna(models.predict_file(engine, model_path, path).p_yes).all()
