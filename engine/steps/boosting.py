"""The `boosting` step: loss curves at several learning rates, early stopping, and a comparison with a forest."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from engine.evaluation import findings, scoring
from engine.model_selection import ranking
from engine.model_selection.comparison import ModelComparison
from engine.models import registry
from engine.models.recipe_editing import derive_recipe
from engine.problem.problem import Dataset, Problem
from engine.problem.splitters import Fold
from engine.runtime.task_batch import TaskBatch
from engine.runtime.tasks import Task
from engine.schema import formatting
from engine.schema.exceptions import UsageError
from engine.schema.findings import Finding, SuggestedFix
from engine.schema.metrics import METRICS, VERDICT_VERBS
from engine.schema.recipe import Recipe
from engine.schema.steps.boosting import LossCurve, Params, Result, StopReason
from engine.step_context import StepContext, StepOutput
from engine.training import cross_validation, train_scores
from engine.training.boosting_losses import compute_staged_losses, get_recorded_losses
from engine.training.cross_validation import FitSpec, FoldResult
from engine.training.pipeline import prepare_training

# A fixed number of rounds overfits if the final validation loss exceeds the minimum by this factor.
_OVERFITTING_LOSS_RATIO = 1.1


@dataclass(frozen=True)
class _LossHistory:
    """The (training, validation) loss of each boosting round on one fold, and why the fit stopped."""

    losses: list[tuple[float, float]]
    stop_reason: StopReason


def run_step(context: StepContext, params: Params) -> Iterator[StepOutput[Result]]:
    """Yield the loss curves and leaderboard as the fits progress, then the result with findings."""
    problem = context.problem
    selected_recipe = _build_recipe(problem, context.recipe, params)
    hyperparameters = registry.resolve_params(selected_recipe, problem.stats)
    rates = {f"rate {rate:g}": rate for rate in _list_learning_rates(hyperparameters["learning_rate"], params)}
    selected_name, *other_names = rates
    recipes = {selected_name: selected_recipe} | {
        name: derive_recipe(selected_recipe, "boosting", learning_rate=rates[name]) for name in other_names
    }
    comparison = ModelComparison(problem, recipes | {"forest": derive_recipe(context.recipe, "forest")})
    # A calibrated recipe reuses these uncalibrated fits.
    fit_tasks_by_rate = [
        cross_validation.build_fold_tasks(problem, recipe.replace(calibration=None)) for recipe in recipes.values()
    ]
    tasks: list[Task[Any]] = []
    fit_spec = cross_validation.build_fit_spec(problem, selected_recipe.replace(calibration=None))
    for fit_tasks in fit_tasks_by_rate:  # Schedule the last fold first, because its losses are plotted.
        tasks += [
            fit_tasks[-1],
            Task(_compute_loss_history, fit_tasks[-1], problem.dataset, problem.folds[-1], fit_spec),
        ]
    tasks += [Task(_count_rounds, fit_tasks) for fit_tasks in fit_tasks_by_rate]
    patience = hyperparameters["n_iter_no_change"] if hyperparameters["early_stopping"] else 0
    for batch in context.job.iter_results([*tasks, *comparison.tasks], "task", allow_failures=True):
        comparison.process_batch(batch, len(tasks))
        if error_message := comparison.candidates[selected_name].unscored_reason or batch.failures.get(1):
            raise UsageError(error_message)
        curves = [_build_loss_curve(name, rates[name], batch, index, len(rates)) for index, name in enumerate(rates)]
        result = Result(problem.metric, comparison.leaderboard, curves, hyperparameters["max_iter"], patience)
        if any(curve.train_loss for curve in curves) and not batch.is_complete:
            yield StepOutput(result)
    # Among tied entries, prefer the selected rate, then higher rates, which need fewer rounds.
    preferred_names = [selected_name, *sorted(other_names, key=rates.__getitem__, reverse=True), "forest"]
    result = result.replace(recommended=ranking.find_first_tied(result.models, preferred_names))
    yield StepOutput(result, list(_generate_findings(problem, result, comparison)))


def _build_recipe(problem: Problem, current_recipe: Recipe, params: Params) -> Recipe:
    base = derive_recipe(current_recipe, "boosting")
    early_stopping = None if params.patience is None else params.patience > 0
    # Setting `max_iter` alone would disable early stopping, so pass the current setting explicitly.
    if early_stopping is None and params.max_rounds:
        early_stopping = registry.resolve_params(base, problem.stats)["early_stopping"]
    overrides = {"learning_rate": params.learning_rate, "max_depth": params.max_depth, "max_iter": params.max_rounds}
    return derive_recipe(
        base, "boosting", **overrides, early_stopping=early_stopping, n_iter_no_change=params.patience or None
    )


def _list_learning_rates(selected_rate: Any, params: Params) -> list[float]:
    """Return `selected_rate`, then the other learning rates in decreasing order."""
    rates = [selected_rate, *sorted(set(params.compared_rates) - {params.learning_rate}, reverse=True)]
    for rate in rates:
        if not isinstance(rate, int | float) or rate <= 0:
            raise UsageError(f"A learning rate must be a number above 0, such as 0.1, got {rate!r}.")
    return list(dict.fromkeys(rates))


def _compute_loss_history(fold_result: FoldResult, dataset: Dataset, fold: Fold, fit_spec: FitSpec) -> _LossHistory:
    """Return the losses of the model in `fold_result`, which differs from `fit_spec` at most in its learning rate."""
    model = fold_result.load_model()
    estimator, transform = model.inner_estimator, model.target_transform
    if not hasattr(estimator, "n_iter_"):
        value_name = "target value" if transform else "class"
        raise UsageError(f"Cannot fit boosting: the last fold's training rows have only one {value_name}. Add rows.")
    stop_reason: StopReason = "fixed"
    if len(estimator.validation_score_):
        stop_reason = "stalled" if estimator.n_iter_ < estimator.max_iter else "limit"
    if losses := get_recorded_losses(estimator, transform):
        return _LossHistory(losses, stop_reason)
    train_set, validation_set = (
        (model.encoder.encode(dataset.columns, row_indices), dataset.y[row_indices])
        for row_indices in (train_scores.sample_training_rows(dataset, fold, fit_spec.seed), fold.test_indices)
    )
    if transform and stop_reason != "fixed":  # Score the rows that early stopping used, in the target's units.
        setup = prepare_training(dataset, fold.train_indices, fit_spec.recipe, fit_spec.stats, fit_spec.seed)
        train_set = setup.matrix, transform.inverse_transform(setup.y)
        validation_set = setup.fit_params["X_val"], transform.inverse_transform(setup.fit_params["y_val"])
    train, validation = (
        compute_staged_losses(estimator, transform, matrix, y, dataset.y[fold.train_indices])
        for matrix, y in (train_set, validation_set)
    )
    return _LossHistory(list(zip(train, validation, strict=True)), stop_reason)


def _count_rounds(fold_results: list[FoldResult]) -> list[int]:
    return [int(getattr(fold_result.load_model().inner_estimator, "n_iter_", 0)) for fold_result in fold_results]


def _build_loss_curve(name: str, rate: float, batch: TaskBatch[Any], rate_index: int, rate_count: int) -> LossCurve:
    history: _LossHistory | None = batch.values[2 * rate_index + 1]
    losses = history.losses if history else [pair for event in batch.progress_events[2 * rate_index] for pair in event]
    train, validation = ([float(f"{pair[index]:.6g}") for pair in losses] for index in range(2))
    return LossCurve(
        name,
        rate,
        train,
        validation,
        history.stop_reason if history else None,
        batch.values[2 * rate_count + rate_index] or [],
    )


def _generate_findings(problem: Problem, result: Result, comparison: ModelComparison) -> Iterator[Finding]:
    curve, title = result.curves[0], METRICS[result.metric].title
    selected, forest = comparison.candidates[curve.name], comparison.candidates["forest"]
    assert selected.predictions
    score = formatting.format_score(selected.metrics[result.metric], result.metric)
    yield _assess_early_stopping(result, curve, selected.recipe.log_target)
    if (baseline_finding := findings.compare_with_baseline(problem, selected.predictions)).level == "warning":
        yield baseline_finding
    elif forest.predictions and (
        difference := scoring.compare_paired(selected.predictions, forest.predictions, result.metric)
    ):
        verb = VERDICT_VERBS[difference.verdict]
        text = (
            f"Boosting {verb} the forest: "
            f"{title} {score} against {formatting.format_score(forest.metrics[result.metric], result.metric)}."
        )
        yield Finding(f"boosting-{difference.verdict}", "good" if difference.verdict == "better" else "info", text)
    recommended = comparison.candidates[result.recommended or curve.name]
    better_curve = next((other for other in result.curves[1:] if other.name == recommended.name), None)
    if better_curve and recommended.predictions and scoring.beats_baseline(recommended.predictions, result.metric):
        better_score = formatting.format_score(recommended.metrics[result.metric], result.metric)
        text = (
            f"A learning rate of {better_curve.learning_rate:g} does better: "
            f"{title} {better_score} (optimistic) against {score}."
        )
        yield Finding(
            "better-rate",
            "info",
            text,
            suggested_fix=SuggestedFix(f"use {better_curve.name}", params={"rate": better_curve.learning_rate}),
        )
    if baseline_finding.level != "warning" and problem.is_regression:
        yield baseline_finding
    yield from findings.report_unscored_entries(result.models)
    if curve.stop_reason == "fixed":
        yield from train_scores.report_training_sample(len(problem.folds[-1].value.train_indices))


def _assess_early_stopping(result: Result, curve: LossCurve, is_log_target: bool) -> Finding:
    best_round, round_count = curve.best_round, curve.round_count
    if curve.stop_reason == "stalled":
        patience_text = formatting.format_count(result.patience, "round")
        text = (
            f"At {curve.name} it stopped at round {round_count:,}, "
            f"after {patience_text} without a lower validation loss{' on the log scale' if is_log_target else ''}."
        )
        return Finding("stopped-early", "good", text)
    if curve.stop_reason == "limit" or best_round == round_count:
        text = (
            f"At {curve.name} it reached the limit of {formatting.format_count(round_count, 'round')} before the loss "
            "converged."
        )
        return Finding(
            "out-of-rounds",
            "info",
            text,
            suggested_fix=SuggestedFix("double the limit", params={"rounds": 2 * round_count}),
        )
    text = (
        f"It ran all {round_count:,} rounds without early stopping; "
        f"the validation loss was lowest at round {best_round:,}"
    )
    if curve.validation_loss[-1] <= _OVERFITTING_LOSS_RATIO * curve.validation_loss[best_round]:
        return Finding("fixed-rounds", "info", f"{text}, and is hardly higher at the end.")
    suggested_fix = SuggestedFix("stop early", params={"patience": 10})
    return Finding("too-many-rounds", "warning", f"{text}, and then the model overfitted.", suggested_fix=suggested_fix)
