"""SHAP values of a saved model's predictions, and the reasons that list the largest."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from engine.explanation import explainers
from engine.explanation.shapley import count_evaluations
from engine.explanation.synthetic_background import build_synthetic_background
from engine.persistence.drift import ColumnProfile
from engine.persistence.model_file import SavedModel
from engine.persistence.predictors import ClassifierPredictor, Predictor, PredictorOutput, RegressorPredictor
from engine.preprocessing.feature_encoder import Columns
from engine.schema.steps.predict import FeatureContribution
from engine.tables.array_types import Array
from engine.tables.column import Column

_MAX_REASONS = 8
_MAX_EXPORTED_REASONS = 3
_MIN_EFFECT_RATIO = 0.005  # Of the largest effect in the row.
_MAX_RELATIVE_ROUNDING_ERROR = 1e-13
_MAX_CHUNK_EVALUATIONS = 400_000
_MAX_CHUNK_ROWS = 500
_MAX_ABLATED_WORDS = 60
_MAX_REPORTED_WORDS = 5
_MAX_SEARCHED_CHARACTERS = 2000


@dataclass(frozen=True)
class ExplainedChunk:
    """Rows with the `output` of `model` and their SHAP `values`, rows × columns.

    With `base`, a row's values sum to the score of the positive class of two, or else of the predicted outcome.
    """

    model: SavedModel
    columns: Columns
    output: PredictorOutput
    output_indices: Array
    values: Array
    base: Array

    def build_shap_columns(self, prefix: str) -> dict[str, Array]:
        """Return the base value and each column's SHAP values, under names that start with `prefix`."""
        return explainers.build_shap_columns(list(self.columns), self.values, self.base, prefix)

    def iter_reasons(self) -> Iterator[list[FeatureContribution]]:
        """Yield the largest SHAP values of each row, in descending order of magnitude."""
        names, profiles = list(self.columns), self.model.metadata.profiles
        typical_values = [_format_typical_value(column, profiles[name]) for name, column in self.columns.items()]
        words_by_column = {
            name: _find_influential_words(self.model.predictor, self.columns, name, self.output)
            for name, column in self.columns.items()
            if column.column_type == "text"
        }
        for row_index, (effects, base) in enumerate(zip(self.values, self.base, strict=True)):
            words = {name: words_by_row[row_index] for name, words_by_row in words_by_column.items()}
            min_effect = max(_MIN_EFFECT_RATIO * np.abs(effects).max(), _MAX_RELATIVE_ROUNDING_ERROR * abs(base))
            yield [
                FeatureContribution(
                    names[index], typical_values[index], float(f"{effects[index]:.4g}"), words.get(names[index], [])
                )
                for index in np.argsort(-np.abs(effects), kind="stable")[:_MAX_REASONS]
                if abs(effects[index]) > min_effect
            ]

    def build_reasons_column(self) -> Array:
        """Return, as text, each row's strongest reasons in favor of its predicted outcome, or else those against it.

        A regressor's are the strongest in either direction.
        """
        score_type = self.model.predictor.score_type

        def format_reason(reason: FeatureContribution, row_index: int) -> str:
            column = self.columns[reason.column]
            is_text = column.column_type == "text"
            value = " ".join(reason.words) if is_text else column.format_value(column.values[row_index])
            label = f"{reason.column}: {value}" if value else reason.column
            return f"{label} ({reason.format_effect(score_type)})"

        signs, cells = np.where(self.output.outcome_indices == self.output_indices, 1, -1), []
        for row_index, reasons in enumerate(self.iter_reasons()):
            supporting_reasons = [reason for reason in reasons if reason.effect * signs[row_index] > 0]
            exported_reasons = supporting_reasons if supporting_reasons and score_type != "value" else reasons
            texts = [format_reason(reason, row_index) for reason in exported_reasons[:_MAX_EXPORTED_REASONS]]
            cells.append(" · ".join(texts) or "no single value has an effect")
        return np.array(cells, object)


