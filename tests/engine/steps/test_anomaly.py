import io

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from engine.schema.exceptions import UsageError
from engine.schema.sample_datasets import resolve_source_path
from engine.schema.steps.anomaly import FALSE_NEGATIVE_ROWS, FLAGGED_ROWS
from tests.support import tables
from tests.support.engine import get_finding, get_finding_codes
from tests.support.problems import load_problem
from tui.views.steps.anomaly import State, build_view

TRANSACTIONS = "sample:transactions"


def assert_detection_quality(rows, is_anomalous):
    is_flagged = rows["action"] != "approve"
    assert metrics.precision_score(is_anomalous, is_flagged) > 0.7
    assert metrics.recall_score(is_anomalous, is_flagged) > 0.8
    assert is_flagged[~is_anomalous].mean() < 0.05


@pytest.mark.parametrize("seed", [0, 1])
def test_recommended_threshold_detects_fraud(engine, seed):
    result = engine.run_step("anomaly", TRANSACTIONS, seed=seed).result
    rows = engine.export_rows("anomaly", TRANSACTIONS, seed=seed)
    assert result.review_threshold == result.recommended_threshold
    assert_detection_quality(rows, rows["fraud"] == "yes")
    assert rows["action"].value_counts().to_dict() == result.action_counts
    assert (rows["reasons"].isna() == (rows["action"] == "approve")).all()


def test_detects_shuttle_anomalies(engine, public_data_directory, write_table):
    table = pd.read_csv(public_data_directory / "shuttle.tst", header=None).add_prefix("c")
    path, options = write_table(table[table["c9"] != "High"]), {"target": "c9", "normal": ["Rad Flow", "Radiator Flow"]}
    evaluation = engine.run_step("anomaly", path, **options).result.evaluation
    assert evaluation.forest_auc.value == pytest.approx(0.996, abs=0.002)
    assert evaluation.auc.value > 0.99
    rows = engine.export_rows("anomaly", path, **options)
    assert_detection_quality(rows, ~rows["c9"].str.startswith("Rad"))


def test_frequent_shuttle_classes_default_to_normal(engine, public_data_directory):
    response = engine.run_step("anomaly", public_data_directory / "shuttle.tst", target="column_10")
    assert response.result.evaluation.normal_classes == ["Rad Flow", "High"]
    assert "--normal" in get_finding(response, "normal-classes").text
    rows = engine.export_rows("anomaly", public_data_directory / "shuttle.tst", target="column_10")
    assert_detection_quality(rows, ~rows["column_10"].str.match("Rad|High"))


def test_labels_do_not_affect_scores(engine):
    unlabeled = engine.export_rows("anomaly", TRANSACTIONS, target=None, ignore=["fraud"])
    assert unlabeled["anomaly_score"].equals(engine.export_rows("anomaly", TRANSACTIONS)["anomaly_score"])


def test_holdout_labels_are_neither_counted_nor_listed(engine):
    result = engine.run_step("anomaly", TRANSACTIONS).result
    training_count = len(load_problem(TRANSACTIONS, "fraud").development_indices)
    assert result.evaluation.positive_count + result.evaluation.negative_count == training_count
    assert {"", "yes"} <= {row.label for row in result.top_anomalies}


def test_metrics_match_sklearn(engine):
    result = engine.run_step("anomaly", TRANSACTIONS, holdout=0).result
    rows = engine.export_rows("anomaly", TRANSACTIONS, holdout=0)
    is_anomalous, scores = rows["fraud"] == "yes", rows["anomaly_score"]
    assert result.evaluation.auc.value == pytest.approx(metrics.roc_auc_score(is_anomalous, scores))
    for candidate in result.candidate_thresholds:
        grid_point = next(
            grid_point for grid_point in result.threshold_points if grid_point.threshold == candidate.threshold
        )
        is_flagged = scores >= candidate.threshold
        detection_metrics = grid_point.metrics
        assert grid_point.flagged_count == is_flagged.sum()
        assert [
            detection_metrics.precision.value,
            detection_metrics.recall.value,
            detection_metrics.f1.value,
        ] == pytest.approx(metrics.precision_recall_fscore_support(is_anomalous, is_flagged, average="binary")[:3])
        assert detection_metrics.false_positive_rate.value == pytest.approx(is_flagged[~is_anomalous].mean())
    assert [(scores >= candidate.threshold).mean() for candidate in result.candidate_thresholds[-4:]] == pytest.approx(
        [0.05, 0.1, 0.15, 0.2], abs=1e-3
    )
    numeric_columns = rows.loc[:, "amount":"account_age_days"]
    z_scores = ((numeric_columns - numeric_columns.mean()) / numeric_columns.std(ddof=0)).abs().max(axis=1)
    baseline = result.evaluation.baselines[0]
    assert (baseline.flagged_count, baseline.auc.value) == (
        (z_scores > 3).sum(),
        pytest.approx(metrics.roc_auc_score(is_anomalous, z_scores)),
    )


def test_threshold_overrides_match_equivalent_parameters(engine):
    overridden_view = build_view(
        engine.run_step("anomaly", TRANSACTIONS), State(review_threshold=0.6, block_threshold=0.65)
    )
    assert overridden_view == build_view(engine.run_step("anomaly", TRANSACTIONS, review=0.6, block=0.65), State())


