import numpy as np
import pyarrow as pa
import pytest
from sklearn.ensemble import IsolationForest

from engine.tables.parsing.type_inference import infer_column, parse_column
from engine.unsupervised.anomaly import detector
from engine.unsupervised.anomaly.column_statistics import fit_column_statistics


def make_string_array(values):
    return pa.array([str(value) for value in values])


@pytest.fixture(scope="module")
def columns():
    rng = np.random.default_rng(0)
    table = {"amount": rng.normal(80, 10, 500).round(), "shop": rng.choice(["north", "south"], 500)}
    return {name: infer_column(name, make_string_array(values)) for name, values in table.items()}


@pytest.fixture(scope="module")
def fitted_detector(columns):
    column_statistics = [fit_column_statistics(column) for column in columns.values()]
    return detector.AnomalyDetector(
        column_statistics,
        detector._fit_forest(
            detector._transform_columns(column_statistics, columns), {"n_estimators": 50, "random_state": 0}
        ),
        0.55,
        0.9,
    )


def test_scores_match_sklearn_without_extreme_values(columns, fitted_detector):
    points = detector._transform_columns(fitted_detector.column_statistics, columns)
    expected = -IsolationForest(n_estimators=50, random_state=0).fit(points).score_samples(points)
    assert fitted_detector.compute_scores(columns) == pytest.approx(expected)


def test_output_columns_for_new_rows(columns, fitted_detector):
    new_rows = {"amount": [80, 8500, "", 105], "shop": ["south", "south", "south", "moon"]}
    output = fitted_detector.build_output_columns(
        {name: parse_column(name, make_string_array(new_rows[name]), columns[name].column_format) for name in new_rows}
    )
    assert output["action"].tolist() == ["approve", "block", "review", "review"]
    central_range = fitted_detector.column_statistics[0].central_range_text
    assert output["reasons"][:3].tolist() == [
        None,
        f"amount 8,500; typical {central_range}",
        f"amount missing; typical {central_range}",
    ]
    assert "shop moon; unseen category" in output["reasons"][3]


def test_only_values_beyond_continuous_tail_are_extreme():
    values = np.random.default_rng(0).exponential(10, 2000)
    column = infer_column("x", make_string_array([*values, *[5000] * 8]))
    assert np.flatnonzero(fit_column_statistics(column).compute_extreme_ratios(column) > 1).tolist() == list(
        range(2000, 2008)
    )


def test_narrow_range_is_formatted_with_extra_digits():
    assert (
        fit_column_statistics(
            infer_column("latitude", make_string_array(np.linspace(40.71, 40.72, 101)))
        ).central_range_text
        == "40.7105–40.7195"
    )
