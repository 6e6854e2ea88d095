"""Click options generated from the fields of the study, the recipe and a step, and parsing of their values."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Annotated, Any

import click
import msgspec

from engine.client import EngineClient
from engine.models.recipe_editing import replace_model
from engine.models.registry import list_model_names
from engine.models.search_parameters import get_named_members
from engine.schema.applied_options import infer_model, validate_options
from engine.schema.base import FrozenStruct, declare_option
from engine.schema.ensemble_methods import ENSEMBLE_METHODS, SOFT_VOTE
from engine.schema.exceptions import UsageError
from engine.schema.output_file import OutputFile, validate_output_files
from engine.schema.problem_types import ProblemTypeName
from engine.schema.protocol import StepRequest
from engine.schema.recipe import Recipe
from engine.schema.sample_datasets import make_default_study
from engine.schema.step_registry import list_steps
from engine.schema.steps.base import Step
from engine.schema.study import STDIN_SOURCE, Study
from tui.cli import completion, output
from tui.cli.appearance import APPEARANCE_FLAGS
from tui.options import Option, filter_option_values, get_options
from tui.recipe_file import load_recipe
from tui.render.sanitize import sanitize_text

FILE_ARGUMENT = click.Argument(["file"], shell_complete=completion.complete_tables)
JSON_FLAG = click.Option(["--json", "as_json"], is_flag=True, help="Print the result as JSON")
FORCE_FLAG = click.Option(["--force"], is_flag=True, help="Overwrite an existing output file")
ENGINE_FLAGS = [
    click.Option(["--jobs"], type=click.IntRange(1), metavar="N", help="Number of workers (all usable cores)"),
    click.Option(["--cluster"], metavar="ADDRESS", help="Run on a Dask cluster, such as tcp://host:8786"),
    click.Option(["--no-cache"], is_flag=True, help="Do not read or write the disk cache"),
]
_RECIPE_FLAG = click.Option(
    ["--recipe"],
    metavar="FILE.toml",
    shell_complete=completion.complete_files,
    help="A saved recipe; other flags override it",
)


class MemberOptions(FrozenStruct, frozen=True):
    """The members of an ensemble recipe, by model name."""

    member_names: Annotated[
        list[str], declare_option("A member of the ensemble --model, which defaults to soft-vote", metavar="NAME")
    ] = msgspec.field(default=[], name="member")


def build_flags(*struct_types: type[msgspec.Struct]) -> list[click.Parameter]:
    """Return the flags of `struct_types`, followed by the study, recipe, engine and appearance flags."""
    flags = [_build_click_option(option) for option in collect_options(struct_types).values()]
    return [*flags, _RECIPE_FLAG, *ENGINE_FLAGS, *APPEARANCE_FLAGS]


def _print_warning(text: str) -> None:
    output.print_diagnostic(f"warning: {sanitize_text(text)}")


@dataclass(frozen=True)
class ParsedArguments:
    """Command-line arguments. `values` has the parsed value of each option that was given, by external name."""

    values: dict[str, Any]
    raw_options: Mapping[str, Any]
    on_warning: Callable[[str], None] = _print_warning

    @classmethod
    def parse(cls, raw_options: Mapping[str, Any], *struct_types: type[msgspec.Struct]) -> ParsedArguments:
        """Parse click's `raw_options` as options of `struct_types`, `Study` and `Recipe`."""
        values = {
            name: raw_options[name] if option.is_boolean else option.parse(raw_options[name])
            for name, option in collect_options(struct_types).items()
            if raw_options.get(name) not in (None, ())
        }
        return cls(values, raw_options)

    def build_study(self, source: str, base: Study | None = None) -> Study:
        """Return `base`, or the default study of `source`, overridden by the study flags."""
        return (
            (base or make_default_study(source))
            .replace(source=source)
            .with_values(filter_option_values(Study, self.values))
        )

    def build_recipe(self, base: Recipe | None = None) -> Recipe:
        """Return the `--recipe` file (else `base`), overridden by the recipe flags."""
        recipe = load_recipe(self.raw_options["recipe"]) if self.raw_options.get("recipe") else base or Recipe()
        changes = filter_option_values(Recipe, self.values)
        if changes.get("model", recipe.model) != recipe.model:
            recipe = replace_model(recipe, changes["model"])
        return recipe.with_values(changes | {"param": recipe.params | changes.get("param", {})})

    def build_step_recipe(self, steps: Sequence[Step], base: Recipe | None = None) -> Recipe:
        """Return the result of `build_recipe` with the `--member` models, unless that is a parameter of `steps`."""
        recipe, member_names = self.build_recipe(base), self.values.get("member")
        if not member_names or any("member" in step.spec.Params.get_external_names() for step in steps):
            return recipe
        recipe = recipe.replace(model=recipe.model or SOFT_VOTE.name)
        if not recipe.is_ensemble:
            method_names = ", ".join(ENSEMBLE_METHODS)
            raise UsageError(f"--member does not apply to {recipe.model}. Set --model to one of: {method_names}.")
        configured = get_named_members(recipe)
        return recipe.replace(members=[configured.get(name, Recipe(name)) for name in member_names])

    def build_requests(self, steps: Sequence[Step], study: Study, params: dict[str, Any]) -> list[StepRequest]:
        """Return one request for each of `steps`. Raise `UsageError` for a flag that none of them applies."""
        recipe = infer_model(self.build_step_recipe(steps), steps)
        requests = [StepRequest(step.name, study, recipe, msgspec.to_builtins(params)) for step in steps]
        for warning in validate_options(requests, self.values):
            self.on_warning(warning)
        return requests

    def build_output_files(
        self, paths_by_flag: Mapping[str, str | None], request: StepRequest
    ) -> dict[str, OutputFile]:
        """Return the outputs that were given, after checking them against each other and the inputs of `request`."""
        output_files = {
            flag: OutputFile(path, self.raw_options["force"])
            for flag, path in paths_by_flag.items()
            if path is not None
        }
        recipe_paths = filter(None, [self.raw_options.get("recipe")])
        validate_output_files(output_files, request.study, *request.list_input_paths(), *recipe_paths)
        return output_files

    def create_client(self, source: str | None, worker_niceness: int = 0) -> EngineClient:
        """Create an engine client from the engine flags, reading `source` now if it is a pipe."""
        return EngineClient(
            self.raw_options["jobs"],
            not self.raw_options["no_cache"],
            _read_piped_input(source),
            self.raw_options["cluster"],
            worker_niceness,
        )


