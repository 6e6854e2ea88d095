"""Computes a forest's permutation importance on each validation fold, and prints the mean per column."""

import json

import numpy as np
from common import FOLDS, build_pipeline, load_train_test_split
from sklearn.ensemble import RandomForestClassifier
from sklearn.inspection import permutation_importance
from sklearn.model_selection import cross_validate

X, _, y, _ = load_train_test_split()
model = build_pipeline(RandomForestClassifier(random_state=0))
cv_results = cross_validate(model, X, y, cv=FOLDS, n_jobs=-1, return_estimator=True, return_indices=True)
importances = [
    permutation_importance(
        estimator,
        X.iloc[test_indices],
        y.iloc[test_indices],
        scoring="roc_auc",
        n_repeats=10,
        n_jobs=-1,
        random_state=0,
    )
    for estimator, test_indices in zip(cv_results["estimator"], cv_results["indices"]["test"], strict=True)
]
print(
    json.dumps(dict(zip(X, np.mean([importance.importances_mean for importance in importances], axis=0), strict=True)))
)
