import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

from engine.evaluation.predictions import Predictions
from engine.model_selection import imbalance_methods
from engine.schema.exceptions import UsageError
from engine.schema.recipe import Recipe
from engine.schema.steps.imbalance import METHODS
from tests.support import tables
from tests.support.engine import get_finding, get_finding_codes

FAST_OPTIONS = {"target": "label", "model": "logistic"}
SMOTE_METHODS = {"smote", "borderline-smote", "smote+weights"}


def get_entries_by_name(response):
    return {method.name: method for method in response.result.models}


def get_reasons_by_name(response):
    return {method.name: method.unscored_reason for method in response.result.models if method.unscored_reason}


@pytest.mark.parametrize(
    ("table", "model"),
    [
        (tables.make_noise_table(300, 200, positive_fraction=0.2), "logistic"),
        (tables.make_noise_table(2000, 4, positive_fraction=0.05), "knn"),
        (pd.concat([tables.make_noise_table(200, positive_fraction=0.2)] * 3), "tree"),
    ],
    ids=["wide", "rare", "duplicated"],
)
def test_noise_scores_at_chance(engine, write_table, table, model):
    response = engine.run_step("imbalance", write_table(table), target="label", model=model)
    scores = [method.metrics["auc"] for method in response.result.models if method.metrics]
    assert len(scores) >= 7
    assert all(auc.low < 0.5 for auc in scores)
    assert "no-better-than-baseline" in get_finding_codes(response)


def test_reference_values_for_990_ham_and_10_spam(engine, write_table):
    table = tables.make_noise_table(1000, 3).assign(label=["ham"] * 990 + ["spam"] * 10)
    entries = get_entries_by_name(engine.run_step("imbalance", write_table(table), **FAST_OPTIONS, holdout=0))
    assert entries.keys() == METHODS.keys()
    assert entries["weights"].class_weights == pytest.approx([0.505, 50], abs=0.001)
    assert entries["smote"].class_counts == entries["oversample"].class_counts == [990, 990]
    assert entries["undersample"].class_counts == [10, 10]
    assert entries["smote+weights"].class_counts[1] < 990 and entries["smote+weights"].class_weights[1] > 1


def test_rebalancing_increases_recall_and_inflates_probabilities(engine, write_table):
    response = engine.run_step(
        "imbalance", write_table(tables.make_mixed_table(1500, positive_fraction=0.06, seed=41)), **FAST_OPTIONS
    )
    entries = get_entries_by_name(response)
    for name in ("weights", "smote", "undersample", "oversample"):
        assert entries[name].metrics["recall"].value > entries["none"].metrics["recall"].high
        assert entries[name].calibration_error > 3 * entries["none"].calibration_error
    assert response.result.recommended in ("none", "threshold")
    assert "inflated-probabilities" in get_finding_codes(response)


def test_method_recipe_has_same_scores_in_metrics_step_without_refit(engine, write_table):
    path = write_table(tables.make_mixed_table(300, positive_fraction=0.15, seed=42))
    entry = get_entries_by_name(engine.run_step("imbalance", path, **FAST_OPTIONS, ratio=0.5))["smote"]
    assert entry.recipe == Recipe("logistic", resampling="smote", ratio=0.5)
    assert entry.class_counts[1] == entry.class_counts[0] // 2
    metrics_response = engine.run_step("metrics", path, **FAST_OPTIONS, resampling="smote", ratio=0.5)
    assert (metrics_response.result.metrics, metrics_response.stats.fit_count) == (entry.metrics, 0)


def test_current_recipe_outside_methods_has_own_entry(engine, write_table):
    path = write_table(tables.make_mixed_table(300, positive_fraction=0.15, seed=42))
    assert (
        get_entries_by_name(engine.run_step("imbalance", path, **FAST_OPTIONS, threshold=0.01))["current recipe"]
        .metrics["recall"]
        .value
        > 0.9
    )


