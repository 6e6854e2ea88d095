"""The root command group. Without a subcommand, it opens the app."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from engine.schema import formatting
from engine.schema.exceptions import UsageError, make_unknown_name_error
from engine.schema.sample_datasets import SAMPLE_PREFIX, SAMPLES
from engine.schema.step_registry import STEPS, get_step
from engine.system.directories import CACHE_LIMIT_BYTES, get_app_directory, list_cache_entries
from tui.cli import output
from tui.cli.completion import StudyCommand, complete_tables, print_completion_script
from tui.cli.flags import ParsedArguments, build_flags, build_step_flag
from tui.cli.guide import run_guide
from tui.cli.history import list_runs
from tui.cli.launch import launch_app
from tui.cli.predict import predict_rows
from tui.cli.report import generate_report
from tui.cli.run import run
from tui.cli.train import train_model


@contextmanager
def _exit_on_broken_pipe() -> Iterator[None]:
    """Exit with 0 if the consumer, such as `head`, closes the pipe. Click would exit with 1."""
    try:
        yield
    except BrokenPipeError:
        output.discard_stream(sys.stdout)
        raise click.exceptions.Exit from None


class _DefaultCommandGroup(click.Group):
    """A group that dispatches to `open` if the first argument is not a command name."""

    @_exit_on_broken_pipe()
    def invoke(self, ctx: click.Context) -> Any:
        return super().invoke(ctx)

    @_exit_on_broken_pipe()
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        is_group_invocation = (
            args[0] in (*self.commands, "--help", "-h", "--version") if args else ctx.resilient_parsing
        )
        if is_group_invocation:
            return super().parse_args(ctx, args)
        resembles_command = len(args) > 1 and args[0].isalpha() and not args[1].startswith("-")
        if resembles_command and not ctx.resilient_parsing and not Path(args[0]).exists():
            raise make_unknown_name_error("command", args[0], self.commands)
        return super().parse_args(ctx, [open_app.name or "", *args])

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[Any]:
        if incomplete.startswith("-"):
            return open_app.shell_complete(click.Context(open_app), incomplete)
        return complete_tables(ctx, None, incomplete, super().shell_complete(ctx, incomplete))


@click.group(
    cls=_DefaultCommandGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    subcommand_metavar="[FILE | COMMAND ...]",
)
@click.version_option(package_name="tenfold", prog_name="tenfold", message="%(prog)s %(version)s")
def tenfold() -> None:
    """A terminal workbench for machine learning on tables.

    FILE is a path, - for standard input, or sample:NAME. Start with: tenfold sample:churn
    """


@click.command(
    "open",
    cls=StudyCommand,
    params=[
        click.Argument(["file"], required=False, shell_complete=complete_tables),
        build_step_flag("step", "The step to open first"),
        *build_flags(),
    ],
)
def open_app(file: str | None, step: str | None, **raw_options: Any) -> int:
    """Open the app. This is what `tenfold FILE` does."""
    arguments = ParsedArguments.parse(raw_options)
    initial_step = get_step(step) if step else None
    arguments.build_recipe()  # Reject an invalid recipe file before switching to the alternate screen.
    return launch_app(file, arguments, initial_step)


@click.command("steps")
def list_steps() -> None:
    """List the steps."""
    name_width, section_width = max(len(step.name) for step in STEPS), max(len(step.section) for step in STEPS)
    for step in STEPS:
        print(f"{step.name:<{name_width}}  {step.section:<{section_width}}  {step.question}")


@click.command("samples")
def list_samples() -> None:
    """List the sample tables."""
    for sample in SAMPLES:
        target = f" (target: {sample.target})" if sample.target else ""
        print(f"{SAMPLE_PREFIX + sample.name:<21}{sample.description}{target}")


@click.command("cache")
@click.argument("action", type=click.Choice(["clear"]), required=False)
def manage_cache(action: str | None) -> None:
    """Show the cache of fits and results, or clear it."""
    entries = list_cache_entries(get_app_directory("cache"))
    total_bytes = sum(stat_result.st_size for _, stat_result in entries)
    summary = f"{formatting.format_count(len(entries), 'entry', 'entries')}, {formatting.format_bytes(total_bytes)}"
    if action is None:
        print(f"{get_app_directory('cache')}: {summary} (the limit is {formatting.format_bytes(CACHE_LIMIT_BYTES)})")
        return
    try:
        for path, _ in entries:
            path.unlink(missing_ok=True)
    except OSError as error:
        raise UsageError(f"{get_app_directory('cache')} cannot be cleared: {error.strerror}.") from None
    print(f"Removed {summary}.")


for command in (
    open_app,
    run_guide,
    run,
    generate_report,
    train_model,
    predict_rows,
    list_runs,
    list_steps,
    list_samples,
    manage_cache,
    print_completion_script,
):
    tenfold.add_command(command)
