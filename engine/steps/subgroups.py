"""The `subgroups` step: metrics for each value of a column, and the significant gaps between them."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from engine.evaluation.findings import compare_with_baseline
from engine.evaluation.predictions import Predictions
from engine.schema import formatting
from engine.schema.findings import Finding
from engine.schema.steps.subgroups import GAP_CODE, STATISTIC_TITLES, Gap, Params, Result, Subgroup, format_statistic
from engine.step_context import StepContext, StepOutput
from engine.subgroups.estimates import estimate_subgroup_metrics
from engine.subgroups.gap_tests import GapTester
from engine.subgroups.partition import Partition, build_partitions
from engine.tables.row_export import RowExport, expand_to_table

_SMALL_SUBGROUP_ROWS = 30
_MAJORITY_DISCOUNT = 0.85  # A majority mirrors the gap of its complement, so at a similar z-score a minority is named.


def run_step(context: StepContext, params: Params) -> Iterator[StepOutput[Result]]:
    """Yield the subgroups of one more column at a time, once all folds are complete."""
    problem = context.problem
    for name in params.by:  # Refuse an unknown column before fitting.
        build_partitions(problem, [name], problem.development_indices[:1])
    predictions = context.get_predictions()
    partitions = build_partitions(problem, params.by, predictions.row_indices)
    tester = GapTester(predictions, context.recipe.threshold, [len(partition.labels) for partition in partitions])
    overall_metrics, _ = estimate_subgroup_metrics(predictions, np.ones(len(predictions.y), bool))
    result = Result(len(predictions.y), overall_metrics, list(tester.statistics), tester.test_count, [], [])
    feature_names = context.recipe.columns or [column.name for column in problem.table.get_columns_by_role("feature")]
    for partition in partitions:
        subgroups = _iter_subgroups(predictions, partition, tester, is_feature=partition.column.name in feature_names)
        result = result.replace(columns=[*result.columns, partition.column], groups=[*result.groups, *subgroups])
        yield StepOutput(result, _report_gaps(result))
    findings = _report_gaps(result) or [_report_no_gaps(result)]
    if tester.lacks_skill:
        text = "The model shows no skill, so a gap counts only if a constant prediction has it too."
        findings.append(Finding("gaps-of-baseline", "info", text))
    if (baseline_finding := compare_with_baseline(problem, predictions)).level == "warning":
        findings.append(baseline_finding)
    yield StepOutput(result, [*findings, *_report_limits(context, result)])


def select_rows(context: StepContext, params: Params, row_selector: list[int]) -> RowExport:
    """Return all rows with their subgroups, or those of the subgroup at `row_selector` (column index, value index)."""
    predictions = context.get_predictions()
    partitions = build_partitions(context.problem, params.by, predictions.row_indices)
    if row_selector:
        column_index, value_index = row_selector
        return predictions.to_rows(context.problem, np.flatnonzero(partitions[column_index].codes == value_index))
    rows, columns = predictions.to_rows(context.problem), {}
    for partition in partitions:
        labels = np.array(partition.labels, object)[partition.codes]
        columns[f"subgroup_{partition.column.name}"] = expand_to_table(labels, predictions.row_indices, context.table)
    return replace(rows, added_columns=rows.added_columns | columns)


def _iter_subgroups(
    predictions: Predictions, partition: Partition, tester: GapTester, *, is_feature: bool
) -> Iterator[Subgroup]:
    for code, label in enumerate(partition.labels):
        mask = partition.codes == code
        yield Subgroup(
            partition.column.name,
            label,
            int(mask.sum()),
            *estimate_subgroup_metrics(predictions, mask),
            {name: statistic.compute_mean(~mask) for name, statistic in tester.statistics.items()},
            tester.find_gaps(mask, is_feature=is_feature),
        )


def _report_gaps(result: Result) -> list[Finding]:
    """Return a finding for each subgroup that has the most significant gap of its column in some statistic.

    The other subgroups are not named, because one that deviates makes all others differ from their complements.
    """

    def compute_priority(pair: tuple[Gap, Subgroup]) -> float:
        gap, subgroup = pair
        return gap.z_score * (_MAJORITY_DISCOUNT if subgroup.row_count > result.row_count / 2 else 1)

    leaders: dict[tuple[str, str], Subgroup] = {}
    pairs = [(gap, subgroup) for subgroup in result.groups for gap in subgroup.gaps]
    for gap, subgroup in sorted(pairs, key=compute_priority, reverse=True):
        leaders.setdefault((subgroup.column, gap.statistic), subgroup)
    subgroups = {(subgroup.column, subgroup.value): subgroup for subgroup in leaders.values()}
    return [_describe_gaps(subgroup, result.statistics[0]) for subgroup in subgroups.values()]


def _describe_gaps(subgroup: Subgroup, target_statistic: str) -> Finding:
    def format_comparison(name: str) -> str:
        estimate = subgroup.metrics[name]
        values = (estimate.value if estimate else None, subgroup.complement[name])
        magnitude = max(abs(value or 0) for value in values)
        return f"{STATISTIC_TITLES[name]} {' vs '.join(format_statistic(name, value, magnitude) for value in values)}"

    comparisons = ", ".join(format_comparison(gap.statistic) for gap in subgroup.gaps)
    text = (
        f"{subgroup.title} ({formatting.format_count(subgroup.row_count, 'row')}, "
        f"{format_comparison(target_statistic)}) differs from the rest: {comparisons}."
    )
    return Finding(GAP_CODE, "warning", text, [subgroup.column])


def _report_no_gaps(result: Result) -> Finding:
    if not result.test_count:
        return Finding("no-subgroups", "info", "No column divides the rows into subgroups. Choose or add another.")
    titles = formatting.format_list([STATISTIC_TITLES[name] for name in result.statistics[1:]])
    text = f"No significant gap between subgroups in {titles}, after correcting for {result.test_count:,} tests."
    return Finding("no-subgroup-gaps", "good", text)


def _report_limits(context: StepContext, result: Result) -> Iterator[Finding]:
    """Yield findings on the values that were pooled, and on the subgroups in which a gap would go undetected."""
    for column in result.columns:
        if column.pooled_count:
            text = f"{column.name} has many values, so its {column.pooled_count:,} rarest are pooled in one subgroup."
            yield Finding("pooled-values", "info", text, [column.name])
        if context.problem.table.roles[column.name] == "group":
            text = f"Each value of {column.name} is one group of related rows: a single observation, too few to test."
            yield Finding("untestable-groups", "info", text, [column.name])
    if small_count := sum(subgroup.row_count < _SMALL_SUBGROUP_ROWS for subgroup in result.groups):
        subject = formatting.format_count(small_count, "subgroup has", "subgroups have")
        text = f"{subject} under {_SMALL_SUBGROUP_ROWS} rows, where only a very large gap can be detected."
        yield Finding("small-subgroups", "info", text)
