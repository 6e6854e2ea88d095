import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.metrics import r2_score
from sklearn.utils.estimator_checks import check_estimator

import tenfold
from tests.support import tables
from tests.support.models import predict_file

pytestmark = [pytest.mark.usefixtures("shared_engine"), pytest.mark.filterwarnings("ignore::tenfold.TenfoldWarning")]

TABLE = tables.make_regression_table(100)
X, Y = TABLE.drop(columns="label"), TABLE["label"]


def make_regressor(**params):
    return tenfold.TenfoldRegressor("linear", options={"folds": 2}, **params)


def test_estimator_checks_pass():
    results = check_estimator(make_regressor(), on_skip=None)
    assert {result["check_name"] for result in results if result["status"] != "passed"} == {"check_array_api_input"}


def test_saved_regressor_agrees_with_predict_and_repeats_its_recipe(shared_engine, write_table, tmp_path):
    make_regressor(log_target=True).fit(X, Y).save(tmp_path / "model.tenfold")
    model = tenfold.load_model(tmp_path / "model.tenfold")
    expected = predict_file(shared_engine, tmp_path / "model.tenfold", write_table(X), coverage=0.8).to_numpy()
    assert model.predict(X) == pytest.approx(expected[:, 0])
    assert model.predict_interval(X, coverage=0.8) == pytest.approx(expected[:, 1:])
    assert model.score(X, Y) == pytest.approx(r2_score(Y, expected[:, 0]))
    assert model.log_target and clone(model).fit(TABLE, "label").predict(X) == pytest.approx(expected[:, 0])
    with pytest.raises(tenfold.UsageError, match="coverage must be above 0 and below 1, got 90"):
        model.predict_interval(X, 90)


def test_estimator_class_decides_the_task():
    assert make_regressor().fit(X, Y > 200).result_["study"]["task"] == "regression"
    for arguments in ((X, Y), (TABLE, "label")):
        with pytest.raises(tenfold.UsageError, match="continuous"):
            tenfold.TenfoldClassifier().fit(*arguments)


@pytest.mark.parametrize(
    ("y", "message"),
    [(["a", "b"] * 50, "could not convert"), (pd.date_range("2024", periods=100), "dtype"), (np.ones(100), "constant")],
)
def test_invalid_target_raises_usage_error(y, message):
    with pytest.raises(tenfold.UsageError, match=message):
        make_regressor().fit(X, y)
