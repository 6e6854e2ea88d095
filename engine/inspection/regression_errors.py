"""Describes the errors of a regression: its largest residuals, and slices where residuals are large or biased."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np

from engine.evaluation import scoring
from engine.evaluation.confidence_intervals import estimate_fraction
from engine.evaluation.predictions import Predictions
from engine.inspection import slice_conditions
from engine.inspection.error_examples import select_examples
from engine.inspection.slice_finder import DetectedSlice
from engine.problem.problem import Problem
from engine.schema import formatting
from engine.schema.findings import Finding
from engine.schema.metrics import Estimate
from engine.schema.steps.errors import ErrorExample, ErrorType, ErrorTypeName, ResidualStats, Result, Slice
from engine.tables.array_types import Array

_LARGE_ERROR_QUANTILE = 0.8
_RELATIVE_TOLERANCE = 1e-9  # Smaller residuals, relative to the target's standard deviation, are rounding errors.
_MIN_BIAS_RATIO = 0.2  # A smaller mean residual, relative to the slice's MAE, is not reported as bias.
_MIN_OVERLAP = 0.6  # The Jaccard index from which two slices are the same.
_MAX_PROPORTIONAL_ERROR_RATIO = 1.25


class RegressionErrorAnalysis:
    """Groups the residuals of `predictions`. A row counts as an error if its residual is in the largest fifth."""

    def __init__(self, problem: Problem, predictions: Predictions) -> None:
        self.problem, self.predictions = problem, predictions
        self.residuals: Array = predictions.y - predictions.y_pred
        self.absolute_errors = predictions.row_errors
        self._tolerance = _RELATIVE_TOLERANCE * float(predictions.y.std())
        self.error_threshold = self._compute_error_threshold(self.residuals)
        self.error_mask: Array = self.absolute_errors > self.error_threshold

    def sort_by_severity(self, mask: Array) -> Array:
        """Return the indices in `mask` by decreasing absolute residual."""
        indices = np.flatnonzero(mask)
        return np.asarray(indices[np.argsort(-self.absolute_errors[indices], kind="stable")])

    @cached_property
    def error_type_masks(self) -> dict[ErrorTypeName, Array]:
        """The row masks of the large errors in each direction, and in both."""
        return {
            "under-predicted": self.error_mask & (self.residuals > 0),
            "over-predicted": self.error_mask & (self.residuals < 0),
            "large error": self.error_mask,
        }

    def summarize(self) -> Result:
        """Return the result without slices and contrasts."""
        row_count, threshold = len(self.residuals), formatting.format_quantity(self.error_threshold)
        advice_by_type: dict[ErrorTypeName, str] = {
            "under-predicted": f"The prediction is too low by more than {threshold}.",
            "over-predicted": f"The prediction is too high by more than {threshold}.",
            "large error": f"These are off by more than {threshold}. Check the first ones for entry errors.",
        }
        error_types = [
            ErrorType(
                name,
                int(mask.sum()),
                row_count,
                advice_by_type[name],
                self._select_examples(mask),
                self._compute_stats(mask) if mask.any() else None,
            )
            for name, mask in self.error_type_masks.items()
        ]
        all_mask = np.ones(row_count, bool)
        return Result(
            row_count,
            int(self.error_mask.sum()),
            self._estimate_error_rate(all_mask),
            error_types,
            error_threshold=self.error_threshold,
            residuals=self._compute_stats(all_mask),
        )

    def build_search_masks(self, beats_baseline: bool) -> dict[ErrorTypeName, Array]:
        """Return the masks whose rate the slice finder maximizes, by the type of error that a slice would show.

        A model that does not beat the baseline has fitted noise, and its residuals mirror its predictions. The
        residuals of the baseline are then searched, so that only structure in the target counts.
        """
        y = self.predictions.y
        residuals = self.residuals if beats_baseline else y - y.mean()
        median = np.median(residuals)
        return {
            "under-predicted": residuals > median + self._tolerance,
            "over-predicted": residuals < median - self._tolerance,
            "large error": np.abs(residuals) > self._compute_error_threshold(residuals),
        }

    def describe_slices(self, slices_by_type: Mapping[ErrorTypeName, list[DetectedSlice]]) -> list[tuple[Slice, Array]]:
        """Return the distinct slices that the sizes of the residuals support, each with its row mask.

        The types alternate, each in order of significance, so that a prefix of the list has the best of each.
        """
        candidates: list[tuple[int, ErrorTypeName, DetectedSlice]] = []
        for error_type, detected_slices in slices_by_type.items():
            supported = (detected for detected in detected_slices if self._is_supported(detected, error_type))
            candidates += [(rank, error_type, detected) for rank, detected in enumerate(supported)]
        slices: list[tuple[Slice, Array]] = []
        for _, error_type, detected in sorted(candidates, key=lambda item: (not item[2].is_confirmed, item[0])):
            if all((detected.mask & mask).sum() < _MIN_OVERLAP * (detected.mask | mask).sum() for _, mask in slices):
                slices.append((self._describe_slice(detected, error_type), detected.mask))
        return slices

    def iter_findings(self, result: Result) -> Iterator[Finding]:
        """Yield findings on the worst slice, the most biased slice and the largest errors of `result`."""
        slices = [(entry, entry.residuals) for entry in result.slices if entry.residuals]
        if large_slices := [pair for pair in slices if pair[0].error_type == "large error"]:
            entry, stats = large_slices[0]
            mae_text = formatting.format_score_with_interval(stats.mae, "mae")
            text = (
                f"Where {entry.rule}, MAE is {mae_text} on {entry.row_count:,} rows, against "
                f"{formatting.format_quantity(stats.complement_mae or 0)} elsewhere."
            )
            yield Finding("bad-slice", "warning", text, entry.columns)
        if biased_slices := [pair for pair in slices if pair[0].error_type != "large error"]:
            entry, stats = max(biased_slices, key=lambda pair: pair[1].mean_residual.value ** 2 * pair[0].row_count)
            bias = stats.mean_residual
            size = Estimate(abs(bias.value), *sorted((abs(bias.low), abs(bias.high))))
            text = (
                f"Where {entry.rule}, {self.problem.target.name} is {entry.error_type} by "
                f"{formatting.format_score_with_interval(size, 'mae')} on average, over {entry.row_count:,} rows."
            )
            yield Finding("biased-slice", "warning", text, entry.columns)
        worst_errors = np.sort(self.absolute_errors)[-max(1, len(self.residuals) // 100) :]
        fraction = float(worst_errors @ worst_errors / (self.absolute_errors @ self.absolute_errors))
        worst = result.error_types[-1].examples[0]
        text = (
            f"The {formatting.format_count(len(worst_errors), 'largest residual makes', 'largest residuals make')} up "
            f"{formatting.format_percent(fraction)} of the squared error. The worst is on {worst.row}: "
            f"actual {worst.actual}, predicted {worst.predicted}."
        )
        yield Finding("largest-errors", "info", text)

    def _compute_error_threshold(self, residuals: Array) -> float:
        """Return the size above which one of `residuals` is large. If the largest are all equal, they are above it."""
        sizes = np.abs(residuals)
        threshold = np.quantile(sizes, _LARGE_ERROR_QUANTILE, method="lower")
        return max(
            float(sizes[sizes < sizes.max()].max(initial=0) if threshold == sizes.max() else threshold), self._tolerance
        )

    def _estimate_error_rate(self, mask: Array) -> Estimate:
        predictions = self.predictions.select_rows(mask)
        return estimate_fraction(self.error_mask[mask], predictions.groups, predictions.fold_indices)

    def _estimate_mean_residual(self, mask: Array) -> Estimate:
        return self.predictions.select_rows(mask).estimate_mean(self.residuals[mask])

    def _compute_stats(self, mask: Array) -> ResidualStats:
        mae = scoring.estimate_metric(self.predictions.select_rows(mask), "mae")
        assert mae is not None
        complement_mae = None if mask.all() else float(self.absolute_errors[~mask].mean())
        return ResidualStats(mae, self._estimate_mean_residual(mask), complement_mae)

    def _is_supported(self, detected: DetectedSlice, error_type: ErrorTypeName) -> bool:
        """Return whether the mean residual or the MAE agrees with the slice finder, which only counts rows."""
        if detected.mask.all() or not detected.validation_mask.any():
            return False
        mae = self.absolute_errors[detected.mask].mean()
        if error_type == "large error":
            return bool(mae > self.absolute_errors[~detected.mask].mean())
        # Skewed residuals can be mostly of one sign and still have a mean of 0.
        biases = [self._estimate_mean_residual(mask) for mask in (detected.mask, detected.validation_mask)]
        has_direction = all(bias.low > 0 if error_type == "under-predicted" else bias.high < 0 for bias in biases)
        return detected.is_confirmed and has_direction and bool(abs(biases[0].value) >= _MIN_BIAS_RATIO * mae)

    def _describe_slice(self, detected: DetectedSlice, error_type: ErrorTypeName) -> Slice:
        mask, validation_mask = detected.mask, detected.validation_mask
        column_names = list(dict.fromkeys(condition.column for condition in detected.conditions))
        direction_mask = {"under-predicted": self.residuals > 0, "over-predicted": self.residuals < 0}.get(error_type)
        return Slice(
            rule=slice_conditions.format_conjunction(detected.conditions, self.problem.table.columns),
            columns=column_names,
            row_count=int(mask.sum()),
            error_count=int(self.error_mask[mask].sum()),
            error_rate=self._estimate_error_rate(mask),
            complement_error_rate=float(self.error_mask[~mask].mean()),
            validation_count=int(validation_mask.sum()),
            validation_error_rate=float(self.error_mask[validation_mask].mean()),
            is_confirmed=detected.is_confirmed,
            actual=None,
            advice=self._format_advice(detected, error_type),
            examples=self._select_examples(mask if direction_mask is None else mask & direction_mask, column_names),
            error_type=error_type,
            residuals=self._compute_stats(mask),
            validation_residuals=self._compute_stats(validation_mask),
        )

    def _format_advice(self, detected: DetectedSlice, error_type: ErrorTypeName) -> str:
        if not detected.is_confirmed:
            return "Its errors are large on one half of the rows but not significantly on the other. It may be chance."
        if error_type != "large error":
            return (
                f"Predictions here are too {'low' if error_type == 'under-predicted' else 'high'} on average. "
                "Try a more flexible model, or add a feature that describes these rows."
            )
        for condition in detected.conditions:
            if condition.relation == "is missing":
                return f"Find out why {condition.column} is missing, and fill it if you can."
        y = self.predictions.y
        if y.min() > 0:
            inside, outside = (
                self.absolute_errors[mask].sum() / y[mask].sum() for mask in (detected.mask, ~detected.mask)
            )
            if inside <= _MAX_PROPORTIONAL_ERROR_RATIO * outside:
                inside_text, outside_text = map(formatting.format_percent, (inside, outside))
                return (
                    f"{self.problem.target.name} is larger here, and so are the errors: they are "
                    f"{inside_text} of it, against {outside_text} elsewhere."
                )
        return "These rows are harder to predict. Check their values, or add a feature that explains them."

    def _select_examples(self, mask: Array, leading_columns: Sequence[str] = ()) -> list[ErrorExample]:
        predictions, format_value = self.predictions, self.problem.target.format_value

        def describe_prediction(index: int) -> tuple[str, str, None]:
            return format_value(predictions.y[index]), format_value(predictions.y_pred[index]), None

        ranked_indices = self.sort_by_severity(mask)
        return select_examples(
            self.problem, predictions.row_indices, ranked_indices, describe_prediction, leading_columns
        )