def iter_explained_chunks(
    model: SavedModel, columns: Columns, output: PredictorOutput, row_indices: Array | None = None
) -> Iterator[ExplainedChunk]:
    """Explain `row_indices`, or all rows, in chunks of bounded cost."""
    metadata, predictor = model.metadata, model.predictor
    background = build_synthetic_background(metadata.profiles, metadata.input_schema.column_formats, metadata.seed)
    row_indices = np.arange(len(output.scores)) if row_indices is None else row_indices
    chunk_size = max(1, min(_MAX_CHUNK_ROWS, _MAX_CHUNK_EVALUATIONS // count_evaluations(len(columns))))
    for start in range(0, len(row_indices), chunk_size):
        indices = row_indices[start : start + chunk_size]
        chunk_columns, output_indices = explainers.select_column_rows(columns, indices), output.outcome_indices[indices]
        if isinstance(predictor, ClassifierPredictor):
            output_indices = explainers.select_explained_outputs(
                output_indices, len(predictor.outcomes), predictor.positive_index
            )
        arguments = (chunk_columns, background, output_indices[:, None], metadata.seed)
        if isinstance(predictor, ClassifierPredictor | RegressorPredictor):
            explanation = explainers.explain_model(predictor.model, *arguments)
        else:
            explanation = explainers.explain_function(lambda rows: predictor.predict(rows).scores, *arguments)
        chunk_output = PredictorOutput(output.outcome_indices[indices], output.scores[indices])
        yield ExplainedChunk(
            model, chunk_columns, chunk_output, output_indices, explanation.values[:, :, 0], explanation.base[:, 0]
        )


def _find_influential_words(
    predictor: Predictor, columns: Columns, name: str, output: PredictorOutput
) -> list[list[str]]:
    """Return, per row, the words of column `name` whose removal most lowers the predicted outcome's log-odds.

    Log-odds are used because they still vary where the probability saturates near 1. For a regressor, these are the
    words whose removal most changes the prediction.
    """
    column, ablations, ablated_texts = columns[name], list[tuple[int, str]](), []
    for row_index, code in enumerate(column.values):
        text = column.categories[code] if code >= 0 else ""
        tokens = re.split(r"(\s+)", text[:_MAX_SEARCHED_CHARACTERS])
        for word in list(dict.fromkeys(filter(None, tokens[::2])))[:_MAX_ABLATED_WORDS]:
            ablations.append((row_index, word))
            ablated_texts.append("".join(token for token in tokens if token != word) + text[_MAX_SEARCHED_CHARACTERS:])
    words_by_row: list[list[str]] = [[] for _ in column.values]
    if not ablations:
        return words_by_row
    row_indices = np.array([row_index for row_index, _ in ablations])
    perturbed_columns = {
        other_name: replace(other_column, values=other_column.values[row_indices])
        for other_name, other_column in columns.items()
    }
    perturbed_columns[name] = replace(column, values=np.arange(len(ablated_texts)), categories=tuple(ablated_texts))
    scores, ablated_scores = output.scores[row_indices], predictor.predict(perturbed_columns).scores
    if predictor.score_type == "value":
        word_effects = (np.abs(scores - ablated_scores) - _MAX_RELATIVE_ROUNDING_ERROR * np.abs(scores))[:, 0]
    else:
        outcome_indices = output.outcome_indices[row_indices]
        word_effects = _compute_log_odds(scores, outcome_indices) - _compute_log_odds(ablated_scores, outcome_indices)
    for index in np.argsort(-word_effects, kind="stable")[: np.count_nonzero(word_effects > 0)]:
        words_by_row[ablations[index][0]].append(ablations[index][1])
    return [words[:_MAX_REPORTED_WORDS] for words in words_by_row]


def _compute_log_odds(scores: Array, outcome_indices: Array) -> Array:
    outcome_mask = np.arange(scores.shape[1]) == outcome_indices[:, None]
    outcome_scores, other_scores = ((scores * mask).sum(axis=1).clip(1e-300) for mask in (outcome_mask, ~outcome_mask))
    return np.asarray(np.log(outcome_scores) - np.log(other_scores))


def _format_typical_value(column: Column, profile: ColumnProfile) -> str:
    """Format the training median or mode of `column`."""
    if column.is_numeric:
        return column.format_value(profile.median)
    return "no text" if column.column_type == "text" else next(iter(profile.categories), "missing")
