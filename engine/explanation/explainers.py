"""SHAP values over a table's columns, for a supervised model and for any other function of the columns."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse

from engine.explanation.linear_form import LinearForm, extract_linear_form
from engine.explanation.shapley import Explanation, ShapleyGame, build_membership_matrix
from engine.preprocessing.feature_encoder import Columns, Matrix
from engine.tables.array_types import Array
from engine.tables.column import Column
from engine.tables.readers.table_extraction import make_unique_name
from engine.training.pipeline import FittedModel


def select_column_rows(columns: Columns, row_indices: Array) -> dict[str, Column]:
    """Return `columns` at `row_indices`, so that encoding them tokenizes no other row's text."""
    return {name: column.select_rows(row_indices) for name, column in columns.items()}


def select_explained_outputs(predicted_indices: Array, output_count: int, positive_index: int) -> Array:
    """Return the output that each row's values sum to: the positive class of two, or else the predicted outcome."""
    return predicted_indices if output_count > 2 else np.full(len(predicted_indices), positive_index)


def build_shap_columns(names: Sequence[str], values: Array, base: Array, prefix: str) -> dict[str, Array]:
    """Name `base` and the columns of `values`. A feature named "base" gets a suffix."""
    unique_names = [make_unique_name(name, set(names)) if name == "base" else name for name in names]
    return {prefix + name: column for name, column in zip(["base", *unique_names], [base, *values.T], strict=True)}


def explain_model(
    model: FittedModel, columns: Columns, background: Columns, output_indices: Array, seed: int
) -> Explanation:
    """Explain every row of `columns`, for the outputs of `model` in its row of `output_indices`.

    Columns are encoded independently, so coalitions are assembled from encoded features.
    """
    matrix, background_matrix = (model.encoder.encode(part, _list_row_indices(part)) for part in (columns, background))
    index_by_name = {name: index for index, name in enumerate(columns)}
    feature_columns = np.array([index_by_name[feature.column] for feature in model.encoder.get_features()], int)
    game = ShapleyGame(model.predict_encoded, background_matrix, feature_columns, len(columns), seed)
    if linear_form := extract_linear_form(model):
        return _explain_linear_model(linear_form, game, matrix, output_indices)
    return game.explain_rows(matrix, output_indices)


def explain_function(
    predict: Callable[[Columns], Array], columns: Columns, background: Columns, output_indices: Array, seed: int
) -> Explanation:
    """Explain every row of `columns`, for the outputs of `predict` in its row of `output_indices`."""
    joined_columns = [_concatenate_columns(column, background[name]) for name, column in columns.items()]

    def predict_matrix(matrix: Array) -> Array:
        pairs = zip(joined_columns, matrix.T, strict=True)
        return predict(
            {column.name: replace(column, values=part.astype(column.values.dtype)) for column, part in pairs}
        )

    matrix, background_matrix = np.split(
        np.column_stack([column.values for column in joined_columns]), [len(output_indices)]
    )
    game = ShapleyGame(predict_matrix, background_matrix, np.arange(len(columns)), len(columns), seed)
    return game.explain_rows(matrix, output_indices)


def _explain_linear_model(form: LinearForm, game: ShapleyGame, matrix: Matrix, output_indices: Array) -> Explanation:
    """Solve `game` on each column's term of the margins, however many features the column has."""
    coefficients, intercepts = form.margin_model.coefficients, form.margin_model.intercepts
    membership = build_membership_matrix(game.feature_columns, game.column_count)
    projection = sparse.hstack([sparse.diags(weights) @ membership for weights in coefficients], format="csr")
    terms, background_terms = (
        (part @ projection).toarray() if sparse.issparse(part) else np.ascontiguousarray(part @ projection)
        for part in (matrix, game.background)
    )

    def predict_terms(mixed_terms: Array) -> Array:
        margins = mixed_terms.reshape(len(mixed_terms), len(intercepts), -1).sum(axis=2)
        return form.link.predict_encoded(margins + intercepts)

    if (transform := form.link.target_transform) and transform.log_shift is None:  # The response is affine.
        values = (terms - background_terms.mean(axis=0)) * transform.scale
        repeated_values = values[:, :, None].repeat(output_indices.shape[1], axis=2)
        return Explanation(repeated_values, predict_terms(background_terms).mean(axis=0)[output_indices])
    term_columns = np.tile(np.arange(game.column_count), len(intercepts))
    term_game = replace(game, predict=predict_terms, background=background_terms, feature_columns=term_columns)
    return term_game.explain_rows(terms, output_indices)


def _list_row_indices(columns: Columns) -> Array:
    return np.arange(len(next(iter(columns.values())).values))


def _concatenate_columns(first: Column, second: Column) -> Column:
    if first.is_numeric:
        return replace(first, values=np.concatenate([first.values, second.values]))
    categories = tuple(dict.fromkeys((*first.categories, *second.categories)))
    values = np.concatenate([first.values, second.get_category_indices(categories)])
    return replace(first, values=values, categories=categories)
