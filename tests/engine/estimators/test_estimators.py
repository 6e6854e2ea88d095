"""Tenfold's own estimators: their accuracy, early stopping, robustness and stored forms."""

import numpy as np
import pytest
from scipy.linalg import polar
from sklearn.base import clone
from sklearn.datasets import make_friedman1
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss, r2_score
from sklearn.neural_network import MLPRegressor
from sklearn.preprocessing import SplineTransformer, scale
from threadpoolctl import threadpool_limits

from engine.array_models.base import compute_class_probabilities
from engine.array_models.basis_functions import Ramps, apply_layers, compute_spline_basis, scale_and_clip
from engine.estimators.basis_expansion import (
    MAX_SPLINE_FEATURES,
    KernelClassifier,
    KernelRegressor,
    SplineClassifier,
    SplineRegressor,
)
from engine.estimators.boosted_trees import LightGBMClassifier, LightGBMRegressor, sample_rows
from engine.estimators.network_optimizer import NetworkOptimizer, orthogonalize_matrix
from engine.estimators.neural_network import NetworkClassifier, NetworkRegressor
from engine.persistence.stored_forms import build_stored_form

pytestmark = pytest.mark.filterwarnings("error")

RNG = np.random.default_rng(0)
# Continuous features, an indicator and a constant. One training value is an extreme outlier.
MATRIX = np.column_stack([RNG.normal(size=(600, 2)), RNG.integers(0, 2, 600), np.full(600, 3.0)])
SIGNAL = np.abs(MATRIX[:, 0]) + MATRIX[:, 1] / 2 + MATRIX[:, 2] - 1.3
MATRIX[0, 0] = 1e12
TRAIN, TEST = slice(400), slice(400, None)
_NETWORK_PARAMS = {"hidden_layer_sizes": [16, 8], "max_iter": 15, "batch_size": 32, "learning_rate_init": 0.02}
CLASSIFIERS = [
    LightGBMClassifier(n_estimators=30, min_child_samples=5, num_leaves=8, learning_rate=0.2, random_state=0),
    SplineClassifier(),
    KernelClassifier(n_components=50, alpha=0.1, random_state=0),
    NetworkClassifier(**_NETWORK_PARAMS, random_state=0),
]
REGRESSORS = [
    LightGBMRegressor(n_estimators=30, min_child_samples=5, num_leaves=8, learning_rate=0.2, random_state=0),
    SplineRegressor(),
    KernelRegressor(n_components=50, alpha=0.1, random_state=0),
    NetworkRegressor(**_NETWORK_PARAMS, random_state=0),
]


def get_class_name(estimator):
    return type(estimator).__name__


@pytest.mark.parametrize("y", [(SIGNAL > 0) * 1, np.array([0, 2, 3])[np.digitize(SIGNAL, [-0.5, 0.5])]], ids=["2", "3"])
@pytest.mark.parametrize("estimator", CLASSIFIERS, ids=get_class_name)
def test_classifier_learns_despite_an_outlier_and_matches_its_stored_form(estimator, y, capfd):
    stored_form = build_stored_form(fitted := clone(estimator).fit(MATRIX[TRAIN], y[TRAIN]))
    assert fitted.score(MATRIX[TEST], y[TEST]) > 0.82
    assert stored_form.classes_.tolist() == np.unique(y).tolist()
    np.testing.assert_allclose(stored_form.predict_proba(MATRIX), fitted.predict_proba(MATRIX), rtol=0, atol=1e-12)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("estimator", REGRESSORS, ids=get_class_name)
def test_regressor_is_repeatable_bounded_and_matches_its_stored_form(estimator):
    stored_form = build_stored_form(clone(estimator).fit(MATRIX[TRAIN], SIGNAL[TRAIN]))
    predictions = clone(estimator).fit(MATRIX[TRAIN], SIGNAL[TRAIN]).predict(MATRIX)
    assert r2_score(SIGNAL[TEST], predictions[TEST]) > 0.9
    assert stored_form.model.validate(4) == 1
    np.testing.assert_allclose(stored_form.predict(MATRIX), predictions, rtol=0, atol=1e-12)
    assert np.abs(stored_form.predict(np.array([[1e30, -1e30, 0, 3]]))).max() < 10


@pytest.mark.parametrize("estimator", CLASSIFIERS, ids=get_class_name)
def test_class_weights_balance_constant_features(estimator):
    matrix, y = np.zeros((100, 2)), (np.arange(100) < 10) * 1
    stored_form = build_stored_form(clone(estimator).set_params(class_weight="balanced").fit(matrix, y))
    assert stored_form.predict_proba(matrix[:1])[0, 1] == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize(
    ("estimator", "count_name"), [(CLASSIFIERS[0], "n_estimators"), (CLASSIFIERS[3], "max_iter")], ids=["trees", "mlp"]
)
def test_early_stopping_keeps_the_best_iteration(estimator, count_name):
    y = (SIGNAL + np.random.default_rng(1).normal(size=600) > 0) * 1
    matrix, validation_params = MATRIX[1:61], {"X_val": MATRIX[TEST], "y_val": y[TEST]}

    def compute_loss(**params):
        fitted = clone(estimator).set_params(**params).fit(matrix, y[1:61], **validation_params)
        return log_loss(y[TEST], fitted.predict_proba(MATRIX[TEST]))

    losses = [compute_loss(**{count_name: count}) for count in range(1, 17)]
    assert min(losses) < losses[-1]
    assert compute_loss(early_stopping=True, **{count_name: 16}) == pytest.approx(min(losses), abs=1e-9)


