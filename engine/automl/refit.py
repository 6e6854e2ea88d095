"""Runs the members' final fits before the ensemble is fixed, so that one which takes too long can be dropped."""

from collections.abc import Iterator, Mapping, Sequence
from time import monotonic

from engine.automl.time_budget import FinalFit
from engine.automl.trials import Trial
from engine.runtime.job import Job
from engine.runtime.task_queue import TaskQueue
from engine.schema.recipe import Recipe
from engine.training.cross_validation import FoldResult, build_fold_tasks


def iter_refitted_trials(
    job: Job, recipes: Mapping[Trial, Recipe], final_fits: Sequence[FinalFit], deadline: float
) -> Iterator[list[Trial]]:
    """Run `final_fits` for each of `recipes` in order, and yield the trials whose fits are in the cache so far.

    It stops at `deadline`, or after it as soon as one has succeeded. Nothing is scored.
    """
    refitted_trials: list[Trial] = []
    with TaskQueue[Trial, FoldResult](job) as queue:
        for trial, recipe in recipes.items():
            task_lists = [build_fold_tasks(final_fit.problem, recipe, [final_fit.fold]) for final_fit in final_fits]
            queue.submit_group(trial, [task for tasks in task_lists for task in tasks])
        yield refitted_trials
        while queue.unfinished_counts:
            if completed := queue.pop_completed(deadline if refitted_trials else None):
                refitted_trials += [trial for trial, batch in completed.items() if not batch.failures]
                yield refitted_trials
            if refitted_trials and monotonic() >= deadline:
                return
