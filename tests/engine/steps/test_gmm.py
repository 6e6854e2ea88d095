import numpy as np
import pytest
from sklearn.mixture import GaussianMixture

from engine.schema.steps.gmm import COVARIANCE_TYPES, UNCERTAIN_ROWS, UNCERTAINTY_THRESHOLD
from tests.support import tables
from tests.support.engine import get_finding_codes


@pytest.fixture
def overlapping_clusters_path(write_table):
    rng = np.random.default_rng(1)
    return write_table({"x": (rng.normal(size=200) + np.arange(200) % 2 * 3.5).round(3)})


def test_bic_and_aic_match_sklearn_in_original_units(engine, write_table):
    table = tables.make_blobs(90, 2, cluster_count=2, seed=3)
    # Spherical covariance is only equivalent in scaled and original units if all columns have equal variance.
    table = (40 * table / table.std()).round(4)
    result = engine.run_step("gmm", write_table(table)).result
    assert result.k == 2
    scores = {score.covariance: score for score in result.candidates if score.k == 2}
    for covariance_type in COVARIANCE_TYPES:
        model = GaussianMixture(2, covariance_type=covariance_type, random_state=0).fit(table)
        assert (scores[covariance_type].bic, scores[covariance_type].aic) == pytest.approx(
            (model.bic(table), model.aic(table)), abs=0.1
        )
    means = sorted(component.means["x0"] for component in result.fits[1].components)
    assert means == pytest.approx(sorted(model.means_[:, 0]), abs=0.01)


def test_confidence_bands_match_exported_probabilities(engine, overlapping_clusters_path):
    confidence = engine.run_step("gmm", overlapping_clusters_path, k=2).result.fits[1].confidence
    rows = engine.export_rows("gmm", overlapping_clusters_path, k=2)
    probabilities = rows[["p_0", "p_1"]].to_numpy()
    assert probabilities.sum(axis=1) == pytest.approx(1, abs=1e-5)
    assert probabilities.argmax(axis=1).tolist() == rows.cluster.tolist()
    bands = np.histogram(probabilities.max(axis=1), [0, 0.6, 0.8, 1])[0]
    assert bands.tolist() == [confidence.low_count, confidence.medium_count, confidence.high_count]
    assert rows.doubt.notna().equals(rows.confidence < UNCERTAINTY_THRESHOLD)
    assert 0 < confidence.borderline_count == (rows.doubt == "borderline").sum()
    assert (
        engine.fetch_rows("gmm", overlapping_clusters_path, [UNCERTAIN_ROWS], k=2).total_count
        == confidence.borderline_count + confidence.outlier_count
    )


def test_component_does_not_collapse_onto_repeated_value(engine, write_table):
    table = tables.make_blobs(120, 2, cluster_count=2, seed=3).assign(children=np.arange(120) % 3)
    response = engine.run_step("gmm", write_table(table))
    assert response.result.k == 2
    assert "blurred" in get_finding_codes(response)


def test_old_faithful_matches_reference(engine, public_data_directory):
    result = engine.run_step(
        "gmm", public_data_directory / "geyser.csv", scale="standard", k=3, covariance="tied"
    ).result
    assert (result.log_likelihood, result.bic) == pytest.approx((-1126.3, 2314.3), abs=0.05)


def test_overlapping_components_are_not_recommended(engine):
    assert engine.run_step("gmm", "sample:customers").result.k == 4
