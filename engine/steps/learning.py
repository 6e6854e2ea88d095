"""The `learning` step: training and validation scores by training set size."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from engine.evaluation import scoring
from engine.evaluation.findings import compare_with_baseline, report_metric_fallback
from engine.evaluation.predictions import Predictions
from engine.models import registry
from engine.models.family import ModelFamily
from engine.models.recipe_editing import replace_model
from engine.problem import splitters
from engine.problem.problem import Problem
from engine.problem.splitters import Fold
from engine.runtime.task_batch import TaskGroups
from engine.runtime.tasks import SharedValue
from engine.schema import formatting
from engine.schema.exceptions import UsageError
from engine.schema.findings import Finding, Severity
from engine.schema.metrics import METRICS, MetricName
from engine.schema.recipe import Recipe
from engine.schema.steps.learning import CurvePoint, Diagnosis, LearningCurve, Params, Result
from engine.step_context import StepContext, StepOutput
from engine.training import cross_validation
from engine.training.train_scores import build_train_validation_tasks, report_training_sample

_MIN_TRAIN_ROWS = 10
# Fractions of the range from the baseline score to a perfect score.
_HIGH_VARIANCE_GAP = 0.15
_HIGH_BIAS_SCORE = 0.5


@dataclass(frozen=True)
class TrainValidationPredictions:
    """The training and validation predictions at one training set size."""

    train_size: int
    train: Predictions
    validation: Predictions


def run_step(context: StepContext, params: Params) -> Iterator[StepOutput[Result]]:
    """Yield the learning curves, updated as each training set size completes."""
    problem = context.problem
    subsets = _build_training_subsets(problem, params.train_sizes)
    recipes = [context.recipe, *(replace_model(context.recipe, name) for name in params.overlay)]
    task_groups = TaskGroups(
        {
            (recipe_index, size): build_train_validation_tasks(problem, recipe, folds)
            for recipe_index, recipe in enumerate(recipes)
            for size, folds in subsets.items()
        }
    )
    completed: dict[tuple[int, int], TrainValidationPredictions] = {}
    for batch in context.job.iter_results(task_groups.tasks, "task"):
        previous_count = len(completed)
        for (recipe_index, size), point_batch in task_groups.pop_completed(batch).items():
            predictions = (
                cross_validation.concatenate_oof_predictions(problem, fold_results, recipes[recipe_index].threshold)
                for fold_results in zip(*point_batch.completed_values, strict=True)
            )
            completed[recipe_index, size] = TrainValidationPredictions(size, *predictions)
        if len(completed) > previous_count:
            curves = [
                [completed[recipe_index, size] for size in subsets if (recipe_index, size) in completed]
                for recipe_index in range(len(recipes))
            ]
            yield _build_output(problem, recipes, list(subsets), curves)


def _build_training_subsets(problem: Problem, sizes: tuple[float, ...]) -> dict[int, list[SharedValue[Fold]]]:
    """Return the study's folds with subsampled training sets, keyed by mean size. The subsets are nested."""
    if not sizes or min(sizes) <= 0:
        raise UsageError(
            f"--sizes must be fractions above 0 and up to 1, or row counts, such as 0.1,0.5,1; got {list(sizes)}.",
            option="sizes",
        )
    full_size = float(np.mean([len(fold.value.train_indices) for fold in problem.folds]))
    subsets = {}
    for size in sorted(
        min(1, max(_MIN_TRAIN_ROWS, size * full_size if size <= 1 else size) / full_size) for size in sizes
    ):
        folds = (
            problem.folds
            if size == 1
            else [SharedValue(_subsample_fold(problem, shared_fold.value, size)) for shared_fold in problem.folds]
        )
        subsets[round(np.mean([len(fold.value.train_indices) for fold in folds]))] = folds
    return subsets


def _subsample_fold(problem: Problem, fold: Fold, fraction: float) -> Fold:
    train_indices, _ = splitters.split_stratified(
        fold.train_indices, problem.strata, problem.groups, 1 - fraction, problem.study.seed
    )
    return replace(fold, train_indices=train_indices)


