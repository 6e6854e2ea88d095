"""Splits a linear model into its margins and the function that turns margins into the response."""

from dataclasses import dataclass, replace

import numpy as np

from engine.array_models.estimators import ArrayRegressor, MarginClassifier
from engine.array_models.parametric import LinearModel
from engine.persistence.stored_forms import build_stored_form
from engine.training.calibration import CalibratedClassifier
from engine.training.pipeline import FittedModel


@dataclass(frozen=True)
class LinearForm:
    """`link.predict_encoded` maps the outputs of `margin_model` to the response, with any calibration or transform."""

    margin_model: LinearModel
    link: FittedModel


def extract_linear_form(model: FittedModel) -> LinearForm | None:
    """Return the linear form of the fitted or loaded `model`, or None if it is not a single linear model."""
    is_wrapped = isinstance(model.estimator, CalibratedClassifier) or model.target_transform is not None
    estimator = model.estimator.estimator if is_wrapped else model.estimator
    stored_form = build_stored_form(estimator) if hasattr(estimator, "coef_") else estimator
    if not isinstance(stored_form, MarginClassifier | ArrayRegressor) or not isinstance(stored_form.model, LinearModel):
        return None
    margin_count = len(stored_form.model.intercepts)
    identity = replace(stored_form, model=LinearModel(np.eye(margin_count), np.zeros(margin_count)))
    link_estimator = replace(model.estimator, estimator=identity) if is_wrapped else identity
    return LinearForm(stored_form.model, replace(model, estimator=link_estimator))
