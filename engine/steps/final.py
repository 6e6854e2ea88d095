"""Evaluates the recipe on the holdout and compares the score with cross-validation."""

from collections.abc import Iterator

from engine.model_selection.holdout_evaluation import HoldoutEvaluation, evaluate_holdout
from engine.persistence import disclosure
from engine.runtime.lazy_imports import guard_imports
from engine.schema.steps.final import Params, Result
from engine.step_context import StepContext, StepOutput
from engine.tables.row_export import RowExport


def run_step(context: StepContext, params: Params) -> Iterator[StepOutput[Result]]:
    """Yield the holdout scores of the recipe."""
    evaluation = _evaluate_recipe(context, params)
    disclosure_findings = disclosure.build_disclosure_findings(context.problem, context.recipe, "info")
    yield StepOutput(evaluation.result, [*evaluation.findings, *disclosure_findings])


def select_rows(context: StepContext, params: Params, row_selector: list[int]) -> RowExport:
    """Return the holdout rows. A non-empty `row_selector` keeps those misclassified or outside their interval."""
    predictions = _evaluate_recipe(context, params).predictions
    if row_selector and predictions.is_regression:
        low, high = predictions.compute_bounds(context.study.coverage)
        return context.holdout.to_rows(predictions, (predictions.y < low) | (predictions.y > high))
    return context.holdout.to_rows(predictions, predictions.row_errors if row_selector else None)


def _export_model(context: StepContext, params: Params) -> list[bytes]:
    with guard_imports():  # The exporters take longer to import than a small table takes to fit.
        from engine.persistence import model_export
    evaluation = _evaluate_recipe(context, params)
    return model_export.export_model(
        context.job, context.problem, context.recipe, evaluation.result, evaluation.oof_predictions
    )


def _export_script(context: StepContext, params: Params) -> list[bytes]:
    with guard_imports():
        from engine.script_export.script_writer import generate_script
    return [generate_script(context.job, context.problem, context.holdout, context.recipe, context.study_cache.sources)]


def _evaluate_recipe(context: StepContext, params: Params) -> HoldoutEvaluation:
    return evaluate_holdout(context.job, context.problem, context.holdout, context.recipe, params)


EXPORTS = {"save": _export_model, "script": _export_script}
