"""Names of the supervised problem types and of the outputs that a model can give."""

from typing import Literal

ProblemTypeName = Literal["classification", "regression"]
OTHER_TASK: dict[ProblemTypeName, ProblemTypeName] = {"classification": "regression", "regression": "classification"}

# "label" only names a class, "score" also ranks rows, and "probability" also supports losses. Regressors give "value".
ResponseMethod = Literal["label", "score", "probability", "value"]

# The external names of the study, recipe, step and view options that each problem type refuses.
INAPPLICABLE_OPTIONS: dict[ProblemTypeName, tuple[str, ...]] = {
    "classification": ("log_target", "coverage"),
    "regression": (
        "positive",
        "resampling",
        "ratio",
        "smote_neighbors",
        "weighted",
        "calibration",
        "threshold",
        "cost_ratio",
        "normalise",
        "miss_cost",
        "false_alarm_cost",
        "normal",
    ),
}
