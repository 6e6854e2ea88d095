"""The base class of estimators that predict with a model file, in the caller's process."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
from sklearn import exceptions
from sklearn.base import BaseEstimator

from engine.inference.batch_prediction import split_batch
from engine.inference.derivation_monitor import DerivationMonitor
from engine.inference.explanations import iter_explained_chunks
from engine.persistence.model_file import SavedModel, translate_corruption_errors
from engine.persistence.predictors import PredictorOutput
from engine.preprocessing.feature_encoder import Columns
from engine.preprocessing.text import clear_count_caches
from engine.schema import formatting
from engine.schema.output_file import OutputFile
from engine.schema.study import Study
from engine.tables.array_types import Array
from engine.tables.readers.row_batch import ReaderMode
from engine.tables.readers.sheet import RawTable, iter_raw_chunks, read_arrow_table
from engine.tables.sources import SourceCache
from tenfold._exceptions import UsageError, emit_warning, translate_usage_errors
from tenfold._steps import is_path
from tenfold._tables import TABLE_NAME, get_column_names, to_arrow_table

# Parsers and scikit-learn use `warnings.catch_warnings`. Two threads inside it can leave the process's filters changed.
WARNING_FILTER_LOCK = threading.RLock()


class NotFittedError(UsageError, exceptions.NotFittedError):
    """The estimator was used before `fit`."""


class SavedEstimator(BaseEstimator):
    """An estimator whose fitted state is a model file.

    `X` is a DataFrame, an Arrow table or a path, whose columns are matched by name, or an array, matched by position.
    """

    classes_: Array
    feature_names_in_: Array
    n_features_in_: int

    def predict_table(self, X: Any) -> pd.DataFrame:
        """Return the columns that `tenfold predict` appends to the rows of `X`, with the index of `X` if it has one."""
        return _concatenate_tables(self._map_batches(X, self._get_model().predictor.build_output_columns), X)

    def explain(self, X: Any) -> pd.DataFrame:
        """Return the SHAP values of the rows of `X`: a column for each of the model's features, and `base`.

        A row sums to the probability of the positive class of two, to that of the predicted class of more, or to the
        predicted value.
        """

        def explain_batch(columns: Columns, output: PredictorOutput) -> list[dict[str, Array]]:
            return [chunk.build_shap_columns("") for chunk in iter_explained_chunks(self._model, columns, output)]

        table = _concatenate_tables(chain.from_iterable(self._map_batches(X, explain_batch)), X)
        return table[[*table.columns[1:], "base"]]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model file to `path`, atomically replacing any existing file."""
        self._get_model()
        with translate_usage_errors():
            OutputFile(os.fspath(path), force=True).write([self._file_content], Study(""))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _set_model(self, model: SavedModel, file_content: bytes) -> None:
        """Make `model`, which was parsed from `file_content`, the fitted state."""
        self._model, self._file_content = model, file_content
        self._positional_names = list(model.metadata.input_schema.required_formats)
        self.feature_names_in_ = np.array(self._positional_names, object)
        self.n_features_in_ = len(self._positional_names)

    def _get_model(self) -> SavedModel:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted. Call fit, or use tenfold.load_model.")
        return self._model

    def _predict_outcome_indices(self, X: Any) -> Array:
        return np.concatenate(self._map_batches(X, lambda _, output: output.outcome_indices))

    def _predict_scores(self, X: Any) -> Array:
        return np.concatenate(self._map_batches(X, lambda _, output: output.scores))

    def _map_batches[T](self, X: Any, select_result: Callable[[Columns, PredictorOutput], T]) -> list[T]:
        """Predict `X` in batches of bounded size, and return the value of `select_result` for each."""
        model, results, unparsed_names = self._get_model(), [], dict[str, None]()
        schema = model.metadata.input_schema
        derivation_monitor, row_count = DerivationMonitor(schema), 0
        with WARNING_FILTER_LOCK, translate_usage_errors():
            for chunk in self._read_chunks(X):
                for batch in split_batch(chunk, schema):
                    derived_batch = schema.derivation.derive_columns(batch)
                    columns = schema.parse_columns(derived_batch.raw_table)
                    derivation_monitor.add_batch(derived_batch)
                    row_count += len(batch.line_numbers)
                    with translate_corruption_errors("The model file"):
                        results.append(select_result(columns, model.predictor.predict(columns)))
                    clear_count_caches()
                    for name, column in columns.items():
                        if column.unparsable_count:
                            unparsed_names[name] = None
        derivation_findings = derivation_monitor.build_findings(row_count, list(schema.column_formats))
        for finding in (
            *chunk.get_reading_warnings(),
            *(item for item in derivation_findings if item.level == "warning"),
        ):
            emit_warning(finding.text)
        if unparsed_names:
            emit_warning(f"Unparsable values were read as missing in {formatting.format_list(list(unparsed_names))}.")
        return results

    def _read_chunks(self, X: Any) -> Iterator[RawTable]:
        schema = self._model.metadata.input_schema
        if is_path(X):
            path = os.fsdecode(X)
            read_file = partial(iter_raw_chunks, SourceCache().get_streaming_source(path))
            return schema.read_batches(read_file, Study(path), keeps_all_rows=True)
        if get_column_names(X) and hasattr(self, "feature_names_in_"):
            table = to_arrow_table(X, () if schema.derivation.condition else schema.required_formats)
        else:
            table = to_arrow_table(X)
            table = table.rename_columns(self._get_positional_names(table.num_columns))

        def read_table(_: Study, mode: ReaderMode) -> Iterator[RawTable]:
            yield read_arrow_table(TABLE_NAME, table, mode)

        return schema.read_batches(read_table, Study(TABLE_NAME))

    def _get_positional_names(self, column_count: int) -> list[str]:
        """Return the names of `column_count` unnamed columns: the features, or all training columns but the target."""
        schema = self._model.metadata.input_schema
        for names in (self._positional_names, schema.unlabeled_names):
            if len(names) == column_count:
                return names
        raise UsageError(
            f"X has {column_count} features, but {type(self).__name__} is expecting {self.n_features_in_} features "
            f"as input: {formatting.format_list(self._positional_names)}."
        )


def _concatenate_tables(parts: Iterable[dict[str, Array]], X: Any) -> pd.DataFrame:
    """Return the rows of `parts` as a DataFrame, with the index of `X` if it has one."""
    table = pd.concat(map(pd.DataFrame, parts), ignore_index=True)
    return table.set_axis(X.index) if isinstance(X, pd.DataFrame) else table
