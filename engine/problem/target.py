"""Validation of the target column and its conversion to class labels or numbers."""

from collections.abc import Sequence

import numpy as np

from engine.schema import formatting
from engine.schema.exceptions import UsageError, make_unknown_name_error
from engine.schema.study import Study
from engine.tables.column import Column
from engine.tables.table import Table
from engine.tables.task_inference import MAX_CLASSES, has_too_many_classes

# Variances of squared errors are fourth powers of the target, which must stay within the range of a float.
MAX_TARGET_MAGNITUDE = 1e60


def get_target_name(table: Table, study: Study) -> str:
    """Return the name of the target of `study`, or raise `UsageError` if it has none."""
    if study.target is None:
        candidate_names = [name for name, column in table.columns.items() if 2 <= column.unique_count <= 20]
        hint = f" Candidates: {formatting.format_list(candidate_names[::-1], 6)}." if candidate_names else ""
        raise UsageError(f"This step needs a target column. Set it with --target.{hint}", option="target")
    return study.target


def read_target(table: Table, study: Study) -> Column:
    """Return the target of `study` as a categorical column. Raise `UsageError` if it cannot be classified."""
    name = get_target_name(table, study)
    target = table.get_categorical_column(name)
    if target.unique_count < 2:
        description = f"only one class ({target.categories[0]!r})" if target.categories else "no values"
        raise UsageError(f"{name!r} has {description}; at least 2 classes are required. Choose another target.")
    if has_too_many_classes(target):
        advice = "Use --task regression" if table.columns[name].is_numeric else "Choose another target"
        raise UsageError(
            f"{name!r} has {target.unique_count:,} distinct values in {table.row_count:,} rows: too many classes to "
            f"learn (the limit is {MAX_CLASSES}, with two rows each). {advice}."
        )
    return target


def read_numeric_target(table: Table, study: Study) -> Column:
    """Return the target of `study` as a number column. Raise `UsageError` if it is not a quantity that varies."""
    name = get_target_name(table, study)
    if table.columns[name].column_type == "date":
        raise UsageError(
            f"{name!r} is a date, which cannot be a target. Predict a duration, such as days from a start."
        )
    target = table.get_number_column(name)
    values = target.values[~target.missing_mask]
    if 2 * len(values) <= np.count_nonzero(~table.columns[name].missing_mask):
        raise UsageError(
            f"{name!r} does not hold numbers, which regression needs. Remove --task, or choose another target.",
            option="task",
        )
    if target.unique_count < 2:
        raise UsageError(f"{name!r} is constant ({target.format_value(values[0])}). Choose another target.")
    if np.abs(values).max() > MAX_TARGET_MAGNITUDE or np.ptp(values) < 1 / MAX_TARGET_MAGNITUDE:
        raise UsageError(
            f"{name!r} ranges from {values.min():.3g} to {values.max():.3g}. A target must be within "
            f"±{MAX_TARGET_MAGNITUDE:g} and vary by at least {1 / MAX_TARGET_MAGNITUDE:g}: change its unit."
        )
    return target


def get_positive_index(target: Column, label: str | None) -> int:
    """Return the index of class `label`, or of the rarest class if `label` is None.

    Ties go to the last class, so that 1 and "yes" are preferred to 0 and "no".
    """
    if label is None:
        class_counts = np.bincount(target.values[~target.missing_mask])
        return int(np.flatnonzero(class_counts == class_counts.min())[-1])
    if (class_index := find_class_index(label, target.categories)) < 0:
        raise make_unknown_name_error(f"{target.name} class", label, target.categories)
    return class_index


def find_class_index(label: str, classes: Sequence[str]) -> int:
    """Return the index of `label` in `classes`, or -1 if it matches none or is ambiguous.

    Without an exact match, case, a trailing period and numeric formatting (1.0 for 1) are ignored.
    """
    if label in classes:
        return classes.index(label)
    matches = [index for index, other in enumerate(classes) if _normalize_label(other) == _normalize_label(label)]
    return matches[0] if len(matches) == 1 else -1


def _normalize_label(label: str) -> str | float:
    try:
        return float(label)
    except ValueError:
        return label.casefold().rstrip(". ")
