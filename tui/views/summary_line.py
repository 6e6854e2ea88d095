"""One-line summaries of the study and the recipe, shown above every result."""

from typing import Any

from engine.schema import formatting
from engine.schema.protocol import StepResponse
from engine.schema.study import StudySummary


def format_study_line(study: StudySummary, *, include_counts: bool = True) -> str:
    """Format the table name, target and task, with the row and class counts if `include_counts` is true."""
    rows_text = formatting.format_count(study.row_count, "row")
    if study.filtered_count:
        rows_text = f"{study.kept_row_count:,} of {rows_text}"
    parts = [study.name, rows_text] if include_counts else [study.name]
    if study.target is not None:
        parts.append(study.target if study.positive is None else f"{study.target} = {study.positive}")
    if study.task and (include_counts or study.positive is None):  # A positive class implies the task.
        parts.append(study.task)
    if include_counts and len(study.classes) > 2:
        parts.append(f"{len(study.classes)} classes")
    return " · ".join(parts)


def format_recipe_line(response: StepResponse[Any]) -> str:
    """Describe the response's recipe, or return an empty string if it has no model."""
    return response.recipe.describe() if response.recipe.model else ""
