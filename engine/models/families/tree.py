"""A single decision tree."""

from typing import Any, override

from engine.models.dataset_stats import DatasetStats
from engine.models.family import Hyperparameters, Interpretability, ModelFamily

_MAX_INTERPRETABLE_DEPTH = 5


class DecisionTreeFamily(ModelFamily):
    """A deep tree is partly interpretable: its single decision paths are readable."""

    @override
    def get_defaults(self, params: Hyperparameters, stats: DatasetStats) -> Hyperparameters:
        # A regression leaf of one row would predict, and store, that row's target.
        return {"max_depth": 10} | ({"min_samples_leaf": 5} if stats.problem_type == "regression" else {})

    @override
    def build_stored_form(self, estimator: Any) -> Any:
        from engine.array_models.estimators import wrap_array_model
        from engine.array_models.trees import average_trees, extract_tree

        tree = estimator.tree_
        return wrap_array_model(average_trees([extract_tree(tree, tree.value[:, 0])]), estimator)

    @override
    def get_interpretability(self, params: Hyperparameters) -> Interpretability:
        depth = params.get("max_depth")
        return "yes" if isinstance(depth, int) and depth <= _MAX_INTERPRETABLE_DEPTH else "partly"


FAMILY = DecisionTreeFamily(
    name="tree",
    description="Decision tree, with maximum depth 10",
    estimators={
        "classification": "sklearn.tree:DecisionTreeClassifier",
        "regression": "sklearn.tree:DecisionTreeRegressor",
    },
    search_space={"max_depth": [2, 3, 4, 6, 10, None], "min_samples_leaf": [1, 5, 20, 50]},
    cost_rank=40,
    complexity_rank=40,
    display_rank=50,
    is_default_member=True,
    is_default_bagged_model=True,
    use_tfidf=False,  # A split on a binary term feature reads as "contains the word".
    trusted_types=("sklearn.tree._tree.Tree",),
)
