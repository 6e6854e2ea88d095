"""Cluster profiles in the table's original columns and units."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from engine.schema.clusters import NOISE_LABEL, Cluster, ClusterFeature, Clustering, FeatureContrast
from engine.schema.findings import Finding
from engine.tables.array_types import Array
from engine.tables.column import Column
from engine.unsupervised.clustering import naming
from engine.unsupervised.clustering.naming import MIN_EFFECT_SIZE, ClusterSummary, Descriptor, format_fraction
from engine.unsupervised.clustering.silhouette import Silhouettes
from engine.unsupervised.clustering.target_agreement import add_target_statistics
from engine.unsupervised.dataset import UnsupervisedDataset
from engine.unsupervised.projection import MAX_PROJECTED_ROWS
from engine.unsupervised.scaling import NumericScaler

_MAX_PROFILE_ROWS = 50_000
_MAX_CORRELATION_ROWS = 2000
MAX_PROFILED_CLUSTERS = 30  # Smaller clusters are only counted.
_MAX_PROFILE_FEATURES = 8
_MAX_CANDIDATE_FEATURES = 16
_MAX_DISCRETE_VALUES = 4  # A numeric column with at most this many values is profiled as categorical.
_MAX_PROFILE_CORRELATION = 0.99  # From this correlation with a stronger one, a category is omitted from the profile.
_MAX_NAME_CORRELATION = 0.8  # From this correlation with a stronger one, a feature is omitted from the name.


@dataclass(frozen=True)
class _CategoryCodes:
    """A column as 0-based category codes, with missing values last, and each code's frequency in the table."""

    codes: Array
    categories: list[str]
    frequencies: Array


def relabel_by_size(labels: Array) -> tuple[Array, Array]:
    """Return `labels` renumbered by descending cluster size, and the original label of each new label."""
    sizes = np.bincount(labels[labels != NOISE_LABEL])
    order = np.argsort(-sizes, kind="stable")
    return np.append(np.argsort(order), NOISE_LABEL).astype(np.int32)[labels], order


def mask_fragmented_labelings(labelings: list[Array]) -> list[Array]:
    """Replace each labeling with too many clusters by noise, as its silhouette is expensive and uninformative."""
    return [
        labels if labels.max() < MAX_PROFILED_CLUSTERS else np.full_like(labels, NOISE_LABEL) for labels in labelings
    ]


