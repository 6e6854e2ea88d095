import csv
import io
import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.metrics import roc_auc_score

from engine.persistence.drift import DriftMonitor, build_column_profile
from engine.schema.exceptions import UsageError
from engine.schema.output_file import OutputFile
from engine.schema.protocol import ExportFile
from engine.schema.sample_datasets import resolve_source_path
from engine.tables.column import Column, ColumnFormat
from tests.support import models, tables
from tests.support.engine import get_finding, get_finding_codes, make_request

TABLE = tables.make_mixed_table(700, seed=60)
TRAINING_ROWS, NEW_ROWS = TABLE[:400], TABLE[400:].reset_index(drop=True)


@pytest.fixture(scope="module")
def model(engine, tmp_path_factory):
    directory = tmp_path_factory.mktemp("predict")
    TRAINING_ROWS.to_csv(directory / "train.csv", index=False)
    recipe = {"model": "logistic", "threshold": 0.2}
    return models.train_model(engine, directory / "train.csv", directory / "model", target="label", **recipe)[0]


def test_matches_columns_by_name_and_applies_saved_threshold(engine, write_table, model):
    expected = models.predict_file(engine, model, write_table(NEW_ROWS))
    reordered = NEW_ROWS.drop(columns="label").assign(extra="x").iloc[:, ::-1].to_csv(index=False, sep=";")
    pd.testing.assert_frame_equal(models.predict_file(engine, model, write_table(reordered)), expected)
    assert list(expected.prediction == "yes") == list(expected.p_yes >= 0.2)


def test_missing_column_is_reported_and_existing_output_preserved(engine, write_table, model):
    output_path = write_table("old", "out.csv")
    predict_request = make_request("predict", write_table(NEW_ROWS.drop(columns=["x2"])), model_file=model)
    with pytest.raises(UsageError, match="lacks the column 'x2'"):
        list(engine.client.iter_replies(ExportFile, predict_request, "rows", OutputFile(str(output_path), force=True)))
    assert output_path.read_text() == "old"


def test_rejects_model_file_as_output(engine, write_table, model):
    predict_request = make_request("predict", write_table(NEW_ROWS), model_file=model)
    with pytest.raises(UsageError, match="input file"):
        list(engine.client.iter_replies(ExportFile, predict_request, "rows", OutputFile(model, force=True)))


def test_preserves_input_cells_and_escapes_formulas(engine, write_table, model):
    cells = ["007", "=1+1", '"; import os', "<script>[/]"]
    input_rows = NEW_ROWS[:4].assign(x0=["1.50", "", " 2 ", "NA"], prediction=cells)
    header, *rows = csv.reader(
        io.StringIO(engine.export_file("rows", "predict", write_table(input_rows), model_file=model).decode())
    )
    assert header == [*input_rows.columns, "prediction_2", "p_no", "p_yes"]
    assert [row[0] for row in rows] == list(input_rows.x0)
    assert [row[-4] for row in rows] == ["007", "'=1+1", *cells[2:]]


def test_missing_value_unseen_in_training_is_imputed_with_median(engine, write_table, model):
    expected = models.predict_file(engine, model, write_table(NEW_ROWS[:3].assign(x0=TRAINING_ROWS.x0.median())))
    pd.testing.assert_frame_equal(
        models.predict_file(engine, model, write_table(NEW_ROWS[:3].assign(x0=np.nan))), expected
    )


def test_invalid_values_are_predicted_and_flagged(engine, write_table, model):
    invalid_rows = NEW_ROWS[:4].astype({"x2": object})
    invalid_rows.loc[1, "x1"], invalid_rows.loc[2, "c0"], invalid_rows.loc[2, "x2"] = 10_000, "zebra", "twenty"
    response = engine.run_step("predict", write_table(invalid_rows), model_file=model)
    assert "'10000.0' on line 3" in get_finding(response, "out-of-range").text
    assert get_finding(response, "unseen-category").columns == ["c0"]
    assert get_finding(response, "unreadable-value").columns == ["x2"]
    rows = models.predict_file(engine, model, write_table(invalid_rows), flags=True)
    assert list(rows["flags"].fillna("")) == ["", "x1: out of range", "x2: unreadable value; c0: unseen category", ""]
    assert rows.p_yes.notna().all()


def test_scores_in_distribution_rows_without_warnings(engine, write_table, model):
    response = engine.run_step("predict", write_table(NEW_ROWS), model_file=model)
    assert get_finding_codes(response) == ["predicted", "self-score"]
    predictions = models.predict_file(engine, model, write_table(NEW_ROWS))
    assert response.result.metrics["auc"].value == pytest.approx(roc_auc_score(NEW_ROWS.label, predictions.p_yes))


