"""A change of unit or offset changes no prediction."""

import numpy as np
import pytest

from engine.models.registry import list_model_names
from engine.preprocessing.normalization import fit_normalization, normalize_values
from engine.schema.recipe import Recipe
from tests.engine.script_export.test_script import assert_script_matches_engine
from tests.support import tables
from tests.support.problems import load_problem, predict_rows

TABLE = tables.make_mixed_table(160, numeric_count=3, categorical_count=0, missing_fraction=0.05)
TABLE[["x0", "x1", "x2"]] = (TABLE[["x0", "x1", "x2"]] * 2).round()  # Few distinct values, so that ties are common.
CONVERSIONS = [(1e-9, 0), (1e-200, 0), (3e40, 0), (1.8, 32), (1, 1e15)]
FAST_PARAMS = {"forest": {"n_estimators": 5}, "extra-trees": {"n_estimators": 5}, "boosting": {"max_iter": 5}}
FAST_PARAMS |= {"lightgbm": {"n_estimators": 20}, "kernel": {"n_components": 20}, "mlp": {"max_iter": 2}}


def convert_table(factor, offset):
    return TABLE.assign(x0=TABLE.x0 * factor + offset, x1=TABLE.x1 * factor - offset)


@pytest.mark.parametrize("model", list_model_names("classification"))
def test_predictions_are_independent_of_unit_and_offset(write_table, model):
    def predict_converted(factor, offset):
        problem, recipe = (
            load_problem(write_table(convert_table(factor, offset)), holdout=0),  # Its size would depend on the values.
            Recipe(model, FAST_PARAMS.get(model, {})),
        )
        return predict_rows(problem, recipe, np.arange(100), np.arange(100, 160))

    expected = predict_converted(1, 0)
    for conversion in CONVERSIONS:
        np.testing.assert_allclose(predict_converted(*conversion), expected, atol=1e-9, err_msg=str(conversion))


@pytest.mark.parametrize("extreme_values", [[1e300], [-999_999] * 500])
def test_outlier_or_frequent_sentinel_does_not_merge_other_values(extreme_values):
    matrix = np.append(np.linspace(0, 1e-3, 100), extreme_values)[:, None]
    _, origins, units = fit_normalization(matrix)
    assert np.diff(normalize_values(matrix, origins, units, True)[:100, 0]).min() > 1


@pytest.mark.parametrize(("factor", "offset", "expected"), [(1e-9, 0, "4e-09"), (1, 1e12, "1,000,000,000,004")])
def test_tree_rules_are_in_original_units(engine, write_table, factor, offset, expected):
    levels = np.tile([0, 1, 2, 3, 5, 6, 7, 8], 10)
    table = {
        "dose": [f"{level * factor + offset:.15g}" for level in levels],
        "label": np.where(levels > 4, "yes", "no"),
    }
    nodes = engine.run_step("tree", write_table(table), target="label", folds=2).result.nodes
    assert [node.condition for node in nodes[1:]] == [f"dose ≤ {expected}", f"dose > {expected}"]


@pytest.mark.parametrize(("model", "factor", "offset"), [("tree", 1e-9, 0), ("logistic", 3e40, 0), ("knn", 1, 1e15)])
def test_script_matches_engine_in_extreme_units(write_table, model, factor, offset):
    assert_script_matches_engine(write_table(convert_table(factor, offset)), Recipe(model))


@pytest.mark.parametrize("step", ["kmeans", "anomaly"])
def test_unsupervised_results_are_independent_of_unit_and_offset(engine, write_table, step):
    table = (tables.make_blobs(120) * 10).round()
    table["x2"] = np.random.default_rng(0).lognormal(4, 1.2, 120).round()
    options, column = ({"k": 3}, "cluster") if step == "kmeans" else ({}, "anomaly_score")
    expected = engine.export_rows(step, write_table(table), **options)[column]
    for converted in (table * 1e-9, table + 1e12):
        np.testing.assert_allclose(engine.export_rows(step, write_table(converted), **options)[column], expected)
