"""Group IDs for related rows (duplicates and `--group` members), which a split must keep on one side."""

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from engine.tables.array_types import Array
from engine.tables.column import Column


def merge_groups(duplicate_ids: Array, group_column: Column) -> Array:
    """Return a group ID per row: the connected components of `duplicate_ids` and `group_column`.

    A missing value in `group_column` connects no rows.
    """
    has_group = ~group_column.missing_mask
    group_node_offset = duplicate_ids.max() + 1
    group_codes, group_values = pd.factorize(group_column.values[has_group])
    if group_node_offset == len(duplicate_ids):  # There are no duplicates.
        groups: Array = len(group_values) + duplicate_ids
        groups[has_group] = group_codes
        return groups
    edges = (duplicate_ids[has_group], group_node_offset + group_codes)
    node_count = group_node_offset + len(group_values)
    adjacency = coo_array((np.ones(has_group.sum(), bool), edges), shape=(node_count, node_count))
    components: Array = connected_components(adjacency, directed=False)[1][duplicate_ids]
    return components


def count_groups(groups: Array) -> int:
    """Return the number of distinct IDs in `groups`. `np.unique` takes a second for a million."""
    return int(np.count_nonzero(np.bincount(groups)))
