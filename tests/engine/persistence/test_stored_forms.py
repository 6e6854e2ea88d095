"""Compares each stored form with the fitted estimator, converted both directly and from its skops state."""

import numpy as np
import pytest
import skops.io
from scipy import sparse
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.ensemble import (
    BaggingClassifier,
    BaggingRegressor,
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    IsolationForest,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.mixture import GaussianMixture
from sklearn.naive_bayes import BernoulliNB, GaussianNB
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from engine.models.registry import FAMILIES
from engine.persistence.skops_reader import read_skops_list
from engine.persistence.stored_forms import build_stored_form
from engine.training.calibration import compute_raw_scores, fit_calibration

RNG = np.random.default_rng(0)
# The rounded columns make distances tie. The new rows span two blocks of the tree traversal.
MATRIX = np.hstack([RNG.normal(size=(1200, 2)), RNG.normal(size=(1200, 3)).round()])
TRAIN_MATRIX, NEW_MATRIX = MATRIX[:120], MATRIX[100:]
SIGNAL = TRAIN_MATRIX[:, 0] + TRAIN_MATRIX[:, 2] + RNG.normal(size=120)
TARGETS = {"binary": (SIGNAL > 0).astype(int), "absent-class": np.array([0, 2, 3])[np.digitize(SIGNAL, [-1, 1])]}
CLASSIFIERS = [
    *(DummyClassifier(strategy=strategy) for strategy in ("prior", "most_frequent", "uniform")),
    DummyClassifier(strategy="constant", constant=0),
    LogisticRegression(),
    LogisticRegression(fit_intercept=False, class_weight="balanced"),
    GaussianNB(var_smoothing=0.1),
    BernoulliNB(),
    BernoulliNB(binarize=0.7, fit_prior=False),
    DecisionTreeClassifier(),
    DecisionTreeClassifier(max_leaf_nodes=9, class_weight="balanced"),
    DecisionTreeClassifier(ccp_alpha=1.0),
    RandomForestClassifier(3, min_samples_leaf=3, ccp_alpha=0.01),
    ExtraTreesClassifier(3),
    HistGradientBoostingClassifier(max_iter=4, min_samples_leaf=3, class_weight="balanced"),
    BaggingClassifier(DecisionTreeClassifier(), 3, max_features=0.6, bootstrap_features=True),
    BaggingClassifier(LogisticRegression(), 2, max_features=0.6),
    BaggingClassifier(KNeighborsClassifier(1), 3, max_samples=3, random_state=0),
    KNeighborsClassifier(4, p=3),
    KNeighborsClassifier(4, weights="distance", algorithm="ball_tree", leaf_size=2, metric="hamming"),
    *(KNeighborsClassifier(weights="distance", metric=metric) for metric in ("manhattan", "chebyshev", "cosine")),
]
REGRESSORS = [
    DummyRegressor(strategy="median"),
    Ridge(fit_intercept=False),
    LinearRegression(positive=True),
    DecisionTreeRegressor(random_state=0),
    RandomForestRegressor(3, random_state=0),
    ExtraTreesRegressor(3, random_state=0),
    *(HistGradientBoostingRegressor(loss, max_iter=3) for loss in ("absolute_error", "poisson", "gamma")),
    BaggingRegressor(DecisionTreeRegressor(), 3, max_features=0.6, random_state=0),
    BaggingRegressor(Ridge(), 2, max_features=0.6, random_state=0),
    KNeighborsRegressor(4, weights="distance"),
]


def convert_both_ways(estimator):
    (state,) = read_skops_list(skops.io.dumps([estimator]))
    return build_stored_form(estimator), build_stored_form(state)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-12)


def test_every_family_is_compared():
    class_names = {type(estimator).__name__ for estimator in CLASSIFIERS + REGRESSORS}
    paths = [path for family in FAMILIES.values() for path in family.list_estimator_paths()]
    assert {path.partition(":")[2] for path in paths if path.startswith("sklearn.")} <= class_names


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("estimator", CLASSIFIERS, ids=lambda estimator: type(estimator).__name__)
def test_classifier_predicts_as_the_fitted_estimator(estimator, target):
    if "random_state" in estimator.get_params():
        estimator.set_params(random_state=0)
    estimator.fit(TRAIN_MATRIX, TARGETS[target])
    for stored_form in convert_both_ways(estimator):
        assert stored_form.classes_.tolist() == estimator.classes_.tolist()
        assert_close(stored_form.predict_proba(NEW_MATRIX), estimator.predict_proba(NEW_MATRIX))
        assert_close(compute_raw_scores(stored_form, NEW_MATRIX[:1]), compute_raw_scores(estimator, NEW_MATRIX[:1]))


