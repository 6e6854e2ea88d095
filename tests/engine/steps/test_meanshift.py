"""The `meanshift` step."""

import numpy as np
import pytest
from sklearn.cluster import MeanShift
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import scale

from tests.support.engine import get_finding

POINTS = make_blobs(90, centers=[[0, 0], [8, 0], [4, 9]], random_state=0)[0].round(3)
TABLE = {"x": POINTS[:, 0], "y": POINTS[:, 1]}


def test_exported_labels_and_peaks_match_sklearn(engine, write_table):
    path = write_table(TABLE)
    result = engine.run_step("meanshift", path).result
    expected = MeanShift(bandwidth=result.bandwidth).fit(scale(POINTS))
    assert len(result.clusters) == 3
    assert adjusted_rand_score(engine.export_rows("meanshift", path).cluster, expected.labels_) == 1
    (grid_point,) = (point for point in result.grid_points if point.bandwidth == result.bandwidth)
    expected_modes = expected.cluster_centers_ * POINTS.std(axis=0) + POINTS.mean(axis=0)
    assert np.sort(grid_point.projected_modes, axis=0) == pytest.approx(np.sort(expected_modes, axis=0))


def test_suggested_bandwidth_separates_many_clusters(engine, write_table):
    points = make_blobs(240, 6, centers=8, random_state=0)[0].round(3)
    result = engine.run_step("meanshift", write_table(dict(zip("abcdef", points.T, strict=True)))).result
    assert [cluster.size for cluster in result.clusters] == [30] * 8


@pytest.mark.parametrize(
    ("bandwidth", "cluster_count", "code"), [(1e-9, 90, "bandwidth-too-narrow"), (1e100, 1, "bandwidth-too-wide")]
)
def test_extreme_bandwidth_suggests_the_default(engine, write_table, bandwidth, cluster_count, code):
    response = engine.run_step("meanshift", write_table(TABLE), bandwidth=bandwidth)
    assert len(response.result.clusters) == cluster_count
    assert get_finding(response, code).suggested_fix.params == {"bandwidth": None}