def test_warns_about_unreliable_or_degraded_score(engine, write_table, model):
    def predict_finding_codes(table):
        return get_finding_codes(engine.run_step("predict", write_table(table), model_file=model))

    assert "scored-on-training-rows" in predict_finding_codes(TRAINING_ROWS)
    assert "better-than-tested" not in predict_finding_codes(NEW_ROWS)
    assert "labels-unmatched" in predict_finding_codes(NEW_ROWS.replace({"yes": "gone"}))
    assert "worse-than-tested" in predict_finding_codes(NEW_ROWS.assign(label=NEW_ROWS.label[::-1].to_numpy()))


def test_drift_finding_lists_shifted_columns(engine, write_table, model):
    response = engine.run_step("predict", write_table(NEW_ROWS.assign(x0=NEW_ROWS.x0 + 1, c1="a")), model_file=model)
    assert sorted(get_finding(response, "drift").columns) == ["c1", "x0"]


def test_warns_about_score_far_above_test_score(engine, write_table, tmp_path):
    table = tables.make_noise_table(120, 3)
    model_path, _ = models.train_model(
        engine, write_table(table), tmp_path / "m", target="label", model="tree", folds=2
    )
    response = engine.run_step("predict", write_table(table[1:], "new.csv"), model_file=model_path)
    assert get_finding(response, "better-than-tested").level == "warning"


@pytest.mark.parametrize(("constant", "shift"), [(100, -3), (90, 3), (95, -3), (95, 3)])
@pytest.mark.parametrize("constant_fraction", [0.93, 1])
def test_shift_away_from_dominant_value_is_drift(constant, shift, constant_fraction):
    rng = np.random.default_rng(0)

    def sample_values():
        return np.where(rng.random(400) < constant_fraction, constant, rng.uniform(90, 100, 400))

    def detect_drift(values):
        monitor = DriftMonitor(profile)
        monitor.update(Column("x", ColumnFormat("number"), values), pa.array(values.astype(str)), np.arange(400))
        return monitor.compute_drift("x").has_drift

    profile = build_column_profile(Column("x", ColumnFormat("number"), sample_values()))
    assert detect_drift(sample_values() + shift)
    assert not detect_drift(sample_values())


@pytest.mark.parametrize("model_name", ["logistic", "tree", "bayes"])
def test_confident_rows_have_reasons_signed_toward_positive_class(engine, write_table, tmp_path, model_name):
    table = tables.make_noise_table(200, 3)
    table["label"] = np.where(table.sum(axis=1, numeric_only=True) > 0.3, "yes", "no")
    model_path, _ = models.train_model(
        engine, write_table(table), tmp_path / "m", target="label", model=model_name, folds=2
    )
    new_rows = write_table({name: [9, -9] for name in ("x0", "x1", "x2")}, "new.csv")
    predictions = models.predict_file(engine, model_path, new_rows, reasons=True)
    assert list(predictions.p_yes.round(3)) == [1, 0]
    assert set(re.findall(r"\(([+-])", predictions.reasons[0])) == {"+"}
    assert set(re.findall(r"\(([+-])", predictions.reasons[1])) == {"-"}


def test_small_samples_of_the_same_population_are_not_drift():
    rng = np.random.default_rng(0)

    def detect_drift(row_count):
        training_column, new_column = (
            Column("x", ColumnFormat("number"), rng.normal(size=size)) for size in (200, row_count)
        )
        monitor = DriftMonitor(build_column_profile(training_column))
        monitor.update(new_column, pa.array(new_column.values.astype(str)), np.arange(row_count))
        return monitor.compute_drift("x").has_drift

    assert sum(detect_drift(row_count) for row_count in (30, 50, 100) for _ in range(100)) <= 2


def test_reasons_are_the_shap_values(engine, write_table, model):
    def explain_row(**cells):
        value = NEW_ROWS.iloc[0].drop("label").astype(str).to_dict() | cells
        return engine.run_step("predict", write_table(NEW_ROWS), model_file=model, value=value).result.explained_rows[0]

    reasons = explain_row(x0="3").reasons
    rows = models.predict_file(engine, model, write_table(NEW_ROWS[:5].assign(x0=3)), shap=True)
    np.testing.assert_allclose(rows.filter(like="shap_").sum(axis=1), rows.p_yes, atol=1e-6)
    assert reasons[0].column == "x0"
    for reason in reasons:
        assert reason.effect == pytest.approx(rows[f"shap_{reason.column}"][0], rel=1e-3)
    with pytest.raises(UsageError, match="Did you mean"):
        explain_row(x00="1")


