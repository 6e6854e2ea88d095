import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.impute import SimpleImputer
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import tenfold
from tests.support.models import predict_file

pytestmark = [pytest.mark.usefixtures("shared_engine"), pytest.mark.filterwarnings("ignore::tenfold.TenfoldWarning")]


def make_classifier(**options):
    return tenfold.TenfoldClassifier("logistic", options={"folds": 2, **options})


def make_features(row_count=60):
    return np.random.default_rng(0).normal(size=(row_count, 3))


def test_estimator_checks_pass():
    results = check_estimator(make_classifier(), on_skip=None)
    # scikit-learn skips this check unless SCIPY_ARRAY_API is set, and Tenfold does not declare array API support.
    assert {result["check_name"] for result in results if result["status"] != "passed"} == {"check_array_api_input"}


def test_pipeline_is_cross_validated():
    X = make_features()
    pipeline = make_pipeline(SimpleImputer(), make_classifier())
    assert cross_val_score(pipeline, X, X[:, 0] > 0, cv=2, scoring="roc_auc", error_score="raise").min() > 0.9


@pytest.mark.parametrize(
    ("classes", "saved_classes"),
    [(["10", "2", "9"], [2, 9, 10]), (["NA", "Yes", "yes"], ["NA", "Yes", "yes"]), ([False, True], [False, True])],
)
def test_labels_keep_their_values_and_order(tmp_path, classes, saved_classes):
    X = make_features()
    X[:, 1] = 1  # The model does not use a constant column, but an array still has it.
    X[:, 0] += 20 * (class_indices := np.arange(len(X)) % len(classes))
    y = np.array(classes)[class_indices]
    classifier = make_classifier().fit(X, y)
    assert classifier.classes_.tolist() == classes
    assert classifier.predict(X).tolist() == y.tolist()
    assert classifier.predict_proba(X).argmax(axis=1).tolist() == class_indices.tolist()
    classifier.save(tmp_path / "model.tenfold")
    loaded = tenfold.load_model(tmp_path / "model.tenfold")
    assert loaded.classes_.tolist() == saved_classes
    assert loaded.predict(X).astype(str).tolist() == y.astype(str).tolist()


def test_dtypes_are_kept_and_the_saved_model_agrees_with_predict(shared_engine, tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "amount": rng.normal(size=80).astype("float32"),
            "count": pd.array([None, *rng.integers(9, size=79)], "Int64"),
            "store": pd.Categorical(rng.integers(3, size=80)),
            "band": pd.cut(rng.normal(size=80), 3),
            "member": rng.random(80) > 0.5,
            "joined": pd.Timestamp("2020-01-01", tz="Asia/Tokyo") + pd.to_timedelta(rng.integers(30, size=80), "D"),
            "wait": pd.to_timedelta(rng.integers(500, size=80), "s"),
            "target": rng.choice(["north", "south", "east"], 80),
        }
    )
    classifier = make_classifier().fit(frame, frame["amount"].to_numpy() > 0)
    column_types = [column["kind"] for column in classifier.result_["study"]["columns"]][:-1]
    assert column_types == ["number", "number", "category", "category", "boolean", "date", "number", "category"]
    assert classifier.feature_names_in_.tolist() == list(frame)
    classifier.save(tmp_path / "model.tenfold")
    frame.to_csv(tmp_path / "new.csv", index=False)
    expected = predict_file(shared_engine, tmp_path / "model.tenfold", tmp_path / "new.csv")
    assert classifier.predict_proba(frame) == pytest.approx(expected[["p_False", "p_True"]].to_numpy(), abs=1e-6)


def test_unnamed_column_and_undecodable_text_are_features():
    text = pd.Series(["a\udc80", "b"] * 30, dtype=object)
    X, y = pd.DataFrame({"": make_features()[:, 0], "text": text}), [0, 1] * 30
    assert make_classifier().fit(X, y).predict(X).tolist() == y


def test_file_frame_and_loaded_recipe_train_the_same_model(churn_frame, write_table, tmp_path):
    X, y = churn_frame.drop(columns="churned"), churn_frame["churned"]
    classifier = make_classifier(weighted=True).fit(write_table(churn_frame), "churned")
    classifier.save(tmp_path / "model.tenfold")
    refitted = clone(tenfold.load_model(tmp_path / "model.tenfold")).fit(X, y)
    assert refitted.predict_proba(X) == pytest.approx(classifier.predict_proba(X))


def test_no_model_trains_automatically():
    X = make_features()
    classifier = tenfold.TenfoldClassifier(budget=0.5, options={"folds": 2}).fit(X, X[:, 0] > 0)
    assert classifier.result_["params"]["budget"] == 0.5
    assert classifier.result_["result"]["improvement"]["decisions"]
    assert classifier.score(X, X[:, 0] > 0) > 0.9


def test_warning_findings_are_emitted():
    X = make_features()
    with pytest.warns(tenfold.TenfoldWarning) as records:
        classifier = make_classifier().fit(X, np.arange(len(X)) % 2)
    expected_texts = [finding["text"] for finding in classifier.result_["findings"] if finding["level"] == "warning"]
    assert [str(record.message) for record in records] == expected_texts


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (["a", None] * 30, "30 missing values"),
        (["a", "a "] * 30, "whitespace"),
        ([0, 1], "y has 2"),
        ("z", "no column"),
    ],
)
def test_invalid_labels_raise_usage_error(y, message):
    with pytest.raises(tenfold.UsageError, match=message):
        make_classifier().fit(make_features(), y)


def test_unfitted_classifier_cannot_be_saved(tmp_path):
    with pytest.raises(NotFittedError) as error:
        make_classifier().save(tmp_path / "model.tenfold")
    assert isinstance(error.value, tenfold.TenfoldError)
