import numpy as np
import pytest

from tests.support import tables
from tests.support.engine import get_finding_codes


@pytest.mark.parametrize(("model", "diagnosis"), [("logistic", "good fit"), ("tree", "high variance")])
def test_diagnosis_matches_model_capacity(engine, write_table, model, diagnosis):
    assert (
        engine.run_step(
            "learning", write_table(tables.make_mixed_table(800)), target="label", model=model
        ).result.diagnosis
        == diagnosis
    )


def test_linear_model_on_xor_data_has_high_bias(engine, write_table):
    table = tables.make_noise_table(800, 2)
    table["label"] = np.where(table.x0 * table.x1 > 0, "yes", "no")
    assert (
        engine.run_step("learning", write_table(table), target="label", model="logistic").result.diagnosis
        == "high bias"
    )


def test_last_point_equals_cross_validated_score(engine, write_table):
    path, options = write_table(tables.make_mixed_table(640)), {"target": "label", "model": "logistic", "holdout": 0}
    points = engine.run_step("learning", path, **options).result.curves[0].points
    assert [point.row_count for point in points] == pytest.approx([26, 51, 128, 256, 384, 512], abs=2)
    assert points[-1].validation == engine.run_step("metrics", path, **options).result.metrics["auc"]


def test_sizes_accept_row_counts(engine, write_table):
    response = engine.run_step(
        "learning", write_table(tables.make_mixed_table(800)), target="label", model="logistic", sizes=[100, 200]
    )
    assert response.result.sizes == pytest.approx([100, 200], abs=2)


def test_wide_gap_is_high_variance_even_if_the_model_does_not_beat_the_baseline(engine, write_table):
    path = write_table(tables.make_noise_table(100, 5, positive_fraction=0.2))
    options = {"model": "tree", "param": {"max_depth": 5}, "metric": "accuracy", "sizes": [1]}
    response = engine.run_step("learning", path, target="label", **options)
    (point,) = response.result.curves[0].points
    assert point.train.value > 0.9 and point.validation.value < 0.8
    assert get_finding_codes(response) == ["high-variance", "no-better-than-baseline"]


@pytest.mark.parametrize(("noise", "expected_diagnosis"), [(1, "good fit"), (4, "high bias")])
def test_regression_diagnosis_does_not_depend_on_the_metric_or_unit(engine, write_table, noise, expected_diagnosis):
    table = tables.make_regression_table(600, noise=noise)
    path = write_table(table.assign(label=table.label * 1e-12))
    for metric in ("rmse", "r2"):
        response = engine.run_step("learning", path, target="label", model="linear", sizes=[1], folds=3, metric=metric)
        assert response.result.diagnosis == expected_diagnosis