def test_headerless_columns_match_by_position_with_or_without_target(engine, write_table, tmp_path):
    def write_headerless(table, name):
        return write_table(table.to_csv(index=False, header=False), name)

    training, new_rows = (table[["label", "x0", "x1"]] for table in (TRAINING_ROWS, NEW_ROWS[:2]))
    model_path, _ = models.train_model(
        engine, write_headerless(training, "a.csv"), tmp_path / "m", target="column_1", model="bayes"
    )
    expected = models.predict_file(engine, model_path, write_headerless(new_rows, "b.csv"))
    pd.testing.assert_frame_equal(
        models.predict_file(engine, model_path, write_headerless(new_rows[["x0", "x1"]], "c.csv")), expected
    )
    assert len(expected) == 2
    with pytest.raises(UsageError, match="same order"):
        models.predict_file(engine, model_path, write_headerless(new_rows[["x0"]], "d.csv"))


def test_modified_file_is_not_served_from_cache(engine, write_table, model):
    assert [
        engine.run_step("predict", write_table(NEW_ROWS[:row_count]), model_file=model).result.row_count
        for row_count in (5, 6)
    ] == [5, 6]


def test_multi_batch_file_preserves_order_and_explains_any_line(engine, write_table, model):
    large_table = pd.concat([NEW_ROWS] * 70, ignore_index=True)  # More rows than one batch.
    large_table.loc[1, "label"] = None
    predictions = models.predict_file(engine, model, write_table(large_table))
    np.testing.assert_allclose(predictions.p_yes, np.tile(predictions.p_yes[: len(NEW_ROWS)], 70))
    explained = engine.run_step(
        "predict", write_table(large_table), model_file=model, line=20_502
    ).result.explained_rows
    (row,) = (row for row in explained if row.line_number == 20_502)
    assert float(row.cells["x0"]) == large_table.x0[20_500]
    assert row.scores[1] == pytest.approx(predictions.p_yes[20_500], abs=1e-4)


def test_value_option_overrides_one_cell_of_line(engine, write_table, model):
    (row,) = engine.run_step(
        "predict", write_table(NEW_ROWS), model_file=model, line=7, value={"x0": "2"}
    ).result.explained_rows
    assert row.scores[1] == pytest.approx(
        models.predict_file(engine, model, write_table(NEW_ROWS.assign(x0=2))).p_yes[5], abs=1e-4
    )
    for overrides in ({}, {"x0": "2"}):
        with pytest.raises(UsageError, match="last one is on line 301"):
            engine.run_step("predict", write_table(NEW_ROWS), model_file=model, line=302, value=overrides)


def test_reasons_column_reports_dominant_feature(engine, write_table, model):
    predictions = models.predict_file(engine, model, write_table(NEW_ROWS[:2].assign(x0=[4, -4])), reasons=True)
    assert list(predictions.prediction) == ["yes", "no"]
    assert [text.partition(" (")[0] for text in predictions.reasons] == ["x0: 4", "x0: -4"]


def test_text_explanation_lists_influential_words(engine, write_table, tmp_path):
    rng = np.random.default_rng(0)
    filler = ["see", "you", "at", "the", "usual", "place", "today", "then", "maybe", "later"]
    notes = [" ".join([*rng.choice(filler, 8), "jackpot" if row % 3 == 0 else ""]) for row in range(90)]
    path = write_table({"note": notes, "label": ["spam", "ham", "ham"] * 30})
    model_path, _ = models.train_model(engine, path, tmp_path / "m", target="label", model="logistic", folds=2)
    (row,) = engine.run_step(
        "predict", path, model_file=model_path, value={"note": "see you at the usual place jackpot maybe later"}
    ).result.explained_rows
    assert row.reasons[0].words[0] == "jackpot"


def test_huge_and_infinite_values_are_predicted_and_flagged(engine, write_table):
    new_rows = pd.read_csv(resolve_source_path("sample:churn"), dtype=str, nrows=3).assign(age=["1e39", "inf", "40"])
    for model_name in ("forest", "logistic", "kmeans", "isolation-forest"):
        response = engine.run_step(
            "predict", write_table(new_rows), model_file=str(models.FIXTURE_DIRECTORY / f"{model_name}.tenfold")
        )
        assert all(np.isfinite(row.scores).all() for row in response.result.explained_rows)
        assert [bool(row.flags) for row in response.result.explained_rows] == [True, True, False]


def test_numeric_classes_keep_order_and_checkbox_column_is_used(engine, write_table, tmp_path):
    path = write_table({"mark": ["x", "", ""] * 40, "size": [0, 0, 9] * 40, "label": [10, 2, 1] * 40})
    model_path, _ = models.train_model(engine, path, tmp_path / "m", target="label", model="tree", folds=2)
    predictions = models.predict_file(
        engine, model_path, write_table({"size": [0, 0, 9], "mark": ["x", "", ""]}, "new.csv")
    )
    assert list(predictions.columns) == ["prediction", "p_1", "p_2", "p_10"]
    assert list(predictions.prediction) == [10, 2, 1]
