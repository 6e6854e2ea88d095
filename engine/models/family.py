"""`ModelFamily`: everything that shared code needs to know about one kind of model.

The terminal imports this package, so numpy and scikit-learn are imported only inside functions.
"""

import pkgutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from engine.models.dataset_stats import DatasetStats
from engine.schema.exceptions import UsageError, make_unknown_name_error
from engine.schema.problem_types import ProblemTypeName

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from engine.array_models.target_transform import TargetScaling

type Array = NDArray[Any]
type Hyperparameters = dict[str, Any]
type SearchSpace = dict[str, list[Any]]
Interpretability = Literal["yes", "partly", "no"]

LAST_RANK = 1000
MAX_SAMPLES_PARAM = "max_samples"
# Above this row count, exact forests and neighbor searches take minutes, so they default to a subsample.
SUBSAMPLING_MIN_ROWS = 50_000
SUBSAMPLE_SIZE = 25_000
_MIN_ROWS_FOR_EARLY_STOPPING = 300


@dataclass(frozen=True)
class ValidationSet:
    """The encoded rows on which an estimator stops early. `sample_weight` is None unless training is rebalanced."""

    matrix: Any
    y: Array
    sample_weight: Array | None = None


@dataclass(frozen=True, kw_only=True)
class ModelFamily:
    """A kind of model. Constant properties are fields; a subclass overrides the methods that depend on the data.

    Ranks order the families, lowest first. They are spaced by 10, so that a new family fits between two others.
    """

    name: str
    description: str
    estimators: Mapping[ProblemTypeName, str]  # The estimator class for each problem type, as `module:name`.
    libraries: tuple[str, ...] = ()  # Distributions other than scikit-learn. Their versions enter the cache key.
    installation_advice: str = ""  # How to install the system library without which `libraries` fail to load.
    search_space: SearchSpace = field(default_factory=dict)  # The most important parameter comes first.

    cost_rank: int  # The order of fitting in a comparison.
    complexity_rank: int  # Among tied models, the lowest is recommended.
    display_rank: int = LAST_RANK  # The order in menus.
    interpretability: Interpretability = "no"
    is_baseline: bool = False  # It ignores the features.
    is_default_member: bool = False  # Of votes and stacks.
    is_default_bagged_model: bool = False
    overfitting_advice: str = "A simpler or more regularized model may do better."

    needs_scaling: bool = False
    target_scaling: TargetScaling = "extreme"  # For regression.
    bin_count_param: str | None = None  # With class weights and early stopping, features are quantized to this count.
    is_sensitive_to_ties: bool = True  # It compares values or distances, so numbers are rounded to float32.
    max_terms: int | None = 300  # Terms per text column, in a dense matrix. None keeps all, in a sparse matrix.
    use_tfidf: bool = True  # If false, term features are binary.
    accepts_fractional_indicators: bool = True  # If false, an unseen category is all zeros instead of the average.
    supports_class_weights: bool = True  # If false, switching a recipe to this family clears `weighted`.

    needs_pipeline_subsampling: bool = False  # The estimator lacks `max_samples`, so the pipeline implements it.
    subsampling_clause: str = "{models} uses {size} of them"  # Reports a default `max_samples`.
    early_stopping_param: str | None = None  # The boolean parameter that enables early stopping.
    shared_fit_param: str | None = None  # A fit at one value of this parameter also predicts for all smaller values.
    has_linear_shared_fit_cost: bool = True  # Time is proportional to `shared_fit_param`, rather than constant.

    stores_training_rows: bool = False  # The fitted estimator, and so a model file, contains feature values.
    stores_class_means: bool = False  # The mean of a tiny class is nearly a training row.
    trusted_types: tuple[str, ...] = ()  # Types in a fitted estimator that skops does not trust by default.

    @cached_property
    def load_error(self) -> str | None:
        """Why the family is unavailable on this system, or None."""
        try:
            self.load_system_libraries()
        except OSError as error:
            return f"{self.name} cannot be loaded ({error}). {self.installation_advice}".strip()
        return None

    def load_system_libraries(self) -> None:
        """Raise `OSError` if a system library that `libraries` need is missing."""
        if self.libraries:
            self.import_dependencies(class_count=2)

    def get_estimator_path(self, stats: DatasetStats) -> str:
        """Return the import string of the estimator class."""
        return self.estimators[stats.problem_type]

    def list_estimator_paths(self) -> list[str]:
        """Return the import string of every estimator class that the family can use."""
        return list(self.estimators.values())

    def build_stored_form(self, estimator: Any) -> Any | None:
        """Return the fitted `estimator` as an estimator of `engine.array_models`, or None to save it through skops.

        Read its attributes and call none of its methods: it may be the bare state from a format 1 model file.
        """
        return None

    def create_estimator(self, stats: DatasetStats) -> Any:
        """Return an unfitted estimator with its library's default parameters."""
        return pkgutil.resolve_name(self.get_estimator_path(stats))()

    def import_dependencies(self, class_count: int) -> None:
        """Import the modules that a fit would load, so that their import time does not count as fit time."""
        for estimator_path in self.estimators.values():
            pkgutil.resolve_name(estimator_path)

    def get_defaults(self, params: Hyperparameters, stats: DatasetStats) -> Hyperparameters:
        """Return the defaults that replace the library's. `params` are the parameters that the user set."""
        return {}

    def resolve_params(self, params: Hyperparameters, stats: DatasetStats) -> Hyperparameters:
        """Return `params` with all defaults added. Raise `UsageError` for an unknown parameter."""
        defaults: Hyperparameters = self.create_estimator(stats).get_params()
        if self.needs_pipeline_subsampling:
            defaults[MAX_SAMPLES_PARAM] = None
        defaults |= self.get_defaults(params, stats)
        for name in params.keys() - defaults:
            raise make_unknown_name_error(f"{self.name} parameter", name, defaults)
        return defaults | params

    def describe_large_data_defaults(self, params: Hyperparameters, stats: DatasetStats) -> str | None:
        """Describe the defaults, other than subsampling, that trade accuracy for speed on this dataset, if any."""
        return None

    def sample_training_rows(self, estimator: Any, y: Array) -> tuple[Array, Array] | None:
        """Return the (indices, weights) of the rows that `estimator` would sample, so that no others are encoded."""
        return None

    def limit_to_row_count(self, estimator: Any, row_count: int) -> None:
        """Lower the parameters of `estimator` that must not exceed the training `row_count`."""

    def get_search_space(self, stats: DatasetStats) -> SearchSpace:
        """Return the default grid for tuning."""
        return self.search_space

    def get_default_priority(self, stats: DatasetStats) -> int:
        """Return the priority as the default model for `stats`. The family with the highest is the default."""
        return 0

    def get_interpretability(self, params: Hyperparameters) -> Interpretability:
        """Return whether a person can read the whole model that `params` produce."""
        return self.interpretability

    def get_validation_fraction(self, estimator: Any) -> float | None:
        """Return the fraction of training rows on which `estimator` stops early, or None if it does not."""
        stops_early = self.early_stopping_param and getattr(estimator, self.early_stopping_param, False)
        fraction = estimator.validation_fraction if stops_early else None
        if fraction is not None and not (isinstance(fraction, float) and 0 < fraction < 1):
            raise UsageError(f"validation_fraction must be between 0 and 1, or none; got {fraction!r}.", option="param")
        return fraction

    def prepare_early_stopping(self, estimator: Any, validation_set: ValidationSet | None) -> dict[str, Any]:
        """Make `estimator` stop early on `validation_set`, or not at all if it is None. Return arguments for `fit`."""
        assert self.early_stopping_param
        estimator.set_params(**{self.early_stopping_param: validation_set is not None})
        if validation_set is None:
            return {}
        return {
            "X_val": validation_set.matrix,
            "y_val": validation_set.y,
            "sample_weight_val": validation_set.sample_weight,
        }

    def split_shared_params(self, params: Hyperparameters) -> tuple[Hyperparameters, Hyperparameters]:
        """Split resolved `params` into those of a shared fit and a grid point, which is empty if none is possible."""
        name = self.shared_fit_param
        # A value that may be invalid is fitted alone, so that its failure does not affect other candidates.
        if name is None or type(params[name]) is not int or params[name] < 1:
            return params, {}
        if self.early_stopping_param and params[self.early_stopping_param]:
            return params, {}
        return {key: value for key, value in params.items() if key != name}, {name: params[name]}

    def prepare_grid(self, estimator: Any, grid_points: Sequence[Hyperparameters]) -> None:
        """Make the unfitted `estimator` keep what `predict_grid` needs, if it does not by default."""

    def predict_grid(
        self, estimator: Any, y_train: Array, matrix: Any, grid_points: Sequence[Hyperparameters]
    ) -> list[Array]:
        """Return the response on `matrix` at each of `grid_points`, given `estimator` fitted at the largest.

        It has a column for each class of `estimator`, or one of its outputs for the transformed target `y_train`.
        """
        raise NotImplementedError


def is_early_stopping_enabled(params: Hyperparameters, count_param: str, stats: DatasetStats) -> Any:
    """Return `early_stopping` of `params`. By default it is on, unless `count_param` is set or the table is tiny."""
    return params.get("early_stopping", count_param not in params and stats.row_count >= _MIN_ROWS_FOR_EARLY_STOPPING)


def select_stages(stages: Iterable[Array], counts: Sequence[int]) -> list[Array]:
    """Return the items of `stages` at the one-based indices `counts`."""
    stages_by_count = {count: stage for count, stage in enumerate(stages, 1) if count in counts}
    return [stages_by_count[count] for count in counts]
