"""Compares resampling, class weights, calibration and ensembles with scikit-learn and imbalanced-learn."""

import numpy as np
import pandas as pd
import pytest
from imblearn.over_sampling import SMOTE, BorderlineSMOTE, RandomOverSampler
from imblearn.pipeline import make_pipeline
from imblearn.under_sampling import RandomUnderSampler, TomekLinks
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import BaggingClassifier, StackingClassifier, VotingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

from engine.models import registry
from engine.preprocessing import resampling
from engine.problem import splitters
from engine.schema.exceptions import UsageError
from engine.schema.recipe import Recipe
from engine.training.cross_validation import build_fit_spec
from engine.training.ensemble_estimators import HardVotingCombiner
from engine.training.pipeline import make_inner_folds
from engine.training.voting import fit_voting_weights
from tests.support import tables
from tests.support.problems import load_problem, predict_holdout, predict_rows, prepare_training

BASE_RECIPES = [Recipe("knn"), Recipe("bayes"), Recipe("tree")]


def make_tree():
    return DecisionTreeClassifier(max_depth=10, random_state=0)


def make_logistic(*samplers, **params):
    return make_pipeline(StandardScaler(), *samplers, LogisticRegression(max_iter=1000, **params))


def make_base_estimators():
    knn, bayes = (make_pipeline(StandardScaler(), model) for model in (KNeighborsClassifier(), GaussianNB()))
    return [("knn", knn), ("bayes", bayes), ("tree", make_tree())]


def assert_matches_reference(write_table, recipe, make_reference, class_count=2):
    table = tables.make_mixed_table(240, class_count, categorical_count=0, positive_fraction=0.2)
    problem = load_problem(write_table(table))
    x, row_indices = table.drop(columns="label").to_numpy(), problem.development_indices
    folds = splitters.make_stratified_folds(
        np.arange(len(row_indices)), problem.y[row_indices], problem.groups[row_indices], 3, 0
    )
    reference = make_reference([(fold.train_indices, fold.test_indices) for fold in folds]).fit(
        x[row_indices], problem.y[row_indices]
    )
    np.testing.assert_allclose(
        predict_holdout(problem, recipe), reference.predict_proba(x[problem.holdout_indices]), atol=1e-6
    )


@pytest.mark.parametrize(
    ("resampling", "ratio", "sampler"),
    [
        ("oversample", 1, RandomOverSampler(random_state=0)),
        ("undersample", 0.5, RandomUnderSampler(sampling_strategy=0.5, random_state=0)),
        ("smote", 0.6, SMOTE(sampling_strategy=0.6, random_state=0)),
        ("borderline-smote", 1, BorderlineSMOTE(random_state=0)),
        ("tomek", 1, TomekLinks()),
    ],
)
def test_resampling_matches_imbalanced_learn(write_table, resampling, ratio, sampler):
    assert_matches_reference(
        write_table, Recipe("logistic", resampling=resampling, ratio=ratio), lambda _: make_logistic(sampler)
    )


def test_smote_neighbors_match_imbalanced_learn(write_table):
    recipe = Recipe("logistic", resampling="smote", smote_neighbors=2)
    assert_matches_reference(write_table, recipe, lambda _: make_logistic(SMOTE(k_neighbors=2, random_state=0)))


@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize(
    ("recipe", "make_reference"),
    [
        (Recipe("logistic", weighted=True), lambda _: make_logistic(class_weight="balanced")),
        (Recipe("soft-vote"), lambda _: VotingClassifier(make_base_estimators(), voting="soft")),
        (
            Recipe("weighted-vote", {"weights": [1, 3, 2]}, members=BASE_RECIPES),
            lambda _: VotingClassifier(make_base_estimators(), voting="soft", weights=[1, 3, 2]),
        ),
        (
            Recipe("stacking"),
            lambda cv: StackingClassifier(make_base_estimators(), LogisticRegression(max_iter=1000), cv=cv),
        ),
        (Recipe("bagging", {"n_estimators": 5}), lambda _: BaggingClassifier(make_tree(), 5, random_state=0)),
        (
            Recipe("logistic", calibration="sigmoid", resampling="oversample"),
            lambda cv: CalibratedClassifierCV(make_logistic(RandomOverSampler(random_state=0)), cv=cv, ensemble=False),
        ),
        (
            Recipe("soft-vote", calibration="isotonic"),
            lambda cv: CalibratedClassifierCV(
                VotingClassifier(make_base_estimators(), voting="soft"), method="isotonic", cv=cv, ensemble=False
            ),
        ),
    ],
    ids=lambda value: value.describe() if isinstance(value, Recipe) else "",
)
def test_pipeline_matches_sklearn(write_table, recipe, make_reference, class_count):
    assert_matches_reference(write_table, recipe, make_reference, class_count)


def test_hard_voting_matches_sklearn(write_table):
    table = tables.make_mixed_table(240, categorical_count=0)
    problem, x = load_problem(write_table(table)), table.drop(columns="label").to_numpy()
    reference = VotingClassifier(make_base_estimators()).fit(
        x[problem.development_indices], problem.y[problem.development_indices]
    )
    assert (
        predict_holdout(problem, Recipe("hard-vote")).argmax(axis=1) == reference.predict(x[problem.holdout_indices])
    ).all()


def test_hard_voting_breaks_ties_by_mean_probability():
    fractions = HardVotingCombiner().combine([np.array([[0.9, 0.1], [0.6, 0.4]]), np.array([[0.4, 0.6], [0.1, 0.9]])])
    assert (fractions[:, 1] >= 0.5).tolist() == [False, True]
    np.testing.assert_allclose(fractions, 0.5, atol=1e-5)


