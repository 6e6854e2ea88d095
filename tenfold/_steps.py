"""Runs a step in an engine process, as `tenfold run` and `tenfold train` do."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import msgspec
lazy import pyarrow.parquet as pq

from engine.launcher import create_temp_directory
from engine.schema.exceptions import make_unknown_name_error
from engine.schema.protocol import ExportFile, ResponseMessage, RunStep
from engine.schema.step_registry import get_step
from engine.schema.steps.base import Step
from engine.schema.study import DERIVATION_METAVAR
from engine.system.temp_files import get_temp_root
from tenfold._exceptions import UsageError, emit_warning, translate_usage_errors
from tui.cli.flags import ParsedArguments, collect_options
from tui.options import Option, filter_option_values
lazy from tenfold._tables import TABLE_NAME, to_arrow_table

_COMMAND_DEFAULTS = {"recipe": None, "jobs": None, "cluster": None, "no_cache": False, "force": False}
_TRAINING_OUTPUTS = ("output", "script")


def run_step(step: str, data: Any, **options: Any) -> dict[str, Any]:
    """Run `step` on `data` and return the dict that `tenfold run STEP FILE --json` prints.

    `data` is a DataFrame, an Arrow table, an array, a path or "sample:NAME". `options` are the step's flags, with
    underscores for hyphens. The engine process that runs the step ends before this function returns.
    """
    with translate_usage_errors(), create_temp_directory(get_temp_root()) as temp_directory:
        registered_step = get_step(step)
        if options.get("test") is not None:
            options["test"] = _write_source(options["test"], temp_directory.path, "the test table")
        arguments = _parse_options(registered_step, options)
        return _execute_step(registered_step, _write_source(data, temp_directory.path), arguments)


def is_path(data: Any) -> bool:
    """Return whether `data` names a file or a sample, rather than holding rows."""
    return isinstance(data, str | os.PathLike)


def _write_source(data: Any, directory: Path, name: str | None = None) -> str:
    """Return the path of `data`, after writing it to `directory` as Parquet if it is in memory."""
    if is_path(data):
        return os.fsdecode(data)
    table, path = to_arrow_table(data), directory / (name or TABLE_NAME)
    try:
        pq.write_table(table, path)
    except (OSError, NotImplementedError) as error:
        raise UsageError(f"Cannot write {path.name} to the temporary directory {directory}: {error}") from None
    return str(path)


def _get_output_names(step: Step) -> list[str]:
    return list(_TRAINING_OUTPUTS) if step.name == "train" else [export.name for export in step.exports]


def _parse_options(step: Step, options: Mapping[str, Any]) -> ParsedArguments:
    """Validate the keyword arguments `options`. A value of None selects the default."""
    step_options = collect_options((step.spec.Params,))
    command_options: dict[str, Any] = _COMMAND_DEFAULTS | dict.fromkeys(_get_output_names(step))
    values = {}
    for name, value in options.items():
        if name not in step_options and name not in command_options:
            raise make_unknown_name_error(f"{step.name} option", name, [*step_options, *command_options])
        if value is None:
            continue
        if name in step_options:
            values[name] = _parse_value(step_options[name], value)
        elif name == "recipe" and isinstance(value, Mapping):
            command_options[name] = msgspec.json.encode(_to_builtins(name, value)).decode()
        else:
            command_options[name] = _to_builtins(name, value)
    if (jobs := command_options["jobs"]) is not None and (type(jobs) is not int or jobs < 1):
        raise UsageError(f"jobs must be a positive integer, got {jobs!r}.", option="jobs")
    return ParsedArguments(values, command_options, emit_warning)


def _parse_value(option: Option, value: Any) -> Any:
    """Convert `value` to the type of `option`. Scalars and their lists are parsed as the flag's arguments are."""
    value = _to_builtins(option.name, value)
    if option.metavar == DERIVATION_METAVAR and isinstance(value, dict):
        value = [f"{name}={expression}" for name, expression in value.items()]
    is_list = isinstance(value, list | tuple)
    if not (option.is_boolean or isinstance(value, dict) or (is_list and not option.is_repeatable)):
        return option.parse([str(item) for item in (value if is_list else [value])])
    try:
        return msgspec.convert(value, option.annotation)
    except msgspec.ValidationError as error:
        raise UsageError(f"{option.name} cannot be {value!r}. {error}.", option=option.name) from None


def _to_builtins(option_name: str, value: Any) -> Any:
    def encode_value(item: Any) -> Any:
        if is_path(item):
            return str(os.fspath(item))
        if hasattr(item, "tolist"):
            return item.tolist()
        if isinstance(item, Iterable):
            return list(item)
        raise UsageError(f"{option_name} takes strings, numbers, lists and dicts, not {item!r}.", option=option_name)

    return msgspec.to_builtins(value, enc_hook=encode_value)


def _execute_step(step: Step, source: str, arguments: ParsedArguments) -> dict[str, Any]:
    params = filter_option_values(step.spec.Params, arguments.values)
    (request,) = arguments.build_requests([step], arguments.build_study(source), params)
    output_paths = {name: arguments.raw_options[name] for name in _get_output_names(step)}
    exports = arguments.build_output_files(output_paths, request)
    if step.name == "train":  # It writes its outputs itself.
        request, exports = request.replace(params=request.params | msgspec.to_builtins(exports)), {}
    with arguments.create_client(None) as client:
        *_, reply = client.iter_replies(RunStep, request, is_recorded=False)
        for name, output_file in exports.items():
            list(client.iter_replies(ExportFile, request, name, output_file))
    assert isinstance(reply, ResponseMessage)
    return msgspec.json.decode(msgspec.json.encode(reply.decode_response(step.name)), type=dict[str, Any])
