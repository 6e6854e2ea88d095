"""Limits and reports what a supervised model's file reveals of the training rows."""

from typing import Literal

import numpy as np

from engine.models import registry
from engine.models.family import ModelFamily
from engine.models.recipe_editing import get_members
from engine.persistence.drift import build_column_profile
from engine.persistence.model_file import ModelMetadata
from engine.preprocessing.feature_encoder import find_frequent_codes
from engine.preprocessing.rare_values import MIN_VALUE_COUNT
from engine.problem.problem import Problem
from engine.schema import formatting
from engine.schema.findings import Finding
from engine.schema.recipe import Recipe, is_custom_estimator


def reveals_rows(family: ModelFamily, problem: Problem) -> bool:
    """Return whether training rows can be read from a model of `family` that is fitted on `problem`."""
    if family.stores_class_means and not problem.is_regression:
        _, class_counts = np.unique(problem.y[problem.labeled_mask], return_counts=True)
        return family.stores_training_rows or bool(class_counts.min() < MIN_VALUE_COUNT)
    return family.stores_training_rows


def build_disclosure_findings(problem: Problem, recipe: Recipe, level: Literal["info", "warning"]) -> list[Finding]:
    """Return a finding at `level` if a model file of `recipe` contains training rows."""
    clauses, targets_text = [], "target values" if problem.is_regression else "classes"
    for member in get_members(recipe, problem.stats.problem_type) or [recipe]:
        family = registry.get_family(member, problem.stats)
        if is_custom_estimator(family.name):
            clauses.append(f"{family.name} may store training rows")
        elif family.stores_training_rows:
            clauses.append(f"{family.name} stores its training rows, with their {targets_text}")
        elif reveals_rows(family, problem):
            clauses.append(f"{family.name} stores the mean of a class with fewer than {MIN_VALUE_COUNT} rows")
    text = f"In a model file, {formatting.format_list(list(dict.fromkeys(clauses)))}. Protect it like the table."
    return [Finding("stores-rows", level, text)] if clauses else []


def remove_rare_categories(metadata: ModelMetadata, problem: Problem) -> ModelMetadata:
    """Return `metadata` without the categories that the encoder omits when fitted on the labeled rows of `problem`."""
    profiles, column_formats = dict(metadata.profiles), dict(metadata.input_schema.column_formats)
    for name, column_format in metadata.input_schema.column_formats.items():
        if column_format.column_type == "category":
            column = problem.table.columns[name]
            profiles[name] = build_column_profile(
                column, find_frequent_codes(column, np.flatnonzero(problem.labeled_mask))
            )
            frequent_categories = set(profiles[name].categories)
            column_formats[name] = column_format.replace(
                categories=tuple(category for category in column_format.categories if category in frequent_categories)
            )
    return metadata.replace(
        profiles=profiles, input_schema=metadata.input_schema.replace(column_formats=column_formats)
    )
