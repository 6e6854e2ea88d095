import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import root_mean_squared_error

from engine.inference.batch_prediction import run_prediction
from engine.inference.prediction_request import PredictionRequest
from engine.schema.exceptions import UsageError
from engine.schema.steps.predict import Params
from engine.schema.study import Study
from tests.support import models, tables
from tests.support.engine import get_finding, get_finding_codes
from tui.render.text import render_titled_panel
from tui.views.steps.predict import State, build_view

TABLE = tables.make_regression_table(1400).eval("label = (label - 200) * 1e-9")  # Tiny, and half of it negative.
TRAINING_ROWS, NEW_ROWS = TABLE[:600], TABLE[600:].reset_index(drop=True)


@pytest.fixture(scope="module")
def train_model(engine, tmp_path_factory):
    directory = tmp_path_factory.mktemp("regression")
    TRAINING_ROWS.to_csv(directory / "train.csv", index=False)
    return lambda model, **options: models.train_model(
        engine, directory / "train.csv", directory / model, target="label", folds=2, model=model, **options
    )[0]


@pytest.fixture(scope="module")
def model(train_model):
    return train_model("linear")


@pytest.mark.parametrize("coverage", [0.9, 0.5])
def test_scores_and_coverage_describe_the_exported_rows(engine, write_table, model, coverage):
    path = write_table(NEW_ROWS.assign(label=[None, "unknown", *NEW_ROWS.label[2:]]))
    rows = models.predict_file(engine, model, path, coverage=coverage)
    assert list(rows) == ["prediction", "prediction_low", "prediction_high"]
    response = engine.run_step("predict", path, model_file=model, coverage=coverage)
    result, y = response.result, NEW_ROWS.label[2:]
    assert result.metrics["rmse"].value / root_mean_squared_error(y, rows.prediction[2:]) == pytest.approx(1)
    assert result.intervals.coverage.value == y.between(rows.prediction_low[2:], rows.prediction_high[2:]).mean()
    standard_error = np.sqrt(coverage * (1 - coverage) * (1 / len(TRAINING_ROWS) + 1 / len(y)))
    assert result.intervals.coverage.value == pytest.approx(coverage, abs=3 * standard_error)
    assert result.distribution.quartiles[1] / rows.prediction.median() == pytest.approx(1)
    assert get_finding_codes(response)[:4] == ["predicted", "labels-unmatched", "self-score", "interval-coverage"]
    assert "1 row whose label is not a number" in get_finding(response, "labels-unmatched").text


def test_reasons_are_the_shap_values(engine, write_table, model):
    path = write_table(NEW_ROWS[NEW_ROWS.c0 != TRAINING_ROWS.c0.mode()[0]][:5])
    row = engine.run_step("predict", path, model_file=model).result.explained_rows[0]
    (reason,) = (reason for reason in row.reasons if reason.column == "c0")
    rows = models.predict_file(engine, model, path, reasons=True, shap=True)
    assert reason.effect / rows.shap_c0[0] == pytest.approx(1, rel=1e-3)
    assert reason.typical_value == TRAINING_ROWS.c0.mode()[0]
    assert f"({row.reasons[0].format_effect('value')})" in rows.reasons[0].split(" · ")[0]


def test_one_labeled_row_is_not_scored(engine, write_table, model):
    response = engine.run_step("predict", write_table(NEW_ROWS[:1]), model_file=model)
    assert response.result.metrics is None and "too few" in get_finding(response, "self-score").text


def test_shifted_rows_are_reported(engine, write_table, model):
    shifted_rows = NEW_ROWS.assign(x0=NEW_ROWS.x0 + 2 * NEW_ROWS.x0.std())
    response = engine.run_step("predict", write_table(shifted_rows), model_file=model)
    assert {"drift", "prediction-drift", "worse-than-tested", "low-coverage"} <= set(get_finding_codes(response))


@pytest.mark.parametrize(("name", "params"), [("mean", {}), ("tree", {"max_depth": 2}), ("knn", {"n_neighbors": 2})])
def test_stable_rows_have_no_prediction_drift(engine, write_table, train_model, name, params):
    response = engine.run_step("predict", write_table(NEW_ROWS), model_file=train_model(name, param=params))
    assert response.result.prediction_drift.psi < 0.1
    panels = build_view(response, State()).panels
    assert all(render_titled_panel(panel, 80) for panel in panels.values())
    assert ("path" in panels) == (name == "tree")


def test_extreme_feature_gives_a_finite_prediction(engine, write_table, model):
    path = write_table(NEW_ROWS[:3].assign(x0=[1.7e308, -1.7e308, 0]))
    assert np.isfinite(models.predict_file(engine, model, path)).all().all()
    response = engine.run_step("predict", path, model_file=model)
    assert all(render_titled_panel(panel, 80) for panel in build_view(response, State()).panels.values())


def test_distribution_of_a_long_file_is_sampled(write_table, model, monkeypatch, tmp_path):
    monkeypatch.setattr("engine.inference.batch_prediction._MAX_BATCH_ROWS", 150)
    monkeypatch.setattr("engine.inference.prediction_summary._MAX_SAMPLE_SIZE", 200)
    study, output_path = Study(str(write_table(NEW_ROWS.sort_values("label")))), tmp_path / "output.csv"
    result = run_prediction(PredictionRequest(model, study, Params(), str(output_path)), lambda _: None).result
    distribution, y_pred = result.distribution, pd.read_csv(output_path).prediction
    assert sum(distribution.counts) == distribution.sample_size == 200
    exact_values = [distribution.minimum, distribution.mean, distribution.maximum]
    np.testing.assert_allclose(exact_values, y_pred.agg(["min", "mean", "max"]))
    assert (y_pred < distribution.quartiles[1]).mean() == pytest.approx(0.5, abs=0.1)


def test_coverage_is_refused_for_a_classifier(engine):
    model_path = models.FIXTURE_DIRECTORY / "logistic.tenfold"
    with pytest.raises(UsageError, match="--coverage does not apply"):
        models.predict_file(engine, model_path, models.get_new_rows_path(model_path), coverage=0.8)
