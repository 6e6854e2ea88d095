import numpy as np
import pytest
from sklearn.metrics import f1_score, roc_auc_score

from engine.schema.exceptions import UsageError
from tests.support import tables
from tests.support.engine import get_finding_codes
from tui.views.steps.metrics import State, build_view


def get_metric_values(response):
    return {name: estimate and estimate.value for name, estimate in response.result.metrics.items()}


def score_labels(engine, write_table, y_true, y_pred):
    return engine.run_step(
        "metrics", write_table({"actual": y_true, "predicted": y_pred}), target="actual", predictions="predicted"
    )


def test_textbook_confusion_matrix(engine, write_table):
    response = score_labels(
        engine, write_table, ["spam"] * 13 + ["ham"] * 87, ["spam"] * 8 + ["ham"] * 90 + ["spam"] * 2
    )
    expected = {"accuracy": 0.93, "precision": 0.8, "recall": 0.6154, "f1": 0.6957, "specificity": 0.977}
    expected |= {"mcc": 0.6641, "kappa": 0.6569}
    assert {name: get_metric_values(response)[name] for name in expected} == pytest.approx(expected, abs=1e-4)
    assert response.result.confusion.counts == [[85, 2], [5, 8]]
    assert response.stats.fit_count == 0
    assert response.result.favored_metric == "precision"
    *_, mcc_numerator, mcc_denominator = build_view(response, State()).panels["formulas"].blocks[0].rows
    assert [mcc_numerator[2], *mcc_denominator[2:]] == ["(8×85 − 2×5)", "÷ √(10×13×87×90)", "= 0.664"]


def test_constant_prediction_is_no_better_than_baseline(engine, write_table):
    response = score_labels(engine, write_table, ["ham"] * 95 + ["spam"] * 5, ["ham"] * 100)
    assert get_metric_values(response)["accuracy"] == pytest.approx(0.95)
    assert (get_metric_values(response)["recall"], get_metric_values(response)["precision"]) == (0, None)
    assert response.result.undefined["precision"] == "the class is never predicted"
    assert "no-better-than-baseline" in get_finding_codes(response)


def test_minority_class_is_positive(engine, write_table):
    response = score_labels(engine, write_table, ["Ill"] * 20 + ["Well"] * 80, ["Well"] * 100)
    assert (response.study.positive, get_metric_values(response)["recall"]) == ("Ill", 0)


def test_classes_keep_labels_and_numeric_order(engine, write_table):
    response = score_labels(engine, write_table, ["b"] * 8 + ["a"] * 2, ["b"] * 10)
    assert {scores.label: scores.support for scores in response.result.classes} == {"a": 2, "b": 8}
    assert score_labels(engine, write_table, [10, 2, 1] * 4, [1] * 12).study.classes == ["1", "2", "10"]


@pytest.mark.parametrize("class_count", [2, 4])
def test_exported_rows_reproduce_the_score(engine, write_table, class_count):
    table = tables.make_mixed_table(300, class_count)
    table.loc[150, "label"] = None
    options = {"target": "label", "model": "logistic"}
    response, rows = (
        engine.run_step("metrics", write_table(table), **options),
        engine.export_rows("metrics", write_table(table), **options),
    )
    scored = rows.dropna(subset="prediction")
    assert len(rows) == 300
    assert 150 not in scored.index
    assert len(scored) == 299 - response.study.holdout_count
    scores = scored["p_yes"] if class_count == 2 else scored.filter(like="p_")
    assert roc_auc_score(scored.label, scores, multi_class="ovr") == pytest.approx(get_metric_values(response)["auc"])
    assert f1_score(scored.label, scored.prediction, average="weighted") == pytest.approx(
        response.result.weighted.f1.value
    )


