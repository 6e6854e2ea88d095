"""Scores a saved classifier or regressor on input rows that include the target column."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from engine.evaluation import interval_coverage, scoring
from engine.evaluation.predictions import Predictions
from engine.persistence.input_schema import match_class_labels
from engine.persistence.model_file import SavedModel
from engine.persistence.predictors import ClassifierPredictor, PredictorOutput, RegressorPredictor
from engine.problem.classification import CLASSIFICATION
from engine.problem.regression import REGRESSION
from engine.problem.target import MAX_TARGET_MAGNITUDE
from engine.schema import formatting
from engine.schema.exceptions import UsageError
from engine.schema.findings import Finding
from engine.schema.metrics import METRICS, ConfusionMatrix, MetricName
from engine.schema.steps.predict import Result
from engine.tables.array_types import Array
from engine.tables.column import ColumnFormat
from engine.tables.parsing.locale_inference import LocaleHints
from engine.tables.parsing.type_inference import parse_column
from engine.tables.readers.sheet import RawTable

_MAX_STORED_SCORES = 2_000_000  # Ranking metrics need all rows at once, and memory has to stay bounded.


class LabeledRowScorer:
    """Accumulates labels and predictions batch by batch, and compares their score with the saved one."""

    def __init__(self, model: SavedModel) -> None:
        self._model = model
        self._labels: list[pa.Array] = []
        self._locale_hints = LocaleHints()
        self._outputs: list[PredictorOutput] = []

    def add_batch(self, batch: RawTable, output: PredictorOutput, excluded_mask: Array) -> None:
        """Store the labels of `batch` and `output`, unless it has no target column or the size limit is reached.

        The rows in `excluded_mask` count as unlabeled.
        """
        target = self._model.metadata.input_schema.target
        has_capacity = sum(stored.scores.size for stored in self._outputs) < _MAX_STORED_SCORES
        if self._model.metadata.scores and target in batch.cells and has_capacity:
            # This is a copy, so that the batch can be freed.
            self._labels.append(pc.if_else(pa.array(excluded_mask), "", batch.cells[target]))
            self._locale_hints = batch.get_column_hints(target)
            self._outputs.append(output)

    def compute_scores(self, result: Result, is_training_file: bool) -> tuple[Result, list[Finding]]:
        """Return `result` with the metrics of the stored rows, and findings about them."""
        saved_scores, predictor = self._model.metadata.scores, self._model.predictor
        if not (saved_scores and isinstance(predictor, ClassifierPredictor | RegressorPredictor)):
            return result, []
        metric = saved_scores.metric
        result = result.replace(metric=metric, saved_score=saved_scores.metrics[metric])
        if not self._labels:
            return result, []
        try:
            y, findings = self._parse_labels(result.file or "")
        except UsageError as error:
            return result, [Finding("labels-unmatched", "warning", f"Predicted but not scored. {error}")]
        predictions = self._build_predictions(predictor, y)
        if not len(predictions.y):
            return result, findings
        if predictions.is_regression and len(predictions.y) == 1:  # One error has no variance, and so no interval.
            return result, [*findings, Finding("self-score", "info", "One labelled row is too few to score.")]
        result = result.replace(metrics=scoring.estimate_all_metrics(predictions))
        if isinstance(predictor, RegressorPredictor):
            predictions = replace(predictions, intervals=predictor.intervals)
            result = result.replace(intervals=interval_coverage.measure_coverage(predictions, predictor.coverage))
        else:
            confusion = ConfusionMatrix(result.outcomes, predictions.compute_confusion_matrix().tolist())
            result = result.replace(confusion=confusion)
        rows_text = formatting.format_count(len(predictions.y), "labelled row")
        if len(y) < result.row_count:
            rows_text = f"the first {rows_text}"
        findings += _build_score_findings(result, metric, rows_text, is_training_file)
        if result.intervals:
            findings.append(interval_coverage.report_coverage(result.intervals, "the labelled rows"))
        return result, findings

    def _parse_labels(self, file_name: str) -> tuple[Array, list[Finding]]:
        """Return the stored labels as class indices or numbers. Raise `UsageError` if they cannot be scored."""
        metadata, cells = self._model.metadata, pa.concat_arrays(self._labels)
        target = metadata.input_schema.target or ""
        if metadata.target_format is None:
            return match_class_labels(
                parse_column(target, cells, ColumnFormat("category")), metadata.classes, file_name
            )
        column = parse_column(target, cells, metadata.target_format, self._locale_hints)
        if (np.abs(column.values) > MAX_TARGET_MAGNITUDE).any():
            raise UsageError(f"In {file_name}, {target!r} has a value beyond ±{MAX_TARGET_MAGNITUDE:g}.")
        if unparsable_count := column.unparsable_count:
            text = f"Not scored: {formatting.format_count(unparsable_count, 'row')} whose {target} is not a number."
            return column.values, [Finding("labels-unmatched", "warning", text, [target])]
        return column.values, []

    def _build_predictions(self, predictor: ClassifierPredictor | RegressorPredictor, y: Array) -> Predictions:
        """Return the stored predictions of the rows that `y` labels."""
        response = np.concatenate([output.scores for output in self._outputs])
        if isinstance(predictor, RegressorPredictor):
            labeled_mask, y_pred, positive_index = REGRESSION.get_labeled_mask(y), response[:, 0], 0
        else:
            labeled_mask, positive_index = CLASSIFICATION.get_labeled_mask(y), predictor.positive_index
            y_pred = np.concatenate([output.outcome_indices for output in self._outputs])
        row_indices = np.arange(len(y))
        return Predictions(
            row_indices, y, row_indices, response, y_pred, positive_index, predictor.model.response_method
        ).select_rows(labeled_mask)


def _build_score_findings(
    result: Result, metric: MetricName, rows_text: str, is_training_file: bool
) -> Iterator[Finding]:
    """Yield the scores of `result`, and a warning if they are biased or differ from the saved score."""
    estimates = result.metrics or {}
    reported_metrics: tuple[MetricName, ...] = (metric, "accuracy" if result.confusion else "r2")
    scores_text = formatting.format_list(
        [
            f"{METRICS[name].title} {formatting.format_score_with_interval(estimates[name], name)}"
            for name in dict.fromkeys(reported_metrics)
            if estimates[name]
        ]
    )
    yield Finding("self-score", "info", f"On {rows_text}: {scores_text or 'no score is defined'}.")
    saved_score_text = f"{METRICS[metric].title} {formatting.format_score(result.saved_score, metric)}"
    verdict = scoring.compare_independent_scores(estimates[metric], result.saved_score, metric)
    if is_training_file:
        text = (
            f"The model was trained on this file, so these scores have optimistic bias. "
            f"Its test score was {saved_score_text}."
        )
        yield Finding("scored-on-training-rows", "warning", text)
    elif verdict == "better":
        text = (
            f"That is significantly better than the model's test score ({saved_score_text}). "
            "If the model was trained on some of these rows, these scores have optimistic bias."
        )
        yield Finding("better-than-tested", "warning", text)
    elif verdict == "worse":
        text = f"That is significantly worse than the model's test score ({saved_score_text}). Retrain on newer rows."
        yield Finding("worse-than-tested", "warning", text)
