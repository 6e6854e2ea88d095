"""Reference implementations of the unsupervised steps, on scaled numbers. Pairwise methods sample large tables."""

import json
import sys

import joblib
import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import fcluster, linkage
from sklearn.cluster import DBSCAN, KMeans, MeanShift, estimate_bandwidth
from sklearn.decomposition import PCA
from sklearn.ensemble import IsolationForest
from sklearn.linear_model import Ridge
from sklearn.metrics import adjusted_rand_score, silhouette_score
from sklearn.mixture import GaussianMixture
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize, scale

CONFIG = json.loads(sys.argv[3])
TABLE = pd.read_csv(sys.argv[1])
POINTS = scale(TABLE)


def _compute_silhouette(labels, points=POINTS):
    sample_size = 20_000 if len(points) > 20_000 else None
    return silhouette_score(points, labels, sample_size=sample_size, random_state=0) if len(set(labels)) > 1 else 0


def _profile_clusters(labels):
    """Compute the PCA projection and per-cluster medians, and return the silhouette score."""
    PCA(2).fit_transform(POINTS), TABLE.groupby(labels).median()
    return _compute_silhouette(labels)


def _select_best_kmeans(points=POINTS):
    """Return the (silhouette score, model) of the best k-means for k from 1 to 10."""
    models = [KMeans(k, n_init=10, random_state=0).fit(points) for k in range(1, 11)]
    return max(((_compute_silhouette(model.labels_, points), model) for model in models), key=lambda pair: pair[0])


def run_choose_k():
    """Return the best silhouette score of a k-means sweep."""
    return _select_best_kmeans()[0]


def run_kmeans():
    """Select k, measure bootstrap stability, and return the silhouette score."""
    best_model = _select_best_kmeans()[1]
    for seed in range(8):
        row_indices = np.random.default_rng(seed).integers(len(POINTS), size=1500)
        adjusted_rand_score(
            best_model.labels_[row_indices], KMeans(best_model.n_clusters, n_init=3).fit_predict(POINTS[row_indices])
        )
    return _profile_clusters(best_model.labels_)


def run_hierarchy():
    """Cut a Ward linkage at its largest height difference, and return the silhouette score."""
    linkage_matrix = linkage(POINTS, "ward")
    k = int(np.argmax(np.diff(linkage_matrix[-10:, 2])[::-1])) + 2
    return _profile_clusters(fcluster(linkage_matrix, k, "maxclust"))


def run_meanshift():
    """Run mean shift from binned seeds at one bandwidth, where Tenfold runs several, and return the silhouette."""
    estimate_bandwidth(POINTS, n_samples=400)
    model = MeanShift(bandwidth=CONFIG["bandwidth"], bin_seeding=True, n_jobs=-1).fit(POINTS[:5000])
    return _profile_clusters(model.predict(POINTS))


def run_dbscan():
    """Run DBSCAN at five values of eps and two baselines, and return the fraction of clustered rows."""
    eps, min_samples = CONFIG["eps"], CONFIG["min_samples"]
    NearestNeighbors(n_neighbors=min_samples, n_jobs=-1).fit(POINTS).kneighbors(POINTS)
    labels_by_factor = {
        factor: DBSCAN(eps * factor, min_samples=min_samples, n_jobs=-1).fit_predict(POINTS)
        for factor in (0.6, 0.8, 1, 1.2, 1.5)
    }
    KMeans(max(labels_by_factor[1].max() + 1, 1), n_init=10).fit(POINTS)
    MeanShift(bandwidth=estimate_bandwidth(POINTS, n_samples=1000), bin_seeding=True, n_jobs=-1).fit(POINTS[:2000])
    _profile_clusters(labels_by_factor[1])
    return (labels_by_factor[1] >= 0).mean()


def run_gmm():
    """Select a Gaussian mixture by BIC, and return its component count."""
    sample, covariance_types = POINTS[:5000], ("spherical", "diag", "tied", "full")
    mixtures = [
        GaussianMixture(k, covariance_type=covariance_type, random_state=0)
        for k in range(1, 11)
        for covariance_type in covariance_types
    ]
    best_model = min(
        joblib.Parallel(-1)(joblib.delayed(mixture.fit)(sample) for mixture in mixtures),
        key=lambda model: model.bic(sample),
    )
    (
        _profile_clusters(best_model.predict_proba(POINTS).argmax(axis=1)),
        KMeans(best_model.n_components, n_init=10).fit(POINTS),
    )
    return best_model.n_components


def run_anomaly():
    """Fit an isolation forest, and return the line number of the most anomalous row."""
    forest = IsolationForest(n_estimators=200, n_jobs=-1, random_state=0).fit(TABLE)
    with joblib.parallel_config("threading", n_jobs=-1):
        anomaly_indices = forest.score_samples(TABLE).argsort()[:30]
    np.abs(POINTS[anomaly_indices]).argmax(axis=1)
    return anomaly_indices[0] + 2


def run_recommend():
    """Return the leave-one-out hit rate of a recommender that combines clusters and ridge regression."""
    interactions = (TABLE > 0).to_numpy(float)
    user_indices = np.flatnonzero(interactions.sum(axis=1) > 1)
    held_out_items = (interactions * np.random.default_rng(0).random(interactions.shape)).argmax(axis=1)[user_indices]
    train_interactions = interactions.copy()
    train_interactions[user_indices, held_out_items] = 0

    def recommend_items(observed):
        profiles = normalize(np.log1p(TABLE * observed))
        cluster_labels = _select_best_kmeans(profiles[:2000])[1].predict(profiles)
        item_scores = pd.DataFrame(observed).groupby(cluster_labels).transform("mean").to_numpy().copy()
        for item in range(observed.shape[1]):
            other_items = np.delete(observed, item, axis=1)
            item_scores[:, item] += Ridge(50).fit(other_items, observed[:, item]).predict(other_items)
        return np.argsort(np.where(observed > 0, np.inf, -item_scores), axis=1)[:, : CONFIG["top_n"]]

    recommend_items(interactions)
    return (recommend_items(train_interactions)[user_indices] == held_out_items[:, None]).any(axis=1).mean()
