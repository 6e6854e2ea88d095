"""Parses cells as categories: merges spelling variants, detects missing values and sorts the categories."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from engine.tables.array_types import Array
from engine.tables.column import Column, ColumnFormat, ColumnNote
from engine.tables.parsing.category_matching import (
    BOOLEAN_VALUES,
    MISSING_MARKERS,
    TRAILING_PERIOD_PATTERN,
    are_boolean_keys,
    match_training_categories,
    normalize_category,
)
from engine.tables.parsing.locale_inference import LocaleHints
from engine.tables.parsing.numbers import parse_plain_numbers
from engine.tables.parsing.strings import encode_dictionary, normalize_cells

# Above this cardinality, values are names or keys, which must match exactly.
MAX_MERGED_CATEGORIES = 10_000

_REGION_CODES = {"EU", "EMEA", "APAC", "LATAM"}
_MAX_RARE_VARIANT_RATIO = 0.1


def is_na_category(unique_cells: Sequence[str]) -> bool:
    """Return whether "NA" is a category (Namibia or North America), because other cells are country or region codes."""
    non_missing_cells = {cell.strip() for cell in unique_cells} - MISSING_MARKERS
    if len(non_missing_cells) < 2 or "NA" not in map(str.strip, unique_cells):
        return False
    two_letter_codes = [cell for cell in non_missing_cells if len(cell) == 2 and cell.isalpha() and cell.isupper()]
    return len(two_letter_codes) > 0.8 * len(non_missing_cells) or not _REGION_CODES.isdisjoint(non_missing_cells)


def parse_categorical_column(
    name: str,
    codes: Array,
    unique_cells: pa.Array,
    column_format: ColumnFormat,
    locale_hints: LocaleHints | None = None,
) -> Column:
    """Build a column from `codes`, which index the unparsed `unique_cells`.

    `locale_hints` is given only for a study's own file, not for new data.
    """
    normalized_cells = normalize_cells(
        unique_cells,
        MISSING_MARKERS if column_format.missing_markers is None else frozenset({"", *column_format.missing_markers}),
    )
    if column_format.column_type == "text":
        normalized_cells = pc.replace_substring(pc.utf8_normalize(normalized_cells, "NFC"), "\xa0", " ")
    code_mapping, categories = encode_dictionary(normalized_cells)
    codes, notes = np.concatenate([code_mapping, [-1]])[codes], list[ColumnNote]()
    if (
        column_format.column_type != "text"
        and column_format.merge_variants
        and len(categories) <= MAX_MERGED_CATEGORIES
    ):
        raw_categories = categories.to_pylist()
        category_counts = np.bincount(codes + 1, minlength=len(raw_categories) + 1)[1:].tolist()
        merged_categories = _merge_variants(raw_categories, category_counts, locale_hints)
        notes = _build_merge_notes(raw_categories, merged_categories, codes)
        training_categories, is_boolean = column_format.categories, column_format.column_type == "boolean"
        matches = (
            match_training_categories(raw_categories, training_categories, is_boolean) if training_categories else {}
        )
        final_categories = list(map(matches.get, raw_categories, merged_categories, strict=True))
        if final_categories != raw_categories:
            code_mapping, categories = encode_dictionary(pa.array(final_categories, pa.large_string()))
            codes = np.concatenate([code_mapping, [-1]])[codes]
    numeric_values = parse_plain_numbers(categories)
    sort_indices = (
        pc.sort_indices(categories).to_numpy() if numeric_values is None else np.argsort(numeric_values, kind="stable")
    )
    ranks = np.full(len(sort_indices) + 1, -1, np.int32)
    ranks[sort_indices] = np.arange(len(sort_indices))
    return Column(name, column_format, ranks[codes], tuple(categories.take(sort_indices).to_pylist()), tuple(notes))


def _merge_variants(categories: list[str], category_counts: list[int], locale_hints: LocaleHints | None) -> list[str]:
    """Map each of `categories` to its most frequent spelling variant."""
    # In new data, a trailing period is ignored only if the result is a training category.
    keys = [
        TRAILING_PERIOD_PATTERN.sub("", normalize_category(category)) if locale_hints else normalize_category(category)
        for category in categories
    ]
    unique_keys = set(keys)
    if len(unique_keys) > 2 and are_boolean_keys(unique_keys) and any(len(key) > 1 for key in unique_keys):
        keys = [str(BOOLEAN_VALUES[key]) for key in keys]
    always_merge = (
        bool(locale_hints and locale_hints.merge_variants) or are_boolean_keys(unique_keys) or unique_keys == {"f", "m"}
    )
    indices_by_key = defaultdict(list)
    for index, key in enumerate(keys):
        indices_by_key[key].append(index)
    merged_categories = list(categories)
    for key, indices in indices_by_key.items():
        most_frequent_index = max(indices, key=category_counts.__getitem__)
        for index in indices:
            # In short codes, such as the genotypes AA and Aa, a frequent case variant is a distinct category.
            is_case_significant = (
                len(key) <= 2
                and key.isalpha()
                and category_counts[index] > _MAX_RARE_VARIANT_RATIO * category_counts[most_frequent_index]
            )
            merged_categories[index] = categories[
                most_frequent_index if always_merge or not is_case_significant else index
            ]
    return merged_categories


def _build_merge_notes(raw_categories: list[str], merged_categories: list[str], codes: Array) -> list[ColumnNote]:
    changed_indices = [index for index, category in enumerate(raw_categories) if merged_categories[index] != category]
    if not changed_indices:
        return []
    examples = ", ".join(
        f"{raw_categories[index][:30]!r} as {merged_categories[index][:30]!r}" for index in changed_indices[:3]
    )
    if len(changed_indices) > 3:
        examples += ", …"
    return ColumnNote.from_mask("labels-merged", np.isin(codes, changed_indices), examples)
