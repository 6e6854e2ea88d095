"""Only an estimator's own failure is a usage error."""

from contextlib import suppress

import numpy as np
import pytest

from engine.models import registry
from engine.preprocessing import feature_encoder
from engine.schema.ensemble_methods import ENSEMBLE_METHODS
from engine.schema.exceptions import UsageError
from engine.schema.recipe import Recipe
from engine.training import calibration
from tests.support import tables
from tests.support.problems import load_problem, predict_holdout


@pytest.fixture
def problem(write_table):
    return load_problem(write_table(tables.make_mixed_table(200)))


def test_rejected_parameter_is_usage_error(problem):
    with pytest.raises(UsageError, match=r"logistic could not be fitted.*'C' parameter"):
        predict_holdout(problem, Recipe("logistic", {"C": -1}))


def test_engine_bug_during_fit_is_not_usage_error(problem, monkeypatch):
    monkeypatch.setattr(feature_encoder, "fit_normalization", lambda matrix: np.zeros((3, 99)))
    with pytest.raises(ValueError, match="broadcast"):
        predict_holdout(problem, Recipe("logistic"))


def test_engine_bug_inside_wrapper_estimator_is_not_usage_error(problem, monkeypatch):
    monkeypatch.setattr(calibration, "compute_raw_scores", lambda estimator, matrix: np.zeros((5, 5)))
    with pytest.raises(ValueError, match="zip"):
        predict_holdout(problem, Recipe("logistic", calibration="sigmoid"))


@pytest.mark.parametrize("model", [*registry.FAMILIES, *ENSEMBLE_METHODS])
def test_invalid_value_of_any_parameter_is_not_internal_error(problem, write_table, model):
    if not (method := ENSEMBLE_METHODS.get(model)) and "classification" not in registry.FAMILIES[model].estimators:
        problem = load_problem(write_table(tables.make_regression_table(200), "regression.csv"))
    names = method.default_params if method else registry.resolve_params(Recipe(model), problem.stats)
    fixed_params = {name: value for name, value in (("early_stopping", True), ("n_estimators", 2)) if name in names}
    for name in names:
        with suppress(UsageError):  # A few parameters accept any string.
            assert np.isfinite(predict_holdout(problem, Recipe(model, fixed_params | {name: "invalid"}))).all()
