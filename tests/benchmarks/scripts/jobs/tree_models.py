"""scikit-learn reference implementations of the tree, forest, boosting and compare steps."""

from common import build_pipeline, get_text_columns
from jobs.shared_setup import (
    FOLDS,
    IS_REGRESSION,
    LINEAR_MODEL,
    MODELS,
    SCORING,
    X,
    build_estimator,
    build_model,
    run_cross_validation,
    y,
)
from sklearn.model_selection import validation_curve
from sklearn.tree import export_text


def run_tree():
    """Compute a tree's validation curve over depth, and return the best score."""
    export_text(build_model("tree").fit(X, y)[-1])
    depths = [1, 2, 3, 4, 5, 6, 8, 10, 13, 16]
    options = {"param_name": "model__max_depth", "param_range": depths, "scoring": SCORING}
    return validation_curve(build_model("tree"), X, y, cv=FOLDS, n_jobs=-1, **options)[1].mean(axis=1).max()


def run_forest():
    """Compute the out-of-bag curve, cross-validate three tree models, and return the forest's score."""
    preprocessor, estimator = build_model("forest", warm_start=True, oob_score=True, n_jobs=-1)
    X_encoded = preprocessor.fit_transform(X, y)
    for tree_count in range(10, 101, 10):
        estimator.set_params(n_estimators=tree_count).fit(X_encoded, y)
    cv_results = {
        name: run_cross_validation(build_model(name), return_train_score=True)
        for name in ("tree", "forest", "extra-trees")
    }
    return cv_results["forest"]["test_score"].mean()


def run_boosting():
    """Cross-validate boosting at three learning rates, and return the score at 0.1."""
    run_cross_validation(build_model("forest"))
    cv_results = {
        learning_rate: run_cross_validation(build_model("boosting", learning_rate=learning_rate), return_estimator=True)
        for learning_rate in (0.01, 0.1, 0.3)
    }
    return cv_results[0.1]["test_score"].mean()


def run_compare():
    """Cross-validate every model, and return the best score."""
    from sklearn.kernel_approximation import RBFSampler
    from sklearn.neural_network import MLPClassifier, MLPRegressor
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import SplineTransformer

    models = [build_model(name) for name in MODELS]
    if not get_text_columns(X):
        estimators = [
            make_pipeline(SplineTransformer(degree=2), build_model(LINEAR_MODEL)[-1]),
            make_pipeline(RBFSampler(gamma="scale", n_components=400, random_state=0), build_model(LINEAR_MODEL)[-1]),
            build_estimator(MLPRegressor if IS_REGRESSION else MLPClassifier, "mlp"),
        ]
        models += [build_pipeline(estimator, scaled=True) for estimator in estimators]
    return max(run_cross_validation(model)["test_score"].mean() for model in models)