def test_voting_weights_favor_informative_member():
    rng = np.random.default_rng(0)
    probabilities = rng.random(2000)
    informative, uninformative = (np.column_stack([1 - p, p]) for p in (probabilities, rng.random(2000)))
    assert fit_voting_weights([uninformative, informative], (rng.random(2000) < probabilities).astype(int))[1] > 0.9


def test_class_weights_and_resampled_sizes_match_reference_values(write_table):
    table = tables.make_noise_table(1000, 3).assign(label=["ham"] * 990 + ["spam"] * 10)
    problem = load_problem(write_table(table), holdout=0)
    assert resampling.compute_class_weights(np.bincount(problem.y)).round(3).tolist() == [0.505, 50]
    assert len(prepare_training(problem, Recipe("logistic", resampling="smote")).y) == 1000 + 980
    assert len(prepare_training(problem, Recipe("logistic", resampling="undersample")).y) == 20


def test_smote_preserves_one_hot_encoding_and_is_scale_invariant(write_table):
    problem = load_problem(write_table(tables.make_mixed_table(200, positive_fraction=0.2, missing_fraction=0.1)))
    unscaled, scaled = (prepare_training(problem, Recipe(model, resampling="smote")) for model in ("tree", "knn"))
    one_hot = [n for n, feature in enumerate(unscaled.encoder.get_features()) if feature.column == "c1"]
    assert set(unscaled.matrix[:, one_hot].ravel()) == {0, 1}
    assert (unscaled.matrix[:, one_hot].sum(axis=1) == 1).all()
    numeric = scaled.encoder.numeric_encoder
    np.testing.assert_allclose(scaled.matrix[:, :4] * numeric.scale + numeric.mean, unscaled.matrix[:, :4], atol=1e-9)


def test_early_stopping_set_is_disjoint_and_not_resampled(write_table):
    table = tables.make_mixed_table(200, positive_fraction=0.2)
    setup = prepare_training(
        load_problem(write_table(pd.concat([table] * 3))), Recipe("boosting", resampling="oversample")
    )
    validation_matrix, y, weights = (setup.fit_params[name] for name in ("X_val", "y_val", "sample_weight_val"))
    assert not set(map(tuple, validation_matrix)) & set(map(tuple, setup.matrix))
    assert y.mean() < 0.3
    assert np.average(y, weights=weights) == pytest.approx(0.5, abs=0.05)


def test_inner_folds_preserve_groups_and_train_on_singleton_class(write_table):
    table = tables.make_mixed_table(120).assign(shop=np.arange(120) // 4)
    table.loc[0, "label"] = "lone"
    problem = load_problem(write_table(table), group="shop", holdout=0)
    folds = make_inner_folds(problem.dataset.value, problem.development_indices, Recipe("stacking"), 0)
    assert len(folds) == 3
    assert all(
        0 in fold.train_indices and not set(fold.train_indices // 4) & set(fold.test_indices // 4) for fold in folds
    )


@pytest.mark.parametrize(
    "recipe",
    [
        Recipe("stacking", resampling="smote", weighted=True, ratio=0.7),
        Recipe("weighted-vote", calibration="sigmoid", members=BASE_RECIPES[1:]),
        Recipe("hard-vote", columns=["x0", "c0"]),
    ],
    ids=Recipe.describe,
)
def test_ensemble_oof_predictions_match_model_fitted_in_process(engine, write_table, recipe):
    path = write_table(tables.make_mixed_table(150, missing_fraction=0.1))
    problem = load_problem(path)
    fold = problem.folds[0].value
    expected = predict_rows(problem, recipe, fold.train_indices, fold.test_indices)
    options = recipe.to_dict()
    actual = engine.export_rows("metrics", path, target="label", **options)
    np.testing.assert_allclose(actual["p_yes"][fold.test_indices], expected[:, 1], atol=1e-4)


@pytest.mark.parametrize(
    ("recipe", "expected_message"),
    [
        (Recipe("soft-vote", members=BASE_RECIPES[:1]), "two members or more"),
        (Recipe("bagging", members=BASE_RECIPES), "exactly one member"),
        (Recipe("tree", members=BASE_RECIPES), "has no members"),
        (Recipe("soft-vote", members=[Recipe("stacking"), Recipe("tree")]), "single model"),
        (Recipe("soft-vote", members=[Recipe("tre"), Recipe("knn")]), "Did you mean 'tree'"),
        (Recipe("weighted-vote", {"weights": [1, -1, 1]}), "list of 3 numbers"),
        (Recipe("soft-vote", {"max_depth": 3}), "has no parameters"),
        (Recipe("bagging", weighted=True, members=BASE_RECIPES[:1]), "takes no class weights"),
    ],
)
def test_invalid_recipe_raises_usage_error(write_table, recipe, expected_message):
    with pytest.raises(UsageError, match=expected_message):
        build_fit_spec(load_problem(write_table(tables.make_mixed_table(60))), recipe)


@pytest.mark.parametrize("make_table", [tables.make_mixed_table, tables.make_regression_table])
def test_encoding_only_the_sampled_rows_gives_the_model_of_all_rows(write_table, monkeypatch, make_table):
    problem = load_problem(write_table(make_table(800)))
    recipe, row_indices = Recipe("lightgbm", {"max_samples": 300}), problem.development_indices
    sampled_setup = prepare_training(problem, recipe)
    monkeypatch.setattr(type(registry.FAMILIES["lightgbm"]), "sample_training_rows", lambda *_: None)
    full_setup = prepare_training(problem, recipe)
    assert len(sampled_setup.matrix) == 300 < len(full_setup.matrix)
    responses = [
        setup.fit().predict_response(problem.dataset.value.columns, row_indices)
        for setup in (sampled_setup, full_setup)
    ]
    np.testing.assert_array_equal(*responses)
