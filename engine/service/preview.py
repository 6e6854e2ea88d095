"""Previews for large tables: the app shows a step's result on a sample until full results are available."""

import time
from collections.abc import Iterator
from contextlib import suppress
from copy import copy
from dataclasses import replace
from typing import Any

from engine.problem.splitters import split_stratified
from engine.schema.exceptions import UsageError
from engine.schema.findings import PREVIEW_CODE, Finding
from engine.schema.step_registry import STEPS
from engine.step_context import StepContext, StepOutput

_MIN_ROW_COUNT = 100_000
_SAMPLE_SIZE = 8000
_TIMEOUT_SECONDS = 6  # A search can be slow even on a sample, and the preview delays the full run.


def iter_previews(context: StepContext) -> Iterator[StepOutput[Any]]:
    """Yield the step's outputs on a row sample. Yields nothing for small tables or steps that evaluate the holdout."""
    sample_context, step = copy(context), context.step
    subsample = _subsample_problem if step.is_supervised else _subsample_unsupervised_dataset
    if step not in STEPS or not (row_counts := subsample(sample_context)):
        return
    text = "A preview on {:,} of the {:,} rows. The full result will replace it.".format(*row_counts)
    # An unsupervised step stops after its first output, which contains the main result.
    deadline = time.monotonic() + (_TIMEOUT_SECONDS if step.is_supervised else 0)
    with suppress(UsageError):  # A step that fails on the sample may still succeed on the full table.
        for output in step.import_module("engine.steps").run_step(sample_context, context.params):
            yield StepOutput(output.result, [Finding(PREVIEW_CODE, "warning", text), *output.findings])
            if time.monotonic() > deadline:
                return


def _subsample_problem(context: StepContext) -> tuple[int, int] | None:
    """Subsample the development rows of `context` in place. Return (sample size, original size), or None."""
    problem, development_indices = context.problem, context.problem.development_indices
    uses_cross_validation = not (context.study.has_external_predictions or context.step.evaluates_holdout)
    if len(development_indices) < _MIN_ROW_COUNT or not uses_cross_validation:
        return None
    _, sample_indices = split_stratified(
        development_indices, problem.strata, problem.groups, _SAMPLE_SIZE / len(development_indices), context.study.seed
    )
    if not _SAMPLE_SIZE / 2 < len(sample_indices) < _SAMPLE_SIZE * 2:  # Large groups prevent a sample of this size.
        return None
    # Resolve `recipe` before replacing `problem`, so that the default model is selected for the full table.
    context.recipe, context.problem = context.recipe, replace(problem, development_indices=sample_indices)
    return len(sample_indices), len(development_indices)


def _subsample_unsupervised_dataset(context: StepContext) -> tuple[int, int] | None:
    if not context.step.supports_preview or (row_count := context.unsupervised_dataset.row_count) < _MIN_ROW_COUNT:
        return None
    context.unsupervised_dataset = context.unsupervised_dataset.create_subsample(_SAMPLE_SIZE)
    return context.unsupervised_dataset.row_count, row_count
