from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import scale

from engine.schema.clusters import Clustering
from engine.schema.exceptions import UsageError
from engine.schema.steps.hyperparameters import KMeansHyperparameters
from engine.schema.steps.kmeans import UNSTABLE_JACCARD, Segmentation
from engine.steps.kmeans import _check_stability
from engine.unsupervised.clustering import kmeans
from engine.unsupervised.clustering.kmeans_model import compute_stability
from tests.support import tables
from tests.support.engine import get_finding, get_finding_codes

DEFAULTS = KMeansHyperparameters()


@pytest.fixture
def customers_path(write_table):
    """A table of 60 recent customers with low spend and 30 inactive customers with high spend."""
    rng, is_high_spender = np.random.default_rng(0), np.arange(90) % 3 == 0
    table = {
        "customer_id": [f"C{n:03}" for n in range(90)],
        "spend": np.where(is_high_spender, rng.normal(900, 50, 90), rng.normal(100, 10, 90)).round(2),
        "days_since_visit": np.where(is_high_spender, rng.normal(120, 9, 90), rng.normal(10, 2, 90)).round(),
    }
    return write_table(table)


def test_clusters_match_sklearn(engine, write_table):
    table = tables.make_blobs(150, cluster_count=4, seed=3)
    path, model = write_table(table), KMeans(4, n_init=10, random_state=0).fit(scale(table))
    result = engine.run_step("kmeans", path).result
    assert (result.k, result.wcss, result.iteration_count) == (4, pytest.approx(model.inertia_), model.n_iter_)
    assert adjusted_rand_score(engine.export_rows("kmeans", path).cluster, model.labels_) == 1


def test_profile_uses_original_units_and_includes_advice(engine, customers_path):
    low_spend, high_spend = engine.run_step("kmeans", customers_path).result.clusters
    assert set(high_spend.name.split(", ")) == {"high spend", "high days_since_visit"}
    assert "lapsing: win them back first" in high_spend.advice
    spend = next(feature for feature in low_spend.features if feature.column == "spend")
    rows = engine.export_rows("kmeans", customers_path)
    assert float(spend.value) == pytest.approx(rows.spend[rows.cluster == 0].median(), rel=0.01)


def test_total_fractions_match_exported_rows(engine, customers_path):
    result, rows = engine.run_step("kmeans", customers_path).result, engine.export_rows("kmeans", customers_path)
    assert result.total_column == "spend"
    assert result.segmentations[0].total_fractions == pytest.approx(
        list(rows.groupby("cluster").spend.sum() / rows.spend.sum())
    )
    with pytest.raises(UsageError, match="is not numeric"):
        engine.run_step("kmeans", customers_path, share="customer_id")


def test_bootstrap_stability_is_high_only_for_true_clusters():
    clustered, unclustered = (tables.make_blobs(200, 6, center_count).to_numpy() for center_count in (4, 1))
    clustered_stability, unclustered_stability = (
        compute_stability(points, kmeans.fit_kmeans(points, 4, DEFAULTS).labels, 4, DEFAULTS)
        for points in (clustered, unclustered)
    )
    assert min(clustered_stability) == 1
    assert min(unclustered_stability) < UNSTABLE_JACCARD


@pytest.mark.parametrize(
    ("jaccard", "expected_code"),
    [(0.59, "unstable-segments"), (0.68, "fairly-stable-segments"), (0.849, "stable-segments")],
)
def test_stability_finding_matches_displayed_rating(jaccard, expected_code):
    segmentation = Segmentation(2, 0, 1, Clustering([], []), [], [1.0, jaccard])
    (finding,) = _check_stability(SimpleNamespace(row_count=100), segmentation, has_convex_clusters=True)
    assert finding.code == expected_code


def test_sampled_initialization_matches_full_wcss(monkeypatch):
    points = tables.make_blobs(2000, cluster_count=5, seed=2).to_numpy()
    exact = kmeans.fit_kmeans(points, 5, DEFAULTS)
    monkeypatch.setattr(kmeans, "MAX_INIT_ROWS", 300)
    assert kmeans.fit_kmeans(points, 5, DEFAULTS).wcss == pytest.approx(exact.wcss, rel=1e-3)


def test_us_arrests_matches_reference(engine, public_data_directory):
    result = engine.run_step("kmeans", public_data_directory / "USArrests.csv", scale="standard", k=4).result
    assert [cluster.size for cluster in result.clusters] == [16, 13, 13, 8]
    assert result.wcss == pytest.approx(57.554, abs=1e-3)


def test_wholesale_has_no_outlier_cluster(engine, public_data_directory):
    response = engine.run_step("kmeans", public_data_directory / "Wholesale customers data.csv")
    assert [cluster.name for cluster in response.result.clusters] == [
        "Channel 1, low Grocery",
        "Channel 2, high Grocery",
    ]
    assert min(cluster.size for cluster in response.result.clusters) > 100
    assert "Fresh" in get_finding(response, "scaling").columns


def test_penguin_clusters_match_species(engine, public_data_directory):
    path = public_data_directory / "penguins_raw.csv"
    response, rows = engine.run_step("kmeans", path), engine.export_rows("kmeans", path)
    assert adjusted_rand_score(rows.Species, rows.cluster) > 0.95
    assert [cluster.name.split()[1] for cluster in response.result.clusters] == ["Adelie", "Gentoo", "Chinstrap"]
    assert all(
        expected in get_finding(response, "scaling").text
        for expected in ("Missing values in", "Individual ID", "One-hot encoded")
    )


def test_telco_customers_without_internet_form_a_cluster(engine, public_data_directory):
    path = public_data_directory / "Telco-Customer-Churn.csv"
    response = engine.run_step("kmeans", path)
    offline = next(cluster for cluster in response.result.clusters if "no InternetService" in cluster.name)
    assert offline.size == (pd.read_csv(path).InternetService == "No").sum()
    assert "customerID" in get_finding(response, "scaling").text
    assert "stable-segments" in get_finding_codes(response)
