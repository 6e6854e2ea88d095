"""The `relations` step: each column's association with the target, and correlations between columns."""

from collections.abc import Iterator

from engine.relations import correlations
from engine.relations.binning import MAX_DISCRETE_VALUES
from engine.relations.sample import RelationSample
from engine.relations.scatter import build_scatter
from engine.relations.target_profile import build_target_profile
from engine.runtime.lazy_imports import import_core_modules
from engine.schema import formatting
from engine.schema.exceptions import UsageError, make_unknown_name_error
from engine.schema.findings import Finding
from engine.schema.steps.relations import ColumnRelation, Correlation, Params, Result, Scatter
from engine.step_context import StepContext, StepOutput
from engine.tables.row_export import RowExport

_MAX_PROFILED_COLUMNS = 60
_FAMILYWISE_ERROR_RATE = 0.01
_HIGH_CORRELATION = 0.9
_MIN_ROWS_FOR_HIGH_CORRELATION = 30


def run_step(context: StepContext, params: Params) -> Iterator[StepOutput[Result]]:
    """Yield the relations among the training rows or, without a target, among all rows."""
    sample = _create_sample(context)
    if params.detail is not None and not sample.target:
        raise UsageError("--detail shows the target by a column, so it needs --target.", option="detail")
    relations = _rank_columns(context, sample, params.detail) if sample.target else []
    column_by_name = {column.name: column for column in sample.columns}
    ranked_columns = [column_by_name[relation.name] for relation in relations] or sample.columns
    pairs, matrix = correlations.find_correlations(sample, ranked_columns)
    result = Result(len(sample.row_indices), relations, pairs, matrix, None)
    result = result.replace(scatter=_build_scatter(sample, result, params, context.study.seed))
    findings = [*_report_associations(sample, relations), *_report_correlations(result), *_report_rows(sample)]
    yield StepOutput(result, findings)


def select_rows(context: StepContext, params: Params, row_selector: list[int]) -> RowExport:
    """Return the rows that the step used, or those of the bin at index `row_selector[0]` of the `detail` column."""
    sample = _create_sample(context)
    if not row_selector or params.detail is None:
        return RowExport(sample.table, row_indices=sample.row_indices)
    binning = sample.bin_column(sample.get_column(params.detail), MAX_DISCRETE_VALUES)
    return RowExport(sample.table, row_indices=sample.row_indices[binning.bin_indices == row_selector[0]])


def _create_sample(context: StepContext) -> RelationSample:
    import_core_modules()
    problem = None if context.study.target is None else context.problem
    return RelationSample.create(problem.table if problem else context.table, problem, context.study.seed)


def _rank_columns(context: StepContext, sample: RelationSample, detail_name: str | None) -> list[ColumnRelation]:
    """Return the relation of each column with the target, strongest first."""
    if detail_name is not None and detail_name not in (names := [column.name for column in sample.columns]):
        raise make_unknown_name_error("feature", detail_name, names)
    scored_binnings = []
    for column in sample.columns:
        context.job.raise_if_cancelled()
        binning = sample.bin_column(column)
        scored_binnings.append((sample.compute_association(binning), binning))
    scored_binnings.sort(key=lambda pair: -pair[0].value)
    positive_class = None if context.problem.is_regression else context.problem.positive_label
    relations = []
    for index, (association, binning) in enumerate(scored_binnings):
        column, profile = binning.column, None
        if index < _MAX_PROFILED_COLUMNS or column.name == detail_name:
            has_many_bins = len(binning.labels) > MAX_DISCRETE_VALUES
            shown_binning = sample.bin_column(column, MAX_DISCRETE_VALUES) if has_many_bins else binning
            profile = build_target_profile(sample, shown_binning, positive_class)
        is_significant = association.p_value < _FAMILYWISE_ERROR_RATE / len(sample.columns)
        relations.append(ColumnRelation(column.name, column.column_type, association.value, is_significant, profile))
    return relations