@pytest.mark.parametrize("class_count", [0, 2, 3])
def test_network_gradients_equal_finite_differences(class_count):
    rng, output_count = np.random.default_rng(0), class_count if class_count > 2 else 1
    optimizer = NetworkOptimizer([3, 5, 4, output_count], bool(class_count), rng)
    optimizer.layers = [rng.normal(0, 0.5, layer.shape) for layer in optimizer.layers]
    inputs, row_weights, y = rng.normal(size=(30, 3)), rng.random(30), np.arange(30) % (class_count or 7)

    def compute_loss(layers):
        outputs = apply_layers(inputs, [layer[:-1] for layer in layers], [layer[-1] for layer in layers])
        if class_count:
            return log_loss(y, compute_class_probabilities(outputs), sample_weight=row_weights, normalize=False)
        return row_weights @ (outputs[:, 0] - y) ** 2 / 2

    gradients = optimizer.compute_gradients(inputs, np.eye(3)[y] if class_count > 2 else y[:, None], row_weights)
    steps = [1e-7 * rng.normal(size=layer.shape) for layer in optimizer.layers]
    difference = compute_loss(list(map(np.add, optimizer.layers, steps, strict=True))) - compute_loss(optimizer.layers)
    assert sum(map(np.vdot, gradients, steps, strict=True)) == pytest.approx(difference, rel=1e-4)


@pytest.mark.parametrize("shape", [(8, 20), (20, 8)])
def test_orthogonalization_approaches_the_polar_factor(shape):
    matrix = np.random.default_rng(0).normal(size=shape) * np.geomspace(1, 0.1, shape[1])
    assert np.vdot(orthogonalize_matrix(matrix), polar(matrix)[0]) / 8**0.5 > 0.95
    assert not orthogonalize_matrix(np.zeros(shape)).any()


def test_network_is_as_accurate_as_scikit_learns_in_a_tenth_of_the_epochs():
    matrix, y = make_friedman1(1500, 10, noise=0.5, random_state=0)
    matrix, y = scale(matrix), scale(y)
    models = NetworkRegressor(max_iter=15, random_state=0), MLPRegressor(max_iter=150, random_state=0)
    with pytest.warns(ConvergenceWarning):
        score, reference_score = (model.fit(matrix[:1000], y[:1000]).score(matrix[1000:], y[1000:]) for model in models)
    assert score >= reference_score > 0.9


def test_network_does_not_depend_on_the_thread_count():
    matrix, y = make_friedman1(3000, 30, random_state=0)

    def fit_weights(thread_count):
        with threadpool_limits(thread_count):
            return NetworkRegressor(max_iter=1, random_state=0).fit(matrix, scale(y)).coefs_[0]

    np.testing.assert_array_equal(fit_weights(1), fit_weights(2))


def test_ramps_interpolate_between_knots():
    values, knots = np.linspace(-3, 3, 25), np.array([-1, 0.5, 2])
    expanded = Ramps.from_knots({1: knots}).append_to(np.column_stack([-values, values]))
    np.testing.assert_allclose(expanded[:, 2:] @ [3, -5], np.interp(values, knots, [0, 3, -2]), atol=1e-12)


def test_rounding_error_around_zero_does_not_change_a_tree():
    matrix, new_matrix = np.repeat([[-1], [1e-13], [1]], 10, axis=0), np.array([[-1e-13], [0], [1e-13]])
    regressor = clone(REGRESSORS[0]).fit(matrix, np.repeat([0, 1, 0], 10))
    for model in (regressor, build_stored_form(regressor)):
        assert model.predict(new_matrix) == pytest.approx([1, 1, 1], abs=0.01)


def test_sample_keeps_a_rare_class_and_restores_its_frequency():
    strata = np.repeat([0, 1, 2], [9000, 950, 50])
    row_indices, weights = sample_rows(strata, 1000, 0)
    assert np.bincount(strata[row_indices]) == pytest.approx([475, 475, 50], rel=0.1)
    assert np.isin(np.flatnonzero(strata == 2), row_indices).all()
    assert np.bincount(strata[row_indices], weights) / weights.sum() == pytest.approx([0.9, 0.095, 0.005], rel=0.1)


def test_spline_basis_equals_scikit_learns():
    knots, values = np.linspace(-1, 2, 4), np.linspace(-3, 3, 50)
    expected = SplineTransformer(degree=2, knots=knots[:, None]).fit_transform(values[:, None])
    basis = compute_spline_basis(values, knots)
    # The boundary knots are repeated, so the bases differ, but they span the same functions.
    np.testing.assert_allclose(basis @ np.linalg.lstsq(basis, expected)[0], expected, atol=1e-12)


def test_knots_are_no_training_values_even_if_rows_are_oversampled():
    matrix = MATRIX[1:21, :2].repeat(10, axis=0)
    spline = SplineRegressor().fit(matrix, SIGNAL[:200])
    values = scale_and_clip(matrix, spline.centers_, spline.scales_)
    assert list(spline.knots_) == [0, 1]
    for feature, knots in spline.knots_.items():
        assert np.abs(values[:, feature, None] - knots).min() > 1e-5


def test_wide_table_gets_splines_on_its_most_predictive_features():
    matrix = np.random.default_rng(0).normal(size=(60, 3 * MAX_SPLINE_FEATURES))
    knots = SplineRegressor().fit(matrix, matrix[:, -1]).knots_
    assert len(knots) == MAX_SPLINE_FEATURES
    assert matrix.shape[1] - 1 in knots
