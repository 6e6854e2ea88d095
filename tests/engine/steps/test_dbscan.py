import tracemalloc

import numpy as np
import pytest
from sklearn.cluster import DBSCAN
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import scale

from engine.schema.clusters import NOISE_LABEL
from engine.schema.exceptions import UsageError
from engine.unsupervised.clustering.dbscan import assign_fit_points, assign_unseen_points, build_reachability_tree
from tests.support import tables
from tests.support.engine import get_finding, get_finding_codes


@pytest.fixture
def outlier_path(write_table):
    table = tables.make_blobs(150, 2, cluster_count=2, seed=3)
    table.loc[7, "x1"] = 60
    return write_table(table)


@pytest.mark.parametrize("min_samples", [2, 5, 12])
@pytest.mark.parametrize(("column_count", "decimals"), [(1, 4), (2, 0), (3, 4), (9, 4)])
def test_labels_and_core_points_match_sklearn_at_every_eps(min_samples, column_count, decimals):
    # Rounding to integers produces duplicate rows and tied distances.
    points = tables.make_blobs(300, column_count, cluster_std=2).to_numpy().round(decimals)
    eps_values = [1e-6, 0.11115, 0.5, 1.0, 1.7, 4.0, 6.0, 1e9]
    assignment = assign_fit_points(build_reachability_tree(points, min_samples), eps_values)
    for eps, labels in zip(eps_values, assignment.labels, strict=True):
        model = DBSCAN(eps=eps, min_samples=min_samples, algorithm="kd_tree").fit(points)
        assert labels.tolist() == model.labels_.tolist()
        assert np.flatnonzero(assignment.core_distances <= eps).tolist() == model.core_sample_indices_.tolist()
        assert np.array_equal(assignment.membership_distances > eps, labels == NOISE_LABEL)


def test_counts_and_exported_rows_match_sklearn(engine, write_table):
    table = tables.make_blobs(200, 2, cluster_std=1.5)
    path, model = write_table(table), DBSCAN(eps=0.2, min_samples=6).fit(scale(table))
    options = {"radius": 0.2, "neighbours": 6}
    result, rows = engine.run_step("dbscan", path, **options).result, engine.export_rows("dbscan", path, **options)
    assert adjusted_rand_score(rows.cluster, model.labels_) == 1
    assert rows.index[rows.position == "core"].tolist() == model.core_sample_indices_.tolist()
    assert rows.position.value_counts().to_dict() == {
        "core": result.core_count,
        "border": result.border_count,
        "noise": result.noise_count,
    }
    assert rows.reasons.notna().equals(rows.cluster == NOISE_LABEL)


def test_unseen_points_are_assigned_to_sample_clusters():
    points = np.vstack([tables.make_blobs(1500, 2, cluster_count=2, seed=3), [[90, 90]]])
    fit_points, unseen_indices = points[:300], np.arange(300, len(points))
    labels = assign_unseen_points(
        fit_points, points, unseen_indices, build_reachability_tree(fit_points, 8), [2.0]
    ).labels[0]
    assert labels[-1] == NOISE_LABEL
    assert adjusted_rand_score(labels, DBSCAN(eps=2, min_samples=8).fit_predict(points)[unseen_indices]) > 0.99


def test_huge_eps_does_not_use_quadratic_memory():
    points = tables.make_blobs(3000).to_numpy()
    tracemalloc.start()
    labels = build_reachability_tree(points, 10).label_points(1e9)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert not labels.any()
    assert peak_bytes < 3000**2 / 2, "less than a byte for each pair"


def test_most_isolated_point_ranks_first_with_column_in_reason(engine, outlier_path):
    most_isolated = engine.run_step("dbscan", outlier_path).result.noise_points[0]
    assert (most_isolated.line_number, most_isolated.reasons[0].split(";")[0]) == (9, "x1 60")
    assert engine.fetch_rows("dbscan", outlier_path, [NOISE_LABEL]).rows[0][0] == "9"


@pytest.mark.parametrize(("eps", "code"), [(1e-6, "mostly-noise"), (1e6, "radius-too-wide")])
def test_extreme_eps_suggests_resetting_it(engine, outlier_path, eps, code):
    assert get_finding(engine.run_step("dbscan", outlier_path, radius=eps), code).suggested_fix.params == {
        "radius": None
    }


def test_min_samples_above_row_count_is_rejected(engine, outlier_path):
    with pytest.raises(UsageError, match="among 150 rows"):
        engine.run_step("dbscan", outlier_path, neighbours=151)


def test_recovers_nonconvex_clusters_unlike_kmeans(engine):
    response, rows = engine.run_step("dbscan", "sample:shapes"), engine.export_rows("dbscan", "sample:shapes")
    assert adjusted_rand_score(rows["shape"], rows.cluster) > 0.99
    assert response.result.baselines[0].target_ari < 0.2
    assert get_finding_codes(response)[:2] == ["dense-clusters", "kmeans-differs"]
    assert len({cluster.name for cluster in response.result.clusters} - {"typical rows"}) == 3


@pytest.mark.parametrize("name", ["chainlink", "target"])
def test_suggested_eps_recovers_fcps_labels(engine, public_data_directory, name):
    rows = engine.export_rows("dbscan", public_data_directory / f"fcps_{name}.csv", target="label")
    assert adjusted_rand_score(rows.label, rows.cluster) >= 0.95


@pytest.mark.parametrize("name", ["Wholesale customers data.csv", "penguins_raw.csv"])
def test_raw_table_has_low_noise_fraction(engine, public_data_directory, name):
    assert (engine.export_rows("dbscan", public_data_directory / name).cluster == NOISE_LABEL).mean() < 0.1