def test_pages_flagged_rows_and_false_negatives(engine):
    result = engine.run_step("anomaly", TRANSACTIONS).result
    flagged, false_negatives = (
        engine.fetch_rows("anomaly", TRANSACTIONS, [row_selector])
        for row_selector in (FLAGGED_ROWS, FALSE_NEGATIVE_ROWS)
    )
    assert flagged.total_count == result.action_counts["review"] + result.action_counts["block"]
    assert int(flagged.rows[0][0]) == result.top_anomalies[0].line_number
    assert false_negatives.total_count == result.evaluation.positive_count - result.evaluation.metrics.true_positives


def test_top_anomaly_export_includes_reasons_for_approved_rows(engine):
    options = {"top": 10, "review": 0.8}
    top_anomalies = engine.run_step("anomaly", TRANSACTIONS, **options).result.top_anomalies
    exported = pd.read_csv(io.BytesIO(engine.export_file("oddest", "anomaly", TRANSACTIONS, **options)))
    assert exported["line"].tolist() == [row.line_number for row in top_anomalies]
    assert exported["reasons"].tolist() == [" · ".join(row.reasons) for row in top_anomalies]
    assert exported["action"].iloc[-1] == "approve"


@pytest.mark.parametrize(
    ("source", "column", "value"),
    [(TRANSACTIONS, "amount", 55_000), (TRANSACTIONS, "account_age_days", -20_000), ("sample:credit", "age", 400)],
)
def test_injected_outlier_ranks_first_with_reason(engine, write_table, source, column, value):
    table = pd.read_csv(resolve_source_path(source))
    table.loc[100, column] = value
    response = engine.run_step("anomaly", write_table(table), target=table.columns[-1])
    top_anomaly = response.result.top_anomalies[0]
    assert top_anomaly.line_number == 102
    assert top_anomaly.reasons[0].startswith(f"{column} {value:,}; typical ")
    assert get_finding(response, "extreme-values").columns[0] == column


def test_injected_outlier_ranks_first_among_many_categorical_columns(engine, write_table):
    table = tables.make_mixed_table(1000, numeric_count=3, categorical_count=30).drop(columns="label")
    table.loc[7, "x1"] = 30  # Ten standard deviations from the mean.
    top_anomaly = engine.run_step("anomaly", write_table(table)).result.top_anomalies[0]
    assert (top_anomaly.line_number, top_anomaly.reasons[0][:6]) == (9, "x1 30;")


@pytest.mark.parametrize(("row_count", "column_count"), [(2000, 1), (300, 2), (2000, 10)])
def test_table_without_anomalies_flags_few_rows(engine, write_table, row_count, column_count):
    response = engine.run_step(
        "anomaly", write_table(tables.make_noise_table(row_count, column_count, 0.2)), target="label"
    )
    assert response.result.action_counts["approve"] >= 0.98 * row_count
    assert response.result.recommended_threshold is None
    assert "labels-not-odd" in get_finding_codes(response)


def test_huge_value_is_blocked_among_duplicate_collinear_rows(engine, write_table):
    x = np.r_[np.ones(60), 1e300]
    result = engine.run_step("anomaly", write_table({"x": x, "twice": 2 * x, "same": 5})).result
    assert result.action_counts == {"approve": 60, "review": 0, "block": 1}
    assert result.top_anomalies[0].reasons[0].startswith("x 1e+300; typical 1")


@pytest.mark.parametrize(("row_count", "extreme_count"), [(3, 1), (8, 2), (8, 3), (100, 8)])
def test_extreme_rows_are_flagged_at_any_table_size(engine, write_table, row_count, extreme_count):
    rng, is_extreme = np.random.default_rng(row_count), np.arange(row_count) < extreme_count
    amounts = rng.uniform(10, 120, row_count).round(2) + 7800 * is_extreme
    rows = engine.export_rows("anomaly", write_table({"amount": amounts, "hour": rng.integers(8, 21, row_count)}))
    assert (rows["action"] != "approve").tolist() == is_extreme.tolist()
    assert rows["reasons"][is_extreme].str.match(r"amount 7,[\d.]+; typical [\d.]+–[\d.]+($| )").all()


def test_configured_positive_is_the_only_anomalous_class(engine, write_table):
    response = engine.run_step(
        "anomaly", write_table(tables.make_mixed_table(160, class_count=3)), target="label", positive="class 1"
    )
    assert response.result.evaluation.anomalous_classes == ["class 1"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"review": 0.7, "block": 0.6}, "below --review"),
        ({"review": 1.5}, "<= 1"),
        ({"normal": ["noo"]}, "Did you mean 'no'"),
        ({"normal": ["no", "yes"]}, "every class"),
        ({"normal": ["no"], "target": None}, "--target"),
    ],
)
def test_invalid_options_are_rejected(engine, options, message):
    with pytest.raises(UsageError, match=message):
        engine.run_step("anomaly", TRANSACTIONS, **options)


def test_constant_table_is_rejected(engine, write_table):
    with pytest.raises(UsageError, match="constant"):
        engine.run_step("anomaly", write_table({"a": [1.5] * 20, "b": [2.5] * 20}))
