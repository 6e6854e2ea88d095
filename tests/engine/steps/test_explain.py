import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression, Ridge

from engine.explanation.column_effects import summarize_column
from engine.schema.exceptions import UsageError
from engine.tables.column import Column, ColumnFormat
from tests.support import tables
from tests.support.problems import load_problem

OPTIONS = {"target": "label", "folds": 2}


@pytest.mark.parametrize("class_count", [2, 3])
def test_exported_values_sum_to_the_out_of_fold_probability(engine, write_table, class_count):
    path = write_table(tables.make_mixed_table(150, class_count, numeric_count=5))
    rows, expected = (engine.export_rows(step, path, model="logistic", **OPTIONS) for step in ("explain", "metrics"))
    probabilities = expected.p_yes if class_count == 2 else expected.filter(like="p_class").max(axis=1)
    np.testing.assert_allclose(rows.filter(like="shap_").sum(axis=1, min_count=1), probabilities, atol=1e-6)
    columns = engine.run_step("explain", path, model="logistic", **OPTIONS).result.columns
    sizes = [column.mean_abs_shap for column in columns]
    assert sizes == sorted(sizes, reverse=True)
    assert sizes == pytest.approx([rows[f"shap_{column.name}"].abs().mean() for column in columns])


def test_directions_and_rows_of_a_regression(engine, write_table):
    table = tables.make_regression_table(200).assign(x1=lambda table: -table.x1)
    path = write_table(table)
    holdout_line = int(load_problem(path).holdout_indices[0]) + 2
    result = engine.run_step("explain", path, model="linear", row=str(holdout_line), **OPTIONS).result
    descriptions = {column.name: column.description for column in result.columns}
    assert (descriptions["x0"], descriptions["x1"]) == ("higher values raise it", "higher values lower it")
    assert descriptions["c0"].startswith("a raises it; ")
    requested, *listed = result.rows
    assert (requested.line_number, requested.actual) == (holdout_line, None)
    assert listed[0].prediction == max(row.prediction for row in listed)
    assert all(row.actual for row in listed)
    for row in result.rows:
        assert row.base + sum(item.shap for item in row.contributions) == pytest.approx(row.prediction)
    with pytest.raises(UsageError, match="matches no row"):
        engine.run_step("explain", path, model="linear", row="9999", **OPTIONS)


def test_nonmonotonic_effect_has_no_direction():
    column, row_indices = Column("x", ColumnFormat("number"), np.linspace(-1, 1, 200)), np.arange(200)
    noise = np.random.default_rng(0).normal(size=200)
    for shap_values, description in ((column.values**2, "highest near"), (noise, "no consistent direction")):
        effect = summarize_column(column, row_indices, shap_values, shap_values)
        assert effect.direction == "mixed"
        assert effect.description.startswith(description)


@pytest.mark.parametrize("case", ["yes", "no", "multi-class", "regression", "log-target"])
def test_coefficients_equal_scikit_learn_in_the_units_of_the_file(engine, write_table, case):
    is_regression = case in ("regression", "log-target")
    table = (
        tables.make_regression_table(200, categorical_count=1)
        if is_regression
        else tables.make_mixed_table(200, 3 if case == "multi-class" else 2, categorical_count=1)
    )
    path = write_table(table := table.assign(x0=(table.x0 * 1000).round()))
    options = {"model": "linear", "log_target": case == "log-target"} if is_regression else {"model": "logistic"}
    options |= {"positive": case} if case in ("yes", "no") else {}
    result = engine.run_step("explain", path, **options, **OPTIONS).result

    training = table.iloc[load_problem(path).development_indices]
    numbers = training.filter(like="x")
    matrix = ((numbers - numbers.mean()) / numbers.std(ddof=0)).join(pd.get_dummies(training.c0, dtype=float))
    y = np.log(training.label) if case == "log-target" else training.label
    estimator = (Ridge() if is_regression else LogisticRegression()).fit(matrix, y)
    assert len(result.coefficients) == (12 if case == "multi-class" else 6)
    for item in result.coefficients:
        if case == "multi-class":
            weights_by_class = dict(zip(estimator.classes_, estimator.coef_, strict=True))
            (reference_class,) = weights_by_class.keys() - {other.class_label for other in result.coefficients}
            assert f"P({reference_class})" in result.coefficient_meaning
            weights = weights_by_class[item.class_label] - weights_by_class[reference_class]
        else:
            weights = estimator.coef_.ravel() * (-1 if case == "no" else 1)
        weights = pd.Series(weights, matrix.columns)
        if item.column == "c0":
            assert item.reference == training.c0.mode()[0]
            expected = weights[item.term] - weights[item.reference]
        else:
            expected = weights[item.term] / numbers[item.term].std(ddof=0)
        assert item.coefficient == pytest.approx(expected, rel=1e-4)
        assert item.odds_ratio == (None if is_regression else pytest.approx(np.exp(item.coefficient)))
        assert item.multiplier == (pytest.approx(np.exp(item.coefficient)) if case == "log-target" else None)
