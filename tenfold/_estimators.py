"""The scikit-learn estimators, and loading one from a model file."""

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any, Self

import msgspec
import numpy as np
import pyarrow as pa
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.metaestimators import available_if

from engine.launcher import create_temp_directory
from engine.persistence import model_file
from engine.persistence.model_file import SavedModel
from engine.persistence.predictors import RegressorPredictor
from engine.runtime.resources import count_usable_cores
from engine.schema.recipe import UNSUPERVISED_MODELS
from engine.schema.study import DEFAULT_COVERAGE
from engine.system.temp_files import get_temp_root
from engine.tables.array_types import Array
from engine.tables.readers.table_extraction import make_unique_name
from tenfold._exceptions import UsageError, emit_warning, translate_usage_errors
from tenfold._labels import decode_labels, encode_labels, encode_values, reject_continuous_target
from tenfold._saved_estimator import WARNING_FILTER_LOCK, SavedEstimator
from tenfold._steps import is_path, run_step
from tenfold._tables import get_column_names, to_arrow_table

_MAX_SEED = 2**31 - 1


class _SupervisedEstimator(SavedEstimator, ABC):
    """An estimator that is trained as by `tenfold train`."""

    def __init__(
        self,
        model: str | None = None,
        *,
        params: Mapping[str, Any] | None = None,
        budget: float = 60.0,
        metric: str | None = None,
        derive: Mapping[str, str] | Sequence[str] | None = None,
        where: str | None = None,
        random_state: int | np.random.RandomState | None = 0,
        n_jobs: int | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        self.model = model
        self.params = params
        self.budget = budget
        self.metric = metric
        self.derive = derive
        self.where = where
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.options = options

    def fit(self, X: Any, y: Any) -> Self:
        """Train on `X`. `y` holds the targets, or is the name of a column of `X`, as it must be if `X` is a path."""
        if is_path(X):
            if not isinstance(y, str):
                raise UsageError("X is a path, so y must be the name of its target column.", option="target")
            self._train_model(X, y)
            return self
        with WARNING_FILTER_LOCK:
            table = to_arrow_table(X)
        if isinstance(y, str):
            self._fit_column(table, y)
            return self
        y_name = getattr(y, "name", None)
        target = make_unique_name(y_name if y_name and isinstance(y_name, str) else "target", set(table.column_names))
        self._fit_values(table, target, y)
        self._positional_names, self.n_features_in_ = table.column_names, table.num_columns
        self.feature_names_in_ = np.array(table.column_names, object)
        if get_column_names(X) is None:
            del self.feature_names_in_
        return self

    def _fit_column(self, table: pa.Table, target: str) -> None:
        """Train on `table`, which has the column `target`."""
        self._train_model(table, target)

    @abstractmethod
    def _fit_values(self, table: pa.Table, target: str, y: Any) -> None:
        """Validate `y`, and train on `table` with `y` as its column `target`."""

    @abstractmethod
    def _get_task_options(self) -> dict[str, Any]:
        """Return the keywords of `run_step` that are specific to the problem type."""

    def _train_model(self, data: Any, target: str) -> None:
        if self.model in UNSUPERVISED_MODELS:
            raise UsageError(f'{self.model} takes no target. Use run_step("train", ...).', option="model")
        options = {
            "model": self.model,
            "param": self.params,
            "budget": self.budget,
            "metric": self.metric,
            "derive": self.derive,
            "where": self.where,
            "seed": self._get_seed(),
            "jobs": max(1, count_usable_cores() + 1 + self.n_jobs) if self.n_jobs and self.n_jobs < 0 else self.n_jobs,
            "no_cache": True,
            **(self.options or {}),
        }
        with translate_usage_errors(), create_temp_directory(get_temp_root()) as temp_directory:
            path = temp_directory.path / "model.tenfold"
            self.result_ = run_step(
                "train", data, **options | self._get_task_options() | {"target": target, "output": path}
            )
            self._set_model(*_read_model(str(path)))
        for finding in self.result_["findings"]:
            if finding["level"] == "warning":
                emit_warning(finding["text"])

    def _get_seed(self) -> int:
        if isinstance(self.random_state, Integral):
            return int(self.random_state)
        return int(check_random_state(self.random_state).randint(_MAX_SEED))


class TenfoldClassifier(ClassifierMixin, _SupervisedEstimator):
    """A classifier that is trained as by `tenfold train`: validated, tested, and refitted on all rows.

    `model` names a model family; None searches for the best one within `budget` seconds. `params` are the
    hyperparameters of `model`, and `metric` ranks the candidates. `derive` maps the names of new columns to SQL
    expressions, and `where` selects the training rows. `options` holds any other keyword of `run_step("train", ...)`.
    After `fit`, `result_` is that step's result, with the scores and findings.
    """

    def predict(self, X: Any) -> Array:
        """Return the predicted label of each row, at the model's decision threshold."""
        outcome_indices = self._predict_outcome_indices(X)
        return self.classes_[np.argsort(self._outcome_indices)[outcome_indices]]

    def predict_proba(self, X: Any) -> Array:
        """Return each row's probability of each of `classes_`."""
        return self._predict_scores(X)[:, self._outcome_indices]

    def _set_model(self, model: SavedModel, file_content: bytes) -> None:
        super()._set_model(model, file_content)
        self.classes_ = decode_labels(model.predictor.outcomes)
        self._outcome_indices = np.arange(len(self.classes_))  # The predictor's index of each of `classes_`.

    def _fit_column(self, table: pa.Table, target: str) -> None:
        if target in table.column_names:
            with WARNING_FILTER_LOCK:
                reject_continuous_target(table[target])
        super()._fit_column(table, target)

    def _fit_values(self, table: pa.Table, target: str, y: Any) -> None:
        with WARNING_FILTER_LOCK:
            classes, labels = encode_labels(y, table.num_rows)
        self._train_model(table.append_column(target, labels), target)
        outcomes, class_names = self._model.predictor.outcomes, labels.dictionary.to_pylist()
        if self.where and set(outcomes) < set(class_names):  # The filter leaves some classes out.
            kept_mask = np.isin(class_names, outcomes)
            classes, class_names = classes[kept_mask], [name for name in class_names if name in outcomes]
        if set(outcomes) != set(class_names):
            del self._model
            raise UsageError(
                f"The gap or spellings option changed the classes {class_names} to {outcomes}. Edit y instead."
            )
        self.classes_, self._outcome_indices = classes, np.array([outcomes.index(name) for name in class_names])

    def _get_task_options(self) -> dict[str, Any]:
        return {"task": "classification"}


class TenfoldRegressor(RegressorMixin, _SupervisedEstimator):
    """A regressor with prediction intervals. It is trained as a `TenfoldClassifier` is, and has its parameters.

    If `log_target` is true, it fits the logarithm of `y`. Predictions are always in the units of `y`.
    """

    def __init__(
        self,
        model: str | None = None,
        *,
        params: Mapping[str, Any] | None = None,
        budget: float = 60.0,
        metric: str | None = None,
        derive: Mapping[str, str] | Sequence[str] | None = None,
        where: str | None = None,
        log_target: bool = False,
        random_state: int | np.random.RandomState | None = 0,
        n_jobs: int | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(
            model,
            params=params,
            budget=budget,
            metric=metric,
            derive=derive,
            where=where,
            random_state=random_state,
            n_jobs=n_jobs,
            options=options,
        )
        self.log_target = log_target

    def predict(self, X: Any) -> Array:
        """Return the predicted value of each row."""
        return self._predict_scores(X)[:, 0]

    def predict_interval(self, X: Any, coverage: float = DEFAULT_COVERAGE) -> Array:
        """Return rows × (low, high): bounds that contain the target of a fraction `coverage` of new rows."""
        predictor = self._get_model().predictor
        assert isinstance(predictor, RegressorPredictor)
        if not (isinstance(coverage, Real) and 0 < coverage < 1):
            raise UsageError(f"coverage must be above 0 and below 1, got {coverage!r}.", option="coverage")
        return np.column_stack(predictor.intervals.compute_bounds(self.predict(X), coverage))

    def _fit_values(self, table: pa.Table, target: str, y: Any) -> None:
        with WARNING_FILTER_LOCK:
            values = encode_values(y, table.num_rows)
        self._train_model(table.append_column(target, values), target)

    def _get_task_options(self) -> dict[str, Any]:
        return {"task": "regression"} | ({"log_target": self.log_target} if self.log_target else {})


class UnsupervisedModel(SavedEstimator):
    """A saved clustering or anomaly detector. `classes_` holds the cluster numbers, or the anomaly actions."""

    def fit(self, X: Any, y: Any = None) -> Self:
        """Return the model unchanged, as scikit-learn's `FrozenEstimator` does."""
        return self

    def predict(self, X: Any) -> Array:
        """Return the cluster number, or the anomaly action, of each row."""
        outcome_indices = self._predict_outcome_indices(X)
        return self.classes_[outcome_indices]

    @available_if(lambda self: self._get_model().predictor.score_type == "probability")
    def predict_proba(self, X: Any) -> Array:
        """Return each row's probability of each component of a Gaussian mixture."""
        return self._predict_scores(X)

    def __sklearn_clone__(self) -> Self:
        return self

    def _set_model(self, model: SavedModel, file_content: bytes) -> None:
        super()._set_model(model, file_content)
        outcomes, is_detector = model.predictor.outcomes, model.predictor.score_type == "anomaly score"
        self.classes_ = np.array(outcomes, object) if is_detector else np.arange(len(outcomes))


def load_model(path: str | os.PathLike[str]) -> TenfoldClassifier | TenfoldRegressor | UnsupervisedModel:
    """Load the model file at `path` as a fitted estimator. Fitting a supervised one again repeats its recipe."""
    model, file_content = _read_model(os.fspath(path))
    if model.uses_skops and (mismatch := model_file.describe_version_mismatch(model.metadata.library_versions)):
        emit_warning(f"The model {mismatch}, so its predictions may differ.")
    recipe = model.metadata.recipe
    estimator: TenfoldClassifier | TenfoldRegressor | UnsupervisedModel
    if recipe.model in UNSUPERVISED_MODELS:
        estimator = UnsupervisedModel()
    elif isinstance(model.predictor, RegressorPredictor):
        options = {"recipe": msgspec.to_builtins(recipe.replace(log_target=False))}
        estimator = TenfoldRegressor(
            recipe.model, log_target=recipe.log_target, random_state=model.metadata.seed, options=options
        )
    else:
        options = {"recipe": msgspec.to_builtins(recipe), "positive": model.metadata.positive_label}
        estimator = TenfoldClassifier(recipe.model, random_state=model.metadata.seed, options=options)
    if not isinstance(estimator, UnsupervisedModel):
        derivation = model.metadata.input_schema.derivation
        estimator.set_params(derive=dict(derivation.definitions) or None, where=derivation.condition)
    estimator._set_model(model, file_content)
    return estimator


def _read_model(path: str) -> tuple[SavedModel, bytes]:
    with WARNING_FILTER_LOCK, translate_usage_errors():
        file_content = model_file.read_model_file(path)
        return model_file.parse_model(file_content, path), file_content
