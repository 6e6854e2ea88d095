"""Each replay ends at scikit-learn's own fit, and mean shift gives scikit-learn's labels."""

import numpy as np
import pytest
from sklearn.cluster import KMeans, MeanShift
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture

from engine.schema.steps.hyperparameters import KMeansHyperparameters, MixtureHyperparameters
from engine.unsupervised.clustering import kmeans
from engine.unsupervised.clustering.gaussian_mixture import fit_mixture
from engine.unsupervised.clustering.mean_shift import fit_mean_shift
from engine.unsupervised.clustering.replay import replay_kmeans, replay_mixture

POINTS = make_blobs(200, 3, centers=4, cluster_std=3, random_state=1)[0]


def fit_and_replay_kmeans(values):
    hyperparameters = KMeansHyperparameters.parse(values, 3)
    partition = kmeans.fit_kmeans(POINTS, 5, hyperparameters)
    history = replay_kmeans(POINTS, np.arange(200), 5, hyperparameters, partition.wcss, partition.iteration_count)
    assert history.centers[-1] == pytest.approx(partition.centers)
    return history


@pytest.mark.parametrize(
    "values",
    [
        {},
        {"init": "random"},
        {"init": "random", "n_init": "auto"},
        {"max_iter": 2},
        {"tol": 0.1},
        {"algorithm": "elkan"},
    ],
)
def test_kmeans_trace_ends_at_sklearn_fit(values):
    trace = fit_and_replay_kmeans(values).trace
    expected = KMeans(5, **{"n_init": 10, "random_state": 3} | values).fit(POINTS)
    assert (len(trace), trace[-1].wcss) == (expected.n_iter_, pytest.approx(expected.inertia_))
    assert np.diff([entry.wcss for entry in trace]).max(initial=0) < 1e-6


def test_kmeans_trace_counts_changed_rows():
    history = fit_and_replay_kmeans({"init": "random", "n_init": 1, "tol": 0})
    changed_counts = np.count_nonzero(np.diff(history.labels, axis=0), axis=1).tolist()
    assert [entry.changed_count for entry in history.trace] == [200, *changed_counts]
    assert changed_counts[0] > changed_counts[-1] == 0


def test_kmeans_trace_continues_from_sampled_initializations(monkeypatch):
    monkeypatch.setattr(kmeans, "MAX_INIT_ROWS", 50)
    assert len(fit_and_replay_kmeans({}).trace) > 1


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("values", [{}, {"n_init": 4, "init_params": "random_from_data", "max_iter": 15}])
def test_em_trace_ends_at_sklearn_fit(values):
    mixture = fit_mixture(POINTS, POINTS, 3, MixtureHyperparameters.parse(values, 3), log_jacobian=-7)
    history = replay_mixture(mixture, POINTS, POINTS)
    iteration_params = {"warm_start": False, "tol": 0, "max_iter": len(history.trace)}
    expected = GaussianMixture(**mixture.model.get_params() | ({} if values else iteration_params))
    expected.fit(POINTS)
    assert history.trace[-1].log_likelihood == pytest.approx(expected.score(POINTS) * 200 - 7, rel=1e-12)
    assert history.centers[-1] == pytest.approx(expected.means_[mixture.component_order])
    assert np.diff([entry.log_likelihood for entry in history.trace]).min() > -1e-3


@pytest.mark.parametrize("bandwidth", [2.5, 5])
def test_mean_shift_matches_sklearn(bandwidth):
    points = POINTS[:120]
    fit, expected = fit_mean_shift(points, points, bandwidth), MeanShift(bandwidth=bandwidth).fit(points)
    assert len(fit.modes) > 1
    assert adjusted_rand_score(fit.labels, expected.labels_) == 1
    assert fit.modes[fit.labels] == pytest.approx(expected.cluster_centers_[expected.labels_])