def normalize_source(source: str) -> str:
    """Map a pipe path, such as the shell's `<(...)`, to standard input, because only this process can read it."""
    return STDIN_SOURCE if _is_pipe(source) else source


def _is_pipe(source: str) -> bool:
    return source == "/dev/stdin" or (len(source) < 255 and Path(source).is_fifo())


def open_pipe(source: str) -> IO[bytes]:
    """Open `source`, a named pipe or standard input, for binary reading."""
    if source != STDIN_SOURCE:
        return Path(source).open("rb")
    if sys.stdin.isatty():
        raise UsageError("FILE is -, but nothing is piped in. Pipe a table, or name a file.")
    return sys.stdin.buffer


def _read_piped_input(source: str | None) -> bytes | None:
    return open_pipe(source).read() if source and normalize_source(source) == STDIN_SOURCE else None


def collect_options(struct_types: tuple[type[msgspec.Struct], ...]) -> dict[str, Option]:
    """Return the options of `struct_types`, `Study` and `Recipe` by external name."""
    options: dict[str, Option] = {}
    all_types: list[type[msgspec.Struct]] = [*struct_types, Study, Recipe]
    for struct_type in all_types:
        for option in get_options(struct_type):
            options.setdefault(option.name, option)
    return options


def _build_click_option(option: Option) -> click.Option:
    if option.is_boolean:
        names = f"{option.flag}/--no-{option.flag[2:]}" if option.default else option.flag
        return click.Option([names, option.name], is_flag=True, default=None, help=option.description)
    default = ",".join(option.format_value(option.default))
    notes = [default] if default else []
    if option.is_repeatable:
        notes.append("repeatable")
    description = f"{option.description} ({'; '.join(notes)})" if notes else option.description
    metavar = option.metavar or "|".join(option.choices) or "N"
    list_candidates = _list_models if option.name == "model" else option.list_choices
    completer = completion.complete_files if "FILE" in metavar else completion.create_task_completer(list_candidates)
    return click.Option(
        [option.flag, option.name], multiple=True, metavar=metavar, help=description, shell_complete=completer
    )


def _list_models(task: ProblemTypeName | None) -> list[str]:
    method_names = [
        name for name, method in ENSEMBLE_METHODS.items() if task != "regression" or not method.counts_votes
    ]
    return [*list_model_names(task), *method_names]


def build_output_flag(names: list[str], metavar: str, help_text: str, required: bool = False) -> click.Option:
    """Build an option that takes an output path, with file completion."""
    return click.Option(
        names, metavar=metavar, help=help_text, required=required, shell_complete=completion.complete_files
    )


def build_step_flag(name: str, help_text: str, multiple: bool = False) -> click.Option:
    """Build the `--step` option, passed to the command as parameter `name`."""
    completer = completion.create_task_completer(lambda task: [step.name for step in list_steps(task)])
    return click.Option(["--step", name], metavar="STEP", help=help_text, multiple=multiple, shell_complete=completer)
