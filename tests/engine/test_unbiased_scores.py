"""Tables on which naive evaluation gives biased or incorrect scores."""

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

from engine.schema.exceptions import UsageError
from tests.support import tables
from tests.support.engine import get_finding, get_finding_codes


@pytest.fixture
def run_metrics(engine, write_table):
    def run_on_table(table, **options):
        return engine.run_step("metrics", write_table(table), **{"target": "label"} | options)

    return run_on_table


def test_triplicated_noise_with_unique_ids_scores_at_chance(run_metrics):
    table = pd.concat([tables.make_noise_table(300, 10)] * 3).assign(ref=[f"R{n}" for n in range(900)])
    response = run_metrics(table, model="tree")
    assert response.result.metrics["auc"].low < 0.5 < response.result.metrics["auc"].high
    assert get_finding(response, "copies").text.startswith("600 rows")


def test_duplicate_rows_do_not_change_score_or_interval_width(run_metrics):
    table = tables.make_mixed_table(500)
    original_auc, triplicated_auc = (
        run_metrics(pd.concat([table] * n), model="tree").result.metrics["auc"] for n in (1, 3)
    )
    assert triplicated_auc.value == pytest.approx(original_auc.value, abs=0.06)
    assert triplicated_auc.high - triplicated_auc.low == pytest.approx(original_auc.high - original_auc.low, rel=0.2)


def test_low_cardinality_features_match_sklearn_cross_validation(run_metrics):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({name: rng.choice(list("abc"), 1200) for name in ("one", "two", "three")})
    y = rng.random(1200) < rng.random(27)[table.groupby(list(table)).ngroup()]
    model = make_pipeline(make_column_transformer((OneHotEncoder(), list(table))), DecisionTreeClassifier())
    folds = StratifiedKFold(shuffle=True, random_state=0)
    expected = roc_auc_score(y, cross_val_predict(model, table, y, cv=folds, method="predict_proba")[:, 1])
    response = run_metrics(table.assign(label=y), model="tree", holdout=0)
    assert response.result.metrics["auc"].value == pytest.approx(expected, abs=0.015)
    assert "copies" not in get_finding_codes(response)


def test_random_high_cardinality_feature_scores_at_chance(run_metrics):
    table = tables.make_noise_table(3000, 2).assign(
        shop=[f"shop {n}" for n in np.random.default_rng(1).integers(0, 1500, 3000)]
    )
    assert run_metrics(table, model="tree").result.metrics["auc"].value == pytest.approx(0.5, abs=0.04)


def test_x_or_blank_column_is_used_as_feature(run_metrics):
    table = tables.make_noise_table(120, 2)
    response = run_metrics(table.assign(ticked=np.where(table["label"] == "yes", "x", "")), model="logistic")
    assert response.result.metrics["accuracy"].value == 1


@pytest.mark.parametrize("model", ["logistic", "knn", "bayes", "tree", "boosting"])
def test_huge_and_infinite_values_are_handled(run_metrics, model):
    table = tables.make_mixed_table(200).astype({"x2": object})
    table.loc[[3, 50, 90, 120], "x2"] = ["1e39", "inf", "-inf", "-1e300"]
    assert run_metrics(table, model=model, seed=1).result.metrics["auc"].value > 0.7


def test_missing_target_preserves_row_alignment(engine, write_table):
    table = pd.DataFrame({"x": np.arange(40) % 2 * 10 + np.arange(40) / 100, "label": ["no", "yes"] * 20})
    table.loc[17, "label"] = None
    rows = engine.export_rows("errors", write_table(table), target="label", model="logistic")
    assert rows["prediction"].fillna("").tolist() == table["label"].fillna("").tolist()


def test_raw_sms_corpus_reaches_reference_scores(engine, public_data_directory, write_table):
    # The reference scores are for the deduplicated corpus.
    lines = dict.fromkeys((public_data_directory / "SMSSpamCollection").read_text().splitlines(keepends=True))
    metrics = engine.run_step("metrics", write_table("".join(lines)), target="column_1", holdout=0).result.metrics
    for name, reference in {"accuracy": 0.990, "precision": 0.997, "recall": 0.922, "mcc": 0.953}.items():
        assert metrics[name].value > reference - 0.005, name


def test_auc_comes_from_scores_not_labels(run_metrics):
    response = run_metrics({"label": [0, 0, 1, 1], "p": [0.1, 0.2, 0.3, 0.4]}, scores="p")
    assert (response.result.metrics["auc"].value, response.result.metrics["recall"].value) == (1, 0)
    assert response.stats.fit_count == 0


def test_minority_class_is_positive(run_metrics):
    response = run_metrics({"label": ["Ill"] * 20 + ["Well"] * 80, "predicted": "well"}, predictions="predicted")
    assert (response.study.positive, response.result.metrics["recall"].value) == ("Ill", 0)
    assert response.result.metrics["auc"] is None


def test_labels_differing_only_in_case_remain_distinct(run_metrics):
    labels = ["ab", "AB", "c"] * 4
    assert (
        run_metrics({"label": labels, "predicted": labels}, predictions="predicted").result.metrics["accuracy"].value
        == 1
    )


def test_reversed_scores_are_detected(run_metrics):
    table = tables.make_mixed_table(200).assign(p=lambda table: 1 / (1 + np.exp(table["x0"])))
    suggested_fix = get_finding(run_metrics(table, scores="p"), "scores-reversed").suggested_fix
    assert run_metrics(table, scores="p", **suggested_fix.study).result.metrics["auc"].value > 0.7


@pytest.mark.parametrize(
    ("table", "options", "cause"),
    [
        ({"label": list("abab"), "p": [0.1, None, 0.2, 0.9]}, {"scores": "p"}, "line 3"),
        ({"label": list("abcabc"), "p": [0.1] * 6}, {"scores": "p"}, "3 classes"),
        ({"label": list("abab"), "predicted": list("abzb")}, {"predictions": "predicted"}, "'z'"),
    ],
)
def test_invalid_external_predictions_raise_usage_error(run_metrics, table, options, cause):
    with pytest.raises(UsageError, match=cause):
        run_metrics(table, **options)