@pytest.mark.parametrize("estimator", [LogisticRegression(), BernoulliNB(), KNeighborsClassifier()], ids=str)
def test_sparse_matrix_predicts_as_the_fitted_estimator(estimator):
    estimator.fit(sparse.csr_matrix(TRAIN_MATRIX), TARGETS["binary"])
    new_matrix = sparse.csr_matrix(NEW_MATRIX)
    for stored_form in convert_both_ways(estimator):
        assert_close(stored_form.predict_proba(new_matrix), estimator.predict_proba(new_matrix))


@pytest.mark.parametrize(
    "estimator",
    [RandomForestClassifier(40, min_samples_leaf=2), HistGradientBoostingClassifier(max_iter=40, min_samples_leaf=3)],
    ids=["forest", "boosting"],
)
def test_trees_are_exact_at_and_beside_their_thresholds(estimator):
    stored_form = build_stored_form(estimator.set_params(random_state=0).fit(TRAIN_MATRIX, TARGETS["absent-class"]))
    values = np.random.default_rng(0).choice(stored_form.model.thresholds, (250, 5))
    matrix = np.vstack([values, np.nextafter(values, np.inf), np.nextafter(values, -np.inf)])
    assert np.array_equal(compute_raw_scores(stored_form, matrix), compute_raw_scores(estimator, matrix))


@pytest.mark.parametrize("estimator", REGRESSORS, ids=lambda estimator: type(estimator).__name__)
def test_regressor_predicts_as_the_fitted_estimator(estimator):
    estimator.fit(TRAIN_MATRIX, np.abs(SIGNAL))
    assert_close(build_stored_form(estimator).predict(NEW_MATRIX), estimator.predict(NEW_MATRIX))


@pytest.mark.parametrize("method", ["sigmoid", "isotonic"])
def test_calibrator_predicts_as_the_fitted_one(method):
    classifier = LogisticRegression().fit(TRAIN_MATRIX, TARGETS["binary"])
    (calibrator,) = fit_calibration(classifier, method, TRAIN_MATRIX[:, :1], TARGETS["binary"]).calibrators
    for stored_form in convert_both_ways(calibrator):
        assert_close(stored_form.predict(2 * NEW_MATRIX[:, 0]), calibrator.predict(2 * NEW_MATRIX[:, 0]))


@pytest.mark.parametrize("covariance_type", ["full", "tied", "diag", "spherical"])
def test_mixture_predicts_as_the_fitted_one(covariance_type):
    mixture = GaussianMixture(3, covariance_type=covariance_type, reg_covar=0.1, random_state=0).fit(TRAIN_MATRIX)
    for stored_form in convert_both_ways(mixture):
        assert_close(stored_form.predict_proba(NEW_MATRIX), mixture.predict_proba(NEW_MATRIX))


@pytest.mark.parametrize("params", [{}, {"max_features": 2, "bootstrap": True}, {"max_samples": 1}, {"max_samples": 2}])
def test_isolation_forest_scores_as_the_fitted_one(params):
    forest = IsolationForest(n_estimators=3, random_state=0, **params).fit(TRAIN_MATRIX)
    for stored_form in convert_both_ways(forest):
        assert_close(stored_form.score_samples(NEW_MATRIX), forest.score_samples(NEW_MATRIX))


@pytest.mark.parametrize(
    "estimator",
    [
        LinearSVC(),
        BaggingClassifier(LinearSVC(), 2),
        DummyClassifier(strategy="stratified"),
        KNeighborsClassifier(metric="seuclidean", metric_params={"V": np.ones(5)}),
        HistGradientBoostingClassifier(max_iter=1, categorical_features=[4]),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_estimator_without_stored_form_is_left_to_skops(estimator):
    assert build_stored_form(estimator.fit(np.abs(TRAIN_MATRIX), TARGETS["binary"])) is None
