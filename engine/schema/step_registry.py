"""The registry of steps in navigation order: the workflow from `data` to `predict`, then the optional sections."""

from engine.schema.exceptions import make_unknown_name_error
from engine.schema.problem_types import ProblemTypeName
from engine.schema.steps.base import Export, Step
from engine.schema.steps.boosting import COMPARED_MODELS
from engine.schema.steps.forest import FOREST_MODELS

START_SECTION = "Start"
EXPLORE_SECTION = "Explore"
_CV_OPTIONS = ("folds", "metric")
_SUPERVISED_OPTIONS = (*_CV_OPTIONS, "coverage")

STEPS = (
    Step(
        "data",
        START_SECTION,
        "Data",
        "What is in this table, and can it be trusted?",
        "table",
        keywords="audit leakage profile missing duplicates",
        exports=(Export("rows", "csv", "the parsed table"),),
        unreported_panels=("rows", "column"),
        starts_workers=False,
        recipe_options=(),
        unused_study_options=("scale",),
    ),
    Step(
        "relations",
        START_SECTION,
        "Relations",
        "Which columns are related to the target, and to each other?",
        "table",
        keywords="association correlation spearman scatter eda",
        recipe_options=(),
        unused_study_options=("scale",),
        starts_workers=False,
        repeated_panels=("profile",),
        unreported_panels=("matrix",),
    ),
    Step(
        "compare",
        "Evaluate",
        "Compare models",
        "Which model should I use?",
        keywords="leaderboard algorithms",
        uses_adopted_recipes=True,
        fits_many_models=True,
    ),
    Step(
        "metrics",
        "Evaluate",
        "Metrics",
        "How good is the model?",
        "labels",
        keywords="confusion matrix accuracy precision recall rmse mae r2",
        exports=(Export("rows", "csv", "every row with its prediction"),),
    ),
    Step(
        "cv",
        "Evaluate",
        "Cross-validation",
        "How much does the score depend on the split?",
        keywords="k-fold stratified folds",
        exports=(Export("rows", "csv", "every row with its fold and prediction"),),
    ),
    Step(
        "learning",
        "Evaluate",
        "Learning curve",
        "Would more rows help?",
        keywords="overfitting underfitting bias variance",
    ),
    Step(
        "errors",
        "Understand",
        "Errors",
        "Where does the model fail?",
        "labels",
        keywords="slices misclassified",
        exports=(Export("rows", "csv", "every row with its prediction and error type"),),
        unreported_panels=("examples",),
        repeated_panels=("detail",),
    ),
    Step(
        "subgroups",
        "Understand",
        "Subgroups",
        "Does the model work equally well for each value of a column?",
        "labels",
        keywords="fairness disparity segments cohorts",
        exports=(Export("rows", "csv", "every row with its prediction and subgroups"),),
        unreported_panels=("gaps", "metrics"),
        repeated_panels=("groups",),
    ),
    Step(
        "importance",
        "Understand",
        "Importance",
        "Which features does the model rely on?",
        keywords="permutation impurity partial dependence",
    ),
    Step(
        "explain",
        "Understand",
        "Explain",
        "How does each feature move a prediction?",
        keywords="shap shapley waterfall coefficients odds ratio",
        exports=(Export("rows", "csv", "every row with its SHAP values"),),
        repeated_panels=("curve",),
        unreported_panels=("waterfall",),
    ),
    Step(
        "tune",
        "Improve",
        "Tune",
        "Do other hyperparameters score better?",
        keywords="grid random search hyperparameter",
        model_specific_params=("grid", "first"),
    ),
    Step("select", "Improve", "Feature selection", "How few features are enough?", keywords="elimination subset"),
    Step(
        "ensemble",
        "Improve",
        "Ensemble",
        "Do several models beat one?",
        keywords="voting stacking bagging",
        fits_many_models=True,
    ),
    Step(
        "imbalance",
        "Improve",
        "Imbalance",
        "What helps with a minority class?",
        problem_types=("classification",),
        keywords="smote resampling oversampling weights",
    ),
    Step(
        "roc",
        "Decide",
        "ROC and threshold",
        "Where should the threshold be, and what do errors cost?",
        "labels",
        problem_types=("classification",),
        keywords="auc calibration precision-recall cost",
        exports=(Export("rows", "csv", "every row with its prediction"),),
    ),
    Step(
        "residuals",
        "Decide",
        "Residuals",
        "Are the errors biased, uneven or skewed?",
        "labels",
        problem_types=("regression",),
        keywords="heteroscedasticity log target diagnostics",
        exports=(Export("rows", "csv", "every row with its prediction and residual"),),
    ),
    Step(
        "lift",
        "Decide",
        "Lift and gains",
        "How many positives do the highest-scoring rows hold?",
        "labels",
        problem_types=("classification",),
        keywords="deciles top percent campaign targeting",
        exports=(Export("rows", "csv", "every row with its score, rank and decile"),),
    ),
    Step(
        "final",
        "Ship",
        "Final test",
        "How does the recipe score on the holdout?",
        keywords="holdout test save",
        exports=(
            Export("save", "tenfold", "the model, refitted on all rows"),
            Export("script", "py", "a scikit-learn script that reproduces this test"),
            Export("rows", "csv", "the rows, with the holdout's predictions"),
        ),
        evaluates_holdout=True,
        unreported_panels=("decisions",),
    ),
    Step(
        "predict",
        "Ship",
        "Predict",
        "What does a saved model predict for new rows?",
        "table",
        keywords="inference drift",
        exports=(Export("rows", "csv", "every new row with its prediction"),),
        recipe_options=(),
        unused_study_options=(*_CV_OPTIONS, "scale", "holdout", "test", "seed"),
        input_file_params=("model_file", "new_rows"),
        starts_workers=False,
    ),
    Step(
        "tree",
        "Trees",
        "Decision tree",
        "Which rules does a tree find?",
        keywords="gini rules cart",
        exports=(
            Export("rules", "txt", "every IF-THEN rule"),
            Export("rows", "csv", "every row with its rule and its cross-validated prediction"),
        ),
        models=("tree",),
        hyperparameter_options={
            "depth": "max_depth",
            "leaf_size": "min_samples_leaf",
            "least_gain": "min_impurity_decrease",
        },
    ),
    Step(
        "forest",
        "Trees",
        "Random forest",
        "What do many trees add to one?",
        keywords="out-of-bag extra-trees",
        models=(*FOREST_MODELS, "tree"),
        hyperparameter_options={
            "trees": "n_estimators",
            "depth": "max_depth",
            "sample_share": "max_samples",
            "column_share": "max_features",
        },
    ),
    Step(
        "boosting",
        "Trees",
        "Boosting",
        "Which learning rate and round count work best?",
        keywords="gradient early stopping",
        models=COMPARED_MODELS,
        hyperparameter_options={
            "rate": "learning_rate",
            "depth": "max_depth",
            "rounds": "max_iter",
            "patience": "n_iter_no_change",
        },
    ),
    Step(
        "kmeans",
        EXPLORE_SECTION,
        "K-means",
        "Which segments do the rows form?",
        "table",
        keywords="clustering centroids segmentation",
        exports=(
            Export("rows", "csv", "every row with its cluster"),
            Export("save", "tenfold", "a model that assigns new rows"),
        ),
        supports_preview=True,
        repeated_panels=("profile",),
        recipe_options=("k",),
        unused_study_options=_SUPERVISED_OPTIONS,
        models=("kmeans",),
    ),
    Step(
        "choose-k",
        EXPLORE_SECTION,
        "Choose k",
        "How many clusters are there?",
        "table",
        keywords="elbow silhouette wcss",
        exports=(Export("rows", "csv", "every row with its cluster"),),
        unreported_panels=("profile", "projection"),
        repeated_panels=("profile",),
        recipe_options=("k",),
        unused_study_options=_SUPERVISED_OPTIONS,
    ),
    Step(
        "hierarchy",
        EXPLORE_SECTION,
        "Hierarchy",
        "How do the clusters nest?",
        "table",
        keywords="hierarchical agglomerative dendrogram linkage",
        exports=(Export("rows", "csv", "every row with its cluster"),),
        supports_preview=True,
        repeated_panels=("profile",),
        recipe_options=("k",),
        unused_study_options=_SUPERVISED_OPTIONS,
    ),
    Step(
        "meanshift",
        EXPLORE_SECTION,
        "Mean shift",
        "Which density peaks do the rows gather around?",
        "table",
        keywords="clustering bandwidth modes",
        exports=(Export("rows", "csv", "every row with its cluster"),),
        supports_preview=True,
        repeated_panels=("profile",),
        recipe_options=(),
        unused_study_options=_SUPERVISED_OPTIONS,
    ),
    Step(
        "dbscan",
        EXPLORE_SECTION,
        "DBSCAN",
        "Which dense clusters are there, and what is noise?",
        "table",
        keywords="density eps",
        exports=(Export("rows", "csv", "every row with its cluster, and reasons for noise points"),),
        supports_preview=True,
        unreported_panels=("mean shift",),
        repeated_panels=("profile",),
        recipe_options=(),
        unused_study_options=_SUPERVISED_OPTIONS,
    ),
    Step(
        "gmm",
        EXPLORE_SECTION,
        "Gaussian mixture",
        "How probable is each row's cluster?",
        "table",
        keywords="bic expectation-maximization",
        exports=(
            Export("rows", "csv", "every row with its cluster and probabilities"),
            Export("save", "tenfold", "a model that assigns new rows"),
        ),
        supports_preview=True,
        repeated_panels=("profile", "cluster_contrast"),
        recipe_options=("k",),
        unused_study_options=_SUPERVISED_OPTIONS,
        models=("gmm",),
    ),
    Step(
        "anomaly",
        EXPLORE_SECTION,
        "Isolation forest",
        "Which rows are anomalous, and why?",
        "table",
        keywords="outliers fraud",
        exports=(
            Export("rows", "csv", "every row with its score, action and reasons"),
            Export("oddest", "csv", "only the listed rows, most anomalous first"),
            Export("save", "tenfold", "a model that scores new rows"),
        ),
        supports_preview=True,
        unreported_panels=("reasons",),
        recipe_options=(),
        unused_study_options=(*_SUPERVISED_OPTIONS, "scale"),
        models=("isolation-forest",),
    ),
    Step(
        "recommend",
        EXPLORE_SECTION,
        "Recommend",
        "What might each user like next?",
        "table",
        keywords="recommender",
        exports=(Export("rows", "csv", "every user with their segment and top items"),),
        recipe_options=("k",),
        unused_study_options=(*_SUPERVISED_OPTIONS, "scale"),
    ),
)

