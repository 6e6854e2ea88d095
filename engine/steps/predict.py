"""Applies a saved model to a file or to one row given by `--value`."""

import secrets
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from engine.inference.prediction_request import PredictionRequest
from engine.inference.prediction_task import create_upload_task, execute_prediction_request, translate_write_errors
from engine.persistence.model_file import has_skops_member
from engine.runtime.tasks import Task
from engine.schema.exceptions import UsageError
from engine.schema.output_file import OutputFile
from engine.schema.steps.predict import Params, Result
from engine.schema.study import STDIN_SOURCE, Study
from engine.step_context import StepContext, StepOutput

_CHUNK_BYTES = 1 << 20


def run_step(context: StepContext, params: Params) -> Iterator[StepOutput[Result]]:
    """Yield a prediction summary with one page of explained rows."""
    with tempfile.TemporaryDirectory() as temp_directory:
        yield _execute_request(context, _build_request(context, params, Path(temp_directory)))


def write_export(context: StepContext, params: Params, destination: OutputFile) -> StepOutput[Result]:
    """Write predictions to `destination` via a temporary file, so that a killed worker leaves no partial output."""
    context.job.is_interactive = True  # Enables progress events with the row count.
    with tempfile.TemporaryDirectory() as temp_directory:
        temp_path = Path(temp_directory, "predictions.csv")
        request = _build_request(context, params, Path(temp_directory)).replace(output_path=str(temp_path))
        step_output = _execute_request(context, request)
        with temp_path.open("rb") as file:
            destination.write(iter(partial(file.read, _CHUNK_BYTES), b""), context.study)
    return step_output


def _build_request(context: StepContext, params: Params, temp_directory: Path) -> PredictionRequest:
    if params.model_file is None:
        raise UsageError(
            "No model file was given. Pass one with --model-file; tenfold train creates one.",
            option="model_file",
        )
    input_study = context.study if params.input_file is None else Study(params.input_file)
    if input_study.source == STDIN_SOURCE:
        stdin_source = context.study_cache.sources.get_source(STDIN_SOURCE)
        (temp_directory / stdin_source.name).write_bytes(stdin_source.content)
        input_study = input_study.replace(source=str(temp_directory / stdin_source.name))
    return PredictionRequest(
        params.model_file, input_study, params, coverage=context.study.coverage, nonce=secrets.token_hex(8)
    )


def _execute_request(context: StepContext, request: PredictionRequest) -> StepOutput[Result]:
    context.is_cacheable = False
    job = context.job

    def report_row_count(row_count: int) -> None:
        job.report_status(f"{row_count:,} rows")

    # Starting a worker takes longer than most predictions. It is needed to contain a crash in a skops estimator.
    if not (job.worker_count or job.is_remote or has_skops_member(request.model_path)):
        response = execute_prediction_request(request, report_row_count)
        return StepOutput(response.result, response.findings)
    job.start_workers()
    task = create_upload_task(request) if job.is_remote else Task(execute_prediction_request, request)
    for batch in job.iter_results([task], "predicting"):
        for row_count in batch.progress_events[0][-1:]:
            report_row_count(row_count)
    response = batch.completed_values[0]
    if request.output_path and response.output_content is not None:
        with translate_write_errors():
            Path(request.output_path).write_bytes(response.output_content)
    return StepOutput(response.result, response.findings)
