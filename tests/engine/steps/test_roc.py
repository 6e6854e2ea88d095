import pytest

from engine.models.recipe_editing import replace_model
from engine.schema.recipe import Recipe
from tests.support import tables
from tests.support.engine import get_finding, get_finding_codes
from tui.views.steps.roc import State, build_view

TEXTBOOK_SCORES = {"truth": ["spam", "spam", "spam", "ham", "ham"], "score": [0.95, 0.65, 0.55, 0.45, 0.15]}


def get_counts_at(response, threshold):
    (point,) = (point for point in response.result.threshold_points if point.threshold == threshold)
    return point.true_positives, point.false_positives


def test_textbook_roc_curve(engine, write_table):
    response = engine.run_step("roc", write_table(TEXTBOOK_SCORES), target="truth", positive="spam", scores="score")
    assert response.result.auc.value == 1
    assert (get_counts_at(response, 0.5), get_counts_at(response, 0.4)) == ((3, 0), (3, 1))
    assert get_counts_at(response, 0.55) == (3, 0), "positive means at or above the threshold"


def test_auc_uses_scores_not_labels(engine, write_table):
    response = engine.run_step(
        "roc", write_table({"y": [0, 0, 1, 1], "p": [0.1, 0.2, 0.3, 0.4]}), target="y", scores="p"
    )
    assert response.result.auc.value == 1


def test_recipe_threshold_applies_to_other_steps(engine, write_table):
    options = {"target": "y", "positive": "1", "scores": "p", "threshold": 0.2}
    path = write_table({"y": [0, 1, 1], "p": [0.1, 0.3, 0.6]})
    assert engine.run_step("metrics", path, **options).result.metrics["recall"].value == 1
    assert engine.run_step("roc", path, **options).result.threshold == 0.2


@pytest.mark.usefixtures("empty_cache")
def test_roc_reuses_cached_fits_from_metrics(engine, write_table):
    path, options = write_table(tables.make_mixed_table(seed=21)), {"target": "label", "model": "logistic"}
    metrics, roc = engine.run_step("metrics", path, **options), engine.run_step("roc", path, **options, threshold=0.3)
    assert (metrics.stats.fit_count, roc.stats.fit_count, roc.stats.cached_fit_count) == (5, 0, 5)
    assert roc.result.auc == metrics.result.metrics["auc"]


def test_candidate_thresholds_meet_targets_and_respond_to_costs(engine, write_table):
    path, options = write_table(tables.make_mixed_table(600)), {"target": "label", "model": "logistic"}
    equal_costs, unequal_costs = (
        engine.run_step("roc", path, **options),
        engine.run_step("roc", path, **options, miss_cost=5.0),
    )
    thresholds = {candidate.objective: candidate.threshold for candidate in equal_costs.result.candidate_thresholds}
    true_positives, false_positives = get_counts_at(equal_costs, thresholds["precision"])
    assert true_positives / (true_positives + false_positives) >= 0.9
    assert get_counts_at(equal_costs, thresholds["recall"])[0] / equal_costs.result.positive_count >= 0.9
    assert unequal_costs.result.candidate_thresholds[-1].threshold < thresholds["cost"]


def test_precision_target_met_by_single_row_is_reported_unreachable(engine, write_table):
    path = write_table({"y": [1, 0, 1, 1, 0, 0, 0], "p": [0.95, 0.9, 0.8, 0.7, 0.3, 0.2, 0.1]})
    (finding,) = (
        finding for finding in engine.run_step("roc", path, target="y", scores="p").findings if "reach" in finding.code
    )
    assert finding.text.endswith("the best is about 75%.")


def test_min_cost_threshold_is_compared_with_all_positive_rule(engine, write_table):
    path = write_table({"y": [1, 0, 1, 0, 0], "p": [0.9, 0.6, 0.4, 0.2, 0.1]})
    response = engine.run_step("roc", path, target="y", scores="p", miss_cost=5.0)
    (finding,) = (finding for finding in response.findings if finding.code == "least-cost")
    assert finding.text == (
        "Cost is lowest at threshold 0.4: 1, against 6 at 0.5 and 3 for predicting every row as y = 1."
    )
    assert finding.suggested_fix.recipe == {"threshold": 0.4, "cost_ratio": 5}


def test_overlay_uses_paired_comparison(engine, write_table):
    response = engine.run_step(
        "roc", write_table(tables.make_mixed_table()), target="label", model="logistic", overlay=["majority"]
    )
    assert [curve.name for curve in response.result.curves] == ["logistic", "majority"]
    assert "overlay-worse" in get_finding_codes(response)


def test_rating_and_baseline_finding_agree_on_five_rows(engine, write_table):
    response = engine.run_step("roc", write_table(TEXTBOOK_SCORES), target="truth", positive="spam", scores="score")
    assert response.result.rating == "no better than chance"
    assert "no-better-than-baseline" in get_finding_codes(response)


def test_adopted_cost_threshold_is_recomputed_for_another_model(engine, write_table):
    path, options = write_table(tables.make_mixed_table(600)), {"target": "label", "miss_cost": 5.0}
    fix = get_finding(engine.run_step("roc", path, **options, model="logistic"), "least-cost").suggested_fix
    recipe = replace_model(Recipe("logistic").with_values(fix.recipe), "tree", max_depth=3)
    expected = engine.run_step("roc", path, **options, model="tree", param=recipe.params).result.candidate_thresholds[
        -1
    ]
    response = engine.run_step("metrics", path, target="label", **recipe.to_dict())
    assert response.recipe.threshold == expected.threshold != fix.recipe["threshold"]


def test_threshold_table_matches_hand_calculation(engine, write_table):
    response = engine.run_step("roc", write_table(TEXTBOOK_SCORES), target="truth", positive="spam", scores="score")
    rows = build_view(response, State()).panels["thresholds"].blocks[0].rows
    rates_by_threshold = {float(threshold): rates for _, threshold, *rates in rows}
    assert rates_by_threshold[0.3] == ["1.000", "0.500", "0.750", "0.857", "80.0%"]
    assert rates_by_threshold[0.7] == ["0.333", "0.000", "1.000", "0.500", "20.0%"]
