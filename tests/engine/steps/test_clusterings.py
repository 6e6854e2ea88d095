"""Behavior common to all clustering steps."""

import re

import numpy as np
import pandas as pd
import pytest
from sklearn.preprocessing import scale

from engine.schema.exceptions import UsageError
from engine.schema.step_registry import get_step
from engine.unsupervised.clustering.cluster_tendency import _assess_tendency
from tests.support import tables
from tests.support.engine import get_finding, get_finding_codes
from tui.views.static_view import build_static_view

STEPS = ("choose-k", "kmeans", "hierarchy", "meanshift", "dbscan", "gmm")
RADIUS_OPTIONS = {"dbscan": {"radius": 0.3}, "meanshift": {"bandwidth": 0.3}}
THREE_CLUSTERS = pd.DataFrame(
    {"x": np.repeat([0, 20, 50], [30, 20, 10]) + np.random.default_rng(0).normal(size=60).round(3)}
)
DEGENERATE_TABLES = {
    "one column": (THREE_CLUSTERS, [30, 20, 10]),
    "constant and collinear": (THREE_CLUSTERS.assign(same=1, twice=2 * THREE_CLUSTERS.x), [30, 20, 10]),
    "identical rows": (pd.DataFrame({"x": [1.5] * 30 + [9.5] * 20, "y": [2] * 30 + [7] * 20}), [30, 20]),
}

parametrize_steps = pytest.mark.parametrize("step", STEPS)


@parametrize_steps
@pytest.mark.parametrize("distribution", ["uniform", "normal"])
def test_unclustered_data_reports_no_structure(engine, write_table, step, distribution):
    points = getattr(np.random.default_rng(4), distribution)(size=(3, 200))
    assert (
        get_finding_codes(engine.run_step(step, write_table(dict(zip("xyz", points, strict=True)))))[0]
        == "no-structure"
    )


@parametrize_steps
@pytest.mark.parametrize("table_name", DEGENERATE_TABLES)
def test_degenerate_tables_give_expected_cluster_sizes(engine, write_table, step, table_name):
    table, expected_sizes = DEGENERATE_TABLES[table_name]
    options = RADIUS_OPTIONS.get(step, {"k": len(expected_sizes)})
    assert np.bincount(engine.export_rows(step, write_table(table), **options).cluster).tolist() == expected_sizes
    assert engine.run_step(step, write_table(table), **options).findings


@parametrize_steps
def test_constant_table_is_rejected(engine, write_table, step):
    with pytest.raises(UsageError, match="constant"):
        engine.run_step(step, write_table({"x": [1] * 20, "y": [2] * 20}))


@pytest.mark.parametrize("step", [step for step in STEPS if step not in RADIUS_OPTIONS])
def test_k_above_row_count_is_rejected(engine, write_table, step):
    with pytest.raises(UsageError, match="4 distinct rows"):
        engine.run_step(step, write_table({"x": [0, 2, 10, 12]}), k=5)


@parametrize_steps
def test_static_view_includes_every_cluster_profile(engine, write_table, step):
    response = engine.run_step(step, write_table(THREE_CLUSTERS), **RADIUS_OPTIONS.get(step, {"k": 3}))
    panels = build_static_view(response, get_step(step).import_module("tui.views.steps").State()).panels
    assert [panel.title[2] for name, panel in panels.items() if name.startswith("profile")] == ["0", "1", "2"]


@pytest.mark.parametrize("step", STEPS[1:])
def test_rename_applies_to_result_and_exported_rows(engine, write_table, step):
    path, options = write_table(THREE_CLUSTERS), dict(RADIUS_OPTIONS.get(step, {"k": 3}))
    generated_names = [cluster.name for cluster in engine.run_step(step, path, **options).result.clusters]
    options["rename"] = {generated_names[2]: "=far", "no such": "lost"}
    response, rows = engine.run_step(step, path, **options), engine.export_rows(step, path, **options)
    assert [cluster.name for cluster in response.result.clusters] == [*generated_names[:2], "=far"]
    assert rows.groupby("cluster").segment.unique().map(list).tolist() == [
        generated_names[:1],
        generated_names[1:2],
        ["'=far"],
    ]
    assert "lost" in get_finding(response, "unused-name").text


def test_target_does_not_affect_cluster_labels(engine, write_table):
    table = tables.make_mixed_table(80)
    with_target = engine.export_rows("kmeans", write_table(table), target="label", k=3)
    without_target = engine.export_rows("kmeans", write_table(table.drop(columns="label"), "bare.csv"), k=3)
    assert with_target.cluster.equals(without_target.cluster)


@pytest.mark.parametrize(
    ("row_count", "period", "expected_pattern"),
    [
        (600, 6, r"left = yes ranges from 0% in cluster \d to 33% in cluster"),
        (600, 20, r"left = yes ranges from 0% in cluster \d to 10% in cluster"),
        (60, 6, r"left = yes ranges from 0% in cluster \d to 33% in cluster"),
        (600, 5, "left does not differ significantly"),
    ],
)
def test_target_finding_matches_cluster_rates(engine, write_table, row_count, period, expected_pattern):
    row_indices = np.arange(row_count)
    table = {
        "x": row_indices % 2 * 20 + np.random.default_rng(0).normal(size=row_count),
        "left": np.where(row_indices % period == 0, "yes", "no"),
    }
    response = engine.run_step("hierarchy", write_table(table), target="left", holdout=0)
    assert re.match(expected_pattern, get_finding(response, "target-agreement").text)


@parametrize_steps
def test_findings_after_sliding_equal_those_of_a_run_with_that_value(engine, write_table, step):
    path = write_table(THREE_CLUSTERS.assign(label=["a"] * 30 + ["b"] * 30))
    response, view_module = engine.run_step(step, path, target="label"), get_step(step).import_module("tui.views.steps")
    overrides = {"radius": response.result.grid_points[-1].eps} if step == "dbscan" else {"k": 5}
    if step == "meanshift":
        overrides = {"bandwidth": response.result.grid_points[-1].bandwidth}
    default_findings, slid_findings = (
        view_module.build_view(response, state).merge_findings(response.findings)
        for state in (view_module.State(), view_module.State.from_dict(overrides))
    )
    assert default_findings == response.findings
    # DBSCAN's k-means baseline is fitted for the requested eps, so its comparison does not apply after sliding.
    rerun_findings = engine.run_step(step, path, target="label", **overrides).findings
    assert slid_findings == [finding for finding in rerun_findings if finding.code != "kmeans-agrees"]
    assert slid_findings != default_findings


def test_profile_direction_matches_displayed_values(engine, write_table):
    rng = np.random.default_rng(0)
    table = {f"x{index}": (rng.lognormal(size=300) * (rng.random(300) < index / 6)).round(2) for index in range(1, 7)}
    for cut in engine.run_step("hierarchy", write_table(table)).result.cuts:
        for feature in (feature for cluster in cut.clustering.clusters for feature in cluster.features):
            value, overall_value = (
                float(text.removeprefix("mean ")) for text in (feature.value, feature.overall_value)
            )
            assert np.sign(feature.effect_size) == np.sign(value - overall_value)


@pytest.mark.parametrize(("row_count", "column_count", "distance"), [(8, 1, 20), (8, 3, 20), (16, 3, 6)])
def test_two_small_blobs_are_convex_clusters(row_count, column_count, distance):
    for seed in range(3):
        points = np.random.default_rng(seed).normal(size=(row_count, column_count))
        points[: row_count // 2] += distance
        assert _assess_tendency(scale(points), scale(points), [], 0).build_findings() == []
