"""Generate a name and a suggested action for each cluster from its distinguishing features."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from engine.schema import formatting
from engine.schema.clusters import ClusterFeature

MIN_EFFECT_SIZE = 0.35  # In standard deviations of the whole column.
_HIGH_STD_RATIO = 1.25
_MIN_WITHIN_CLUSTER_EFFECT_SIZE = 0.5  # In the cluster's own standard deviations.
_MAX_LABEL_LENGTH = 24
_SMALL_CLUSTER_FRACTION = 0.02
# A cluster's fraction of a column's sum divided by its fraction of the rows.
_OVERREPRESENTED_RATIO, _UNDERREPRESENTED_RATIO = 1.4, 0.7
_TRAILING_PARENTHETICAL_PATTERN = re.compile(r"\s*[(\[][^)\]]*[)\]]\s*$")
_RECENCY_NAME_PATTERN = re.compile(r"(?i)since|recency|inactive|idle")
_BOOLEAN_PREFIXES = {"yes": "with", "true": "with", "no": "no", "false": "no"}


@dataclass(frozen=True)
class Descriptor:
    """A distinguishing feature of a cluster and the `phrase` that represents it in the cluster's name."""

    feature: ClusterFeature
    phrase: str
    is_notable: bool
    is_defining: bool = False  # The rows with this category are almost exactly the cluster's rows.


@dataclass(frozen=True)
class ClusterSummary:
    """Input for naming one cluster.

    `name_descriptors` excludes descriptors that correlate with a stronger one. `total_fractions` maps each additive
    column to the cluster's fraction of its sum.
    """

    size: int
    row_fraction: float
    descriptors: list[Descriptor]
    name_descriptors: list[Descriptor]
    total_fractions: dict[str, float]


def abbreviate_label(text: str, all_labels: Sequence[str]) -> str:
    """Strip a trailing parenthetical from `text` and truncate it, as far as it stays unique among `all_labels`."""

    def strip_parenthetical(text: str) -> str:
        return _TRAILING_PARENTHETICAL_PATTERN.sub("", text) or text

    def strip_and_truncate(text: str) -> str:
        return formatting.truncate_text(strip_parenthetical(text), _MAX_LABEL_LENGTH)

    for transform in (strip_and_truncate, strip_parenthetical):
        if (abbreviation := transform(text)) == text or sum(
            transform(other) == abbreviation for other in all_labels
        ) <= 1:
            return abbreviation
    return text


def format_fraction(fraction: float) -> str:
    """Format `fraction` as a percentage, without rounding a value below 1 up to 100%."""
    return formatting.format_percent(fraction if fraction == 1 else min(fraction, 0.99))


def format_category_phrase(column: str, category: str) -> str:
    """Return a phrase such as "region north", or "with phone" or "no phone" for a boolean `category`."""
    prefix = _BOOLEAN_PREFIXES.get(category.lower())
    return f"{prefix} {column}" if prefix else f"{column} {category}"


def format_numeric_phrase(column: str, effect_size: float, std_ratio: float, is_date: bool) -> tuple[str, bool]:
    """Return the phrase and whether it qualifies for a cluster name.

    `std_ratio` is the cluster's standard deviation divided by the table's.
    """
    direction = (("early", "late") if is_date else ("low", "high"))[effect_size > 0]
    if abs(effect_size) >= MIN_EFFECT_SIZE:
        return f"{direction} {column}", True
    if std_ratio >= _HIGH_STD_RATIO:
        return f"widely spread {column}", True
    return f"fairly {direction} {column}", abs(effect_size) >= max(
        MIN_EFFECT_SIZE / 2, _MIN_WITHIN_CLUSTER_EFFECT_SIZE * std_ratio
    )


def generate_names(summaries: list[ClusterSummary]) -> list[str]:
    """Name each cluster after its two strongest descriptors, or three if two names would collide."""
    phrases = [
        [descriptor.phrase for descriptor in summary.name_descriptors] or ["typical rows"] for summary in summaries
    ]
    leading_pairs = [frozenset(cluster_phrases[:2]) for cluster_phrases in phrases]
    cluster_names = [
        ", ".join(cluster_phrases[: 2 + (leading_pairs.count(pair) > 1)])
        for pair, cluster_phrases in zip(leading_pairs, phrases, strict=True)
    ]
    return [f"{name} ({index})" if cluster_names.count(name) > 1 else name for index, name in enumerate(cluster_names)]


