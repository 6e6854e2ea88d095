"""The `select` step: the cross-validated score as a function of the number of features."""

from collections import Counter
from collections.abc import Iterator
from statistics import fmean

from engine.evaluation.findings import compare_with_baseline, report_metric_fallback
from engine.model_selection import feature_selection
from engine.model_selection.feature_selection import FeatureSelection
from engine.schema import formatting
from engine.schema.findings import Finding
from engine.schema.metrics import METRICS, VERDICT_VERBS
from engine.schema.steps.select import FeatureSubset, Params, RankedFeature, Result
from engine.step_context import StepContext, StepOutput


def run_step(context: StepContext, params: Params) -> Iterator[StepOutput[Result]]:
    """Yield the scores as feature subsets finish, then the result with findings."""
    selector = FeatureSelection(
        context.problem, context.recipe, params.subset_sizes, params.min_importance_fraction, params.importance_type
    )
    for _ in selector.iter_updates(context.job):
        if context.job.is_interactive:
            yield StepOutput(_build_result(selector))
    result = _build_result(selector)
    yield StepOutput(result, list(_generate_findings(context, params, selector, result)))


def _build_result(selector: FeatureSelection) -> Result:
    scored = [subset for subset in selector.subsets if subset.score]
    best, recommended = selector.best, selector.recommended
    assert best and recommended and recommended.score

    def summarize_subset(subset: feature_selection.FeatureSubset) -> FeatureSubset:
        assert subset.score
        fold_counts = Counter(name for columns in subset.columns_by_fold for name in columns)
        return FeatureSubset(
            size=len(subset.columns),
            is_from_importance_threshold=subset.is_from_importance_threshold,
            score=subset.score,
            difference_from_best=None if subset is best else selector.compare_candidates(subset, best),
            difference_from_all=None if subset is scored[-1] else selector.compare_candidates(subset, scored[-1]),
            fit_seconds=fmean(fold_result.fit_seconds for fold_result in subset.fold_results),
            predict_seconds=fmean(fold_result.predict_seconds for fold_result in subset.fold_results),
            fold_selection_counts=[fold_counts[name] for name in selector.importances],
        )

    return Result(
        metric=selector.metric,
        selected_columns=recommended.columns,
        score=recommended.score,
        recommended_index=scored.index(recommended),
        best_index=scored.index(best),
        fold_count=len(recommended.columns_by_fold),
        ranking=[RankedFeature(name, importance) for name, importance in selector.importances.items()],
        subsets=[summarize_subset(subset) for subset in scored],
    )


def _generate_findings(
    context: StepContext, params: Params, selector: FeatureSelection, result: Result
) -> Iterator[Finding]:
    recommended, full_set = result.subsets[result.recommended_index], result.subsets[-1]
    assert selector.recommended and selector.recommended.predictions
    baseline_finding = compare_with_baseline(context.problem, selector.recommended.predictions)
    if baseline_finding.level == "warning":
        yield baseline_finding.replace(
            text=f"{baseline_finding.text} Features selected here would score well only by chance."
        )
    else:
        yield _describe_recommendation(result, recommended, full_set)
        unstable_names = [
            name
            for name, fold_count in zip(result.selected_columns, recommended.fold_selection_counts, strict=False)
            if 2 * fold_count <= result.fold_count
        ]
        if unstable_names:
            text = (
                f"Most folds did not select {formatting.format_list(unstable_names)}, so other features may do as well."
            )
            yield Finding("unstable-selection", "info", text, unstable_names)
        for subset in result.subsets:
            if subset.is_from_importance_threshold and subset.difference_from_all and subset.size < full_set.size:
                verb = VERDICT_VERBS[subset.difference_from_all.verdict]
                min_percent = 100 * params.min_importance_fraction
                text = f"Dropping features under {min_percent:g}% leaves {subset.size:,}, which {verb} the full set."
                yield Finding("share-rule", "info", text, [column.name for column in result.ranking[subset.size :]])
        if context.problem.is_regression:
            yield baseline_finding
    if 0 < len(context.recipe.columns) < full_set.size:
        text = (
            f"The recipe has {formatting.format_count(len(context.recipe.columns), 'feature')}, "
            "but this step starts from all "
            f"{full_set.size:,}, to avoid optimistic bias from an earlier selection. --ignore excludes a column."
        )
        yield Finding("starts-from-all", "info", text)
    if failed := [subset for subset in selector.subsets if subset.error_message]:
        sizes = formatting.format_list([str(size) for size in dict.fromkeys(len(subset.columns) for subset in failed)])
        yield Finding("cuts-failed", "warning", f"No score with the top {sizes}. {failed[0].error_message}")
    yield from report_metric_fallback(context.problem, result.metric)


def _describe_recommendation(result: Result, recommended: FeatureSubset, full_set: FeatureSubset) -> Finding:
    title = METRICS[result.metric].title
    score, full_score = (formatting.format_score(subset.score, result.metric) for subset in (recommended, full_set))
    if full_set.size == 1:
        return Finding("keep-all", "info", f"There is one feature, so there is none to drop: {title} {score}.")
    if recommended.size == full_set.size:
        return Finding(
            "keep-all",
            "info",
            f"Keep all {recommended.size:,} features: each smaller subset tried has a worse {title}.",
        )
    is_better = recommended.difference_from_all is not None and recommended.difference_from_all.verdict == "better"
    text = (
        f"{recommended.size:,} of {full_set.size:,} features {'do better' if is_better else 'suffice'}: {title} "
        f"{score} against {full_score} with all. Slightly optimistic: the number was selected on these folds."
    )
    return Finding("fewer-better" if is_better else "fewer-suffice", "good", text, result.selected_columns)
