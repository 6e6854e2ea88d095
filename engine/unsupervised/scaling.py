"""Scale and encode columns so that Euclidean distances between rows are meaningful."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from engine.schema.study import ScalingMethod
from engine.tables.array_types import MAX_FEATURE_MAGNITUDE, Array
from engine.tables.column import Column

MAX_CATEGORIES = 20
_SKEWNESS_THRESHOLD = 1.5
_MIN_DISTINCT_VALUES_FOR_ASINH = 5
_ASINH_CLIP_LIMIT = 4.0  # In standard deviations. Unclipped outliers would form singleton clusters.


@dataclass(frozen=True)
class NumericScaler:
    """Imputes, centers and scales a numeric column.

    If `asinh_scale` is nonzero, asinh is applied first: linear near `asinh_origin` and logarithmic far from it.
    """

    column: str
    fill_value: float
    center: float = 0.0
    scale: float = 1.0
    asinh_origin: float = 0.0
    asinh_scale: float = 0.0

    @property
    def dimension_count(self) -> int:
        return 1

    def transform_column(self, column: Column) -> Array:
        """Impute and scale `column`. The result has shape (rows, 1)."""
        return self.scale_values(np.where(column.missing_mask, self.fill_value, column.values))[:, None]

    def scale_values(self, values: Array) -> Array:
        """Transform and scale `values`. Asinh-transformed values are clipped to `_ASINH_CLIP_LIMIT`."""
        scaled: Array = (self.apply_asinh_transform(values) - self.center) / self.scale
        return scaled.clip(-_ASINH_CLIP_LIMIT, _ASINH_CLIP_LIMIT) if self.asinh_scale else scaled

    def unscale_value(self, scaled_value: float) -> float:
        """Convert `scaled_value` back to the column's original units."""
        transformed_value = scaled_value * self.scale + self.center
        return (
            float(np.sinh(transformed_value) * self.asinh_scale + self.asinh_origin)
            if self.asinh_scale
            else transformed_value
        )

    def compute_log_jacobian(self, column: Column) -> Array:
        """Return the log derivative of the scaled value with respect to the original value, for each row."""
        values = np.where(column.missing_mask, self.fill_value, column.values).clip(
            -MAX_FEATURE_MAGNITUDE, MAX_FEATURE_MAGNITUDE
        )
        inverse_derivative = (
            np.hypot(values - self.asinh_origin, self.asinh_scale) if self.asinh_scale else np.ones(len(values))
        )
        log_jacobian: Array = -np.log(self.scale * inverse_derivative)
        return log_jacobian

    def apply_asinh_transform(self, values: Array) -> Array:
        """Clip `values` to `MAX_FEATURE_MAGNITUDE`, then apply asinh if `asinh_scale` is nonzero."""
        values = values.clip(-MAX_FEATURE_MAGNITUDE, MAX_FEATURE_MAGNITUDE)
        return np.arcsinh((values - self.asinh_origin) / self.asinh_scale) if self.asinh_scale else values


@dataclass(frozen=True)
class CategoricalScaler:
    """One-hot encoder over the most frequent categories. None represents a missing value.

    The squared distance between two categories is 2, equal to the expected value for a standardized numeric column.
    """

    column: str
    categories: list[str | None]

    @property
    def dimension_count(self) -> int:
        return 1 if len(self.categories) == 2 else len(self.categories)

    def transform_column(self, column: Column) -> Array:
        """Encode `column`. An unknown category is equidistant from all of `categories`."""
        lookup = np.eye(len(self.categories) + 1, len(self.categories))
        if len(self.categories) == 2:  # One dimension gives the same distances without collinearity.
            lookup = np.array([[0], [np.sqrt(2)], [np.sqrt(0.5)]])
        encoded: Array = lookup[column.get_category_indices(self.categories)]
        return encoded

    def get_most_frequent_category(self, mean_encoding: Array) -> str | None:
        """Return the most frequent category of the rows whose encodings have the mean `mean_encoding`."""
        is_binary = len(self.categories) == 2
        return self.categories[int(mean_encoding[0] > np.sqrt(0.5) if is_binary else mean_encoding.argmax())]


