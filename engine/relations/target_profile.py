"""The target by the bins of one column, and the two-way split of those bins that separates it best."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from engine.evaluation.confidence_intervals import compute_mean_interval, estimate_fraction
from engine.inspection import condition_formatting
from engine.relations.association import sum_rows
from engine.relations.binning import MISSING_LABEL, OTHER_LABEL, Binning
from engine.relations.sample import RelationSample
from engine.schema import formatting
from engine.schema.metrics import Estimate
from engine.schema.steps.relations import TargetBin, TargetProfile
from engine.tables.array_types import Array

_MAX_NAMED_CATEGORIES = 4
_TWO_SIDED_GAIN_FACTOR = 0.8  # A range with two bounds must be clearly better than a single threshold.

type _Split = tuple[Array, float, str, str]  # A mask of bins, a factor for its gain, its condition and the negation.


def build_target_profile(sample: RelationSample, binning: Binning, positive_class: str | None) -> TargetProfile:
    """Return the target's mean, or a class's fraction, in each bin.

    The class is `positive_class` for a binary target, and otherwise the one that the bins separate best.
    """
    target, bin_indices = sample.target, binning.bin_indices
    assert target
    row_counts, bin_sums = np.bincount(bin_indices), sum_rows(sample.outcome.deviations, bin_indices)
    output_index = int((np.square(bin_sums).T @ (1 / row_counts)).argmax())
    if len(target.categories) == 2 and positive_class in target.categories:
        output_index = target.categories.index(positive_class)
    values = target.values if target.is_numeric else target.values == output_index
    bins = [
        TargetBin(label, int(row_count), _estimate_mean(values[mask], sample.groups[mask]))
        for index, (label, row_count) in enumerate(zip(binning.labels, row_counts, strict=True))
        for mask in [bin_indices == index]
    ]
    target_class = None if target.is_numeric else target.categories[output_index]
    if not (split := _find_best_split(binning, bin_sums[:, output_index], row_counts)):
        return TargetProfile(target_class, float(values.mean()), bins, "")
    bin_mask, _, condition, negation = split
    mean, other_mean = (float(values[mask[bin_indices]].mean()) for mask in (bin_mask, ~bin_mask))
    if negation and mean < other_mean:
        mean, other_mean, condition = other_mean, mean, negation
    if target_class is None:
        summary = (
            f"Mean {target.name} is {target.format_value(mean)} when {condition}, {target.format_value(other_mean)}"
        )
    else:
        percent, other_percent = map(formatting.format_percent, (mean, other_mean))
        summary = f"{percent} of rows have {target.name} = {target_class} when {condition}, {other_percent}"
    return TargetProfile(target_class, float(values.mean()), bins, f"{summary} otherwise.")


def _estimate_mean(values: Array, groups: Array) -> Estimate:
    group_codes = pd.factorize(groups)[0]
    if values.dtype == bool:
        return estimate_fraction(values, group_codes)
    return compute_mean_interval(values, group_codes, cross_validated=False)


def _find_best_split(binning: Binning, bin_sums: Array, row_counts: Array) -> _Split | None:
    """Return the split with the largest sum of squares between its sides. `bin_sums` are of centered values."""

    def compute_gain(split: _Split) -> float:
        bin_mask, factor = split[:2]
        return float(factor * bin_sums[bin_mask].sum() ** 2 / row_counts[bin_mask].sum() / row_counts[~bin_mask].sum())

    splits = (split for split in _iter_splits(binning, bin_sums / row_counts) if not split[0].all())
    return max(splits, key=compute_gain, default=None)


def _iter_splits(binning: Binning, bin_means: Array) -> Iterator[_Split]:
    """Yield the candidate splits. A condition is false for a missing value, so a range may have no negation."""
    column, labels, indices = binning.column, binning.labels, np.arange(len(binning.labels))
    subject, has_missing = condition_formatting.quote_name(column.name), bool(column.missing_mask.any())
    if has_missing:
        yield indices == indices[-1], 1, f"{subject} is missing", f"{subject} is not missing"
    if column.is_numeric:
        bounds = [None, *binning.thresholds[:-1], None]
        for start, stop in zip(*np.triu_indices(len(binning.thresholds) + 1, 1), strict=True):
            low, high = bounds[start], bounds[stop]
            if low or high:
                condition = condition_formatting.format_range(column.name, "", low, high)
                negation = condition_formatting.format_range(column.name, "", high, low)
                is_two_sided = bool(low and high)
                factor = _TWO_SIDED_GAIN_FACTOR if is_two_sided else 1
                yield (
                    (start <= indices) & (indices < stop),
                    factor,
                    condition,
                    "" if is_two_sided or has_missing else negation,
                )
    elif binning.words:
        for count in range(1, len(binning.words) + 1):
            words_text = " or ".join(f'"{word}"' for word in binning.words[:count])
            yield indices < count, 1, f"{subject} has {words_text}", ""
    else:
        names = [condition_formatting.quote_name(label) for label in labels]
        order = [
            index
            for index in np.argsort(-bin_means, kind="stable")
            if labels[index] not in (OTHER_LABEL, MISSING_LABEL)
        ]
        for count in range(1, len(order) + 1):  # Of equal splits, `max` keeps the one that names fewer categories.
            for selected in (sorted(order[:count]), sorted(order[-count:])):
                selected_names = [names[index] for index in selected]
                condition = condition_formatting.format_membership(subject, selected_names, True, _MAX_NAMED_CATEGORIES)
                yield np.isin(indices, selected), 1 - count * 1e-9, condition, ""
