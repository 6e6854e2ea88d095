"""Shell completion."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import click
lazy from click.shell_completion import CompletionItem, shell_complete

from engine.schema.problem_types import INAPPLICABLE_OPTIONS, OTHER_TASK, ProblemTypeName
from engine.schema.sample_datasets import SAMPLE_PREFIX, SAMPLES, find_sample_task

Completer = Callable[[click.Context, click.Parameter, str], list[Any]]


class StudyCommand(click.Command):
    """A command with study flags, which completes only the flags that apply to the task."""

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[Any]:
        task = find_task(ctx)
        excluded_flags = {f"--{name.replace('_', '-')}" for name in (INAPPLICABLE_OPTIONS[task] if task else ())}
        return [item for item in super().shell_complete(ctx, incomplete) if item.value not in excluded_flags]


def create_completer(candidates: Iterable[str]) -> Completer:
    """Create a click completion callback that offers `candidates`."""
    return lambda ctx, parameter, prefix: _filter_by_prefix(candidates, prefix)


def create_task_completer(list_candidates: Callable[[ProblemTypeName | None], Iterable[str]]) -> Completer:
    """Create a click completion callback that offers the candidates for the task of the command line."""
    return lambda ctx, parameter, prefix: _filter_by_prefix(list_candidates(find_task(ctx)), prefix)


def find_task(ctx: click.Context) -> ProblemTypeName | None:
    """Return the task that `--task` or a sample implies, or None. Completion never reads a table."""
    task, target = ((ctx.params.get(name) or [None])[-1] for name in ("task", "target"))
    sample_tasks = (find_sample_task(source, target) for source in (ctx.params.get("file") or "", *ctx.args))
    return next((name for name in OTHER_TASK if name == task), None) or next(filter(None, sample_tasks), None)


def complete_files(ctx: click.Context, parameter: object, prefix: str, extra_items: Sequence[Any] = ()) -> list[Any]:
    """Complete file paths. A shell cannot mix path completion with `extra_items`, so files are then listed by name."""
    if not extra_items:
        return [CompletionItem(prefix, type="file")]
    return [*extra_items, *_filter_by_prefix(sorted(path.name for path in Path().glob("[!.]*")), prefix)]


def complete_tables(ctx: click.Context, parameter: object, prefix: str, extra_items: Sequence[Any] = ()) -> list[Any]:
    """Complete file paths and sample dataset names."""
    samples = _filter_by_prefix((SAMPLE_PREFIX + sample.name for sample in SAMPLES), prefix) if prefix else []
    return complete_files(ctx, parameter, prefix, [*extra_items, *samples])


def _filter_by_prefix(candidates: Iterable[str], prefix: str) -> list[Any]:
    return [CompletionItem(candidate) for candidate in candidates if candidate.startswith(prefix)]


@click.command("completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def print_completion_script(ctx: click.Context, shell: str) -> int:
    """Print the tab completion script for a shell."""
    return shell_complete(ctx.find_root().command, {}, "tenfold", "_TENFOLD_COMPLETE", f"{shell}_source")
