import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import tenfold
from tests.support.models import FIXTURE_DIRECTORY, predict_file, write_sample_rows


def load_fixture(model_name):
    return tenfold.load_model(FIXTURE_DIRECTORY / f"{model_name}.tenfold")


@pytest.mark.parametrize("model_path", sorted(FIXTURE_DIRECTORY.rglob("*.tenfold")), ids=lambda path: path.stem)
def test_predictions_equal_the_predict_command(engine, tmp_path, model_path):
    path, _ = write_sample_rows(model_path.stem, tmp_path, slice(500, 540))
    expected, frame = predict_file(engine, model_path, path), pd.read_csv(path)
    model = pickle.loads(pickle.dumps(tenfold.load_model(model_path)))
    outcome_name = next(name for name in ("prediction", "cluster", "action") if name in expected)
    expected_predictions = pytest.approx(expected[outcome_name].tolist(), rel=1e-12)
    assert model.predict(frame).tolist() == model.predict(path).tolist() == expected_predictions
    assert list(model.predict_table(frame)) == list(expected)
    probabilities = expected.filter(regex="^p_")
    assert hasattr(model, "predict_proba") == (not probabilities.empty)
    if not probabilities.empty:
        assert list(probabilities) == [f"p_{label}" for label in model.classes_]
        assert model.predict_proba(frame) == pytest.approx(probabilities.to_numpy(), abs=1e-6)
    if outcome_name == "prediction":
        values = model.explain(frame[5:7])
        assert (list(values), list(values.index)) == ([*model.feature_names_in_, "base"], [5, 6])
        explained_name = next(name for name in ("p_yes", "p_spam", "prediction") if name in expected)
        assert values.sum(axis=1).tolist() == pytest.approx(expected[explained_name][5:7].tolist(), abs=1e-6)


def test_every_input_type_gives_the_same_probabilities(churn_frame, monkeypatch):
    model = load_fixture("logistic")
    expected, features = model.predict_proba(churn_frame), churn_frame[model.feature_names_in_]
    monkeypatch.setattr("engine.inference.batch_prediction._MAX_BATCH_ROWS", 70)
    for data in (
        churn_frame.iloc[:, ::-1].assign(unused=1j),
        churn_frame.rename(columns=str.upper),
        churn_frame.convert_dtypes(),
        churn_frame.convert_dtypes(dtype_backend="pyarrow"),
        churn_frame.astype(object),
        churn_frame.astype(str),
        churn_frame.astype({"region": "category", "age": "category", "support_calls": pd.SparseDtype(int)}),
        churn_frame.assign(autopay=churn_frame["autopay"] == "yes"),
        pa.concat_tables([pa.table(features[:5]), pa.table(features[5:])]),
        features.to_numpy(),
        features.to_numpy().tolist(),
        churn_frame.drop(columns="churned").to_numpy(),
    ):
        assert model.predict_proba(data) == pytest.approx(expected, abs=1e-12)

    assert model.predict_table(churn_frame[100:]).index.tolist() == list(range(100, 200))


def test_single_rows_equal_the_batch(churn_frame):
    model = load_fixture("logistic")
    rows = churn_frame[:5].assign(monthly_bill=[1e-7, 1.25, np.nan, -0.0, 1e22], plan=["PLUS", "basic", None, "", "x"])
    single_rows = [model.predict_proba(rows[index : index + 1]) for index in range(len(rows))]
    assert np.concatenate(single_rows) == pytest.approx(model.predict_proba(rows), abs=1e-12)


def test_unparsable_value_is_missing_and_gives_a_warning(churn_frame):
    model, rows = load_fixture("logistic"), churn_frame[:3]
    with pytest.warns(tenfold.TenfoldWarning, match="missing in age") as records:
        probabilities = model.predict_proba(rows.assign(age=[30, "old", None]))
    assert records[0].filename == __file__
    assert probabilities == pytest.approx(model.predict_proba(rows.assign(age=[30, np.nan, np.nan])))


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda frame: frame.drop(columns="age"), "lacks the column 'age'"),
        (lambda frame: frame[:0], "is empty"),
        (lambda frame: frame.rename(columns={"plan": "age"}), "repeats 'age'"),
        (lambda frame: frame.to_numpy()[:, :3], "X has 3 features"),
        (lambda frame: frame["age"], "2-dimensional"),
        (lambda frame: "absent.csv", "There is no file"),
    ],
)
def test_invalid_input_raises_usage_error(churn_frame, transform, message):
    with pytest.raises(tenfold.UsageError, match=message) as error:
        load_fixture("logistic").predict(transform(churn_frame))
    assert isinstance(error.value, ValueError) and isinstance(error.value, tenfold.TenfoldError)


def test_other_file_raises_usage_error():
    with pytest.raises(tenfold.UsageError, match="not a Tenfold model"):
        tenfold.load_model(__file__)
