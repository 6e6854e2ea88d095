"""2D projection of the rows: the original columns if there are at most two, otherwise PCA."""

from collections.abc import Sequence

import numpy as np
from sklearn.decomposition import PCA

from engine.schema.clusters import ProjectedPoint, Projection
from engine.tables.array_types import Array
from engine.unsupervised.dataset import UnsupervisedDataset

MAX_PROJECTED_ROWS = 1000
_MAX_FIT_ROWS = 5000


def project_dataset(dataset: UnsupervisedDataset) -> Projection:
    """Project a sample of at most `MAX_PROJECTED_ROWS` rows onto two dimensions."""
    sample_indices, columns = dataset.sample_indices(MAX_PROJECTED_ROWS), list(dataset.columns.values())
    if _has_original_axes(dataset):
        # With a single column, the line number serves as the y axis.
        axes = [(column.name, column.values[sample_indices]) for column in columns] + [
            ("line", dataset.table.raw_table.line_numbers[sample_indices])
        ]
        return Projection(axes[0][0], axes[1][0], axes[0][1].tolist(), axes[1][1].tolist(), True, 1.0)
    mean, components, explained_variance_ratio = _fit_pca(dataset)
    x, y = ((dataset.points.value[sample_indices] - mean) @ components.T).T.round(3).tolist()
    return Projection(
        _format_axis_label(dataset, components[0]),
        _format_axis_label(dataset, components[1]),
        x,
        y,
        False,
        round(explained_variance_ratio, 4),
    )


def project_centers(dataset: UnsupervisedDataset, center_sets: Sequence[Array]) -> list[list[ProjectedPoint]]:
    """Return the coordinates in `project_dataset(dataset)` of each of `center_sets`, which hold scaled points."""
    if _has_original_axes(dataset):
        middle_line = float(dataset.table.raw_table.line_numbers.mean())
        coordinate_sets = [
            [[*dataset.scaler.unscale_numbers(center).values(), middle_line] for center in centers]
            for centers in center_sets
        ]
    else:
        mean, components, _ = _fit_pca(dataset)
        coordinate_sets = [((centers - mean) @ components.T).round(3).tolist() for centers in center_sets]
    return [[(x, y) for x, y, *_ in coordinates] for coordinates in coordinate_sets]


def _has_original_axes(dataset: UnsupervisedDataset) -> bool:
    return len(dataset.columns) <= 2 and all(
        column.column_type == "number" and not column.missing_mask.any() for column in dataset.columns.values()
    )


def _fit_pca(dataset: UnsupervisedDataset) -> tuple[Array, Array, float]:
    """Return the mean, the first two principal components and their explained variance ratio."""
    fit_points = dataset.points.value[dataset.sample_indices(_MAX_FIT_ROWS)]
    mean = fit_points.mean(axis=0)
    with np.errstate(invalid="ignore"):  # The explained variance ratio of constant points is NaN.
        # Center first: the covariance solver loses precision on unscaled columns with a large offset.
        pca = PCA(min(2, fit_points.shape[1]), random_state=0).fit(fit_points - mean)
    components = np.vstack([pca.components_, np.zeros_like(pca.components_)])[:2]
    return mean, components, float(np.nansum(pca.explained_variance_ratio_))


def _format_axis_label(dataset: UnsupervisedDataset, component: Array) -> str:
    weights = [component[span] @ component[span] for span in dataset.scaler.get_spans()]
    return f"mostly {dataset.scaler.column_scalers[int(np.argmax(weights))].column}"
