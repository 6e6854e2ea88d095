"""Saved models and exported scripts compute derived columns and filters as the engine does."""

import io
import zipfile

import msgspec
import numpy as np
import pandas as pd
import pytest

import tenfold
from engine.schema.output_file import OutputFile
from engine.schema.recipe import Recipe
from tests.engine.script_export.test_script import assert_script_matches_engine, import_script
from tests.support import tables
from tests.support.engine import get_finding

DERIVATIONS = ["ratio=x0/round(x1-10)", "big=ratio>0.1", "initial=left(name, 1)||c0", "wait=DATE '2022-01-01'-joined"]
OPTIONS = {"derive": DERIVATIONS, "where": "x2 > 17 AND c1 <> 'b'", "ignore": ["name", "joined"]}
BAND_OPTIONS = OPTIONS | {"target": "band", "derive": [*DERIVATIONS, "band=if(label > 200, 'high', 'low')"]}


def make_table(seed=0):
    table, rng = tables.make_regression_table(240, seed, missing_fraction=0.03), np.random.default_rng(seed)
    names = [f"{letter}{index}" for index, letter in enumerate(rng.choice(list("XYZ"), len(table)))]
    return table.assign(name=names, joined=pd.Timestamp("2021-01-01") + pd.to_timedelta(rng.integers(0, 99, 240), "D"))


@pytest.mark.parametrize("options", [BAND_OPTIONS, OPTIONS | {"holdout": 0}, OPTIONS | {"test": True}])
def test_script_matches_engine(write_table, options):
    if "test" in options:
        options = options | {"test": str(write_table(make_table(1), "test.csv"))}
    recipe = Recipe("logistic" if "target" in options else "linear")
    assert_script_matches_engine(write_table(make_table()), recipe, **options)


@pytest.fixture(scope="module")
def directory(engine, tmp_path_factory):
    """A directory with a model of a derived target, its script, and a new file without derived columns."""
    directory = tmp_path_factory.mktemp("derived")
    make_table().to_csv(directory / "train.csv", index=False)
    new_rows = make_table(1)
    new_rows.loc[::2, "c0"] = new_rows["c0"].str.upper()
    new_rows.to_csv(directory / "new.csv", index=False)
    outputs = {name: OutputFile(str(directory / name)) for name in ("output", "script")}
    engine.run_step("train", directory / "train.csv", model="logistic", **outputs, **BAND_OPTIONS)
    return directory


def test_predictions_come_from_raw_columns(engine, directory):
    path, model_path = directory / "new.csv", str(directory / "output")
    frame = pd.read_csv(path)
    outside_mask = ~((frame["x2"] > 17) & frame["c1"].isin(list("acd")))
    rows = engine.export_rows("predict", path, model_file=model_path, flags=True)
    assert list(rows) == [*frame, "prediction", "p_high", "p_low", "flags"]
    assert rows["flags"].str.contains("outside the filter").tolist() == outside_mask.tolist()
    assert not rows["flags"].str.contains("initial: unseen").any()

    response = engine.run_step("predict", path, model_file=model_path)
    assert response.result.filtered_count == outside_mask.sum()
    assert f"On {(~outside_mask).sum()} labelled rows" in get_finding(response, "self-score").text

    model, script = tenfold.load_model(model_path), import_script((directory / "script").read_text())
    unlabeled = frame.drop(columns="label")
    np.testing.assert_allclose(script.predict(unlabeled)["p_high"], rows["p_high"], atol=1e-4)
    with pytest.warns(UserWarning, match="Outside the filter"):
        np.testing.assert_allclose(model.predict_proba(unlabeled)[:, 0], rows["p_high"], atol=1e-6)
    for index in np.flatnonzero(~outside_mask)[:4]:
        assert model.predict_proba(unlabeled[index : index + 1])[0, 0] == pytest.approx(rows["p_high"][index], abs=1e-6)
    with pytest.raises(tenfold.UsageError, match="lacks the column 'name'"):
        model.predict(unlabeled.drop(columns="name"))


@pytest.mark.parametrize("expression", ["repeat(name, 1000000000)", "(SELECT * FROM 'train.csv')", "sum(x0) OVER ()"])
def test_expressions_are_checked_on_loading(directory, tmp_path, expression):
    buffer = io.BytesIO()
    with zipfile.ZipFile(directory / "output") as archive, zipfile.ZipFile(buffer, "w") as edited_archive:
        metadata = msgspec.json.decode(archive.read("tenfold.json"))
        metadata["layout"]["derivation"]["derive"][0][1] = expression
        for name in archive.namelist():
            edited_archive.writestr(
                name, msgspec.json.encode(metadata) if name == "tenfold.json" else archive.read(name)
            )
    (tmp_path / "edited").write_bytes(buffer.getvalue())
    with pytest.raises(tenfold.UsageError, match=r"corrupt.*Invalid expression"):
        tenfold.load_model(tmp_path / "edited")
