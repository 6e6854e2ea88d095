"""Random forest, and the base class of tree ensembles that average independent trees."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, override

from engine.models.dataset_stats import DatasetStats
from engine.models.family import (
    MAX_SAMPLES_PARAM,
    SUBSAMPLE_SIZE,
    SUBSAMPLING_MIN_ROWS,
    Array,
    Hyperparameters,
    ModelFamily,
    SearchSpace,
    select_stages,
)

_MAX_ROWS_AS_DEFAULT_MODEL = 2000


@dataclass(frozen=True, kw_only=True)
class ForestFamily(ModelFamily):
    """Independent trees, each fitted on a subsample if the table is large."""

    overfitting_advice: str = "Forests usually do; larger leaves may help, and the tune step tries them."
    subsampling_clause: str = "each tree of {models} samples {size} of them"
    shared_fit_param: str | None = "n_estimators"
    trusted_types: tuple[str, ...] = ("sklearn.tree._tree.Tree",)

    @override
    def get_defaults(self, params: Hyperparameters, stats: DatasetStats) -> Hyperparameters:
        defaults: Hyperparameters = {"n_estimators": 100}
        if stats.problem_type == "regression":
            # scikit-learn's defaults try every feature at each split, and grow a leaf for each row.
            defaults |= {"max_features": 0.5, "min_samples_leaf": 2}
        uses_all_rows = not params.get("bootstrap", True) or params.get(MAX_SAMPLES_PARAM, 0) is None
        if stats.row_count <= SUBSAMPLING_MIN_ROWS or uses_all_rows:
            return defaults
        fraction = float(f"{SUBSAMPLE_SIZE / stats.row_count:.2g}")
        return defaults | {"bootstrap": True, MAX_SAMPLES_PARAM: fraction, "min_samples_leaf": 3}

    @override
    def get_search_space(self, stats: DatasetStats) -> SearchSpace:
        return {"min_samples_leaf": [1, 3, 10, 30], "n_estimators": [25, 50, 100, 200], "max_features": ["sqrt", 0.5]}

    @override
    def build_stored_form(self, estimator: Any) -> Any:
        from engine.array_models.estimators import wrap_array_model
        from engine.array_models.trees import average_trees, extract_tree

        trees = (member.tree_ for member in estimator.estimators_)
        model = average_trees([extract_tree(tree, tree.value[:, 0]) for tree in trees])
        return wrap_array_model(model, estimator)

    @override
    def predict_grid(
        self, estimator: Any, y_train: Array, matrix: Any, grid_points: Sequence[Hyperparameters]
    ) -> list[Array]:
        """Predict with the first n trees for each n. Seeds are drawn in order, so these equal a forest of n trees."""
        tree_counts = [grid_point["n_estimators"] for grid_point in grid_points]
        return select_stages(_iter_staged_responses(estimator, matrix), tree_counts)


class RandomForestFamily(ForestFamily):
    """The default model for small tables."""

    @override
    def get_default_priority(self, stats: DatasetStats) -> int:
        return 20 if stats.row_count < _MAX_ROWS_AS_DEFAULT_MODEL else 0


def _iter_staged_responses(forest: Any, matrix: Array) -> Iterator[Array]:
    import numpy as np

    contiguous_matrix = np.ascontiguousarray(matrix, np.float32)
    is_classifier = hasattr(forest, "classes_")
    total = np.zeros((len(matrix), len(forest.classes_) if is_classifier else 1))
    for tree_count, tree in enumerate(forest.estimators_, 1):
        predict = tree.predict_proba if is_classifier else tree.predict
        total += predict(contiguous_matrix, check_input=False).reshape(total.shape)
        yield total / tree_count


FAMILY = RandomForestFamily(
    name="forest",
    description="Random forest: 100 trees on bootstrap samples",
    estimators={
        "classification": "sklearn.ensemble:RandomForestClassifier",
        "regression": "sklearn.ensemble:RandomForestRegressor",
    },
    cost_rank=80,
    complexity_rank=70,
    display_rank=60,
)
