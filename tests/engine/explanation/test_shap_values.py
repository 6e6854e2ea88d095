from itertools import combinations
from math import factorial

import numpy as np
import pytest
from scipy import sparse

from engine.explanation import shapley
from engine.explanation.explainers import explain_model, select_column_rows
from engine.explanation.shapley import ShapleyGame
from engine.explanation.synthetic_background import build_synthetic_background
from engine.persistence.drift import build_column_profile
from engine.schema.recipe import Recipe
from engine.tables.column import Column, ColumnFormat
from engine.training.cross_validation import build_fold_tasks
from tests.support import tables
from tests.support.problems import load_problem, run_task_inline


def compute_brute_force_values(evaluate_coalition, column_count):
    """Return the Shapley values by their definition. `evaluate_coalition` takes a set of column indices."""
    subsets = [frozenset(c) for size in range(column_count + 1) for c in combinations(range(column_count), size)]
    payoffs = {subset: evaluate_coalition(subset) for subset in subsets}
    return [
        sum(
            factorial(len(subset)) * factorial(column_count - len(subset) - 1) * (payoffs[subset | {index}] - payoff)
            for subset, payoff in payoffs.items()
            if index not in subset
        )
        / factorial(column_count)
        for index in range(column_count)
    ]


@pytest.mark.parametrize(
    ("class_count", "recipe"),
    [
        (2, Recipe("lightgbm", {"n_estimators": 10})),
        (2, Recipe("logistic", calibration="sigmoid")),
        (3, Recipe("logistic")),
        (3, Recipe("soft-vote", members=[Recipe("logistic"), Recipe("tree")])),
        (0, Recipe("linear")),
        (0, Recipe("linear", log_target=True)),
    ],
    ids=str,
)
def test_values_equal_brute_force_on_six_columns(write_table, class_count, recipe):
    table = (
        tables.make_mixed_table(150, class_count, missing_fraction=0.1)
        if class_count
        else tables.make_regression_table(150, missing_fraction=0.1)
    )
    problem = load_problem(write_table(table))
    model, columns = run_task_inline(build_fold_tasks(problem, recipe)[0]).load_model(), problem.dataset.value.columns
    row_index, background_indices, output_index = 40, np.arange(5), problem.output_count - 1

    def evaluate_coalition(subset):
        mixed_columns = {
            name: column.select_rows(np.full(5, row_index) if index in subset else background_indices)
            for index, (name, column) in enumerate(columns.items())
        }
        return model.predict_response(mixed_columns, np.arange(5))[:, output_index].mean()

    row, background = (select_column_rows(columns, indices) for indices in ([row_index], background_indices))
    explanation = explain_model(model, row, background, np.array([[output_index]]), seed=0)
    expected = compute_brute_force_values(evaluate_coalition, 6)
    np.testing.assert_allclose(explanation.values[0, :, 0], expected, atol=1e-10)
    assert explanation.base[0, 0] == pytest.approx(evaluate_coalition(set()))


def test_sampled_values_are_additive_accurate_and_independent_of_batching(monkeypatch):
    rng = np.random.default_rng(0)
    matrix, background = (rng.normal(size=(count, 9)).round() for count in (7, 20))
    weights = np.append(rng.normal(size=8), 0)

    def predict(rows):
        dense_rows = rows.toarray() if sparse.issparse(rows) else rows
        return np.tanh((dense_rows * weights).sum(axis=1, keepdims=True) / 3)

    def explain_rows(rows, background_rows=background):
        game = ShapleyGame(predict, background_rows, np.arange(9), 9, seed=0)
        return game.explain_rows(rows, np.zeros((rows.shape[0], 1), int))

    explanation = explain_rows(matrix)
    np.testing.assert_allclose(explanation.values.sum(axis=1) + explanation.base, predict(matrix), atol=1e-12)
    assert not explanation.values[:, 8].any()
    expected = compute_brute_force_values(
        lambda subset: predict(np.where(np.isin(np.arange(9), [*subset]), matrix[0], background)).mean(), 9
    )
    np.testing.assert_allclose(explanation.values[0, :, 0], expected, atol=0.1 * np.abs(expected).max())
    sparse_values = explain_rows(sparse.csr_matrix(matrix), sparse.csr_matrix(background)).values
    np.testing.assert_allclose(sparse_values, explanation.values, atol=1e-14)
    monkeypatch.setattr(shapley, "_MAX_CHUNK_CELLS", 50)
    np.testing.assert_array_equal(explain_rows(matrix[3:5]).values, explanation.values[3:5])


def test_synthetic_background_follows_the_marginals():
    rng, number_format = np.random.default_rng(0), ColumnFormat("number")
    columns = [
        Column("skewed", number_format, np.append(rng.exponential(size=1999), 1e9)),
        Column("sparse", number_format, np.repeat([0, np.nan, 1], [1400, 400, 200]) * rng.uniform(5, 6, 2000)),
        Column("flag", ColumnFormat("number", is_integer=True), np.repeat([0.0, 1.0], [1900, 100])),
        Column("plan", ColumnFormat("category"), np.repeat([0, 1, -1], [400, 1400, 200]), ("a", "b")),
    ]
    profiles = {column.name: build_column_profile(column) for column in columns}
    background = build_synthetic_background(profiles, {column.name: column.column_format for column in columns}, 0)
    assert background["skewed"].values.mean() == pytest.approx(1, abs=0.15)
    assert ((background["sparse"].values == 0).sum(), background["sparse"].missing_mask.sum()) == (14, 4)
    assert sorted(background["flag"].values) == [0] * 19 + [1]
    labels = sorted(map(background["plan"].format_value, background["plan"].values))
    assert labels == ["a"] * 4 + ["b"] * 14 + ["missing"] * 2
