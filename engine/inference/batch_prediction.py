"""Batch prediction with a saved model."""

import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from engine.explanation.shapley import count_evaluations
from engine.inference.decision_paths import trace_decision_paths
from engine.inference.derivation_monitor import DerivationMonitor
from engine.inference.explanations import iter_explained_chunks
from engine.inference.labeled_scoring import LabeledRowScorer
from engine.inference.prediction_request import PredictionRequest, PredictionResponse
from engine.inference.prediction_summary import (
    PredictionSummary,
    build_prediction_drift_findings,
    describe_distribution,
)
from engine.persistence import drift
from engine.persistence.input_schema import InputSchema
from engine.persistence.model_file import SavedModel, describe_version_mismatch, load_model, translate_corruption_errors
from engine.persistence.predictors import PredictorOutput, RegressorPredictor
from engine.preprocessing.feature_encoder import Columns
from engine.preprocessing.text import clear_count_caches
from engine.runtime import worker
from engine.schema import formatting
from engine.schema.exceptions import UsageError, make_unknown_name_error
from engine.schema.findings import Finding
from engine.schema.metrics import Estimate
from engine.schema.steps.predict import ExplainedRow, Result
from engine.schema.study import DEFAULT_COVERAGE
from engine.tables.array_types import Array
from engine.tables.column import Column
from engine.tables.readers.sheet import RawTable, iter_raw_chunks
from engine.tables.row_export import RowExport
from engine.tables.sources import SourceCache
from engine.tables.table import Table

_MAX_EXPLAINED_ROWS = 100
_MAX_PAGE_EVALUATIONS = 100_000
_MAX_SUGGESTED_CATEGORIES = 200
_MAX_LISTED_OUTCOMES = 6
_MAX_BATCH_ROWS = 20_000  # An encoded row can be 1,000 times its size in the file.
_MAX_BATCH_CHARACTERS = 1_000_000


