import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.inspection import partial_dependence, permutation_importance

from engine.inspection import feature_effects
from engine.inspection.permutation_importance import PermutationConfig, create_permutation_task
from engine.schema.recipe import Recipe
from engine.training import cross_validation
from tests.support import tables
from tests.support.problems import load_problem, run_task_inline

SCORERS = {"auc": "roc_auc_ovr", "log_loss": "neg_log_loss", "accuracy": "accuracy"}


class RawColumnClassifier(ClassifierMixin, BaseEstimator):
    """Adapts a fitted model to scikit-learn's interface, encoding each input frame from its raw columns."""

    def __init__(self, model, columns):
        self.model, self.columns, self.classes_ = model, columns, np.arange(model.output_count)

    def fit(self, X, y):
        return self

    def predict_proba(self, X):
        columns = {
            name: type(column)(name, column.column_format, X[name].to_numpy(column.values.dtype), column.categories)
            for name, column in self.columns.items()
        }
        return self.model.predict_response(columns, np.arange(len(X)))

    def predict(self, X):
        return self.predict_proba(X).argmax(axis=1)


def add_text_column(table):
    rng = np.random.default_rng(0)
    keywords = np.where(rng.random(len(table)) < 0.7, table["label"], "maybe")
    return table.assign(note=[f"they said {word} on day {index} of it" for index, word in enumerate(keywords)])


def fit_first_fold(problem, recipe):
    task = cross_validation.build_fold_tasks(problem, recipe)[0]
    fold_result, columns = run_task_inline(task), problem.dataset.value.columns
    frame = pd.DataFrame({name: column.values[fold_result.row_indices] for name, column in columns.items()})
    return task, RawColumnClassifier(fold_result.load_model(), columns), frame, problem.y[fold_result.row_indices]


@pytest.mark.parametrize(
    ("table", "recipe", "metric"),
    [
        (tables.make_mixed_table(200, missing_fraction=0.1), Recipe("forest", {"n_estimators": 5}), "auc"),
        (tables.make_mixed_table(200, class_count=3), Recipe("tree"), "accuracy"),
        (tables.make_mixed_table(200, class_count=3), Recipe("soft-vote"), "auc"),
        (
            add_text_column(tables.make_mixed_table(120, numeric_count=2, categorical_count=1)),
            Recipe("logistic"),
            "log_loss",
        ),
        (tables.make_mixed_table(200, class_count=3), Recipe("lightgbm", {"n_estimators": 4}), "log_loss"),
        (tables.make_mixed_table(200, missing_fraction=0.1), Recipe("boosting", {"max_iter": 8}), "auc"),
        (
            tables.make_mixed_table(400, class_count=3),
            Recipe("boosting", {"max_iter": 3, "max_leaf_nodes": 64, "min_samples_leaf": 1}),
            "log_loss",
        ),
    ],
    ids=["missing-values", "classes", "ensemble", "text", "lightgbm", "boosting", "boosting-classes"],
)
def test_permutation_importance_matches_sklearn(write_table, table, recipe, metric):
    problem = load_problem(write_table(table))
    task, estimator, frame, y = fit_first_fold(problem, recipe)
    config = PermutationConfig(recipe, metric, problem.positive_index, 3, 5, {})
    actual = run_task_inline(create_permutation_task(problem, task, list(frame), config))
    expected = permutation_importance(estimator, frame, y, scoring=SCORERS[metric], n_repeats=3, random_state=5)
    np.testing.assert_allclose([actual[name].mean for name in frame], expected.importances_mean, atol=1e-9)


@pytest.mark.parametrize("recipe", [Recipe("tree"), Recipe("boosting", {"max_iter": 5})], ids=["tree", "boosting"])
def test_partial_dependence_matches_sklearn(write_table, recipe):
    problem = load_problem(write_table(tables.make_mixed_table(200)))
    task, estimator, frame, _ = fit_first_fold(problem, recipe)
    column = problem.dataset.value.columns["x0"]
    grid_rows = feature_effects.select_grid_rows(column, problem.development_indices)
    actual = run_task_inline(
        create_permutation_task(problem, task, ["x0"], PermutationConfig(recipe, "auc", 1, 1, 0, {"x0": grid_rows}))
    )
    expected = partial_dependence(estimator, frame, ["x0"], custom_values={"x0": column.values[grid_rows]})
    np.testing.assert_allclose(actual["x0"].partial_dependence, expected["average"][0])


def test_impurity_importance_sums_feature_importances_by_column(write_table):
    fold_result = run_task_inline(
        cross_validation.build_fold_tasks(
            load_problem(write_table(tables.make_mixed_table(200))), Recipe("forest", {"n_estimators": 5})
        )[0]
    )
    feature_importances = fold_result.load_model().estimator.feature_importances_
    column_importances = feature_effects.compute_impurity_importance(fold_result)
    assert [column_importances["x1"], column_importances["c0"]] == pytest.approx(
        [feature_importances[1], feature_importances[4:7].sum()]
    )
