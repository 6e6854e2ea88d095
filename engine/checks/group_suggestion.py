"""Suggests `--group` for a column that may identify entities, where the evidence is too weak to infer it."""

from itertools import islice

import pandas as pd

from engine.problem.entities import GroupCandidate, iter_candidate_columns
from engine.problem.problem import Problem
from engine.schema import formatting
from engine.schema.findings import Finding, SuggestedFix
from engine.tables.derived_roles import list_target_dependents

_MAX_CANDIDATES = 20


def suggest_group_column(problem: Problem) -> list[Finding]:
    """Return a finding for the most likely group column, if any. It is a warning if splitting groups biases scores."""
    study, table = problem.study, problem.table
    if study.group_column is not None:
        return []
    features = table.get_columns_by_role("feature")
    excluded_names = {*list_target_dependents(table.raw_table, study.target), study.time_column}
    columns = [column for name, column in table.columns.items() if name not in excluded_names]
    distinct_mask = ~pd.Index(problem.duplicate_ids).duplicated()
    candidates = (
        GroupCandidate(
            column,
            [other for other in features if other is not column],
            problem.target,
            problem.development_indices,
            distinct_mask,
            lambda column, row_indices: row_indices,
        )
        for column in islice(iter_candidate_columns(columns), _MAX_CANDIDATES)
    )
    candidate = max(filter(GroupCandidate.is_plausible, candidates), key=GroupCandidate.is_likely_biased, default=None)
    if candidate is None:
        return []
    name, is_biased = candidate.column.name, candidate.is_likely_biased()
    similarity = f"have a similar {problem.target.name}" if problem.is_regression else "share a label"
    risk = (
        f"and they tend to {similarity}. Split across folds, they bias the score optimistically"
        if is_biased
        else "which now fall in different folds. That matters if the model is meant for new ones"
    )
    text = f"Each {name} has about {formatting.format_number(candidate.mean_group_size, 2)} rows, {risk} (--group)."
    fix = SuggestedFix(f"group by {name}", study={"group": name})
    return [Finding("repeated-entities", "warning" if is_biased else "info", text, [name], fix)]
