"""The prediction tasks, for a local process and for a worker on another machine."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

from engine.inference.batch_prediction import run_prediction
from engine.inference.prediction_request import PredictionRequest, PredictionResponse
from engine.runtime import worker
from engine.runtime.tasks import SharedValue, Task
from engine.schema.exceptions import UsageError
from engine.system.temp_files import TempDirectory
from engine.tables.sources import SourceCache


def execute_prediction_request(
    request: PredictionRequest, report_row_count: Callable[[int], None] = worker.report_progress
) -> PredictionResponse:
    """Run `request` in a process that can open its paths."""
    with translate_write_errors() if request.output_path else nullcontext():
        return run_prediction(request, report_row_count)


def create_upload_task(request: PredictionRequest) -> Task[PredictionResponse]:
    """Create the task for a worker on another machine. It carries the model and the input, and returns the output."""
    sources = SourceCache()
    paths = (request.model_path, request.input_study.source)
    return Task(_execute_with_uploads, request, *(SharedValue(sources.get_source(path).content) for path in paths))


@contextmanager
def translate_write_errors() -> Iterator[None]:
    """Report a failure to write predictions to the temporary directory as a `UsageError`."""
    try:
        yield
    except OSError as error:
        raise UsageError(
            f"The predictions could not be written to the temporary directory: {error.strerror}. Nothing changed. "
            "Free some space, or set TMPDIR to another directory."
        ) from error


def _execute_with_uploads(request: PredictionRequest, model_content: bytes, input_content: bytes) -> PredictionResponse:
    source = request.input_study.source
    with translate_write_errors(), TempDirectory() as directory:
        model_path, output_path = directory.path / "model", directory.path / "output"
        input_path = directory.path / "input" / Path(source).name  # Findings show the file's name.
        input_path.parent.mkdir()
        input_path.write_bytes(input_content)
        model_path.write_bytes(model_content)
        worker_request = request.replace(
            model_path=str(model_path),
            input_study=request.input_study.replace(source=str(input_path)),
            output_path=request.output_path and str(output_path),
        )
        try:
            response = execute_prediction_request(worker_request)
        except UsageError as error:
            raise UsageError(str(error).replace(str(model_path), request.model_path), option=error.option) from error
        return replace(response, output_content=output_path.read_bytes() if request.output_path else None)
