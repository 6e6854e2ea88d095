import sys
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.cluster.hierarchy import fcluster, linkage
from sklearn.metrics import adjusted_rand_score

from engine.runtime import versions
from engine.schema.steps.hierarchy import Params
from engine.steps import hierarchy
from engine.unsupervised.clustering import agglomerative
from tests.support import tables
from tests.support.engine import get_finding_codes


@pytest.fixture
def without_fastcluster(monkeypatch):
    monkeypatch.delitem(versions.get_versions(), "fastcluster")
    monkeypatch.setitem(sys.modules, "fastcluster", None)


@pytest.mark.parametrize("method", ["ward", "single", "complete", "average"])
def test_heights_and_cuts_match_scipy(method):
    points = tables.make_blobs(500, cluster_std=3).to_numpy()
    tree, merges = agglomerative.build_linkage_tree(points, method, 50, 0), linkage(points, method)
    assert tree.heights[:50] == pytest.approx(merges[::-1, 2][:50])
    assert tree.compute_node_sizes()[:50].tolist() == merges[::-1, 3][:50].tolist()
    for k in (1, 2, 7, 51):
        assert adjusted_rand_score(tree.cut_clusters(k), fcluster(merges, k, "maxclust")) == 1


@pytest.mark.parametrize("method", ["ward", "single", "complete", "average"])
def test_scipy_builds_the_same_tree_under_another_cache_key(method, request):
    points = tables.make_blobs(300, cluster_std=3).to_numpy()
    expected_tree = agglomerative.build_linkage_tree(points, method, 20, 0)
    code_version = versions.get_code_version()
    request.getfixturevalue("without_fastcluster")
    tree = agglomerative.build_linkage_tree(points, method, 20, 0)
    assert tree.heights[:20] == pytest.approx(expected_tree.heights[:20])
    assert adjusted_rand_score(tree.cut_clusters(7), expected_tree.cut_clusters(7)) == 1
    assert versions.get_code_version.__wrapped__() != code_version


def test_finding_reports_the_lower_limit_without_fastcluster(request):
    def describe_limit(row_count, method):
        findings = hierarchy._describe_micro_clusters(SimpleNamespace(row_count=row_count), Params(linkage=method))
        return "".join(finding.text for finding in findings)

    assert not describe_limit(6001, "ward")
    request.getfixturevalue("without_fastcluster")
    assert not describe_limit(6000, "ward")
    assert "Above 6,000 rows" in describe_limit(6001, "ward")
    assert "fastcluster raises the limit to 50,000" in describe_limit(6001, "ward")
    assert "fastcluster" not in describe_limit(6001, "average")


def test_micro_clusters_approximate_exact_tree(monkeypatch):
    points = tables.make_blobs(3000, cluster_count=5, seed=2).to_numpy()
    exact = agglomerative.build_linkage_tree(points, "ward", 20, 0)
    monkeypatch.setattr(agglomerative, "MAX_VECTOR_ROWS", 1000)
    approximate = agglomerative.build_linkage_tree(points, "ward", 20, 0)
    assert adjusted_rand_score(approximate.cut_clusters(5), exact.cut_clusters(5)) > 0.97
    assert approximate.heights[:4] == pytest.approx(exact.heights[:4], rel=0.05)
    assert approximate.compute_node_sizes()[0] == 3000


def test_exported_rows_match_selected_cut(engine, write_table):
    path = write_table(tables.make_blobs())
    clusters = engine.run_step("hierarchy", path, k=5).result.clusters
    assert np.bincount(engine.export_rows("hierarchy", path, k=5).cluster).tolist() == [
        cluster.size for cluster in clusters
    ]
    assert engine.fetch_rows("hierarchy", path, [4], k=5).total_count == clusters[4].size


def test_outlier_only_cut_reports_dominant_cluster(engine, write_table):
    table = tables.make_blobs(cluster_count=1)
    table.loc[0] += 30
    assert "one-big-cluster" in get_finding_codes(engine.run_step("hierarchy", write_table(table), linkage="single"))


def test_ward_recovers_hepta(engine, public_data_directory):
    rows = engine.export_rows("hierarchy", public_data_directory / "fcps_hepta.csv", target="label")
    assert adjusted_rand_score(rows.label, rows.cluster) == 1
