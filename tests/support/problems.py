"""Helpers that build a `Problem`, for tests that call the training code directly."""

from types import SimpleNamespace

from engine.problem.splitters import Fold
from engine.runtime.tasks import SharedValue, Task, map_arguments
from engine.schema.study import Study
from engine.step_context import StudyCache
from engine.tables.sources import SourceCache
from engine.training import pipeline
from engine.training.cross_validation import build_fit_spec, build_fold_tasks


def load_problem(path, target="label", **options):
    return StudyCache(SourceCache()).get_problem(Study(str(path), target=target).with_values(options))


def prepare_training(problem, recipe, row_indices=None):
    """Prepare a fit of `recipe` on `row_indices`, which default to the development rows."""
    fit_spec = build_fit_spec(problem, recipe)
    row_indices = problem.development_indices if row_indices is None else row_indices
    return pipeline.prepare_training(problem.dataset.value, row_indices, fit_spec.recipe, fit_spec.stats, fit_spec.seed)


def predict_rows(problem, recipe, train_indices, test_indices):
    """Fit `recipe` in this process with the workers' tasks, and return the loaded model's response."""
    (task,) = build_fold_tasks(problem, recipe, [SharedValue(Fold(0, train_indices, train_indices[:0]))])
    return run_task_inline(task).load_model().predict_response(problem.dataset.value.columns, test_indices)


def predict_holdout(problem, recipe):
    return predict_rows(problem, recipe, problem.development_indices, problem.holdout_indices)


def run_task_inline(task):
    """Run `task` and its dependencies in this process and return its value."""

    def get_value(item):
        return run_task_inline(item) if isinstance(item, Task) else item.value

    return task.function(*map_arguments(task.arguments, Task | SharedValue, get_value))


INLINE_JOB = SimpleNamespace(
    gather_results=lambda tasks, unit: [*map(run_task_inline, tasks)], report_status=lambda status: None
)
