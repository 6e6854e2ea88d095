"""Groups prediction errors by type, confusion pair and slice, with example rows and advice for each."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from engine.evaluation import scoring
from engine.evaluation.predictions import Predictions
from engine.inspection import slice_conditions
from engine.inspection.error_examples import select_examples
from engine.inspection.slice_finder import DetectedSlice
from engine.problem.problem import Problem
from engine.problem.response import DEFAULT_THRESHOLD
from engine.schema import formatting
from engine.schema.metrics import Estimate
from engine.schema.steps.errors import ConfusionPair, ErrorExample, ErrorType, ErrorTypeName, Result, Slice
from engine.tables.array_types import Array

HIGH_CONFIDENCE = 0.9
_BORDERLINE_ODDS_RATIO = 1.5  # Probabilities from 0.4 to 0.6 at a threshold of 0.5.
_MAX_CONFUSION_PAIRS = 3


class ErrorAnalysis:
    """Groups and describes the errors in `predictions`, which were made at decision threshold `threshold`."""

    def __init__(self, problem: Problem, predictions: Predictions, threshold: float | None) -> None:
        self.problem, self.predictions, self.threshold = problem, predictions, threshold
        self.error_mask: Array = predictions.row_errors
        self.has_probabilities = predictions.response_method == "probability"
        indices = np.arange(len(self.error_mask))
        self.confidence: Array = predictions.response[indices, predictions.y_pred]
        self._margin = self.confidence - predictions.response[indices, predictions.y]

    def estimate_error_rate(self, mask: Array | None = None) -> Estimate:
        """Return the error rate of the rows in `mask` (default: all rows), with its confidence interval."""
        rate = scoring.estimate_metric(
            self.predictions if mask is None else self.predictions.select_rows(mask), "error_rate"
        )
        assert rate is not None
        return rate

    def sort_by_severity(self, mask: Array) -> Array:
        """Return the indices in `mask`: errors first, by decreasing margin, then the correct predictions."""
        indices = np.flatnonzero(mask)
        sort_keys = (-self._margin[indices], ~self.error_mask[indices])
        order = np.lexsort(sort_keys)
        return np.asarray(indices[order])

    @cached_property
    def error_type_masks(self) -> dict[ErrorTypeName, Array]:
        """The row mask of each error type. The types overlap, and "borderline" includes correct predictions."""
        predictions, error_mask = self.predictions, self.error_mask
        is_positive = predictions.y == predictions.positive_index
        is_predicted_positive = predictions.y_pred == predictions.positive_index
        masks: dict[ErrorTypeName, Array] = {
            "false negative": error_mask & is_positive,
            "false positive": error_mask & is_predicted_positive,
        }
        if predictions.output_count > 2:
            masks["other mistake"] = error_mask & ~is_positive & ~is_predicted_positive
        if self.has_probabilities:
            masks |= {
                "confident mistake": error_mask & (self.confidence >= HIGH_CONFIDENCE),
                "borderline": self._compute_borderline_mask(),
            }
        return masks

    @cached_property
    def confusion_pair_masks(self) -> dict[tuple[int, int], Array]:
        """Masks of the most frequent (actual, predicted) errors. Empty for two classes, where the types cover them."""
        predictions = self.predictions
        counts = predictions.compute_confusion_matrix() * (1 - np.eye(predictions.output_count, dtype=int))
        max_pairs = _MAX_CONFUSION_PAIRS if predictions.output_count > 2 else 0
        top_cells = np.argsort(-counts, axis=None, kind="stable")[:max_pairs]
        pairs = [divmod(cell, predictions.output_count) for cell in top_cells.tolist()]
        return {pair: (predictions.y == pair[0]) & (predictions.y_pred == pair[1]) for pair in pairs if counts[pair]}

    def summarize(self) -> Result:
        """Return the result without slices and contrasts."""
        return Result(
            len(self.error_mask),
            int(self.error_mask.sum()),
            self.estimate_error_rate(),
            list(self.iter_error_types()),
            list(self.iter_confusion_pairs()),
        )

    def iter_confusion_pairs(self) -> Iterator[ConfusionPair]:
        """Yield the most frequent (actual, predicted) class pairs, with advice and examples."""
        counts, classes = self.predictions.compute_confusion_matrix(), self.problem.classes
        for (actual, predicted), mask in self.confusion_pair_masks.items():
            row_count, reverse_count = int(counts[actual, predicted]), int(counts[predicted, actual])
            reverse_text = f"Only {reverse_count:,}" if reverse_count else "None"
            if 2 * reverse_count >= row_count:
                advice = (
                    f"The classes overlap: {reverse_count:,} go the other way. Add a feature that separates them, "
                    "or merge them."
                )
            else:
                label = self.problem.format_class(actual)
                advice = f"{reverse_text} go the other way. Add rows of {label}, or use class weights."
            yield ConfusionPair(
                classes[actual],
                classes[predicted],
                row_count,
                int(counts[actual].sum()),
                advice,
                self._select_examples(mask),
            )

    def iter_error_types(self) -> Iterator[ErrorType]:
        """Yield each error type, with its row count, advice and examples."""
        label, row_count = self.problem.format_class(self.predictions.positive_index), len(self.error_mask)
        positive_count = int(np.count_nonzero(self.predictions.y == self.predictions.positive_index))
        threshold_hint = " A {} threshold trades them for {}." if self.predictions.response_method != "label" else ""
        for name, mask in self.error_type_masks.items():
            total_count, advice = {
                "false negative": (
                    positive_count,
                    f"These are {label}, and were missed.{threshold_hint.format('lower', 'false positives')}",
                ),
                "false positive": (
                    row_count - positive_count,
                    f"These were wrongly predicted as {label}.{threshold_hint.format('higher', 'false negatives')}",
                ),
                "other mistake": (
                    row_count - positive_count,
                    f"Neither the actual nor the predicted class is {label}.",
                ),
                "confident mistake": (
                    int(self.error_mask.sum()),
                    f"These are wrong at {HIGH_CONFIDENCE:.0%} confidence or more. Check them first for label errors.",
                ),
                "borderline": (
                    row_count,
                    f"These lie close to the threshold, and {int(self.error_mask[mask].sum()):,} of them are wrong. "
                    "If some rows can be reviewed, start with these.",
                ),
            }[name]
            yield ErrorType(name, int(mask.sum()), total_count, advice, self._select_examples(mask))

    def describe_slice(self, detected_slice: DetectedSlice, actual_class: int | None) -> Slice:
        """Return the statistics of `detected_slice`. `actual_class` is the class it was searched within, if any."""
        slice_mask, error_mask = detected_slice.mask, self.error_mask
        complement_mask = ~slice_mask if actual_class is None else ~slice_mask & (self.predictions.y == actual_class)
        column_names = list(dict.fromkeys(condition.column for condition in detected_slice.conditions))
        return Slice(
            rule=slice_conditions.format_conjunction(detected_slice.conditions, self.problem.table.columns),
            columns=column_names,
            row_count=int(slice_mask.sum()),
            error_count=int(error_mask[slice_mask].sum()),
            error_rate=self.estimate_error_rate(slice_mask),
            complement_error_rate=float(error_mask[complement_mask].mean()),
            validation_count=int(detected_slice.validation_mask.sum()),
            validation_error_rate=float(error_mask[detected_slice.validation_mask].mean())
            if detected_slice.validation_mask.any()
            else None,
            is_confirmed=detected_slice.is_confirmed,
            actual=None if actual_class is None else self.problem.classes[actual_class],
            advice=self._format_advice(detected_slice, actual_class),
            examples=self._select_examples(slice_mask & error_mask, column_names),
        )

    def _compute_borderline_mask(self) -> Array:
        probabilities = self.predictions.response
        if self.threshold is None and self.predictions.output_count > 2:
            second, first = np.sort(probabilities, axis=1)[:, -2:].T
            return np.asarray(first <= _BORDERLINE_ODDS_RATIO * second)
        threshold = DEFAULT_THRESHOLD if self.threshold is None else self.threshold
        score = probabilities[:, self.predictions.positive_index]
        above, below = score * (1 - threshold), (1 - score) * threshold
        return np.asarray(np.maximum(above, below) <= _BORDERLINE_ODDS_RATIO * np.minimum(above, below) + 1e-12)

    def _format_advice(self, detected_slice: DetectedSlice, actual_class: int | None) -> str:
        if not detected_slice.is_confirmed:
            return "Its error rate is high on one half of the rows but not significant on the other. It may be chance."
        counts = self.predictions.select_rows(detected_slice.mask & self.error_mask).compute_confusion_matrix()
        actual, predicted = divmod(int(counts.argmax()), len(counts))
        actual_label, predicted_label = self.problem.format_class(actual), self.problem.classes[predicted]
        if actual_class is not None:
            return (
                f"Such {self.problem.format_class_rows(actual)} are predicted as {predicted_label}. "
                "Add more like them, or a feature that separates the two."
            )
        if counts.max() >= 0.7 * counts.sum():
            summary = f"Mostly {actual_label} predicted as {predicted_label}."
        elif len(counts) == 2:
            summary = "Errors go both ways."
        else:
            summary = f"Most often {actual_label} predicted as {predicted_label}."
        if missing_columns := [
            condition.column for condition in detected_slice.conditions if condition.relation == "is missing"
        ]:
            return f"{summary} Find out why {missing_columns[0]} is missing, and fill it if you can."
        if not self.has_probabilities:
            return f"{summary} Check the labels here, or add examples like these."
        expected_error_rate = 1 - float(self.confidence[detected_slice.mask].mean())
        if expected_error_rate < 0.6 * self.error_mask[detected_slice.mask].mean():
            expected_text = formatting.format_percent(expected_error_rate)
            return f"{summary} The model expects {expected_text} wrong: check these labels, or try another model."
        return f"{summary} The model's confidence is low here: add a predictive feature, or review these."

    def _select_examples(self, mask: Array, leading_columns: Sequence[str] = ()) -> list[ErrorExample]:
        predictions, classes = self.predictions, self.problem.classes

        def describe_prediction(index: int) -> tuple[str, str, float | None]:
            confidence = float(self.confidence[index]) if self.has_probabilities else None
            return classes[predictions.y[index]], classes[predictions.y_pred[index]], confidence

        ranked_indices = self.sort_by_severity(mask)
        return select_examples(
            self.problem, predictions.row_indices, ranked_indices, describe_prediction, leading_columns
        )
