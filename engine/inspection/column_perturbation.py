"""Predictions of a fitted model when one column's values are replaced with those of other rows.

Columns are encoded independently, so a column's features can be replaced in the matrix without re-encoding.
"""

from collections import defaultdict

import numpy as np
from scipy import sparse

from engine.preprocessing.feature_encoder import Columns, Matrix
from engine.sklearn_internals import boosting_predictor, forest_predictor
from engine.tables.array_types import Array
from engine.training.pipeline import FittedModel

_MAX_CELLS_PER_CHUNK = 4_000_000


class ColumnPerturber:
    """Predicts `row_indices` with one column perturbed. `recipient_indices` arguments index into `row_indices`."""

    def __init__(self, model: FittedModel, columns: Columns, row_indices: Array) -> None:
        self._model = model
        self._columns = columns
        self._row_indices = row_indices
        self._matrix = model.encoder.encode(columns, row_indices)
        self._feature_indices: dict[str, list[int]] = defaultdict(list)
        source_columns = [feature.column for feature in model.encoder.get_features()]
        for index, source_column in enumerate(source_columns):
            self._feature_indices[source_column].append(index)
        self._tree_predictor: boosting_predictor.BoostingPredictor | forest_predictor.ForestPredictor | None = None
        estimator = model.inner_estimator
        if boosting_predictor.is_supported(estimator, len(row_indices)):
            self._tree_predictor = boosting_predictor.BoostingPredictor(estimator, self._matrix, source_columns)
        elif forest_predictor.is_supported(estimator) and not sparse.issparse(self._matrix):
            self._tree_predictor = forest_predictor.ForestPredictor(estimator, self._matrix, source_columns)
        self.original_response = model.predict_encoded(self._matrix)

    def predict_permuted(self, column_name: str, permutations: Array) -> Array:
        """Return permutations × rows × outputs responses, where row `i` takes its value from `permutation[i]`."""
        _, first_indices, codes = np.unique(
            self._columns[column_name].values[self._row_indices], return_index=True, return_inverse=True
        )
        changed_mask = codes[permutations] != codes
        # Predict each (row, value) pair once. Sorting the pairs also makes consecutive tree traversals similar.
        pairs, inverse = np.unique(
            (np.arange(len(codes)) * len(first_indices) + codes[permutations])[changed_mask], return_inverse=True
        )
        responses = np.repeat(self.original_response[None], len(permutations), axis=0)
        if len(pairs):
            recipient_indices, value_codes = np.divmod(pairs, len(first_indices))
            responses[changed_mask] = self._predict_perturbed(
                column_name, recipient_indices, self._matrix, first_indices[value_codes]
            )[inverse]
        return responses

    def compute_partial_dependence(self, column_name: str, recipient_indices: Array, grid_rows: Array) -> Array:
        """Return the mean response of `recipient_indices` at the value of each table row in `grid_rows`."""
        donor_matrix = self._model.encoder.encode(self._columns, grid_rows)
        responses = self._predict_perturbed(
            column_name,
            np.repeat(recipient_indices, len(grid_rows)),
            donor_matrix,
            np.tile(np.arange(len(grid_rows)), len(recipient_indices)),
        )
        return np.asarray(responses.reshape(len(recipient_indices), len(grid_rows), -1).mean(axis=0))

    def _predict_perturbed(
        self, column_name: str, recipient_indices: Array, donor_matrix: Matrix, donor_indices: Array
    ) -> Array:
        chunk_size = max(1, _MAX_CELLS_PER_CHUNK * self._matrix.shape[0] // max(self._matrix.size, 1))
        chunks = (slice(start, start + chunk_size) for start in range(0, len(recipient_indices), chunk_size))
        return np.concatenate(
            [
                self._predict_chunk(column_name, recipient_indices[chunk], donor_matrix, donor_indices[chunk])
                for chunk in chunks
            ]
        )

    def _predict_chunk(
        self, column_name: str, recipient_indices: Array, donor_matrix: Matrix, donor_indices: Array
    ) -> Array:
        if self._tree_predictor and column_name in self._feature_indices:
            return self._model.build_response(
                self._tree_predictor.predict_perturbed(column_name, recipient_indices, donor_matrix, donor_indices)
            )
        matrix, feature_indices = self._matrix, self._feature_indices.get(column_name, [])
        if sparse.issparse(matrix):
            feature_mask = np.isin(np.arange(matrix.shape[1]), feature_indices).astype(float)
            retained, replacement = matrix @ sparse.diags(1 - feature_mask), donor_matrix @ sparse.diags(feature_mask)
            return self._model.predict_encoded(
                (retained[recipient_indices] + replacement[donor_indices]).sorted_indices()
            )
        perturbed = matrix[recipient_indices]
        perturbed[:, feature_indices] = donor_matrix[:, feature_indices][donor_indices]
        return self._model.predict_encoded(perturbed)
