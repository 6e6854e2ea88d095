"""Findings that report a model's errors as row counts and misclassification costs."""

from collections.abc import Iterator

import numpy as np

from engine.evaluation.predictions import Predictions
from engine.problem.problem import Problem
from engine.schema import formatting
from engine.schema.costs import MisclassificationCosts
from engine.schema.findings import Finding
from engine.tables.array_types import Array


def validate_costs(problem: Problem, costs: MisclassificationCosts) -> None:
    """Raise `UsageError` that names a customized cost if `problem` is a regression."""
    for name, default in MisclassificationCosts().to_dict().items():
        if problem.is_regression and costs.to_dict()[name] != default:
            raise problem.problem_type.make_option_error(name, problem.target.name)


def build_cost_findings(problem: Problem, predictions: Predictions, costs: MisclassificationCosts) -> Iterator[Finding]:
    """Yield the mean cost of `predictions` if `costs` are customized, and then their error counts."""
    if costs.has_custom_costs:
        yield _build_cost_finding(predictions, costs, problem.format_class(predictions.positive_index))
    yield Finding("in-rows", "info", _describe_error_counts(problem, predictions))


def compute_mean_cost(predictions: Predictions, costs: MisclassificationCosts, predicted_positive_mask: Array) -> float:
    """Return the mean misclassification cost per row if `predicted_positive_mask` is predicted positive."""
    actual_positive_mask = predictions.y == predictions.positive_index
    return float(
        np.mean(
            np.where(
                actual_positive_mask,
                costs.false_negative_cost * ~predicted_positive_mask,
                costs.false_positive_cost * predicted_positive_mask,
            )
        )
    )


def find_cheapest_constant(predictions: Predictions, costs: MisclassificationCosts) -> tuple[float, bool]:
    """Return the mean cost of the cheaper constant classifier, and whether it predicts the positive class."""
    return min(
        (compute_mean_cost(predictions, costs, np.full(len(predictions.y), is_positive)), is_positive)
        for is_positive in (True, False)
    )


def _build_cost_finding(predictions: Predictions, costs: MisclassificationCosts, positive_label: str) -> Finding:
    """Compare the model's mean cost with that of the cheaper constant classifier."""
    model_cost = compute_mean_cost(predictions, costs, predictions.y_pred == predictions.positive_index)
    baseline_cost, predicts_positive = find_cheapest_constant(predictions, costs)
    text = (
        f"Errors cost {formatting.format_number(model_cost)} per row, against "
        f"{formatting.format_number(baseline_cost)} for "
        f"{'always' if predicts_positive else 'never'} predicting {positive_label} "
        f"(false negative {costs.false_negative_cost:g}, false positive {costs.false_positive_cost:g})."
    )
    return Finding("cost", "info" if model_cost < baseline_cost else "warning", text)


def _describe_error_counts(problem: Problem, predictions: Predictions) -> str:
    confusion, positive_index = predictions.compute_confusion_matrix(), predictions.positive_index
    class_counts, correct_counts = confusion.sum(axis=1), confusion.diagonal()
    if len(class_counts) == 2:
        positive_count, negative_index = class_counts[positive_index], 1 - positive_index
        noun = "row" if positive_count == 1 else "rows"
        positive_rows = f"{positive_count:,} {problem.format_class_rows(positive_index, noun)}"
        false_positives = formatting.format_count(int(confusion[negative_index, positive_index]), "false positive")
        return (
            f"It detects {correct_counts[positive_index]:,} of {positive_rows}, "
            f"with {false_positives} among the other {class_counts[negative_index]:,}."
        )
    accuracy_text = formatting.format_percent(correct_counts.sum() / class_counts.sum())
    summary = f"It classifies {correct_counts.sum():,} of {class_counts.sum():,} rows correctly ({accuracy_text})"
    if zero_recall_labels := [
        problem.format_class(index) for index in np.flatnonzero((class_counts > 0) & (correct_counts == 0))
    ]:
        return f"{summary}, but misclassifies every row of {formatting.format_list(zero_recall_labels)}."
    worst_index = min(np.flatnonzero(class_counts), key=lambda index: correct_counts[index] / class_counts[index])
    if correct_counts[worst_index] < class_counts[worst_index]:
        summary += (
            f"; {problem.format_class(worst_index)} has the lowest recall, "
            f"{correct_counts[worst_index]:,} of {class_counts[worst_index]:,}"
        )
    return f"{summary}."