def _build_output(
    problem: Problem, recipes: list[Recipe], sizes: list[int], curves: list[list[TrainValidationPredictions]]
) -> StepOutput[Result]:
    any_predictions = next(predictions for curve in curves for predictions in curve).validation
    metric = scoring.get_usable_metric(any_predictions, problem.metric)
    baseline = scoring.estimate_metric(any_predictions.build_baseline(), metric)
    scored_curves = [
        LearningCurve(
            recipe.model or "", [point for predictions in curve if (point := _build_point(predictions, metric))]
        )
        for recipe, curve in zip(recipes, curves, strict=True)
    ]
    result = Result(metric, baseline.value if baseline else 0.0, sizes, scored_curves)
    if len(curves[0]) < len(sizes):
        return StepOutput(result)
    if not scored_curves[0].points:
        raise UsageError(
            f"{METRICS[metric].title} is undefined at every size. Choose another --metric.", option="metric"
        )
    largest = curves[0][-1]
    half_size = min(curves[0], key=lambda predictions: abs(predictions.train_size - largest.train_size / 2))
    result = result.replace(
        diagnosis=_diagnose_fit(largest, scored_curves[0].points[-1], metric, result.baseline),
        doubling_difference=None
        if half_size is largest
        else scoring.compare_paired(largest.validation, half_size.validation, metric),
    )
    findings = list(_generate_findings(result, half_size.train_size, recipes[0]))
    baseline_finding = compare_with_baseline(problem, largest.validation)
    if result.diagnosis == "high variance" and baseline_finding.level == "warning":
        findings.insert(1, baseline_finding)
    return StepOutput(result, [*findings, *report_metric_fallback(problem, metric)])


def _build_point(predictions: TrainValidationPredictions, metric: MetricName) -> CurvePoint | None:
    train, validation = (
        scoring.estimate_metric(predictions.train, metric),
        scoring.estimate_metric(predictions.validation, metric),
    )
    if train is None or validation is None:
        return None
    return CurvePoint(
        predictions.train_size, train, validation, scoring.get_signed_score(train.value - validation.value, metric)
    )


def _compute_skill(score: float, baseline: float, metric: MetricName) -> float:
    """Return `score` on a scale from 0 for `baseline` to 1 for a perfect score. For RMSE that is R²."""
    definition = METRICS[metric]
    if definition.problem_type == "regression" and not definition.greater_is_better:
        return 1 - (score / (baseline or 1)) ** 2
    return scoring.get_signed_score(score - baseline, metric) / max(abs(definition.best_value - baseline), 1e-9)


def _diagnose_fit(
    predictions: TrainValidationPredictions, point: CurvePoint, metric: MetricName, baseline: float
) -> Diagnosis:
    train_skill, validation_skill = (
        _compute_skill(score.value, baseline, metric) for score in (point.train, point.validation)
    )
    if train_skill - validation_skill > _HIGH_VARIANCE_GAP:
        return "unclear" if point.validation.low <= point.train.value <= point.validation.high else "high variance"
    if train_skill < _HIGH_BIAS_SCORE:
        return "high bias"
    return "good fit" if scoring.beats_baseline(predictions.validation, metric) else "unclear"


def _generate_findings(result: Result, half_row_count: int, recipe: Recipe) -> Iterator[Finding]:
    last_point, title = result.curves[0].points[-1], METRICS[result.metric].title
    scores_text = (
        f"{title} is {formatting.format_score(last_point.train, result.metric)} in training "
        f"and {formatting.format_score(last_point.validation, result.metric)} in validation"
    )
    baseline_text = f"the baseline's {formatting.format_metric_value(result.baseline, result.metric)}"
    advice = (registry.find_family(recipe.model) or ModelFamily).overfitting_advice
    texts = {
        "high variance": f"High variance: {scores_text}, so it overfits. {advice}",
        "high bias": (
            f"High bias: {scores_text}, less than halfway from {baseline_text} to a perfect score. "
            "Try a more flexible model or better features."
        ),
        "good fit": f"A good fit: {scores_text}, clearly better than {baseline_text}.",
        "unclear": f"Unclear: {scores_text}, too noisy to distinguish from {baseline_text} or from a good fit.",
    }
    assert result.diagnosis
    levels: dict[Diagnosis, Severity] = {"good fit": "good", "unclear": "info"}
    yield Finding(result.diagnosis.replace(" ", "-"), levels.get(result.diagnosis, "warning"), texts[result.diagnosis])
    if difference := result.doubling_difference:
        increase_text = f"going from {half_row_count:,} to {last_point.row_count:,} rows"
        difference_text = formatting.format_score_with_interval(difference.difference, result.metric)
        if difference.verdict == "better":
            yield Finding("more-rows-help", "info", f"More rows should help: {increase_text} gained {difference_text}.")
        else:
            yield Finding(
                "more-rows-unproven",
                "info",
                f"No sign that more rows would help: {increase_text} gave {difference_text}.",
            )
    yield from report_training_sample(last_point.row_count)
