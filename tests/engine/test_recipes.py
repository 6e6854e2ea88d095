"""Recipe options and custom estimators across the evaluation steps."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from engine.schema.exceptions import UsageError
from tests.support import tables
from tests.support.engine import get_finding_codes

FULL_RECIPE = {
    "model": "logistic",
    "param": {"C": 0.05},
    "column": ["x1", "x2", "c0"],
    "resampling": "undersample",
    "calibration": "sigmoid",
    "threshold": 0.3,
}
LABELS_ONLY_MODEL = "tests.support.custom_estimators:LabelsOnlyClassifier"


@pytest.fixture
def run_step(engine, write_table):
    def run_on_table(step, table=None, **options):
        return engine.run_step(
            step, write_table(tables.make_mixed_table(200) if table is None else table), target="label", **options
        )

    return run_on_table


def test_full_recipe_scores_identically_on_every_step(run_step):
    result = run_step("metrics", **FULL_RECIPE).result
    (_, false_positives), (false_negatives, true_positives) = result.confusion.counts
    roc = run_step("roc", **FULL_RECIPE).result
    assert [
        (point.true_positives, point.false_positives) for point in roc.threshold_points if point.threshold == 0.3
    ] == [(true_positives, false_positives)]
    assert [error_type.row_count for error_type in run_step("errors", **FULL_RECIPE).result.error_types[:2]] == [
        false_negatives,
        false_positives,
    ]
    f1_options = FULL_RECIPE | {"metric": "f1"}
    assert run_step("cv", **f1_options).result.strategies[0].score == result.metrics["f1"]
    assert run_step("learning", **f1_options, sizes=(1,)).result.curves[0].points[0].validation == result.metrics["f1"]


@pytest.mark.parametrize("part", list(FULL_RECIPE)[1:])
def test_each_recipe_field_affects_metrics(run_step, part):
    reduced_recipe = {name: value for name, value in FULL_RECIPE.items() if name != part}
    assert run_step("metrics", **reduced_recipe).result.metrics != run_step("metrics", **FULL_RECIPE).result.metrics


def test_custom_estimator_matches_equivalent_builtin_model(run_step):
    custom_response = run_step("metrics", model="sklearn.linear_model:LogisticRegression", param={"C": 0.05})
    assert custom_response.result.metrics == run_step("metrics", model="logistic", param={"C": 0.05}).result.metrics


def test_class_weights_are_keyed_by_original_labels(run_step):
    table = tables.make_mixed_table(200).replace({"label": {"no": 1, "yes": 2}})

    def compute_recall(weights):
        return (
            run_step("metrics", table, model="logistic", param={"class_weight": weights}).result.metrics["recall"].value
        )

    assert compute_recall({"1": 20}) < compute_recall({"1": 1, "2": 1}) < compute_recall({"2": 20})


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"model": "no_such_module:Model"}, "cannot be loaded"),
        ({"model": "sklearn.svm.SVC"}, "sklearn.svm:SVC"),
        ({"model": "sklearn.linear_model:Ridge"}, "is a regressor"),
        ({"model": "sklearn.preprocessing:StandardScaler"}, "not a scikit-learn classifier"),
        ({"model": "logistic", "param": {"c": 1}}, "Did you mean 'C'"),
        ({"model": "logistic", "param": {"C": -1}}, "Got -1"),
        ({"model": "logistic", "param": {"class_weight": {"yess": 2}}}, "Did you mean 'yes'"),
    ],
)
def test_invalid_model_or_parameter_raises_usage_error(run_step, options, cause):
    with pytest.raises(UsageError, match=cause):
        run_step("metrics", **options)


def test_decision_function_model_has_auc_but_no_log_loss(run_step):
    options = {"model": "sklearn.linear_model:RidgeClassifier"}
    response = run_step("metrics", **options)
    assert response.result.metrics["auc"].low > 0.7
    assert response.result.undefined.keys() == {"log_loss", "brier"}
    assert "no-probabilities" in get_finding_codes(response)
    assert run_step("roc", **options).result.calibration == []
    assert run_step("metrics", **options, calibration="sigmoid").result.undefined == {}


def test_labels_only_model_uses_label_metrics(run_step):
    result = run_step("metrics", model=LABELS_ONLY_MODEL).result
    assert result.metrics["auc"] is None
    assert "auc" in result.undefined
    assert run_step("cv", model=LABELS_ONLY_MODEL).result.strategies[0].score == result.metrics["balanced_accuracy"]
    assert run_step("learning", model=LABELS_ONLY_MODEL, sizes=(1,)).result.metric == "balanced_accuracy"
    assert [error_type.name for error_type in run_step("errors", model=LABELS_ONLY_MODEL).result.error_types] == [
        "false negative",
        "false positive",
    ]
    with pytest.raises(UsageError, match="only labels"):
        run_step("roc", model=LABELS_ONLY_MODEL)


@pytest.mark.parametrize("step", ["metrics", "roc", "learning", "errors"])
def test_three_row_class_with_categorical_features_returns_result_and_warning(run_step, step):
    table = tables.make_mixed_table(200)[["c0", "c1", "label"]]
    table.loc[:2, "label"] = "rare"
    response = run_step(step, table, model="tree")
    assert response.study.positive == "rare"
    assert "tiny-class" in get_finding_codes(response)


def test_smote_on_noise_scores_at_chance(engine, write_table):
    path = write_table(tables.make_noise_table(1000, 10, positive_fraction=0.2))
    rows = engine.export_rows("metrics", path, target="label", model="knn", resampling="smote").dropna(subset="p_yes")
    assert roc_auc_score(rows["label"], rows["p_yes"]) == pytest.approx(0.5, abs=0.06)


def test_threshold_applies_to_external_scores(run_step):
    table, options = {"label": [0, 1, 1], "p": [0.1, 0.3, 0.6]}, {"positive": "1", "scores": "p", "threshold": 0.2}
    assert run_step("metrics", table, **options).result.metrics["recall"].value == 1
    roc = run_step("roc", table, **options).result
    assert [point.recall.value for point in roc.threshold_points if np.isclose(point.threshold, roc.threshold)] == [1]
