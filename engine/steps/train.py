"""Trains and saves a model: search unless a model is named, evaluate on the holdout, and refit on all rows."""

import time
from collections.abc import Iterator

import numpy as np

from engine.automl import scored_folds, threshold_tuning
from engine.automl.search import OPTIMISTIC_FINDING, AutoMLSearch
from engine.automl.time_budget import MAX_OVERRUN_FRACTION, FinalFit
from engine.model_selection.holdout_evaluation import evaluate_holdout
from engine.model_selection.ranking import Candidate
from engine.persistence import disclosure, model_export
from engine.persistence.model_file import SavedModel
from engine.runtime.tasks import SharedValue
from engine.schema import formatting
from engine.schema.exceptions import UsageError
from engine.schema.findings import Finding
from engine.schema.recipe import UNSUPERVISED_MODELS
from engine.schema.steps import anomaly, gmm, kmeans
from engine.schema.steps.train import ClusterSize, Params, Result
from engine.script_export.script_writer import generate_script
from engine.step_context import StepContext, StepOutput


def run_step(context: StepContext, params: Params) -> Iterator[StepOutput[Result]]:
    """Yield search progress and then the test scores, after writing the model and script that `params` name."""
    context.is_cacheable = False
    if context.requested_recipe.model in UNSUPERVISED_MODELS:
        yield _train_unsupervised(context, params)
        return
    fold_limit = params.fold_limit
    if context.requested_recipe.model is None:
        fold_limit = fold_limit or scored_folds.select_fold_limit(context.problem)
    job, problem, holdout = context.job, scored_folds.limit_folds(context.problem, fold_limit), context.holdout
    result, oof_predictions, time_check_candidate, findings = Result(), None, None, list[Finding]()
    if context.requested_recipe.model is None:
        if context.requested_recipe.params:
            raise UsageError(
                "--param sets a parameter of one model. Name it with --model, or omit --param.", option="model"
            )
        base_recipe = context.recipe.replace(model=None, threshold=context.requested_recipe.threshold)
        final_fits = [FinalFit(problem, model_export.make_saving_fold(problem))] if params.output else []
        if len(holdout.fold.test_indices):
            final_fits.append(FinalFit(holdout.problem, SharedValue(holdout.fold)))
        automl_search = AutoMLSearch(job, problem, base_recipe, params, context.start_time, final_fits)
        for _ in automl_search.iter_results():
            result = Result(improvement=automl_search.build_result())
            yield StepOutput(result)
        context.recipe, oof_predictions, findings = (
            automl_search.best.recipe,
            automl_search.predictions,
            [OPTIMISTIC_FINDING, *automl_search.build_findings()],
        )
        time_check_candidate = automl_search.select_time_check_candidate()
    elif params.has_custom_costs and context.recipe.threshold is None and not problem.is_regression:
        tuned, _ = threshold_tuning.tune_threshold_by_cost(
            Candidate(context.requested_recipe.model, context.recipe, context.get_predictions()), params
        )
        context.recipe = tuned.recipe

    refit_tasks = [model_export.create_refit_task(problem, context.recipe)] if params.output else []
    evaluation = evaluate_holdout(
        job, problem, holdout, context.recipe, params, oof_predictions, refit_tasks, time_check_candidate
    )
    # Generate the script before writing anything, so that a UsageError leaves no output file.
    script_chunks = (
        [generate_script(job, problem, holdout, context.recipe, context.study_cache.sources)] if params.script else []
    )
    if params.output:
        params.output.write(
            model_export.export_model(job, problem, context.recipe, evaluation.result, evaluation.oof_predictions),
            context.study,
        )
        findings += disclosure.build_disclosure_findings(problem, context.recipe, "warning")
    if params.script:
        params.script.write(script_chunks, context.study)
    if (elapsed_seconds := time.monotonic() - context.start_time) > (1 + MAX_OVERRUN_FRACTION) * params.budget:
        text = (
            f"This took {elapsed_seconds:.0f} s, over the budget: one model is always validated, tested and refitted."
        )
        findings.append(Finding("over-time", "info", text))
    result = result.replace(
        metrics=evaluation.result.metrics, confusion=evaluation.result.confusion, test=evaluation.result
    )
    yield StepOutput(result, [*evaluation.findings, *findings])


def _train_unsupervised(context: StepContext, params: Params) -> StepOutput[Result]:
    """Fit an unsupervised model on all rows, without a holdout evaluation."""
    if params.script:
        raise UsageError(
            f"--script supports only classifiers and regressors, not {context.requested_recipe.model}. Omit --script."
        )
    dataset, model = context.unsupervised_dataset, _fit_unsupervised(context, params)
    context.recipe, outcomes = model.metadata.recipe, model.predictor.outcomes
    if params.output:
        params.output.write([model.to_bytes()], context.study)
    outcome_counts = np.bincount(
        model.predictor.predict(dataset.columns).outcome_indices, minlength=len(outcomes)
    ).tolist()
    step = "anomaly" if context.recipe.k is None else context.recipe.model
    features_text = formatting.format_count(len(dataset.columns), "feature")
    findings = [Finding("fitted", "info", f"Fitted on {features_text}. To evaluate it, use: tenfold run {step} FILE")]
    if step != "anomaly":
        findings.append(dataset.describe_preprocessing())
    return StepOutput(
        Result(clusters=[ClusterSize(name, size) for name, size in zip(outcomes, outcome_counts, strict=True)]),
        findings,
    )


def _fit_unsupervised(context: StepContext, params: Params) -> SavedModel:
    job, dataset, recipe = context.job, context.unsupervised_dataset, context.requested_recipe
    if recipe.model == "kmeans":
        kmeans_params = kmeans.Params(cluster_names=params.cluster_names, param_values=recipe.params)
        return model_export.build_kmeans_model(job, dataset, recipe.k, kmeans_params)
    if recipe.model == "gmm":
        gmm_params = gmm.Params(cluster_names=params.cluster_names, param_values=recipe.params)
        return model_export.build_mixture_model(job, dataset, recipe.k, gmm_params)
    return model_export.build_anomaly_model(job, dataset, anomaly.Params(param_values=recipe.params))
