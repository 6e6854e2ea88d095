"""scikit-learn reference implementations of the evaluation steps."""

import numpy as np
import pandas as pd
from jobs.shared_setup import (
    FOLDS,
    IS_REGRESSION,
    SCORING,
    X,
    X_test,
    build_model,
    compute_score,
    find_errors,
    predict_out_of_fold,
    predict_response,
    run_cross_validation,
    y,
    y_test,
)
from sklearn import metrics
from sklearn.calibration import calibration_curve
from sklearn.feature_selection import mutual_info_classif, mutual_info_regression
from sklearn.metrics import adjusted_mutual_info_score
from sklearn.model_selection import KFold, learning_curve
from sklearn.tree import DecisionTreeClassifier, export_text


def run_relations():
    """Rank the columns by mutual information, tabulate the target by each, and return the strongest correlation."""
    sample = X.head(50_000)
    numeric_table, labels = sample.select_dtypes("number"), y[sample.index]
    classes = pd.qcut(labels, 12, labels=False, duplicates="drop") if IS_REGRESSION else labels
    for name in sample:
        bins = pd.qcut(sample[name], 12, duplicates="drop") if name in numeric_table else sample[name]
        adjusted_mutual_info_score(classes, bins.factorize()[0])
        labels.groupby(bins, observed=True, dropna=False).agg(["size", "mean", "sem"])
    return float(np.triu(numeric_table.corr("spearman").abs(), 1).max(initial=0))


def run_data():
    """Summarize the columns, screen them for leakage, and return the count of rows that Tenfold summarizes."""
    table = pd.concat([X, X_test])
    table.describe(include="all"), table.isna().sum(), table.duplicated().sum(), y.value_counts()
    numeric_table = X.select_dtypes("number")
    for name in table:
        np.histogram(table[name].dropna(), 12) if name in numeric_table else table[name].value_counts()
    sample = X.head(10_000)  # For the leakage check.
    codes = sample.apply(lambda column: column.fillna(0) if column.name in numeric_table else column.factorize()[0])
    compute_mutual_info = mutual_info_regression if IS_REGRESSION else mutual_info_classif
    compute_mutual_info(
        codes, y[sample.index], discrete_features=~X.columns.isin(numeric_table.columns), random_state=0
    )
    return len(X) if IS_REGRESSION else len(table)


def _compute_all_metrics(y_true, response):
    """Compute the metrics that Tenfold reports, and return the score. A regression passes its predicted values."""
    if IS_REGRESSION:
        metrics.mean_absolute_error(y_true, response), metrics.median_absolute_error(y_true, response)
        metrics.r2_score(y_true, response), metrics.mean_absolute_percentage_error(y_true, response)
        return compute_score(y_true, response)
    y_pred = response >= 0.5
    metrics.confusion_matrix(y_true, y_pred), metrics.classification_report(y_true, y_pred)
    metrics.matthews_corrcoef(y_true, y_pred), metrics.cohen_kappa_score(y_true, y_pred)
    metrics.log_loss(y_true, response), metrics.brier_score_loss(y_true, response)
    metrics.balanced_accuracy_score(y_true, y_pred), metrics.average_precision_score(y_true, response)
    return metrics.roc_auc_score(y_true, response)


def run_metrics():
    """Compute the out-of-fold metrics, and return the score."""
    return _compute_all_metrics(y, predict_out_of_fold(build_model()))


def run_cv():
    """Run k-fold cross-validation on two splits, the second stratified if it can be, and return its score."""
    run_cross_validation(build_model(), KFold(FOLDS.n_splits, shuffle=True, random_state=0))
    return run_cross_validation(build_model())["test_score"].mean()


def run_roc():
    """Compute the ROC, precision-recall and calibration curves, and return the score."""
    probabilities = predict_out_of_fold(build_model())
    metrics.roc_curve(y, probabilities), metrics.precision_recall_curve(y, probabilities)
    calibration_curve(y, probabilities, n_bins=10)
    return metrics.roc_auc_score(y, probabilities)


def run_lift():
    """Compute the cumulative gains at each percent, and return the lift of the top 10%."""
    ranks = pd.Series(predict_out_of_fold(build_model()), y.index).rank(method="min", ascending=False)
    precisions = {percent: y[ranks <= np.ceil(len(y) * percent / 100)].mean() for percent in range(1, 101)}
    return precisions[10] / y.mean()


def run_subgroups():
    """Compute the metrics for each value or fifth of the 8 columns with the fewest values, and return the score."""
    probabilities = pd.Series(predict_out_of_fold(build_model()), y.index)
    for name in X.nunique().nsmallest(8).index:
        is_continuous = pd.api.types.is_float_dtype(X[name]) and X[name].nunique() > 12
        keys = pd.qcut(X[name], 5, duplicates="drop") if is_continuous else X[name]
        for _, labels in y.groupby(keys, dropna=False):
            if labels.nunique() > 1:
                _compute_all_metrics(labels, probabilities[labels.index])
    return compute_score(y, probabilities)


def run_learning():
    """Compute the learning curve, and return the validation score at full size."""
    train_fractions = [0.05, 0.1, 0.25, 0.5, 0.75, 1.0]
    _, _, validation_scores = learning_curve(
        build_model(), X, y, train_sizes=train_fractions, cv=FOLDS, scoring=SCORING, n_jobs=-1
    )
    return validation_scores[-1].mean()


def run_errors():
    """Fit a tree to the out-of-fold errors, and return the error rate."""
    error_mask = find_errors(predict_out_of_fold(build_model()))
    X.select_dtypes("number").groupby(error_mask).mean()
    X_encoded = build_model("tree")[0].fit_transform(X, y)
    export_text(DecisionTreeClassifier(max_depth=3, min_samples_leaf=20).fit(X_encoded, error_mask))
    return error_mask.mean()


def run_final():
    """Compute the out-of-fold and test-set metrics, and return the test score."""
    run_metrics()
    return _compute_all_metrics(y_test, predict_response(build_model().fit(X, y), X_test))
