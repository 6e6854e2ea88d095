"""The data and the models with Tenfold's parameters, from the command-line arguments of `study.py`."""

import json
import sys

from common import build_pipeline, get_text_columns, load_train_test_split
from sklearn import ensemble, linear_model, metrics, naive_bayes, neighbors, tree
from sklearn.model_selection import KFold, StratifiedKFold, cross_val_predict, cross_validate

CONFIG = json.loads(sys.argv[3])
IS_REGRESSION = CONFIG["task"] == "regression"
X, X_test, y, y_test = load_train_test_split(IS_REGRESSION)
SPLITTER = KFold if IS_REGRESSION else StratifiedKFold
FOLDS = SPLITTER(CONFIG["fold_count"], shuffle=True, random_state=0)
SCORING = "neg_root_mean_squared_error" if IS_REGRESSION else "roc_auc"  # `study.py` prints absolute values.
CLASSIFIERS = {
    "logistic": linear_model.LogisticRegression,
    "bayes": naive_bayes.BernoulliNB if get_text_columns(X) else naive_bayes.GaussianNB,
    "tree": tree.DecisionTreeClassifier,
    "knn": neighbors.KNeighborsClassifier,
    "boosting": ensemble.HistGradientBoostingClassifier,
    "extra-trees": ensemble.ExtraTreesClassifier,
    "forest": ensemble.RandomForestClassifier,
}
REGRESSORS = {
    "linear": linear_model.Ridge,
    "tree": tree.DecisionTreeRegressor,
    "knn": neighbors.KNeighborsRegressor,
    "boosting": ensemble.HistGradientBoostingRegressor,
    "extra-trees": ensemble.ExtraTreesRegressor,
    "forest": ensemble.RandomForestRegressor,
}
MODELS = REGRESSORS if IS_REGRESSION else CLASSIFIERS
LINEAR_MODEL = "linear" if IS_REGRESSION else "logistic"
if CONFIG["model"] == "lightgbm":
    from jobs import lightgbm_models

    MODELS["lightgbm"] = lightgbm_models.Regressor if IS_REGRESSION else lightgbm_models.Classifier


def build_estimator(estimator_class, name, **overrides):
    """Return an `estimator_class` with `overrides` and those of Tenfold's parameters for `name` that it has."""
    estimator = estimator_class()
    supported_params = estimator.get_params()
    params = CONFIG["params"][name] | {"random_state": 0} | overrides
    return estimator.set_params(**{key: value for key, value in params.items() if key in supported_params})


def build_model(name=CONFIG["model"], **overrides):
    """Build the pipeline for the model `name` with Tenfold's parameters and `overrides`."""
    estimator = build_estimator(MODELS[name], name, **overrides)
    return build_pipeline(estimator, scaled=name in (LINEAR_MODEL, "bayes", "knn"), text_columns=get_text_columns(X))


def run_cross_validation(estimator, cv=FOLDS, **options):
    """Cross-validate `estimator` on all cores, by `SCORING` unless `options` sets `scoring`."""
    return cross_validate(estimator, X, y, cv=cv, n_jobs=-1, **{"scoring": SCORING} | options)


def predict_response(estimator, rows):
    """Return the predicted values or positive-class probabilities of the fitted `estimator`."""
    return estimator.predict(rows) if IS_REGRESSION else estimator.predict_proba(rows)[:, 1]


def predict_out_of_fold(estimator):
    """Return the out-of-fold predicted values or positive-class probabilities of `estimator`."""
    if IS_REGRESSION:
        return cross_val_predict(estimator, X, y, cv=FOLDS, n_jobs=-1)
    return cross_val_predict(estimator, X, y, cv=FOLDS, n_jobs=-1, method="predict_proba")[:, 1]


def compute_score(y_true, response):
    """Return the value of `SCORING` for `response`."""
    if IS_REGRESSION:
        return -metrics.root_mean_squared_error(y_true, response)
    return metrics.roc_auc_score(y_true, response)


def find_errors(response):
    """Return the mask of the misclassified rows, or of the fifth with the largest absolute residuals."""
    if IS_REGRESSION:
        return (y - response).abs().rank(pct=True) > 0.8
    return (response >= 0.5) != y
