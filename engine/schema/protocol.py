"""Client-engine messages, sent as length-prefixed msgpack over a pipe."""

from collections.abc import Iterator
from typing import IO, Any

import msgspec

from engine.schema.base import FrozenStruct
from engine.schema.findings import Finding
from engine.schema.output_file import OutputFile
from engine.schema.recipe import UNSUPERVISED_MODELS, Recipe
from engine.schema.step_registry import get_step
from engine.schema.study import Study, StudySummary


class EngineConfig(FrozenStruct, frozen=True):
    """The first message to an engine. A `worker_count` of None uses the pool size."""

    worker_count: int | None
    use_cache: bool
    cluster_address: str | None
    worker_niceness: int


class StepRequest(FrozenStruct, frozen=True):
    """All inputs of a step except the content of the source file."""

    step: str
    study: Study
    recipe: Recipe = msgspec.field(default_factory=Recipe)
    params: dict[str, Any] = {}

    @property
    def is_unsupervised_training(self) -> bool:
        return self.step == "train" and self.recipe.model in UNSUPERVISED_MODELS

    def list_input_paths(self) -> list[str]:
        """Return the files other than the study's that the step reads: file parameters and a custom model's module."""
        paths = [path for name in get_step(self.step).input_file_params if (path := self.params.get(name))]
        module_name, is_custom_model, _ = (self.recipe.model or "").partition(":")
        return [*paths, f"{module_name.replace('.', '/')}.py"] if is_custom_model else paths

    def normalize(self) -> StepRequest:
        """Return a copy without the recipe fields that the step ignores, so that they do not affect its cache key.

        An Explore step takes hyperparameters as a step parameter, so those of a recipe for its model move there.
        """
        if self.is_unsupervised_training:
            return self
        step, params, recipe_values = get_step(self.step), self.params, self.recipe.to_dict()
        if not step.is_supervised and self.recipe.model in step.models and self.recipe.params:
            params = params | {"param": self.recipe.params | params.get("param", {})}
        return self.replace(
            recipe=Recipe.from_dict({name: recipe_values[name] for name in step.recipe_options}), params=params
        )


class RunStats(FrozenStruct, frozen=True):
    """The number of fits computed and loaded from the cache for one response, and the elapsed time."""

    fit_count: int = msgspec.field(default=0, name="fits")
    cached_fit_count: int = msgspec.field(default=0, name="cached")
    seconds: float = 0.0


class StepResponse[R](FrozenStruct, frozen=True):
    """A step's partial or final result with its metadata. `--json` prints this."""

    format_version: int = msgspec.field(name="format")
    step: str
    study: StudySummary
    recipe: Recipe
    params: dict[str, Any]
    result: R
    findings: list[Finding]
    stats: RunStats = msgspec.field(name="work")


class Message(FrozenStruct, frozen=True, tag=True):
    """Base class of all messages. The client assigns `job_id`, and every reply repeats it."""

    job_id: int


class RunStep(Message, frozen=True):
    """Runs a step. `is_interactive` enables previews and partial responses; `reload_source` rereads the input files."""

    request: StepRequest
    is_interactive: bool = False
    reload_source: bool = False
    is_recorded: bool = True  # Whether the scored run enters the file's history. False if no user asked for it.


class RowQuery(FrozenStruct, frozen=True):
    """The row viewer's order, plain-text search and SQL condition. `sort_column_index` indexes `RowPage.header`."""

    sort_column_index: int | None = None
    is_descending: bool = False
    search_text: str = ""
    condition: str = ""


class FetchRows(Message, frozen=True):
    """`row_selector` is a step-specific row subset, such as a confusion matrix cell. Empty selects all rows."""

    request: StepRequest
    row_selector: list[int]
    offset: int
    limit: int
    query: RowQuery = RowQuery()


class ExportFile(Message, frozen=True):
    """Writes the step's export `export_name` to `output_file`. The other fields are as in `FetchRows`."""

    request: StepRequest
    export_name: str
    output_file: OutputFile
    row_selector: list[int] = []
    query: RowQuery = RowQuery()


class PreviewExpression(Message, frozen=True):
    """Evaluates the expressions of the study, and describes the derived column `column_name`, or else the filter."""

    request: StepRequest
    column_name: str | None


class SetStdin(Message, frozen=True):
    """Supplies the content of the source `-` (standard input)."""

    content: bytes


class PrefetchSteps(Message, frozen=True):
    """Replaces the requests that the engine runs while it is idle, to fill the cache. There is no reply."""

    requests: list[StepRequest]


class PrioritizeJob(Message, frozen=True):
    """Schedules this job's tasks before those of other jobs."""


class CancelJob(Message, frozen=True):
    """Cancels the job and any of its tasks that no other job depends on."""


class Progress(Message, frozen=True):
    """`completed_count` includes `cached_count`; cached tasks must be excluded when estimating the remaining time."""

    unit: str
    completed_count: int = 0
    total_count: int = 0
    cached_count: int = 0


class ResponseMessage(Message, frozen=True):
    """A msgpack-encoded `StepResponse` in `body`. `is_final` is false for a partial result."""

    body: bytes
    is_final: bool

    def decode_response(self, step_name: str) -> StepResponse[Any]:
        """Decode `body` using the `Result` type of the step `step_name`."""
        response_type: Any = StepResponse.__class_getitem__(get_step(step_name).spec.Result)  # type: ignore[attr-defined]
        response: StepResponse[Any] = msgspec.msgpack.decode(self.body, type=response_type)
        return response


class RowPage(Message, frozen=True):
    """The reply to `FetchRows`: `rows` starting at `offset`, out of the `total_count` rows that match its query."""

    header: list[str]
    total_count: int
    offset: int
    rows: list[list[str]]
    unfiltered_count: int = 0  # The number of selected rows before the search and the condition.


class ExpressionPreview(Message, frozen=True):
    """The reply to `PreviewExpression`. Each of `rows` has a line number, the expression's inputs and its result."""

    summary: str
    header: list[str] = []
    rows: list[list[str]] = []
    reads_target: bool = False


class ExportCompleted(Message, frozen=True):
    """The reply to `ExportFile`, sent after `path` has been written."""

    path: str
    findings: list[Finding] = []


class JobFailed(Message, frozen=True):
    """The final reply of a failed job. `is_usage_error` distinguishes invalid input from an internal error."""

    message: str
    is_usage_error: bool
    option: str | None = None  # The external name of the option that `message` suggests changing.


JobMessage = RunStep | FetchRows | ExportFile | PreviewExpression
ClientMessage = JobMessage | SetStdin | PrefetchSteps | PrioritizeJob | CancelJob
EngineMessage = Progress | ResponseMessage | RowPage | ExpressionPreview | ExportCompleted | JobFailed


def is_final_reply(reply: EngineMessage) -> bool:
    """Return whether `reply` is the last message of its job."""
    return reply.is_final if isinstance(reply, ResponseMessage) else not isinstance(reply, Progress)


def write_message(pipe: IO[bytes], message: Message | EngineConfig) -> None:
    """Write `message` to `pipe` with an 8-byte length prefix, and flush."""
    body = msgspec.msgpack.encode(message)
    pipe.write(len(body).to_bytes(8) + body)
    pipe.flush()


def read_messages(pipe: IO[bytes], message_type: Any) -> Iterator[Any]:
    """Yield messages of `message_type` from `pipe` until EOF. A truncated last message is discarded."""
    decoder = msgspec.msgpack.Decoder(message_type)
    while length := int.from_bytes(pipe.read(8)):
        body = pipe.read(length)
        if len(body) < length:
            return
        yield decoder.decode(body)