def _build_scatter(sample: RelationSample, result: Result, params: Params, seed: int) -> Scatter | None:
    """Return the scatter plot of `params`. Its default axes are the strongest relation, preferably of numbers."""
    default_names = [relation.name for relation in result.columns if relation.column_type == "number"]
    if sample.target and sample.target.is_numeric:
        default_names.insert(1, sample.target.name)
    default_names += [name for pair in result.correlations for name in (pair.first, pair.second)]
    default_names += [
        column.name for column in (*sample.columns, sample.target) if column and column.column_type != "text"
    ]
    unused_names = (name for name in dict.fromkeys(default_names) if name not in (params.scatter_x, params.scatter_y))
    columns = []
    for option, name in (("scatter_x", params.scatter_x), ("scatter_y", params.scatter_y)):
        if (name := name or next(unused_names, None)) is None:
            return None
        columns.append(sample.get_column(name))
        if columns[-1].column_type == "text":
            raise UsageError(f"A scatter plot needs numbers, dates or categories, and {name!r} is text.", option=option)
    return build_scatter(sample, columns[0], columns[1], seed)


def _report_associations(sample: RelationSample, relations: list[ColumnRelation]) -> Iterator[Finding]:
    if not sample.target:
        return
    if not (strongest := next((relation for relation in relations if relation.is_significant), None)):
        text = f"No single column has a significant association with {sample.target.name}. A combination still may."
        yield Finding("no-association", "info", text)
        return
    summary = strongest.profile.summary if strongest.profile else ""
    text = f"{summary} {strongest.name} has the strongest significant association, {strongest.association:.2f}."
    yield Finding("strongest-association", "info", text.strip(), [strongest.name])
    if names := [relation.name for relation in relations if not relation.is_significant]:
        text = f"No significant association when taken alone: {formatting.format_list(names)}."
        yield Finding("weak-association", "info", text, names)


def _report_correlations(result: Result) -> Iterator[Finding]:
    def describe_pair(pair: Correlation) -> str:
        return f"{pair.first} with {pair.second} ({pair.value:.2f})"

    high_pairs = [pair for pair in result.correlations if abs(pair.value) >= _HIGH_CORRELATION]
    if high_pairs and result.row_count >= _MIN_ROWS_FOR_HIGH_CORRELATION:
        text = (
            f"Highly correlated, so largely redundant: {formatting.format_list([*map(describe_pair, high_pairs)], 3)}."
        )
        names = [name for pair in high_pairs for name in (pair.first, pair.second)]
        yield Finding("high-correlation", "info", text, list(dict.fromkeys(names)))
    elif result.correlations:
        yield Finding(
            "strongest-correlation", "info", f"The most correlated pair is {describe_pair(result.correlations[0])}."
        )


def _report_rows(sample: RelationSample) -> Iterator[Finding]:
    row_count, rows_text = len(sample.row_indices), "training rows" if sample.target else "rows"
    if row_count < sample.population_count:
        text = f"Computed on a random sample of {row_count:,} of the {sample.population_count:,} {rows_text}."
        yield Finding("sampled", "info", text)
    elif sample.target:
        yield Finding("training-rows", "info", f"Computed on the {row_count:,} training rows. No holdout row is read.")
    if not sample.target:
        yield Finding("no-target", "info", "Choose a target to rank the columns by their association with it.")
    columns, max_count = sample.columns, correlations.MAX_CATEGORY_PAIR_COLUMNS
    if any(column.column_type == "category" and not correlations.is_ordered(column) for column in columns):
        limits = [f"the first {max_count} columns"] if len(columns) > max_count else []
        if row_count > correlations.MAX_CATEGORY_PAIR_ROWS:
            limits.append(f"at most {correlations.MAX_CATEGORY_PAIR_ROWS:,} rows")
        if limits:
            yield Finding("correlation-limits", "info", f"Correlation ratios use {formatting.format_list(limits)}.")