def generate_advice(summaries: list[ClusterSummary], compare_with_nearest: Callable[[int], str]) -> list[str]:
    """Return a suggested action for each cluster.

    `compare_with_nearest(index)` gives the advice that follows from how that cluster differs from its nearest cluster.
    """
    overrepresented_clusters = [
        index
        for index, summary in enumerate(summaries)
        if _find_overrepresented_column(summary) and not _is_small_cluster(summary)
    ]
    top_cluster = max(
        overrepresented_clusters,
        key=lambda index: summaries[index].total_fractions[_find_overrepresented_column(summaries[index])],
        default=None,
    )
    advice_texts = []
    for index, summary in enumerate(summaries):
        top_descriptor = summary.descriptors[0]
        size_text = f"{formatting.format_percent(summary.row_fraction)} of the rows"
        recency_feature = next(
            (
                candidate.feature
                for candidate in summary.descriptors
                if _RECENCY_NAME_PATTERN.search(candidate.feature.column) and candidate.feature.effect_size > 1
            ),
            None,
        )
        top_comparison = _format_comparison(top_descriptor.feature)
        if summary.row_fraction == 1:
            text = "Every row is in this one cluster, so no feature distinguishes it."
        elif _is_small_cluster(summary):
            text = f"Only {formatting.format_count(summary.size, 'row')}, with {top_comparison}: check them for errors."
        elif index in overrepresented_clusters:
            column_name = _find_overrepresented_column(summary)
            action = ", and are lapsing: win them back" if recency_feature else ": retain them"
            priority = " first" if index == top_cluster else ""
            ratio = summary.total_fractions[column_name] / summary.row_fraction
            text = (
                f"{size_text} hold {_format_total_fraction(summary, column_name)}{action}{priority}, "
                f"as each is worth {ratio:.1f} average rows."
            )
        elif recency_feature:
            text = f"Lapsing, with {_format_comparison(recency_feature)}: ask a sample why, and test a win-back offer."
        elif column_name := _find_underrepresented_column(summary):
            text = (
                f"{size_text} but only {_format_total_fraction(summary, column_name)}: keep their cost low, and test "
                f"an offer that suits {top_descriptor.phrase}."
            )
        elif not summary.name_descriptors:
            text = "Near the overall mean in every column: use it as the baseline for the others."
        elif abs(top_descriptor.feature.effect_size) < MIN_EFFECT_SIZE / 2:
            text = "Differs in variance rather than in its medians: see its shape in the projection."
        elif defining_descriptor := next(
            (descriptor for descriptor in summary.descriptors if descriptor.is_defining), None
        ):
            other_features = [
                descriptor.feature for descriptor in summary.descriptors if descriptor is not defining_descriptor
            ]
            detail = f", with {_format_comparison(other_features[0])}" if other_features else ""
            text = (
                f"Nearly the same rows as “{defining_descriptor.phrase}”{detail}: "
                f"filter on {defining_descriptor.feature.column} to select them."
            )
        else:
            text = compare_with_nearest(index)
        advice_texts.append(text)
    return advice_texts


def _is_small_cluster(summary: ClusterSummary) -> bool:
    return summary.row_fraction < _SMALL_CLUSTER_FRACTION or summary.size < 3


def _find_overrepresented_column(summary: ClusterSummary) -> str:
    """Return the first additive column whose sum is concentrated in this cluster, or an empty string."""
    return next(
        (
            name
            for name, fraction in summary.total_fractions.items()
            if fraction >= _OVERREPRESENTED_RATIO * summary.row_fraction
        ),
        "",
    )


def _find_underrepresented_column(summary: ClusterSummary) -> str:
    column_names = (
        name
        for name, fraction in summary.total_fractions.items()
        if fraction <= _UNDERREPRESENTED_RATIO * summary.row_fraction
    )
    return "" if _find_overrepresented_column(summary) or _is_small_cluster(summary) else next(column_names, "")


def _format_total_fraction(summary: ClusterSummary, column_name: str) -> str:
    return f"{formatting.format_percent(summary.total_fractions[column_name])} of all {column_name}"


def _format_comparison(feature: ClusterFeature) -> str:
    return f"{feature.column} {feature.value} against {feature.overall_value} overall"
