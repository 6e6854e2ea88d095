"""The request sent to the prediction worker, and its response."""

from dataclasses import dataclass

from engine.schema.base import FrozenStruct
from engine.schema.findings import Finding
from engine.schema.steps.predict import Params, Result
from engine.schema.study import DEFAULT_COVERAGE, Study


class PredictionRequest(FrozenStruct, frozen=True):
    """A request to apply a saved model to the file that `input_study` describes.

    Predictions are written to `output_path`. If that is None, one page of rows is explained instead.
    """

    model_path: str
    input_study: Study
    params: Params
    output_path: str | None = None
    coverage: float = DEFAULT_COVERAGE
    nonce: str = ""  # Makes the task key unique, because the files can change while their paths do not.


@dataclass(frozen=True)
class PredictionResponse:
    """The result and findings that the prediction worker returns."""

    result: Result
    findings: list[Finding]
    output_content: bytes | None = None  # The predictions, from a worker that cannot write to `output_path`.