@dataclass(frozen=True)
class FeatureScaler:
    """Fitted scalers of all feature columns. Saved models store it to transform new rows identically."""

    column_scalers: list[NumericScaler | CategoricalScaler]

    def transform_columns(self, columns: Mapping[str, Column]) -> Array:
        """Return the scaled feature matrix of `columns`, with shape (rows, dimensions)."""
        points = np.empty(
            (
                len(columns[self.column_scalers[0].column].values),
                sum(column_scaler.dimension_count for column_scaler in self.column_scalers),
            )
        )
        for column_scaler, span in zip(self.column_scalers, self.get_spans(), strict=True):
            points[:, span] = column_scaler.transform_column(columns[column_scaler.column])
        return points

    def unscale_numbers(self, point: Array) -> dict[str, float]:
        """Return the numeric columns of the scaled `point` in their original units."""
        return {
            column_scaler.column: column_scaler.unscale_value(float(point[span.start]))
            for column_scaler, span in zip(self.column_scalers, self.get_spans(), strict=True)
            if isinstance(column_scaler, NumericScaler)
        }

    def get_spans(self) -> list[slice]:
        """Return the slice of output dimensions of each of `column_scalers`."""
        offsets = np.cumsum([0, *(column_scaler.dimension_count for column_scaler in self.column_scalers)]).tolist()
        return [slice(offsets[index], offsets[index + 1]) for index in range(len(self.column_scalers))]


def fit_feature_scaler(columns: Sequence[Column], method: ScalingMethod) -> FeatureScaler:
    """Fit a scaler for each of `columns`. `method` applies to the numeric ones."""
    return FeatureScaler(
        [
            _fit_numeric_scaler(column, method) if column.is_numeric else _fit_categorical_scaler(column)
            for column in columns
        ]
    )


def _fit_numeric_scaler(column: Column, method: ScalingMethod) -> NumericScaler:
    values = column.values[~column.missing_mask].clip(-MAX_FEATURE_MAGNITUDE, MAX_FEATURE_MAGNITUDE)
    values = values if len(values) else np.zeros(1)
    scaler = NumericScaler(column.name, float(np.median(values)))
    if (
        method == "auto"
        and column.unique_count >= _MIN_DISTINCT_VALUES_FOR_ASINH
        and abs(skewness := _compute_skewness(values)) > _SKEWNESS_THRESHOLD
    ):
        # An amount has a floor, from which it is measured. The origin must not depend on the column's offset.
        minimum, median = float(values.min()), scaler.fill_value
        has_floor = skewness > 0 and median - minimum <= np.quantile(values, 0.95) - median
        asinh_origin = minimum if has_floor else median
        distances = np.abs(values - asinh_origin)
        scaler = replace(scaler, asinh_origin=asinh_origin, asinh_scale=float(np.median(distances[distances > 0])))
        values = scaler.apply_asinh_transform(values)
    if method == "minmax":
        center, scale = values.min(), np.ptp(values)
    elif method == "robust":
        center, scale = scaler.fill_value, np.ptp(np.quantile(values, [0.25, 0.75])) or values.std()
    else:
        center, scale = (0, 1) if method == "none" else (values.mean(), values.std())
    return replace(scaler, center=float(center), scale=float(scale) or 1.0)


def _compute_skewness(values: Array) -> float:
    z_scores = (values - values.mean()) / (values.std() or 1)
    return float(np.mean(z_scores * z_scores * z_scores))


def _fit_categorical_scaler(column: Column) -> CategoricalScaler:
    categories = (*column.categories, None)
    counts = np.bincount(column.values % len(categories))
    most_frequent_codes = np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), MAX_CATEGORIES)]
    return CategoricalScaler(column.name, [categories[code] for code in most_frequent_codes])
