"""Usage: FILE TARGET MODEL PARAMS GRID, the last two as JSON. Prints the best candidate's AUC."""

import json
import sys

from common import FOLDS, build_pipeline, load_train_test_split
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier

MODELS = {"knn": KNeighborsClassifier, "forest": RandomForestClassifier, "boosting": HistGradientBoostingClassifier}

X, _, y, _ = load_train_test_split()
name, params, grid = sys.argv[3], json.loads(sys.argv[4]), json.loads(sys.argv[5])
search = GridSearchCV(
    build_pipeline(MODELS[name](**params), scaled=name == "knn"),
    {f"model__{parameter}": values for parameter, values in grid.items()},
    scoring="roc_auc",
    cv=FOLDS,
    n_jobs=-1,
    refit=False,
).fit(X, y)
print(json.dumps({"auc": search.best_score_, "candidates": len(search.cv_results_["params"])}))