def test_confusion_cell_selects_its_rows(engine, write_table):
    path, options = write_table(tables.make_mixed_table()), {"target": "label", "model": "logistic"}
    counts = engine.run_step("metrics", path, **options).result.confusion.counts
    page = engine.fetch_rows("metrics", path, [1, 0], **options)
    assert page.total_count == counts[1][0]
    assert {(row[page.header.index("label")], row[page.header.index("prediction")]) for row in page.rows} == {
        ("yes", "no")
    }


@pytest.mark.parametrize("model", ["majority", "logistic", "knn", "bayes", "tree", "forest", "extra-trees", "boosting"])
def test_models_beat_baseline_on_mixed_types_with_missing_values(engine, write_table, model):
    response = engine.run_step(
        "metrics",
        write_table(tables.make_mixed_table(missing_fraction=0.05)),
        target="label",
        model=model,
        folds=3,
        holdout=0,
    )
    assert ("beats-baseline" in get_finding_codes(response)) == (model != "majority")


def test_modified_file_of_same_size_invalidates_cache(engine, write_table):
    table, options = tables.make_mixed_table(), {"target": "label", "model": "logistic"}
    before = engine.run_step("metrics", write_table(table), **options)
    after = engine.run_step("metrics", write_table(table.assign(label=np.roll(table.label, 7))), **options)
    assert get_metric_values(after)["auc"] < 0.65 < get_metric_values(before)["auc"]


@pytest.mark.parametrize(
    ("target", "expected_message"),
    [("x0", "too many"), ("same", "only one class"), ("lable", "Did you mean 'label'"), (None, "--target")],
)
def test_invalid_target_raises_usage_error(engine, write_table, target, expected_message):
    with pytest.raises(UsageError, match=expected_message):
        engine.run_step(
            "metrics", write_table(tables.make_mixed_table().assign(same="a")), target=target, task="classification"
        )


def test_telco_auc_and_column_types(engine, public_data_directory):
    response = engine.run_step(
        "metrics", public_data_directory / "Telco-Customer-Churn.csv", target="Churn", model="logistic", holdout=0
    )
    columns = {column.name: column for column in response.study.columns}
    assert get_metric_values(response)["auc"] == pytest.approx(0.845, abs=0.003)
    assert columns["customerID"].role == "id"
    assert (columns["TotalCharges"].column_type, columns["TotalCharges"].missing_count) == ("number", 11)


@pytest.mark.parametrize("flag", ["scores", "predictions"])
def test_external_regression_is_scored_beside_the_mean(engine, write_table, flag):
    table = tables.make_regression_table(200).assign(p=tables.make_regression_table(200, noise=0).label)
    path, errors = write_table(table), (table.label - table.p).abs()
    response = engine.run_step("metrics", path, target="label", **{flag: "p"})
    result = response.result
    assert result.metrics["mae"].value == pytest.approx(errors.mean())
    assert result.baseline["rmse"].value == pytest.approx(table.label.std(ddof=0))
    assert [(errors <= item.error + 1e-9).mean() for item in result.error_quantiles] == pytest.approx(
        [item.fraction for item in result.error_quantiles], abs=0.011
    )
    assert (response.findings[0].code, response.stats.fit_count) == ("beats-baseline", 0)
    page = engine.fetch_rows("metrics", path, [4], target="label", **{flag: "p"})
    assert len(page.rows) == result.prediction_bins[4].row_count == 40
    with pytest.raises(UsageError, match="not both"):
        engine.run_step("metrics", path, target="label", scores="p", predictions="x0")


@pytest.mark.parametrize("metric", ["mae", "median_ae", "mape"])
def test_constant_near_the_median_does_not_beat_the_baseline(engine, write_table, metric):
    path = write_table({"label": np.random.default_rng(0).lognormal(size=2000), "p": 0.8})
    response = engine.run_step("metrics", path, target="label", scores="p", metric=metric)
    assert response.result.metrics[metric].high < response.result.baseline[metric].value
    assert response.findings[0].code == "no-better-than-baseline"
