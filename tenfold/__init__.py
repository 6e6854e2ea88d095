"""Tenfold's Python API: train models, load model files and run steps. See `docs/python.md`."""

from tenfold._shadowing import validate_import_path

validate_import_path()

# These are imported on first use, because scikit-learn takes seconds to import.
lazy from engine.schema.exceptions import InternalError, TenfoldError  # noqa: E402
lazy from tenfold._estimators import TenfoldClassifier, TenfoldRegressor, UnsupervisedModel, load_model  # noqa: E402
lazy from tenfold._exceptions import TenfoldWarning, UsageError  # noqa: E402
lazy from tenfold._saved_estimator import NotFittedError  # noqa: E402
lazy from tenfold._steps import run_step  # noqa: E402

__all__ = [
    "InternalError",
    "NotFittedError",
    "TenfoldClassifier",
    "TenfoldError",
    "TenfoldRegressor",
    "TenfoldWarning",
    "UnsupervisedModel",
    "UsageError",
    "load_model",
    "run_step",
]
