"""The `metrics` step: all metrics beside the baseline's, with the confusion matrix or the sizes of the errors."""

from collections.abc import Iterator
from typing import Literal

import numpy as np

from engine.evaluation import scoring
from engine.evaluation.findings import compare_with_baseline, report_error_sizes, report_metric_fallback
from engine.evaluation.predictions import Predictions
from engine.evaluation.residual_bins import split_by_quantile, summarize_prediction_bins
from engine.problem.problem import Problem
from engine.schema import formatting
from engine.schema.findings import Finding
from engine.schema.metrics import ConfusionMatrix
from engine.schema.steps.metrics import ClassScores, ErrorQuantile, Params, Result
from engine.step_context import StepContext, StepOutput
from engine.tables.array_types import Array
from engine.tables.row_export import RowExport

_MAX_BALANCED_GAP = 0.1  # Between precision and recall.
_ERROR_QUANTILES = (0.5, 0.75, 0.9, 0.95, 0.99, 1.0)


def run_step(context: StepContext, params: Params) -> Iterator[StepOutput[Result]]:
    """Yield the metrics of the predictions, updated as folds complete."""
    problem = context.problem
    for predictions in context.iter_predictions():
        metrics = scoring.estimate_all_metrics(predictions)
        baseline = scoring.estimate_all_metrics(predictions.build_baseline())
        result = Result(metrics, baseline, scoring.get_undefined_reasons(predictions, metrics))
        if problem.is_regression:
            result = _add_error_sizes(predictions, result)
            findings = _report_regression(problem, predictions)
        else:
            result = _add_class_scores(problem, predictions, result)
            findings = _report_errors(problem, predictions, result)
        yield StepOutput(result, [compare_with_baseline(problem, predictions), *findings])


def select_rows(context: StepContext, params: Params, row_selector: list[int]) -> RowExport:
    """Return the rows of `row_selector`: [actual class index, predicted class index], or [prediction bin index]."""
    predictions, mask = context.get_predictions(), None
    if row_selector and predictions.is_regression:
        mask = split_by_quantile(predictions.y_pred)[row_selector[0]]
    elif row_selector:
        mask = (predictions.y == row_selector[0]) & (predictions.y_pred == row_selector[1])
    return predictions.to_rows(context.problem, mask)


def _add_error_sizes(predictions: Predictions, result: Result) -> Result:
    errors, baseline_errors = (
        np.quantile(item.row_errors, _ERROR_QUANTILES, method="averaged_inverted_cdf").tolist()
        for item in (predictions, predictions.build_baseline())
    )
    return result.replace(
        error_quantiles=list(map(ErrorQuantile, _ERROR_QUANTILES, errors, baseline_errors, strict=True)),
        prediction_bins=summarize_prediction_bins(predictions),
    )


def _report_regression(problem: Problem, predictions: Predictions) -> Iterator[Finding]:
    yield report_error_sizes(problem, predictions, "error-sizes")
    yield from report_metric_fallback(problem, scoring.get_usable_metric(predictions, problem.metric))


def _add_class_scores(problem: Problem, predictions: Predictions, result: Result) -> Result:
    counts = predictions.compute_confusion_matrix()
    support = counts.sum(axis=1)

    def compute_class_scores(label: str, weights: Array) -> ClassScores:
        precision, recall, f1 = (
            scoring.estimate_metric(predictions, metric, weights) for metric in ("precision", "recall", "f1")
        )
        return ClassScores(label, int(support[weights > 0].sum()), precision, recall, f1)

    class_scores = [
        compute_class_scores(label, class_weights)
        for label, class_weights in zip(problem.classes, np.eye(len(support)), strict=True)
    ]
    return result.replace(
        confusion=ConfusionMatrix(problem.classes, counts.tolist()),
        classes=class_scores,
        macro=compute_class_scores("macro", support > 0),
        weighted=compute_class_scores("weighted", support),
        favored_metric=_classify_error_balance(counts, problem.positive_index),
    )


def _classify_error_balance(counts: Array, positive_index: int) -> Literal["precision", "recall", "neither"]:
    """Return the higher of precision and recall, if they differ by over `_MAX_BALANCED_GAP` or by McNemar's test."""
    true_positives = counts[positive_index, positive_index]
    false_negatives, false_positives = (
        counts[positive_index].sum() - true_positives,
        counts[:, positive_index].sum() - true_positives,
    )
    precision, recall = (
        true_positives / max(true_positives + count, 1) for count in (false_positives, false_negatives)
    )
    is_significant = (false_negatives - false_positives) ** 2 > 3.84 * (false_negatives + false_positives)
    if not is_significant and abs(precision - recall) <= _MAX_BALANCED_GAP:
        return "neither"
    return "precision" if false_negatives > false_positives else "recall"


def _report_errors(problem: Problem, predictions: Predictions, result: Result) -> Iterator[Finding]:
    counts, label = predictions.compute_confusion_matrix(), problem.format_class(problem.positive_index)
    never_predicted = [
        formatting.format_class_label(scores.label, problem.target.name)
        for scores in result.classes
        if scores.precision is None and scores.support
    ]
    if never_predicted:
        yield Finding(
            "never-predicted",
            "warning",
            f"Never predicted: {formatting.format_list(never_predicted)}. The accuracy of "
            f"{formatting.format_percent(counts.trace() / counts.sum())} hides that; a lower threshold may help.",
        )
    if len(counts) > 2:
        np.fill_diagonal(counts, 0)
        actual, predicted = np.unravel_index(counts.argmax(), counts.shape)
        if counts.any():
            yield Finding(
                "commonest-confusion",
                "info",
                f"The most frequent error is {problem.format_class(actual)} predicted as "
                f"{problem.classes[predicted]}: {counts.max():,} of "
                f"{formatting.format_count(int(counts.sum()), 'error')}.",
            )
    elif not never_predicted:
        false_negatives, false_positives = (
            counts[problem.positive_index, 1 - problem.positive_index],
            counts[1 - problem.positive_index, problem.positive_index],
        )
        errors_text = (
            f"{formatting.format_count(int(false_negatives), 'false negative')} (actual {label}) and "
            f"{formatting.format_count(int(false_positives), 'false positive')}"
        )
        advice = {
            "precision": " For more recall, lower the threshold in the roc step.",
            "recall": " For more precision, raise the threshold in the roc step.",
        }
        balance_text = (
            "Its errors are balanced" if result.favored_metric == "neither" else f"It favors {result.favored_metric}"
        )
        has_scores = predictions.response_method != "label"
        text = f"{balance_text}: {errors_text}.{advice.get(result.favored_metric or '', '') if has_scores else ''}"
        yield Finding(f"leans-to-{result.favored_metric}", "info", text)
    if predictions.response_method != "probability":
        output_text = "only labels" if predictions.response_method == "label" else "scores but no probabilities"
        yield Finding("no-probabilities", "info", f"Some metrics are n/a because there are {output_text}.")
