import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import PredefinedSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from tests.support import tables
from tests.support.engine import get_finding, get_finding_codes

LOGISTIC_OPTIONS = {"target": "label", "model": "logistic"}


def get_strategies_by_name(response):
    return {strategy.name: strategy for strategy in response.result.strategies}


@pytest.mark.usefixtures("empty_cache")
def test_fold_scores_match_sklearn_on_exported_folds(engine, write_table):
    path = write_table(tables.make_mixed_table(300, categorical_count=0, seed=31))
    rows = engine.export_rows("cv", path, **LOGISTIC_OPTIONS).dropna(subset="fold")
    model, folds = make_pipeline(StandardScaler(), LogisticRegression()), PredefinedSplit(rows["fold"])
    expected = cross_val_score(model, rows.filter(regex="^x"), rows["label"], cv=folds, scoring="roc_auc")

    response = engine.run_step("cv", path, **LOGISTIC_OPTIONS)
    stratified, kfold = response.result.strategies
    assert [fold.score.value for fold in stratified.folds] == pytest.approx(expected)
    assert (stratified.mean, stratified.std) == pytest.approx((expected.mean(), expected.std(ddof=1)))
    assert [fold.positive_fraction for fold in stratified.folds] == pytest.approx(
        rows["label"].eq("yes").groupby(rows.fold).mean()
    )
    assert np.ptp([fold.positive_fraction for fold in kfold.folds]) > 2 * np.ptp(
        [fold.positive_fraction for fold in stratified.folds]
    )
    assert stratified.score == engine.run_step("metrics", path, **LOGISTIC_OPTIONS).result.metrics["auc"]
    assert (response.stats.fit_count, response.stats.cached_fit_count) == (5, 5)


def test_repeats_use_different_folds(engine, write_table):
    response = engine.run_step("cv", write_table(tables.make_mixed_table(200)), **LOGISTIC_OPTIONS, folds=3, repeats=2)
    strategy = response.result.strategies[0]
    assert [(fold.repeat, fold.fold) for fold in strategy.folds] == [(r, f) for r in (1, 2) for f in (1, 2, 3)]
    assert len(set(strategy.repeat_scores)) == 2
    assert "repeat-spread" in get_finding_codes(response)


def test_ignoring_groups_reports_optimistic_bias(engine, write_table):
    people = tables.make_noise_table(100, 4).assign(person=range(100))
    table = pd.concat([people.assign(**people.filter(like="x") + visit / 1000) for visit in range(4)])
    response = engine.run_step("cv", write_table(table), target="label", model="knn", group="person")
    strategies = get_strategies_by_name(response)
    assert response.result.active_strategy == "grouped"
    assert strategies["grouped"].score.low < 0.5 < strategies["grouped"].score.high
    assert strategies["stratified"].score.value > 0.8
    assert get_finding(response, "grouped-matters").columns == ["person"]


def test_ignoring_time_order_reports_optimistic_bias(engine, write_table):
    rng, day = np.random.default_rng(0), np.arange(600)
    table = {"day": day, "level": day + rng.random(600), "label": rng.integers(0, 2, 60)[day // 10]}
    response = engine.run_step("cv", write_table(table), target="label", model="knn", time="day")
    assert [fold.train_count for fold in get_strategies_by_name(response)["time"].folds] == [80, 160, 240, 320, 400]
    assert "time-matters" in get_finding_codes(response)


def test_three_row_class_reports_unscored_folds(engine, write_table):
    path = write_table(tables.make_noise_table(80, 3).assign(label=["yes"] * 3 + ["no"] * 77))
    response = engine.run_step("cv", path, **LOGISTIC_OPTIONS)
    assert sum(fold.score is None for fold in response.result.strategies[0].folds) == 2
    assert "yes (3 rows)" in get_finding(response, "tiny-class").text
    assert "fold-unscored" not in get_finding_codes(
        engine.run_step("cv", path, **LOGISTIC_OPTIONS, **get_finding(response, "fold-unscored").suggested_fix.study)
    )


def test_group_with_reversed_effect_makes_folds_unstable(engine, write_table):
    rng, site = np.random.default_rng(0), np.arange(1000) % 10
    x = rng.normal(size=1000)
    label = np.where(site == 0, -x, x) + 0.5 * rng.normal(size=1000) > 0
    path = write_table({"x": x, "site": [f"S{index}" for index in site], "label": label})
    assert "unstable" in get_finding_codes(engine.run_step("cv", path, **LOGISTIC_OPTIONS, group="site", holdout=0))


def test_drifting_base_rate_scores_at_chance_unless_time_is_ignored(engine, write_table):
    rng = np.random.default_rng(0)
    day = np.sort(rng.random(1500))
    path = write_table({"day": day, "x": rng.normal(size=1500), "label": rng.random(1500) < day})
    options = LOGISTIC_OPTIONS | {"holdout": 0}
    response = engine.run_step("cv", path, **options, time="day")
    strategies = get_strategies_by_name(response)
    assert strategies["time"].score.value == pytest.approx(0.5, abs=0.04)
    assert strategies["stratified"].score == engine.run_step("metrics", path, **options).result.metrics["auc"]
    assert "time-matters" in get_finding_codes(response)
    roc_response = engine.run_step("roc", path, **options, time="day")
    assert roc_response.result.auc == strategies["time"].score
    assert {"within-folds", "no-better-than-baseline"} <= set(get_finding_codes(roc_response))


def test_fold_spread_finding_compares_standard_deviations(engine, write_table):
    path = write_table(tables.make_noise_table(400, 2, positive_fraction=0.2))
    response = engine.run_step("cv", path, target="label", model="majority", metric="accuracy", repeats=2)
    text = get_finding(response, "fold-spread").text
    for strategy in response.result.strategies:
        assert f"{np.std([fold.score.value for fold in strategy.folds], ddof=1):.4f}" in text
    assert text.endswith("stratifying lowers it.")


def test_regression_folds_report_the_target_mean(engine, write_table):
    path, options = write_table(tables.make_regression_table()), {"target": "label", "model": "linear"}
    response = engine.run_step("cv", path, **options)
    expected_means = engine.export_rows("cv", path, **options).groupby("fold").label.mean().tolist()
    assert [fold.target_mean for fold in response.result.strategies[0].folds] == pytest.approx(expected_means)
    assert "fold-means" in get_finding_codes(response)
