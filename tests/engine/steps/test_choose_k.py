import numpy as np
import pytest
from sklearn.cluster import KMeans
from sklearn.metrics import silhouette_samples, silhouette_score
from sklearn.preprocessing import scale

from engine.unsupervised.clustering.silhouette import build_silhouettes, compute_distance_sums
from tests.support import tables
from tests.support.engine import get_finding_codes


def test_wcss_and_silhouette_of_four_collinear_points(engine, write_table):
    candidate = engine.run_step("choose-k", write_table({"x": [0, 2, 10, 12]}), scale="none").result.candidates[1]
    assert (candidate.k, candidate.wcss, candidate.silhouette) == pytest.approx((2, 4, 0.798), abs=1e-3)


def test_candidates_match_sklearn(engine, write_table):
    table = tables.make_blobs(400, cluster_count=4, seed=3)
    result, points = engine.run_step("choose-k", write_table(table), scale="standard").result, scale(table)
    assert result.k == 4
    for candidate in result.candidates[1:]:
        model = KMeans(candidate.k, n_init=10, random_state=0).fit(points)
        assert candidate.wcss == pytest.approx(model.inertia_)
        assert candidate.silhouette == pytest.approx(silhouette_score(points, model.labels_))


@pytest.mark.parametrize(("row_count", "shard_count", "tolerance"), [(900, 1, 1e-7), (5200, 2, 1e-4)])
def test_silhouette_samples_match_sklearn_excluding_noise(row_count, shard_count, tolerance):
    points = tables.make_blobs(row_count).to_numpy()
    labels = np.random.default_rng(0).integers(-1, 3, (1, row_count))
    labels[0, 0] = 3  # A singleton cluster.
    (silhouettes,) = build_silhouettes(
        sum(compute_distance_sums(points, labels, shard_index, shard_count) for shard_index in range(shard_count)),
        labels,
    )
    clustered_mask = labels[0] >= 0
    assert silhouettes.values[clustered_mask] == pytest.approx(
        silhouette_samples(points[clustered_mask], labels[0, clustered_mask]), abs=tolerance
    )
    assert np.isnan(silhouettes.values[~clustered_mask]).all()


def test_skewed_column_does_not_create_outlier_clusters(engine, write_table):
    table = tables.make_blobs(400, cluster_count=4, seed=3)
    table["income"] = np.random.default_rng(0).lognormal(10, 1.5, 400).round()
    sizes = engine.export_rows("choose-k", write_table(table), k=4).cluster.value_counts()
    assert sizes.min() > 40
    assert sizes.index.tolist() == [0, 1, 2, 3], "clusters are numbered by size"


def test_hepta_recommends_seven_clusters(engine, public_data_directory):
    response = engine.run_step("choose-k", public_data_directory / "fcps_hepta.csv", target="label")
    assert response.result.k == 7
    assert "no-structure" not in get_finding_codes(response)


def test_us_arrests_matches_reference(engine, public_data_directory):
    candidate = engine.run_step(
        "choose-k", public_data_directory / "USArrests.csv", scale="standard"
    ).result.candidates[3]
    assert candidate.wcss == pytest.approx(57.554, abs=1e-3)
    assert [cluster.size for cluster in candidate.clustering.clusters] == [16, 13, 13, 8]
