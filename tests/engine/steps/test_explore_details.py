"""Centroids, merges, point types, memberships, path lengths and the rule baseline, against direct computations."""

import numpy as np
import pandas as pd
import pytest
from scipy.cluster.hierarchy import linkage
from sklearn.cluster import DBSCAN
from sklearn.preprocessing import scale

from engine.schema.exceptions import UsageError
from engine.schema.sample_datasets import resolve_source_path
from tests.support.engine import get_finding, get_finding_codes

SHOPPERS, TRANSACTIONS = "sample:shoppers", "sample:transactions"
SHOPPER_POINTS = scale(pd.read_csv(resolve_source_path(SHOPPERS), index_col=0))
RULE_OPTIONS = {"contamination": 0.05, "rule": "amount > 1000"}


def test_centroids_are_cluster_means_and_modes(engine, write_table):
    x = np.repeat([0, 50], [12, 8]) + np.random.default_rng(0).normal(size=20).round(2)
    path = write_table({"x": x, "plan": ["a"] * 11 + ["b"] * 9, "town": list("ppppppppppqrqqqqqqqr")})
    result, rows = engine.run_step("kmeans", path, k=2).result, engine.export_rows("kmeans", path, k=2)
    assert result.centroids == [
        {"x": pytest.approx(members.x.mean()), "plan": members.plan.mode()[0], "town": members.town.mode()[0]}
        for _, members in rows.groupby("cluster")
    ]
    assert (len(result.trace), result.trace[-1].wcss) == (result.iteration_count, pytest.approx(result.wcss))


def test_max_k_bounds_the_candidates(engine):
    response = engine.run_step("choose-k", SHOPPERS, max_k=3)
    assert [candidate.k for candidate in response.result.candidates] == [1, 2, 3]
    assert "k-at-limit" in get_finding_codes(response)


def test_merges_match_scipy(engine):
    merges, expected = engine.run_step("hierarchy", SHOPPERS).result.merges, linkage(SHOPPER_POINTS, "ward")[:-16:-1]
    assert [merge.height for merge in merges] == pytest.approx(expected[:, 2])
    assert [sum(merge.row_counts) for merge in merges] == expected[:, 3].tolist()


def test_projected_core_points_match_sklearn(engine):
    result = engine.run_step("dbscan", SHOPPERS, radius=0.3).result
    expected = DBSCAN(0.3, min_samples=result.min_samples).fit(SHOPPER_POINTS).core_sample_indices_
    assert np.flatnonzero(np.array(result.projected_core_distances) <= 0.3).tolist() == expected.tolist()
    assert result.recommendation.method == "kmeans"


def test_mixture_details_match_exported_rows(engine):
    options = {"k": 3, "covariance": "diag", "row": "P00007"}
    result, rows = engine.run_step("gmm", SHOPPERS, **options).result, engine.export_rows("gmm", SHOPPERS, **options)
    fit, probabilities = result.fits[2], rows[["p_0", "p_1", "p_2"]]
    assert result.trace[-1].log_likelihood == pytest.approx(result.log_likelihood)
    assert fit.memberships[0].probabilities == pytest.approx(probabilities.iloc[6].tolist(), abs=1e-6)
    assert max(fit.memberships[1].probabilities) == pytest.approx(rows.confidence.min(), abs=1e-6)
    expected_deviation = np.sqrt(np.cov(rows.age, aweights=rows.p_0, bias=True))
    assert fit.components[0].standard_deviations["age"] == pytest.approx(expected_deviation, rel=0.01)
    (contrast,) = (contrast for contrast in fit.uncertain_contrasts if contrast.column == "age")
    assert float(contrast.value) == rows.age[rows.confidence < 0.7].median()


def test_unknown_row_is_rejected(engine):
    with pytest.raises(UsageError, match="matches no row"):
        engine.run_step("gmm", SHOPPERS, row="nobody")


def test_rule_and_confusion_counts_match_exported_rows(engine):
    options = RULE_OPTIONS | {"holdout": 0}
    response = engine.run_step("anomaly", TRANSACTIONS, **options)
    rows = engine.export_rows("anomaly", TRANSACTIONS, **options)
    result, rule_mask, flagged_mask = response.result, rows.amount > 1000, rows.action != "approve"
    assert flagged_mask.mean() == pytest.approx(0.05, abs=0.001)
    assert (result.rule.flagged_count, result.rule.overlap_count) == (rule_mask.sum(), (rule_mask & flagged_mask).sum())
    for metrics, mask in (
        (result.evaluation.metrics, flagged_mask),
        (result.evaluation.baselines[-1].metrics, rule_mask),
    ):
        counts = [[metrics.true_negatives, metrics.false_positives], [metrics.false_negatives, metrics.true_positives]]
        assert counts == pd.crosstab(rows.fraud, mask).to_numpy().tolist()
    assert "amount > 1000" in get_finding(response, "rule-f1-better").text


def test_path_length_of_a_row_that_every_tree_isolates_at_once(engine, write_table):
    path = write_table({"x": [1.5] * 9 + [9.5]})
    response = engine.run_step("anomaly", path, rule="x > 2", review=0.6, contamination=0.5)
    assert response.result.top_anomalies[0].path_length == pytest.approx(1)
    assert {"rule-overlap", "contamination-unused"} <= set(get_finding_codes(response))


@pytest.mark.parametrize(("rule", "expected_message"), [("fraud = 'yes'", "target"), ("amount", "true or false")])
def test_invalid_rule_is_rejected(engine, rule, expected_message):
    with pytest.raises(UsageError, match=f"^--rule: .*{expected_message}"):
        engine.run_step("anomaly", TRANSACTIONS, rule=rule)