class ClusterProfiler:
    """Profiles any number of clusterings of one dataset. Labels must be numbered by descending cluster size."""

    def __init__(self, dataset: UnsupervisedDataset) -> None:
        self._dataset = dataset
        self._profile_indices = dataset.sample_indices(_MAX_PROFILE_ROWS)
        self._correlation_indices = dataset.sample_indices(_MAX_CORRELATION_ROWS)
        points = dataset.points.value[self._profile_indices]
        self._means, self._stds = points.mean(axis=0), points.std(axis=0)
        self._spans = dataset.scaler.get_spans()
        self._columns = [dataset.columns[column_scaler.column] for column_scaler in dataset.scaler.column_scalers]
        self._column_indices = np.repeat(
            np.arange(len(self._columns)),
            [column_scaler.dimension_count for column_scaler in dataset.scaler.column_scalers],
        )
        self._category_codes = {
            column.name: _encode_categories(column) for column in self._columns if _is_discrete(column)
        }
        self._medians = {
            column.name: _compute_median(column.values)
            for column in self._columns
            if column.name not in self._category_codes
        }
        self._raw_means = {name: _compute_mean(dataset.columns[name].values) for name in self._medians}
        self._short_names = {name: naming.abbreviate_label(name, list(dataset.columns)) for name in dataset.columns}

    def describe_clustering(self, labels: Array, silhouettes: Silhouettes) -> Clustering:
        """Return the size, name, profile and advice of each cluster in `labels`."""
        dataset, counts = self._dataset, np.bincount(labels[labels != NOISE_LABEL])
        sizes, sample_labels = counts[counts > 0].tolist(), labels[self._profile_indices]
        member_indices = []
        for cluster, size in enumerate(sizes[:MAX_PROFILED_CLUSTERS]):
            row_indices = self._profile_indices[sample_labels == cluster]
            member_indices.append(
                row_indices if len(row_indices) >= min(30, size) else np.flatnonzero(labels == cluster)
            )
        centers = np.array([dataset.points.value[row_indices].mean(axis=0) for row_indices in member_indices])
        totals = {column.name: sum_by_cluster(column, labels) for column in dataset.additive_columns}
        summaries = []
        for index, row_indices in enumerate(member_indices):
            total_fractions = {name: float(sums[index + 1] / sums.sum()) for name, sums in totals.items()}
            descriptors, name_descriptors = self._build_descriptors(
                row_indices, centers[index], sizes[index] / dataset.row_count
            )
            summaries.append(
                ClusterSummary(
                    sizes[index], sizes[index] / dataset.row_count, descriptors, name_descriptors, total_fractions
                )
            )
        advice = naming.generate_advice(summaries, partial(self._compare_with_nearest, member_indices, centers))
        clusters = [
            Cluster(
                name,
                summary.size,
                advice[index],
                [descriptor.feature for descriptor in summary.descriptors],
                silhouettes.compute_mean(index),
            )
            for index, (name, summary) in enumerate(zip(naming.generate_names(summaries), summaries, strict=True))
        ]
        unprofiled_advice = f"Only the {MAX_PROFILED_CLUSTERS} largest clusters have a profile: open this one's rows."
        clusters += [
            Cluster(f"small cluster {index}", sizes[index], unprofiled_advice, [])
            for index in range(len(member_indices), len(sizes))
        ]
        projected_labels = labels[dataset.sample_indices(MAX_PROJECTED_ROWS)].tolist()
        clustering = Clustering(
            clusters, projected_labels, int(np.sum(labels == NOISE_LABEL)), silhouettes.compute_mean()
        )
        return add_target_statistics(dataset.problem, clustering, labels) if dataset.problem else clustering

    def contrast_rows(self, row_mask: Array, other_mask: Array) -> list[FeatureContrast]:
        """Return the columns in which the rows of the two masks differ most, or nothing if either mask is empty."""
        sample_indices = self._profile_indices
        pair = sample_indices[row_mask[sample_indices]], sample_indices[other_mask[sample_indices]]
        if not all(map(len, pair)):
            return []
        center, other_center = (self._dataset.points.value[row_indices].mean(axis=0) for row_indices in pair)
        differences = np.abs(center - other_center) / np.where(self._stds > 0, self._stds, 1)
        distances = np.array([differences[span].max() for span in self._spans]).round(3)
        return [
            FeatureContrast(
                self._columns[index].name,
                *self._format_group_values(self._columns[index], pair),
                float(distances[index]),
            )
            for index in np.argsort(-distances, kind="stable")[:_MAX_PROFILE_FEATURES]
        ]

    def _build_descriptors(
        self, member_indices: Array, center: Array, row_fraction: float
    ) -> tuple[list[Descriptor], list[Descriptor]]:
        """Return the profile descriptors by descending effect size, and the subset that is eligible for the name."""
        effect_sizes = np.divide(center - self._means, self._stds, out=np.zeros_like(center), where=self._stds > 0)
        candidates = dict.fromkeys(
            self._column_indices[np.argsort(-np.abs(effect_sizes).round(6), kind="stable")].tolist()
        )
        entries = []
        for index in list(candidates)[:_MAX_CANDIDATE_FEATURES]:
            column, dimension = self._columns[index], self._spans[index].start
            if column.name in self._category_codes:
                entries.append(self._describe_categorical_column(column, member_indices, row_fraction))
            else:
                descriptor = self._describe_numeric_column(index, member_indices, float(effect_sizes[dimension]))
                entries.append((descriptor, self._dataset.points.value[self._correlation_indices, dimension]))
        entries.sort(key=lambda pair: -abs(pair[0].feature.effect_size))
        feature_vectors = np.array([vector for _, vector in entries], float)
        feature_vectors -= feature_vectors.mean(axis=1, keepdims=True)
        feature_vectors /= np.maximum(np.linalg.norm(feature_vectors, axis=1, keepdims=True), 1e-300)
        correlations = np.abs(feature_vectors @ feature_vectors.T)
        is_categorical = [descriptor.feature.column in self._category_codes for descriptor, _ in entries]
        profile_indices = _drop_correlated(
            list(range(len(entries))), correlations * np.outer(is_categorical, is_categorical), _MAX_PROFILE_CORRELATION
        )[:_MAX_PROFILE_FEATURES]
        notable_indices = [index for index in profile_indices if entries[index][0].is_notable]
        name_indices = _drop_correlated(notable_indices, correlations, _MAX_NAME_CORRELATION)
        if len(name_indices) < 2:
            name_indices = notable_indices
        return [entries[index][0] for index in profile_indices], [entries[index][0] for index in name_indices]

    def _describe_numeric_column(self, column_index: int, member_indices: Array, effect_size: float) -> Descriptor:
        """Return a descriptor whose effect size has the sign of the difference between its two displayed values."""
        column, column_scaler = self._columns[column_index], self._dataset.scaler.column_scalers[column_index]
        assert isinstance(column_scaler, NumericScaler)
        dimension = self._spans[column_index].start
        std = float(self._stds[dimension])
        std_ratio = float(self._dataset.points.value[member_indices, dimension].std()) / (std or 1)
        values, overall_median = column.values[member_indices], self._medians[column.name]
        median = _compute_median(values)
        texts = _format_contrast(column, median, overall_median, effect_size)
        if texts is None and not np.isnan(median):  # The medians tie, or contradict the shift of the mean.
            texts = _format_contrast(column, _compute_mean(values), self._raw_means[column.name], effect_size, "mean ")
        if texts is None:  # Neither shows the shift, so measure the effect size between the medians instead.
            texts = column.format_value(median), column.format_value(overall_median)
            scaled_medians = column_scaler.scale_values(np.array([median, overall_median]))
            difference = float(np.nan_to_num(scaled_medians[0] - scaled_medians[1]))
            effect_size = difference / (std or 1) if texts[0] != texts[1] else 0.0
        rounded_effect_size = round(effect_size, 3) or 0.001 * float(np.sign(effect_size))
        feature = ClusterFeature(column.name, *texts, rounded_effect_size)
        return Descriptor(
            feature,
            *naming.format_numeric_phrase(
                self._short_names[column.name], effect_size, std_ratio, column.column_type == "date"
            ),
        )

    def _describe_categorical_column(
        self, column: Column, member_indices: Array, row_fraction: float
    ) -> tuple[Descriptor, Array]:
        """Return the descriptor and a mask of the rows in the correlation sample that have its category."""
        encoded = self._category_codes[column.name]
        cluster_frequencies = np.bincount(encoded.codes[member_indices], minlength=len(encoded.categories)) / len(
            member_indices
        )
        overall_frequencies = encoded.frequencies
        binomial_variance = overall_frequencies * (1 - overall_frequencies)
        variance = np.maximum(binomial_variance, 1e-9)
        effect_sizes = (cluster_frequencies - overall_frequencies) / np.sqrt(variance)
        # Weight by frequency, so that a category names a cluster only if it is common in that cluster.
        code = int(np.argmax(effect_sizes * cluster_frequencies if effect_sizes.max() > 0 else cluster_frequencies))
        category = naming.abbreviate_label(encoded.categories[code], encoded.categories)
        effect_size = round(float(effect_sizes[code] * min(1, 1.5 * cluster_frequencies[code])), 3)
        if format_fraction(cluster_frequencies[code]) == format_fraction(overall_frequencies[code]):
            effect_size = 0.0
        value = _format_category_frequency(column, category, cluster_frequencies[code])
        is_defining = bool(
            min(cluster_frequencies[code], cluster_frequencies[code] * row_fraction / overall_frequencies[code]) >= 0.93
        )
        feature = ClusterFeature(column.name, value, format_fraction(overall_frequencies[code]), effect_size)
        descriptor = Descriptor(
            feature,
            naming.format_category_phrase(self._short_names[column.name], category),
            abs(effect_size) >= MIN_EFFECT_SIZE,
            is_defining,
        )
        return descriptor, encoded.codes[self._correlation_indices] == code

    def _compare_with_nearest(self, member_indices: list[Array], centers: Array, cluster: int) -> str:
        squared_differences = (centers - centers[cluster]) ** 2
        nearest_cluster = int(
            np.argmin(np.where(np.arange(len(centers)) == cluster, np.inf, squared_differences.sum(axis=1)))
        )
        column = self._columns[int(np.argmax(np.bincount(self._column_indices, squared_differences[nearest_cluster])))]
        value, nearest_value = self._format_group_values(
            column, (member_indices[cluster], member_indices[nearest_cluster])
        )
        return (
            f"Differs from its nearest cluster, {nearest_cluster}, most in {column.name} ({value} against "
            f"{nearest_value}): test an approach tailored to its {column.name}."
        )

    def _format_group_values(self, column: Column, pair: tuple[Array, Array]) -> tuple[str, str]:
        """Format the median, mean or category frequency of `column` for each of two arrays of row indices."""
        if encoded := self._category_codes.get(column.name):
            first_frequencies, second_frequencies = (
                np.bincount(encoded.codes[row_indices], minlength=len(encoded.categories)) / len(row_indices)
                for row_indices in pair
            )
            code = int(np.argmax(first_frequencies - second_frequencies))
            category = naming.abbreviate_label(encoded.categories[code], encoded.categories)
            first_text = _format_category_frequency(column, category, first_frequencies[code])
            second_text = format_fraction(second_frequencies[code])
        else:
            first_text, second_text = (
                column.format_value(_compute_median(column.values[row_indices])) for row_indices in pair
            )
            if first_text == second_text:
                first_text, second_text = (
                    f"mean {column.format_value(_compute_mean(column.values[row_indices]))}" for row_indices in pair
                )
        return first_text, second_text