def run_prediction(
    request: PredictionRequest, report_row_count: Callable[[int], None] = worker.report_progress
) -> PredictionResponse:
    """Predict the input of `request` in batches, with drift monitoring and scoring of labeled rows."""
    model, params = _apply_coverage(load_model(request.model_path), request), request.params
    metadata, predictor = model.metadata, model.predictor
    monitors = {name: drift.DriftMonitor(profile) for name, profile in metadata.profiles.items()}
    scorer, derivation_monitor = LabeledRowScorer(model), DerivationMonitor(metadata.input_schema)
    summary = PredictionSummary(metadata.prediction_profiles) if isinstance(predictor, RegressorPredictor) else None
    outcome_counts = np.zeros(len(predictor.outcomes), int)
    explained_rows: list[ExplainedRow] = []
    with Path(request.output_path or os.devnull).open("wb") as output_file:
        for file_batch in _iter_input_batches(model, request):
            derived_batch = metadata.input_schema.derivation.derive_columns(file_batch, params.cell_values)
            batch, outside_mask = derived_batch.raw_table, derivation_monitor.add_batch(derived_batch)
            columns = metadata.input_schema.parse_columns(batch)
            with translate_corruption_errors(request.model_path):
                output = predictor.predict(columns)
            flags = _compute_row_flags(monitors, columns, batch, outside_mask)
            scorer.add_batch(batch, output, outside_mask)
            if summary:
                summary.add_batch(output.scores[:, 0])
            if request.output_path:
                output_columns = predictor.build_output_columns(columns, output)
                include_reasons = params.include_reasons and "reasons" not in output_columns
                if include_reasons or params.include_shap:
                    parts, row_count = [], int(outcome_counts.sum())
                    for chunk in iter_explained_chunks(model, columns, output):
                        parts.append({"reasons": chunk.build_reasons_column()} if include_reasons else {})
                        parts[-1] |= chunk.build_shap_columns("shap_") if params.include_shap else {}
                        report_row_count(row_count := row_count + len(chunk.base))
                    output_columns |= {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
                output_columns |= {"flags": flags} if params.include_flags else {}
                header, *lines = RowExport(Table(file_batch, {}, {}, []), output_columns).iter_csv_chunks()
                output_file.writelines(lines if outcome_counts.any() else [header, *lines])
            elif not explained_rows and (params.line_number is None or params.line_number in batch.line_numbers):
                explained_rows = _explain_page(model, batch, columns, output, flags, params.line_number)
            outcome_counts += np.bincount(output.outcome_indices, minlength=len(outcome_counts))
            clear_count_caches()
            report_row_count(int(outcome_counts.sum()))
    if not request.output_path and not explained_rows:
        raise _build_line_not_found_error(batch, params.line_number)
    column_drifts = sorted(
        (monitor.compute_drift(name) for name, monitor in monitors.items()),
        key=lambda column_drift: -(column_drift.psi or 0),
    )
    result = Result(
        recipe=metadata.recipe,
        training_source=metadata.training_file.name,
        file=None if params.cell_values else batch.name,
        row_count=int(outcome_counts.sum()),
        score_type=predictor.score_type,
        outcomes=predictor.outcomes,
        target=metadata.input_schema.target,
        counts=outcome_counts.tolist(),
        column_drifts=column_drifts,
        explained_rows=explained_rows,
        categories={
            name: column_profile.categories[:_MAX_SUGGESTED_CATEGORIES]
            for name, column_profile in metadata.profiles.items()
            if column_profile.categories
        },
        positive=metadata.positive_label,
        filtered_count=derivation_monitor.filtered_count,
    )
    if summary:
        result = summary.add_to_result(result.replace(coverage=request.coverage))
    result, score_findings = scorer.compute_scores(result, batch.digest == metadata.training_file.digest)
    findings = [_build_summary_finding(result), *derivation_monitor.build_findings(result.row_count, list(monitors))]
    findings += drift.build_drift_findings(monitors, column_drifts)
    findings += [*build_prediction_drift_findings(result), *score_findings, *batch.get_reading_warnings()]
    if model.uses_skops and (version_mismatch := describe_version_mismatch(metadata.library_versions)):
        text = f"The model {version_mismatch}, so its predictions may differ. Retrain it to be sure."
        findings.append(Finding("other-version", "warning", text))
    return PredictionResponse(result, findings)


def _apply_coverage(model: SavedModel, request: PredictionRequest) -> SavedModel:
    """Return `model` with the coverage of `request`. Raise `UsageError` if one is set and `model` is no regressor."""
    if isinstance(model.predictor, RegressorPredictor):
        return replace(model, predictor=replace(model.predictor, coverage=request.coverage))
    if request.coverage != DEFAULT_COVERAGE:
        raise UsageError(
            f"--coverage does not apply to {request.model_path}, which is not a regression model. Remove it.",
            option="coverage",
        )
    return model


def _iter_input_batches(model: SavedModel, request: PredictionRequest) -> Iterator[RawTable]:
    """Yield the input in batches.

    With `--value`, yield a single row: those values applied to the row at `--line`, or else to missing values.
    """
    schema, overrides, line_number = model.metadata.input_schema, request.params.cell_values, request.params.line_number
    derived_names = dict(schema.derivation.definitions)
    for name in overrides.keys() - {*schema.column_names, *derived_names}:
        raise make_unknown_name_error("column", name, schema.required_formats | schema.column_formats)
    base_row = RawTable("the typed row", "", {}, np.zeros(1, int), {})
    if not overrides or line_number is not None:
        for batch in schema.read_batches(
            partial(iter_raw_chunks, SourceCache().get_streaming_source(request.input_study.source)),
            request.input_study,
            keeps_all_rows=True,
        ):
            if not overrides:
                yield from split_batch(batch, schema)
            elif line_number and line_number in batch.line_numbers:
                base_row = _slice_batch(batch, int(np.searchsorted(batch.line_numbers, line_number)), 1)
                break
    if overrides and line_number is not None and not base_row.cells:
        raise _build_line_not_found_error(batch, line_number)
    if overrides:
        values = {name: cells[0].as_py() for name, cells in base_row.cells.items()} | overrides
        # The other sources are those of the filter. A typed row is not scored, so it has no target.
        optional_names = [
            *(name for name in schema.unlabeled_names if name in schema.derivation.source_formats and name in values),
            *(name for name in derived_names if name in overrides and name != schema.target),
        ]
        names = [*schema.required_formats, *optional_names]
        cells = {name: pa.array([values.get(name, "")], pa.large_string()) for name in names}
        yield replace(base_row, cells=cells, findings=[])


def split_batch(batch: RawTable, schema: InputSchema) -> Iterator[RawTable]:
    """Split `batch` so that the encoded features of each part fit in memory."""
    text_columns = [
        name for name, column_format in schema.required_formats.items() if column_format.column_type == "text"
    ]
    row_count, character_count = len(batch.line_numbers), sum(batch.cells[name].nbytes for name in text_columns)
    batch_size = max(1, min(_MAX_BATCH_ROWS, row_count * _MAX_BATCH_CHARACTERS // max(character_count, 1)))
    return (_slice_batch(batch, start, batch_size) for start in range(0, row_count, batch_size))


def _slice_batch(batch: RawTable, start: int, row_count: int) -> RawTable:
    cells = {name: column.slice(start, row_count) for name, column in batch.cells.items()}
    return replace(batch, cells=cells, line_numbers=batch.line_numbers[start : start + row_count], column_cache={})


def _build_line_not_found_error(last_batch: RawTable, line_number: int | None) -> UsageError:
    last_line = last_batch.line_numbers[-1]
    return UsageError(f"No row of {last_batch.name} starts on line {line_number}. The last one is on line {last_line}.")


def _compute_row_flags(
    monitors: dict[str, drift.DriftMonitor], columns: Columns, batch: RawTable, outside_mask: Array
) -> Array:
    flags = np.where(outside_mask, "outside the filter", "").astype(object)
    for name, monitor in monitors.items():
        for flag, row_indices in monitor.update(columns[name], batch.cells[name], batch.line_numbers).items():
            existing_flags = flags[row_indices]
            flags[row_indices] = np.where(existing_flags == "", flag, existing_flags + f"; {flag}")
    return flags


def _explain_page(
    model: SavedModel, batch: RawTable, columns: Columns, output: PredictorOutput, flags: Array, line_number: int | None
) -> list[ExplainedRow]:
    """Explain the page of rows that contains `line_number`."""
    metadata = model.metadata
    page_size = max(1, min(_MAX_EXPLAINED_ROWS, _MAX_PAGE_EVALUATIONS // count_evaluations(len(columns))))
    start = int(np.searchsorted(batch.line_numbers, line_number or 0)) // page_size * page_size
    row_indices = np.arange(start, min(start + page_size, len(batch.line_numbers)))

    def get_cell(name: str | None, row_index: int) -> str | None:
        return str(batch.cells[name][row_index].as_py()).strip() if name in batch.cells else None

    predictions: dict[int, Estimate] = {}
    if isinstance(model.predictor, RegressorPredictor):
        values = np.column_stack([output.scores, *model.predictor.compute_bounds(output)])
        predictions = {row_index: Estimate(*values[row_index].tolist()) for row_index in row_indices.tolist()}
    source_names = [name for name in metadata.input_schema.required_formats if name not in columns]
    scores = output.scores if predictions else output.scores.round(4)
    chunks = iter_explained_chunks(model, columns, output, row_indices)
    return [
        ExplainedRow(
            line_number=int(batch.line_numbers[row_index]),
            id=next(filter(None, (get_cell(name, row_index) for name in metadata.training_file.id_columns)), ""),
            cells={
                name: _get_category(column, row_index) or get_cell(name, row_index) or ""
                for name, column in columns.items()
            }
            | {name: get_cell(name, row_index) or "" for name in source_names},
            outcome_index=int(output.outcome_indices[row_index]),
            scores=scores[row_index].tolist(),
            actual=get_cell(metadata.input_schema.target, row_index),
            flags=flags[row_index],
            reasons=row_reasons,
            decision_path=decision_path,
            prediction=predictions.get(row_index),
        )
        for row_index, row_reasons, decision_path in zip(
            row_indices.tolist(),
            (reasons for chunk in chunks for reasons in chunk.iter_reasons()),
            trace_decision_paths(model.predictor, columns, row_indices),
            strict=True,
        )
    ]


def _get_category(column: Column, row_index: int) -> str:
    """Return the parsed category at `row_index`, without the file's quotes, or "" if there is none."""
    return (
        column.categories[column.values[row_index]]
        if column.column_type == "category" and column.values[row_index] >= 0
        else ""
    )


def _build_summary_finding(result: Result) -> Finding:
    names = [
        formatting.format_class_label(name, result.target) if result.positive else name for name in result.outcomes
    ]
    outcome_counts = sorted(zip(result.counts, names, strict=True), key=lambda pair: -pair[0])
    distribution_text = result.distribution and describe_distribution(result.distribution)
    if result.file is None:
        missing_columns = [column_drift.name for column_drift in result.column_drifts if column_drift.missing_count]
        missing_note = f" Missing values: {formatting.format_list(missing_columns)}." if missing_columns else ""
        prediction_text = distribution_text or outcome_counts[0][1]
        return Finding("predicted", "info", f"The typed row is predicted as {prediction_text}.{missing_note}")
    rows_text = formatting.format_count(result.row_count, "row")
    if distribution_text:
        return Finding("predicted", "info", f"Predicted {result.outcomes[0]} for {rows_text}: {distribution_text}.")
    parts = [
        f"{count:,} ({formatting.format_percent(count / result.row_count)}) {name}"
        for count, name in outcome_counts
        if count
    ]
    overflow = [f"and {len(parts) - _MAX_LISTED_OUTCOMES} more"] if len(parts) > _MAX_LISTED_OUTCOMES else []
    summary = "; ".join([*parts[:_MAX_LISTED_OUTCOMES], *overflow])  # Cluster names can contain commas.
    return Finding("predicted", "info", f"Predicted {rows_text}: {summary}.")
