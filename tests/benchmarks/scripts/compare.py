"""Cross-validates seven models on all cores with Tenfold's default parameters, and prints each model's AUC."""

import json

from common import FOLDS, build_pipeline, load_train_test_split
from sklearn.ensemble import ExtraTreesClassifier, HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_validate
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

X, _, y, _ = load_train_test_split()
boosting = HistGradientBoostingClassifier(
    max_iter=500, early_stopping=True, l2_regularization=1.0, max_leaf_nodes=12, random_state=0
)
models = {
    "logistic": build_pipeline(LogisticRegression(max_iter=1000), scaled=True),
    "bayes": build_pipeline(GaussianNB(), scaled=True),
    "knn": build_pipeline(KNeighborsClassifier(), scaled=True),
    "tree": build_pipeline(DecisionTreeClassifier(max_depth=10, random_state=0)),
    "boosting": build_pipeline(boosting),
    "extra-trees": build_pipeline(ExtraTreesClassifier(random_state=0)),
    "forest": build_pipeline(RandomForestClassifier(random_state=0)),
}
scores = {name: cross_validate(model, X, y, cv=FOLDS, scoring="roc_auc", n_jobs=-1) for name, model in models.items()}
print(json.dumps({name: cv_results["test_score"].mean() for name, cv_results in scores.items()}))