def sum_by_cluster(column: Column, labels: Array) -> Array:
    """Return the sum of `column` for each cluster. Index 0 is noise, and index i + 1 is cluster i."""
    return np.bincount(labels + 1, np.nan_to_num(column.values))


def _drop_correlated(candidates: list[int], correlations: Array, threshold: float) -> list[int]:
    selected: list[int] = []
    for index in candidates:
        if not (correlations[index, selected] >= threshold).any():
            selected.append(index)
    return selected


def _is_discrete(column: Column) -> bool:
    return not column.is_numeric or column.unique_count <= min(_MAX_DISCRETE_VALUES, len(column.values) // 5)


def _encode_categories(column: Column) -> _CategoryCodes:
    if column.is_numeric:
        values = np.unique(column.values[~column.missing_mask])
        codes, categories = np.searchsorted(values, column.values), [column.format_value(value) for value in values]
    else:
        codes, categories = column.values % (len(column.categories) + 1), list(column.categories)
    return _CategoryCodes(
        codes, [*categories, "missing"], np.bincount(codes, minlength=len(categories) + 1) / len(codes)
    )


def _compute_median(values: Array) -> float:
    non_missing_values = values[~np.isnan(values)]
    return float(np.median(non_missing_values)) if len(non_missing_values) else np.nan


def _compute_mean(values: Array) -> float:
    non_missing_values = values[~np.isnan(values)]
    # Divide first, so that the sum cannot overflow.
    return float(np.sum(non_missing_values / len(non_missing_values))) if len(non_missing_values) else np.nan


def _format_contrast(
    column: Column, value: float, overall_value: float, effect_size: float, prefix: str = ""
) -> tuple[str, str] | None:
    """Format both values, or return None unless they visibly differ in the direction of `effect_size`."""
    texts = prefix + column.format_value(value), prefix + column.format_value(overall_value)
    has_same_direction = value > overall_value if effect_size > 0 else value < overall_value
    return texts if has_same_direction and texts[0] != texts[1] else None


def _format_category_frequency(column: Column, category: str, frequency: float) -> str:
    separator = " are " if column.is_numeric else " "
    return f"{format_fraction(frequency)}{separator}{category}"


def describe_profile_method(dataset: UnsupervisedDataset) -> list[Finding]:
    """Return findings on sampling and preprocessing."""
    findings = [dataset.describe_preprocessing()]
    if dataset.row_count > _MAX_PROFILE_ROWS:
        findings.append(Finding("sampled-profiles", "info", f"Profiles use a sample of {_MAX_PROFILE_ROWS:,} rows."))
    return findings