def test_threshold_is_cross_fitted():
    y, folds = np.tile([0, 1], 20), np.repeat([0, 1], 20)
    scores = 0.1 + 0.1 * y + 0.6 * folds  # Each fold's best threshold scores at chance on the other fold.
    predictions = Predictions(
        np.arange(40), y, np.arange(40), np.column_stack([1 - scores, scores]), folds, 1, fold_indices=folds
    )
    assert imbalance_methods.tune_threshold(Recipe("logistic"), predictions, "auc").metrics["accuracy"].value == 0.5


def test_knn_does_not_support_class_weights(engine, write_table):
    path = write_table(tables.make_mixed_table(200, positive_fraction=0.2))
    response = engine.run_step("imbalance", path, target="label", model="knn")
    assert get_reasons_by_name(response) == dict.fromkeys(["weights", "smote+weights"], "knn takes no class weights.")
    assert "weights and smote+weights" in get_finding(response, "does-not-apply").text
    with pytest.raises(UsageError, match="knn takes no class weights"):
        engine.run_step("metrics", path, target="label", model="knn", weighted=True)


@pytest.mark.parametrize(
    ("table", "names", "reason"),
    [
        (
            tables.make_mixed_table(80).assign(label=["yes"] * 3 + ["no"] * 77),
            SMOTE_METHODS,
            "a fold has 2 rows of yes",
        ),
        (
            tables.make_mixed_table(120, categorical_count=3).filter(regex="c|label"),
            {*SMOTE_METHODS, "tomek"},
            "every column is a category",
        ),
        (
            tables.make_mixed_table(120).assign(note=[f"a few words about row {n} and no more" for n in range(120)]),
            SMOTE_METHODS,
            "text",
        ),
    ],
    ids=["three rows", "categories", "text"],
)
def test_inapplicable_method_reports_reason(engine, write_table, table, names, reason):
    path = write_table(table)
    reasons_by_name = get_reasons_by_name(engine.run_step("imbalance", path, **FAST_OPTIONS))
    assert reasons_by_name.keys() == names
    assert all(reason in text for text in reasons_by_name.values())
    with pytest.raises(UsageError, match=reason):
        engine.run_step("metrics", path, **FAST_OPTIONS, resampling="smote")


def test_multiclass_resampling_reaches_ratio_for_each_class(engine, write_table):
    table = tables.make_mixed_table(400, class_count=10).replace({f"class {n}": "common" for n in range(3, 10)})
    entries = get_entries_by_name(
        engine.run_step("imbalance", write_table(table), **FAST_OPTIONS, holdout=0, ratio=0.5)
    )
    assert entries["smote"].class_counts == [140, 140, 140, 280]
    assert entries["undersample"].class_counts == [40, 40, 40, 80]
    assert entries["weights"].metrics["recall"].value > entries["none"].metrics["recall"].value


def test_balanced_classes_skip_resampling(engine, write_table):
    response = engine.run_step(
        "imbalance", write_table(tables.make_mixed_table(100, positive_fraction=0.5)), **FAST_OPTIONS, holdout=0
    )
    assert "already meet" in get_reasons_by_name(response)["oversample"]
    assert "already-balanced" in get_finding_codes(response)


def test_learning_curve_handles_subsets_too_small_for_smote(engine, write_table):
    response = engine.run_step(
        "learning", write_table(tables.make_mixed_table(150, positive_fraction=0.1)), **FAST_OPTIONS, resampling="smote"
    )
    assert response.stats.fit_count + response.stats.cached_fit_count >= 25


def test_synthetic_rows_lie_between_nearest_minority_neighbors(engine, write_table):
    table = tables.make_noise_table(120, 2, positive_fraction=0.2)
    result = engine.run_step("imbalance", write_table(table), smote_neighbors=1, folds=2, **FAST_OPTIONS).result
    projection = result.smote_projection
    assert projection.synthetic_count == len(projection.synthetic) == np.ptp(result.class_counts)
    assert projection.explained_variance == 1  # With two features the projection preserves distances.
    minority, synthetic = np.array(projection.minority), np.array(projection.synthetic)
    neighbors = minority[cdist(minority, minority).argsort(axis=1)[:, 1]]
    detours = cdist(synthetic, minority) + cdist(synthetic, neighbors) - np.linalg.norm(minority - neighbors, axis=1)
    assert detours.min(axis=1).max() < 0.003
