"""The coefficients of a linear model, per unit of the user's columns."""

from collections.abc import Iterator

import numpy as np

from engine.explanation.linear_form import extract_linear_form
from engine.preprocessing.feature_encoder import MAX_ONE_HOT_CATEGORIES, FeatureEncoder
from engine.problem.problem import Problem
from engine.schema.steps.explain import Coefficient
from engine.tables.array_types import Array
from engine.training.calibration import CalibratedClassifier
from engine.training.pipeline import FittedModel

_MAX_EXPONENT = 700  # The exponential of a larger number overflows.


def compute_coefficients(model: FittedModel, problem: Problem) -> tuple[list[Coefficient], str]:
    """Return the coefficients of `model`, which was fitted on the development rows of `problem`, and their meaning."""
    if (form := extract_linear_form(model)) is None:
        return [], ""
    weights, target = form.margin_model.coefficients, problem.target
    weights_by_class: dict[str | None, Array]
    if transform := model.target_transform:
        weights_by_class = {None: weights[0] * transform.scale}
        meaning = f"A coefficient is the change in predicted {target.name} per unit."
        if transform.log_shift is not None:
            quantity = (
                f"{target.name} + {target.format_value(transform.log_shift)}" if transform.log_shift else target.name
            )
            meaning = f"A coefficient is the change in log({quantity}) per unit; the multiplier is its exponential."
    else:
        weights_by_class, meaning = _contrast_classes(weights, model.estimator.classes_, problem)
    if isinstance(model.estimator, CalibratedClassifier):
        meaning += " These are before calibration."
    if model.encoder.text_encoders:
        meaning += " Text terms are not listed."
    coefficients = []
    for class_label, class_weights in weights_by_class.items():
        for term in _iter_terms(model.encoder, class_weights, problem):
            ratio = float(np.exp(term.coefficient)) if term.coefficient < _MAX_EXPONENT else None
            if not transform:
                coefficients.append(term.replace(odds_ratio=ratio, class_label=class_label))
            else:
                coefficients.append(term if transform.log_shift is None else term.replace(multiplier=ratio))
    return coefficients, meaning


def _contrast_classes(weights: Array, class_indices: Array, problem: Problem) -> tuple[dict[str | None, Array], str]:
    """Return the weights of each class's log-odds against the negative or most frequent class, and their meaning."""
    if len(weights) == 1:
        weights = np.vstack([np.zeros_like(weights), weights])
    weights_by_index = dict(zip(class_indices.tolist(), weights, strict=True))
    if problem.output_count == 2:
        positive_index = problem.positive_index
        meaning = f"An odds ratio multiplies the odds of {problem.format_class(positive_index)}, per unit."
        return {None: weights_by_index[positive_index] - weights_by_index[1 - positive_index]}, meaning
    reference_index = int(np.bincount(problem.y[problem.development_indices]).argmax())
    reference_weights = weights_by_index.pop(reference_index)
    meaning = f"An odds ratio multiplies P(class) / P({problem.format_class(reference_index)}), per unit."
    return {problem.classes[index]: row - reference_weights for index, row in weights_by_index.items()}, meaning


def _iter_terms(encoder: FeatureEncoder, weights: Array, problem: Problem) -> Iterator[Coefficient]:
    """Yield the term of each numeric feature, missing indicator and category, for the feature `weights`."""
    numeric_encoder, columns = encoder.numeric_encoder, problem.dataset.value.columns
    units = numeric_encoder.scale * (1 if numeric_encoder.units is None else numeric_encoder.units)
    for (name, component), weight, unit in zip(numeric_encoder.sources, weights, units, strict=False):
        if columns[name].column_type == "text":
            continue
        term = component
        if component == "value":
            term = "day" if columns[name].column_type == "date" else name
        yield Coefficient(name, term, float(weight / unit), std=float(unit) if np.isfinite(unit) else None)
    start = len(numeric_encoder.sources)
    indicator_weights: dict[str, float] = {}  # A date has an indicator for each of its fields.
    for source_index, weight in zip(numeric_encoder.indicator_indices, weights[start:], strict=False):
        name = numeric_encoder.sources[source_index][0]
        indicator_weights[name] = indicator_weights.get(name, 0) + float(weight)
    for name, weight in indicator_weights.items():
        yield Coefficient(name, "missing", weight, reference="the median")
    start += len(numeric_encoder.indicator_indices)
    for category_encoder in encoder.category_encoders:
        stop, categories = start + len(category_encoder.features), category_encoder.categories
        margins, start = category_encoder.lookup @ weights[start:stop], stop
        indices = columns[category_encoder.column].get_category_indices(categories, problem.development_indices)
        counts = np.bincount(indices[indices >= 0], minlength=len(categories))
        order = np.argsort(-counts, kind="stable")[:MAX_ONE_HOT_CATEGORIES]
        labels = ["missing" if category is None else category for category in categories]
        for index in np.sort(order[1:]):
            difference = float(margins[index] - margins[order[0]])
            yield Coefficient(category_encoder.column, labels[index], difference, reference=labels[order[0]])
