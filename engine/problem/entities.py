"""Detects a column that identifies entities with several rows, such as patients, and should be the group."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import fdtrc

from engine.tables.array_types import Array
from engine.tables.column import Column
from engine.tables.id_detection import is_discrete, is_id_of_distinct_rows

# Names only change how much evidence the values must give. They are matched in snake case.
_PERSON_NAME_PATTERN = re.compile(
    r"^(cust|customer|client|user|patient|subject|participant|person|member|student|employee|account|household|"
    r"device|session|speaker|author)_?(id|no|nr|nbr|num|number|code|name)?$"
)
_ENTITY_NAME_PATTERN = re.compile(rf"(^|_)(id|key|uuid|guid)$|^id_|{_PERSON_NAME_PATTERN.pattern}")
_QUANTITY_NAME_PATTERN = re.compile(r"(^|_)(age|year|yr|month|week|day|hour)s?(_|$)")
_CATEGORY_NAME_PATTERN = re.compile(
    r"(^|_)(zip|postal|post|country|state|county|city|town|region|district|store|shop|branch|product|item|model|"
    r"brand|category|type)s?(code|id)?(_|$)"
)
_MIN_GROUPS, _MIN_GROUPS_FOR_WEAK_EVIDENCE = 10, 20
_MAX_GROUP_FRACTION = 0.2
_MIN_PRESENT_FRACTION = 0.7
_MIN_REPEATED_FRACTION = 0.3
_MIN_REPEATED_IDS = 10
# Rows per value. Words with more than the first, and codes with more than the second, are usually attributes.
_MAX_WORD_GROUP_SIZE, _MAX_CODE_GROUP_SIZE, _MAX_GROUP_SIZE = 20, 100, 200
_MAX_SIZE_DISPERSION = 2.5  # The mean group size of a row over that of a group. Natural categories are more uneven.
_MAX_NAME_LENGTH = 25
_WEAK_CORRELATION, _MODERATE_CORRELATION, _STRONG_CORRELATION = 0.1, 0.5, 0.8
_SIGNIFICANCE_LEVEL = 0.001
_MIN_EXPECTED_DISAGREEMENTS = 10
_MAX_SAMPLED_ROWS = 20_000
_MAX_COMPARED_COLUMNS = 20
_MAX_COMPARED_CLASSES = 10

# Returns those of the given rows whose labels may be read if the given column becomes the group.
type LabelSelector = Callable[[Column, Array], Array]


@dataclass(frozen=True)
class IntraclassCorrelation:
    """How much more alike the rows of one group are than other rows. Both values are 0 unless significant.

    `local` compares with the adjacent groups in sort order, so it is near 0 for a smooth function of a quantity.
    """

    overall: float = 0
    local: float = 0


@dataclass(frozen=True)
class GroupCandidate:
    """The evidence that `column` identifies entities, computed on demand from a sample of its groups."""

    column: Column
    other_columns: list[Column]
    target: Column
    row_indices: Array  # The labeled rows.
    distinct_mask: Array  # Selects one table row from each set that splits already keep together.
    select_labels: LabelSelector

    @property
    def mean_group_size(self) -> float:
        return float(np.count_nonzero(~self.column.missing_mask)) / self.column.unique_count

    @cached_property
    def has_repeated_values(self) -> bool:
        """Whether many rows share their value with another row, and no value is dominant."""
        sizes = self._group_sizes
        return bool(
            len(sizes) >= _MIN_GROUPS
            and sizes.max() <= _MAX_GROUP_FRACTION * sizes.sum()
            and sizes[sizes > 1].sum() >= _MIN_REPEATED_FRACTION * sizes.sum()
        )

    @property
    def has_entity_name(self) -> bool:
        return self._has_name(_ENTITY_NAME_PATTERN)

    @property
    def has_attribute_name(self) -> bool:
        return self._has_name(_CATEGORY_NAME_PATTERN) or self._has_name(_QUANTITY_NAME_PATTERN)

    @cached_property
    def has_similar_features(self) -> bool:
        """Whether a third of the other columns, and at least two, are alike within groups."""
        row_indices = self._select_repeated_rows(self._sample_indices)
        other_columns = self.other_columns[:_MAX_COMPARED_COLUMNS]
        # Ranks also work for categories: a category that is constant within a group has a constant rank.
        similar_count = sum(
            self._correlate(row_indices, _rank_values(other.values[row_indices])).local > _MODERATE_CORRELATION
            for other in other_columns
        )
        return similar_count >= max(2, len(other_columns) / 3)

    @cached_property
    def label_correlation(self) -> IntraclassCorrelation:
        """The intraclass correlation of the target, outside the holdout."""
        row_indices = self._select_repeated_rows(self.select_labels(self.column, self._sample_indices))
        y = self.target.values[row_indices]
        if self.target.is_numeric:
            is_leak = _is_binned_target(self.column.values[row_indices], y)
            return IntraclassCorrelation() if is_leak else self._correlate(row_indices, _rank_values(y))
        class_counts = np.bincount(y)
        repeat_count = len(y) - len(np.unique(self.column.values[row_indices]))
        # With a dominant class, the rows of a few small groups agree by chance.
        if repeat_count * (len(y) ** 2 - class_counts @ class_counts) <= _MIN_EXPECTED_DISAGREEMENTS * len(y) ** 2:
            return IntraclassCorrelation()
        frequent_classes = np.argsort(-class_counts)[:_MAX_COMPARED_CLASSES]
        return self._correlate(row_indices, (y == frequent_classes[:, None]).astype(float))

    def is_entity(self) -> bool:
        """Return whether the evidence suffices to make the column the group without asking."""
        if not self.has_repeated_values:
            return False
        sizes = self._group_sizes
        if self.has_entity_name and not self.has_attribute_name:
            # Sites and merchants have IDs too, and their base rates differ.
            may_be_site = sizes.mean() >= _MAX_CODE_GROUP_SIZE and not self._has_name(_PERSON_NAME_PATTERN)
            min_correlation = _MODERATE_CORRELATION if may_be_site else _WEAK_CORRELATION
            return self.has_similar_features or self.label_correlation.overall > min_correlation
        has_few_groups = len(sizes) < _MIN_GROUPS_FOR_WEAK_EVIDENCE
        max_size = _MAX_CODE_GROUP_SIZE if self.has_attribute_name else _MAX_GROUP_SIZE
        if sizes.mean() >= max_size:
            return False
        has_codes = self.column.is_numeric or all(re.search(r"\d", value) for value in self.column.categories[:200])
        if has_few_groups and not self.column.is_numeric:
            return has_codes and self.has_similar_features and self.label_correlation.overall > _STRONG_CORRELATION
        if (
            has_few_groups
            or self.has_attribute_name
            or sizes.mean() > (_MAX_CODE_GROUP_SIZE if has_codes else _MAX_WORD_GROUP_SIZE)
            or not self._has_even_sizes
        ):
            return self.label_correlation.local > _STRONG_CORRELATION or (
                self.label_correlation.overall > _STRONG_CORRELATION and self.has_similar_features
            )
        return self.label_correlation.local > _MODERATE_CORRELATION or self.has_similar_features

    def is_plausible(self) -> bool:
        """Return whether the evidence suffices to suggest the column as the group."""
        if not self.has_repeated_values:
            return False
        if self.has_entity_name:
            return True
        if len(self._group_sizes) < _MIN_GROUPS_FOR_WEAK_EVIDENCE or self._has_name(_QUANTITY_NAME_PATTERN):
            return False
        if self.column.is_numeric and not self.has_attribute_name:
            return self._has_even_sizes and self.has_similar_features
        return self.has_similar_features or self.label_correlation.local > _WEAK_CORRELATION

    def is_likely_biased(self) -> bool:
        """Return whether the column resembles an entity whose rows share their labels."""
        resembles_entity = self.has_entity_name or (self.has_similar_features and not self.has_attribute_name)
        return resembles_entity and self.label_correlation.overall > _WEAK_CORRELATION

    @cached_property
    def _value_counts(self) -> tuple[Array, Array]:
        row_indices = self.row_indices[(self.distinct_mask & ~self.column.missing_mask)[self.row_indices]]
        values, counts = np.unique(self.column.values[row_indices], return_counts=True)
        return values, counts

    @property
    def _has_even_sizes(self) -> bool:
        sizes = self._group_sizes
        return bool(sizes @ sizes / sizes.sum() <= _MAX_SIZE_DISPERSION * sizes.mean())

    def _has_name(self, pattern: re.Pattern[str]) -> bool:
        return bool(pattern.search(_to_snake_case(self.column.name)))

    @property
    def _group_sizes(self) -> Array:
        return self._value_counts[1]

    @cached_property
    def _sample_indices(self) -> Array:
        """The rows of the middle groups in sort order. Sampling rows would leave most groups with a single row."""
        values, sizes = self._value_counts
        sample_size = max(2 * _MIN_GROUPS_FOR_WEAK_EVIDENCE, int(_MAX_SAMPLED_ROWS / sizes.mean()))
        values = values[max(len(values) - sample_size, 0) // 2 :][:sample_size]
        sample_mask = (self.column.values >= values[0]) & (self.column.values <= values[-1])
        row_indices: Array = self.row_indices[sample_mask[self.row_indices]]
        return row_indices[: _MAX_SAMPLED_ROWS * 3]

    def _select_repeated_rows(self, row_indices: Array) -> Array:
        """Return the distinct rows among `row_indices` whose value occurs in another of them."""
        row_indices = row_indices[self.distinct_mask[row_indices]]
        repeated_indices: Array = row_indices[pd.Index(self.column.values[row_indices]).duplicated(keep=False)]
        return repeated_indices

    def _correlate(self, row_indices: Array, variables: Array) -> IntraclassCorrelation:
        codes = np.unique(self.column.values[row_indices], return_inverse=True)[1]
        return _compute_intraclass_correlation(np.atleast_2d(variables), codes, is_ordered=self.column.is_numeric)


def iter_candidate_columns(columns: list[Column]) -> Iterator[Column]:
    """Yield the `columns` of integers, labels or short names that have enough distinct values, some repeated."""
    for column in columns:
        if not _MIN_GROUPS <= column.unique_count <= len(column.values) - _MIN_REPEATED_IDS:
            continue
        has_names = column.column_type == "text" and max(map(len, column.categories[:200])) <= _MAX_NAME_LENGTH
        if (has_names or is_discrete(column)) and np.mean(~column.missing_mask) >= _MIN_PRESENT_FRACTION:
            yield column


def find_entity_column(
    columns: list[Column],
    features: list[Column],
    target: Column,
    row_indices: Array,
    duplicate_ids: Array,
    select_labels: LabelSelector,
) -> Column | None:
    """Return the one of `columns` that identifies entities, or None. `features` are the evidence, with `target`.

    The finest entity is found first. A coarser one replaces it if it also holds with one row per finer entity, as a
    patient does for visits. An attribute of the entities, such as their height, does not.
    """
    distinct_mask = ~pd.Index(duplicate_ids).duplicated()
    entity_column, repeated_id_column = None, None
    for column in sorted(iter_candidate_columns(columns), key=_get_priority):
        other_columns = [other for other in features if other is not column]
        if not other_columns or (entity_column and not _is_nested(entity_column, column)):
            continue
        candidate = GroupCandidate(column, other_columns, target, row_indices, distinct_mask, select_labels)
        is_id = not entity_column and is_id_of_distinct_rows(column, distinct_mask)
        if (is_id and candidate.has_repeated_values) or candidate.is_entity():
            entity_column = column
            distinct_mask = distinct_mask & ~pd.Index(np.where(distinct_mask, column.values, np.nan)).duplicated()
        elif (
            is_id and np.count_nonzero(distinct_mask & ~column.missing_mask) - column.unique_count >= _MIN_REPEATED_IDS
        ):
            repeated_id_column = repeated_id_column or column
    return entity_column or repeated_id_column


def _get_priority(column: Column) -> tuple[bool, int, bool, float]:
    """Return a sort key: entity names first, then more values, then labels, then consecutive integers."""
    value_range = np.nanmax(column.values) / 2 - np.nanmin(column.values) / 2
    has_entity_name = bool(_ENTITY_NAME_PATTERN.search(_to_snake_case(column.name)))
    return not has_entity_name, -column.unique_count, column.is_numeric, float(value_range)


def _is_nested(inner: Column, outer: Column) -> bool:
    """Return whether each value of `inner` occurs with one value of `outer`."""
    pairs = pd.DataFrame({"inner": inner.values, "outer": outer.values})[~inner.missing_mask][:_MAX_SAMPLED_ROWS]
    return bool(pairs.drop_duplicates()["inner"].is_unique)


def _is_binned_target(values: Array, y: Array) -> bool:
    """Return whether `values` name adjoining ranges of `y`. The ranges of entities overlap, or are mere points."""
    ranges = pd.Series(y).groupby(values).agg(["min", "max"]).sort_values("min").to_numpy()
    distances = ranges[1:, 0] - ranges[:-1, 1]
    return bool(
        len(distances) and distances.min() >= 0 and np.median(distances) < np.median(ranges[:, 1] - ranges[:, 0])
    )


def _to_snake_case(name: str) -> str:
    return re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", "_", name).strip("_").lower()


def _rank_values(values: Array) -> Array:
    return np.unique(values, return_inverse=True)[1].astype(float)


def _compute_intraclass_correlation(variables: Array, codes: Array, *, is_ordered: bool) -> IntraclassCorrelation:
    """Return the correlation of `variables` (one per row of the matrix) within the groups `codes`, by an F-test."""
    sizes = np.bincount(codes)
    between_df, within_df = len(sizes) - 1, len(codes) - len(sizes)
    if between_df < 1 or not within_df or not (total_variance := float(variables.var(axis=1, ddof=1).sum())):
        return IntraclassCorrelation()
    means = np.array([np.bincount(codes, values) / sizes for values in variables])
    squared_residuals = ((variables - means[:, codes]) ** 2).sum(axis=0)
    within_variance = float(squared_residuals.sum()) / within_df
    between_variance = (total_variance * (len(codes) - 1) - float(squared_residuals.sum())) / between_df
    f_statistic = between_variance / max(within_variance, 1e-12 * total_variance)
    if not fdtrc(between_df, within_df, f_statistic) < _SIGNIFICANCE_LEVEL:
        return IntraclassCorrelation()
    overall = 1 - within_variance / total_variance
    if not is_ordered:
        return IntraclassCorrelation(overall, overall)
    # The variance of the group means between neighbors, and the part of it that sampling error explains.
    step_variance = float((np.diff(means) ** 2).sum(axis=0).mean()) / 2
    error_variance = float(np.mean(np.bincount(codes, squared_residuals) / (sizes - 1) / sizes))
    if not fdtrc(between_df, len(sizes), step_variance / max(error_variance, 1e-12)) < _SIGNIFICANCE_LEVEL:
        return IntraclassCorrelation(overall)
    return IntraclassCorrelation(overall, min(overall, (step_variance - error_variance) / total_variance))
