"""scikit-learn reference implementations of the model improvement steps."""

import numpy as np
import pandas as pd
from common import build_pipeline, get_text_columns
from imblearn.over_sampling import SMOTE, BorderlineSMOTE, RandomOverSampler
from imblearn.pipeline import make_pipeline
from imblearn.under_sampling import RandomUnderSampler, TomekLinks
from jobs.shared_setup import (
    CONFIG,
    FOLDS,
    IS_REGRESSION,
    LINEAR_MODEL,
    SCORING,
    SPLITTER,
    X,
    build_model,
    compute_score,
    find_errors,
    predict_out_of_fold,
    predict_response,
    run_cross_validation,
    y,
)
from sklearn import ensemble
from sklearn.base import clone
from sklearn.inspection import permutation_importance
from sklearn.metrics import precision_recall_curve
from sklearn.model_selection import GridSearchCV
from sklearn.utils.parallel import Parallel, delayed


def run_tune():
    """Run a grid search, and return the best score."""
    grid = {f"model__{name}": values for name, values in CONFIG["grid"].items()}
    return GridSearchCV(build_model(), grid, scoring=SCORING, cv=FOLDS, n_jobs=-1, refit=False).fit(X, y).best_score_


def _compute_fold_importances(estimator, X, y, train_indices, test_indices, repeat_count):
    fitted_estimator = clone(estimator).fit(X.iloc[train_indices], y.iloc[train_indices])
    result = permutation_importance(
        fitted_estimator, X.iloc[test_indices], y.iloc[test_indices], scoring=SCORING, n_repeats=repeat_count
    )
    return result.importances_mean


def run_importance():
    """Return the largest mean permutation importance."""
    fold_importances = Parallel(-1)(
        delayed(_compute_fold_importances)(build_model(), X, y, *fold, 10) for fold in FOLDS.split(X, y)
    )
    return np.mean(fold_importances, axis=0).max()


def _compute_fold_shap_values(estimator, X, y, train_indices, test_indices):
    fitted_estimator, rng = clone(estimator).fit(X.iloc[train_indices], y.iloc[train_indices]), np.random.default_rng(0)
    column_count, row_count = X.shape[1], min(len(test_indices), max(10, 2000 // X.shape[1]))
    row_indices, values = rng.choice(test_indices, row_count, replace=False), np.zeros((column_count, row_count))
    for background_index in rng.choice(train_indices, 20):
        permutation = rng.permutation(column_count)
        for order in (permutation, permutation[::-1]):
            masks = np.argsort(order)[:, None] < np.arange(column_count + 1)
            source_indices = np.where(masks[:, :, None], row_indices, background_index).reshape(column_count, -1)
            mixed = pd.DataFrame({name: X[name].array.take(source_indices[index]) for index, name in enumerate(X)})
            values[order] += np.diff(predict_response(fitted_estimator, mixed).reshape(-1, row_count), axis=0) / 40
    return values


def run_explain():
    """Return the largest mean absolute SHAP value, from antithetic permutations against 20 background rows."""
    fold_values = Parallel(-1)(
        delayed(_compute_fold_shap_values)(build_model(), X, y, *fold) for fold in FOLDS.split(X, y)
    )
    return np.abs(np.hstack(fold_values)).mean(axis=1).max()


def _score_feature_subsets(estimator, X, y, train_indices, test_indices, subset_sizes):
    """Rank the columns within `train_indices`, and return the score on `test_indices` for each of `subset_sizes`."""
    inner_folds = SPLITTER(2 if len(train_indices) >= 2000 else 3, shuffle=True, random_state=0).split(
        train_indices, y.iloc[train_indices]
    )
    importances = np.mean(
        [
            _compute_fold_importances(
                estimator, X, y, train_indices[inner_train_indices], train_indices[inner_test_indices], 3
            )
            for inner_train_indices, inner_test_indices in inner_folds
        ],
        axis=0,
    )
    subset_scores = []
    for subset_size in subset_sizes:
        X_subset = X[X.columns[np.argsort(-importances)[:subset_size]]]
        subset_pipeline = build_pipeline(
            clone(estimator[-1]), CONFIG["model"] == LINEAR_MODEL, get_text_columns(X_subset)
        )
        subset_pipeline.fit(X_subset.iloc[train_indices], y.iloc[train_indices])
        response = predict_response(subset_pipeline, X_subset.iloc[test_indices])
        subset_scores.append(compute_score(y.iloc[test_indices], response))
    return subset_scores


def run_select():
    """Run nested feature selection, and return the best mean score."""
    subset_sizes = sorted({min(size, X.shape[1]) for size in (3, 5, 7, 10, 15, 20, 30, 50, 100, 200, 500, 1000)})
    fold_scores = Parallel(-1)(
        delayed(_score_feature_subsets)(build_model(), X, y, *fold, subset_sizes) for fold in FOLDS.split(X, y)
    )
    return np.mean(fold_scores, axis=0).max()


def run_ensemble():
    """Cross-validate voting, stacking and bagging, and return the soft-voting score."""
    base_estimators = [(name, build_model(name)) for name in ("knn", "linear" if IS_REGRESSION else "bayes", "tree")]
    base_estimators.append(("current", build_model()))
    error_masks = pd.DataFrame(
        {name: find_errors(predict_out_of_fold(estimator)) for name, estimator in base_estimators}
    )
    error_masks.corr()
    if IS_REGRESSION:
        vote, stack = ensemble.VotingRegressor(base_estimators), ensemble.StackingRegressor(base_estimators, cv=3)
    else:
        run_cross_validation(ensemble.VotingClassifier(base_estimators), scoring="accuracy")
        vote = ensemble.VotingClassifier(base_estimators, voting="soft")
        stack = ensemble.StackingClassifier(base_estimators, cv=3)
    run_cross_validation(clone(vote).set_params(weights=1 - error_masks.mean().to_numpy()))
    run_cross_validation(stack)
    tree, bagging_class = (
        build_model("tree"),
        ensemble.BaggingRegressor if IS_REGRESSION else ensemble.BaggingClassifier,
    )
    run_cross_validation(tree.set_params(model=bagging_class(tree[-1], n_estimators=25, random_state=0)))
    return run_cross_validation(vote)["test_score"].mean()


def run_imbalance():
    """Cross-validate resampling methods and class weights, and return the score with class weights."""
    scoring = ["precision", "recall", "f1", "average_precision", "roc_auc"]
    precision_recall_curve(y, predict_out_of_fold(build_model()))
    samplers = [RandomOverSampler(), RandomUnderSampler(), TomekLinks()]
    if not get_text_columns(X):
        samplers += [SMOTE(), BorderlineSMOTE()]
    for sampler in samplers:
        run_cross_validation(make_pipeline(build_model()[0], sampler, build_model()[1]), scoring=scoring)
    weighted_model = build_model(class_weight="balanced")
    if not get_text_columns(X) and y.mean() < 1 / 3:
        run_cross_validation(
            make_pipeline(weighted_model[0], SMOTE(sampling_strategy=0.5), weighted_model[1]), scoring=scoring
        )
    return run_cross_validation(weighted_model, scoring=scoring)["test_roc_auc"].mean()