# Steps that are run by a dedicated command or key and are not in the step list.
_COMMAND_STEPS = (
    Step(
        "improve",
        "Improve",
        "Automatic",
        "What is the best recipe within the time budget?",
        recipe_options=(),
        fits_many_models=True,
    ),
    Step("history", "Improve", "History", "Which changes helped?"),
    Step("train", "Ship", "Train", "How good is the model that was saved?", fits_many_models=True),
)


def list_steps(task: ProblemTypeName | None) -> list[Step]:
    """Return the steps that apply to `task`, or all steps if it is None."""
    return [step for step in STEPS if step.applies_to(task)]


def get_applicable_step(step: Step, task: ProblemTypeName | None) -> Step:
    """Return `step` if it applies to `task`, else the step of its section that is specific to `task`, else metrics."""
    if step.applies_to(task):
        return step
    counterparts = (other for other in STEPS if other.section == step.section and other.problem_types == (task,))
    return next(counterparts, get_step("metrics"))


def can_prefetch(name: str) -> bool:
    """Return whether step `name` may run unrequested: it is listed, and reads neither the holdout nor other files."""
    step = get_step(name)
    return step in STEPS and not step.evaluates_holdout and not step.input_file_params


def get_step(name: str) -> Step:
    """Return the step called `name`, or raise `UsageError`."""
    for step in (*STEPS, *_COMMAND_STEPS):
        if step.name == name:
            return step
    raise make_unknown_name_error("step", name, (step.name for step in STEPS))
