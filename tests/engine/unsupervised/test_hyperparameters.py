"""`--param` reaches the fits, the exported rows and the saved models of the unsupervised steps."""

import numpy as np
import pandas as pd
import pytest
from sklearn.cluster import KMeans
from sklearn.mixture import GaussianMixture
from sklearn.preprocessing import scale

from engine.schema.exceptions import UsageError
from engine.schema.steps.hyperparameters import MixtureHyperparameters
from engine.unsupervised.clustering.gaussian_mixture import fit_mixture
from tests.support import models, tables
from tests.support.engine import get_finding

TABLE = pd.DataFrame(np.random.default_rng(0).normal(size=(80, 2)).round(3), columns=["x", "y"])
KMEANS_PARAMS = {"max_iter": 1, "n_init": 1, "init": "random", "random_state": 3}


def test_kmeans_matches_sklearn(engine, write_table):
    response = engine.run_step("kmeans", write_table(TABLE), k=3, param=KMEANS_PARAMS)
    assert response.result.wcss == pytest.approx(KMeans(3, **KMEANS_PARAMS).fit(scale(TABLE)).inertia_)
    assert response.result.iteration_count == 1
    assert "max_iter = 1" in get_finding(response, "not-converged").text


def test_mixture_matches_sklearn():
    values = {"covariance_type": "diag", "n_init": 2, "init_params": "random", "tol": 0.01, "reg_covar": 0.1}
    points = tables.make_blobs(80).to_numpy()
    mixture = fit_mixture(points, points, 2, MixtureHyperparameters.parse(values, 5), 0)
    assert mixture.best_score.bic == pytest.approx(GaussianMixture(2, random_state=5, **values).fit(points).bic(points))


def test_mixture_stops_at_max_iter():
    points = TABLE.to_numpy()
    mixture = fit_mixture(points, points, 3, MixtureHyperparameters(max_iter=1), 0)
    assert {(score.iteration_count, score.converged) for score in mixture.scores} == {(1, False)}


def test_isolation_forest_applies_tree_count_and_contamination(engine, write_table):
    response = engine.run_step("anomaly", write_table(TABLE), param={"n_estimators": 10, "contamination": 0.25})
    assert "10 trees" in get_finding(response, "preparation").text
    assert response.result.action_counts["approve"] == 60


@pytest.mark.parametrize(
    ("step", "model", "param", "column"),
    [
        ("kmeans", "kmeans", KMEANS_PARAMS, "cluster"),
        ("gmm", "gmm", {"max_iter": 1, "covariance_type": "tied"}, "p_0"),
        ("anomaly", "isolation-forest", {"n_estimators": 5, "max_samples": 0.5}, "anomaly_score"),
    ],
)
def test_saved_model_uses_hyperparameters(engine, write_table, tmp_path, step, model, param, column):
    path = write_table(TABLE)
    expected = engine.export_rows(step, path, k=3, param=param)[column]
    model_path, response = models.train_model(engine, path, tmp_path / "model", model=model, k=3, param=param)
    assert param.items() <= response.recipe.params.items()
    pd.testing.assert_series_equal(models.predict_file(engine, model_path, path)[column], expected)


@pytest.mark.parametrize(
    ("step", "param", "message"),
    [
        ("kmeans", {"max_iters": 1}, "Did you mean 'max_iter'"),
        ("kmeans", {"max_iter": 0}, "max_iter"),
        ("kmeans", {"n_clusters": 3}, "--k"),
        ("gmm", {"init_params": "best"}, "init_params"),
        ("anomaly", {"n_jobs": 2}, "n_jobs"),
        ("anomaly", {"max_features": 3}, "1 to 2 features"),
        ("anomaly", {"max_samples": 0.001}, "1 to 80 rows"),
    ],
)
def test_invalid_hyperparameter_is_rejected(engine, write_table, step, param, message):
    with pytest.raises(UsageError, match=message):
        engine.run_step(step, write_table(TABLE), param=param)
