"""Runs the scikit-learn reference script for a step, and compares its result with Tenfold's."""

import json
import statistics

from engine.models import registry
from engine.models.dataset_stats import DatasetStats
from engine.models.registry import FAMILIES
from engine.schema.recipe import Recipe
from tests.benchmarks.measurement import time_script


def _get_main_metric(metrics):
    """Return the estimate of AUC in `metrics`, or of RMSE in a regression."""
    return metrics.get("auc") or metrics["rmse"]


def _get_model_metric(entries, name):
    """Return the estimate of the main metric for the model `name` in `entries`."""
    return _get_main_metric(next(entry["metrics"] for entry in entries if entry["name"] == name))


def _count_labeled_rows(result):
    if distribution := result["target_distribution"]:  # It omits the holdout, whose size varies.
        return _build_interval(distribution["rows"], distribution["rows"] / 20)
    return _build_interval(sum(count["rows"] for count in result["balance"]), 0)


def _get_best_depth_score(result):
    select_best = max if result["metric"] == "auc" else min
    return select_best((depth["validation"] for depth in result["depths"]), key=lambda score: score["value"])


def _build_interval(value, tolerance):
    return {"value": value, "low": value - tolerance, "high": value + tolerance}


def _compute_mean_silhouette(result):
    """Return an interval around the size-weighted mean silhouette of the clusters in `result`."""
    scores, sizes = zip(*((cluster["silhouette"], cluster["size"]) for cluster in result["clusters"]), strict=True)
    return _build_interval(statistics.fmean(scores, sizes), 0.01)


# For each step, a function that extracts from its result the estimate that its reference script prints.
ESTIMATE_GETTERS = {
    "data": _count_labeled_rows,
    "relations": lambda result: _build_interval(
        max((abs(pair["value"]) for pair in result["correlations"] if pair["method"] == "spearman"), default=0), 0.05
    ),
    "metrics": lambda result: _get_main_metric(result["metrics"]),
    "cv": lambda result: next(scheme["score"] for scheme in result["schemes"] if scheme["name"] == result["used"]),
    "roc": lambda result: result["auc"],
    "lift": lambda result: result["top"]["lift"],
    "subgroups": lambda result: _get_main_metric(result["metrics"]),
    "residuals": lambda result: result["rmse"],
    "learning": lambda result: result["curves"][0]["points"][-1]["validation"],
    "errors": lambda result: result["error_rate"],
    "tune": lambda result: result["candidates"][0]["score"],
    "importance": lambda result: result["columns"][0]["permutation"],
    "explain": lambda result: _build_interval(size := result["columns"][0]["mean_abs_shap"], size / 10),
    "select": lambda result: result["cuts"][result["best"]]["score"],
    "ensemble": lambda result: _get_model_metric(result["models"], "soft-vote"),
    "imbalance": lambda result: _get_model_metric(result["models"], "weights"),
    "tree": _get_best_depth_score,
    "forest": lambda result: _get_model_metric(result["models"], "forest"),
    "boosting": lambda result: _get_model_metric(result["models"], "rate 0.1"),
    "compare": lambda result: _get_main_metric(result["models"][0]["metrics"]),
    "kmeans": _compute_mean_silhouette,
    "choose-k": lambda result: _build_interval(
        max(candidate["silhouette"] or 0 for candidate in result["candidates"]), 0.005
    ),
    "hierarchy": _compute_mean_silhouette,
    "meanshift": _compute_mean_silhouette,
    "dbscan": lambda result: _build_interval(
        1 - result["noise"] / (result["noise"] + result["core"] + result["border"]), 0.01
    ),
    "gmm": lambda result: _build_interval(result["k"], 0),
    "recommend": lambda result: result["test"]["methods"][0]["hit_rate"],
    "final": lambda result: _get_main_metric(result["metrics"]),
    "train": lambda result: _get_main_metric(result["metrics"]),
}


def time_reference_steps(path, responses, fold_count=5, allows_lightgbm=False):
    """Time the reference scripts for the steps of `responses` in one process, with the same models and parameters.

    Unless `allows_lightgbm`, scikit-learn's histogram gradient boosting replaces LightGBM.
    """
    study = next(iter(responses.values()))["study"]
    column_types = [column["kind"] for column in study["columns"] if column["role"] == "feature"]
    row_count, task = study["rows"] - study["sealed"], study["task"] or "classification"
    dataset_stats = DatasetStats(row_count, len(column_types), "text" in column_types, task)
    results = {step: response["result"] for step, response in responses.items()}
    model, grid = registry.select_default_model(dataset_stats), results.get("tune", {}).get("grid")
    if model == "lightgbm" and not allows_lightgbm:
        model, grid = "boosting", grid and {name.replace("num_leaves", "max_leaf_nodes"): grid[name] for name in grid}
    config = {
        "task": task,
        "fold_count": fold_count,
        "model": model,
        "params": {
            name: registry.resolve_params(Recipe(name), dataset_stats)
            for name, family in FAMILIES.items()
            if task in family.estimators
        },
        "grid": grid,
        "bandwidth": results.get("meanshift", {}).get("bandwidth"),
        "eps": results.get("dbscan", {}).get("radius"),
        "min_samples": results.get("dbscan", {}).get("neighbours"),
        "top_n": results.get("recommend", {}).get("test", {}).get("top"),
    }
    return time_script("study", path, "label", json.dumps(config), *responses)


def describe_scores(step, result, reference_value):
    """Return Tenfold's estimate in `result` and the script's `reference_value`, noting if they disagree."""
    is_match = matches_reference(step, result, reference_value)
    if step == "anomaly":
        return f"the script's top anomaly is {'' if is_match else 'not '}listed"
    scores = f"{ESTIMATE_GETTERS[step](result)['value']:.5g} against {reference_value:.5g}"
    return scores if is_match else f"{scores}, which differs"


def matches_reference(step, result, reference_value):
    """Return whether `reference_value` is within one interval width of Tenfold's estimate (the splits differ)."""
    if step == "anomaly":  # Both forests are random, so the script's top anomaly need only be in Tenfold's list.
        return reference_value in [row["line"] for row in result["ranked"]]
    estimate = ESTIMATE_GETTERS[step](result)
    return abs(reference_value - estimate["value"]) <= estimate["high"] - estimate["low"]
