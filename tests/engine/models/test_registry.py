import numpy as np
import pytest

from engine.models import registry
from engine.models.dataset_stats import DatasetStats
from engine.models.recipe_editing import derive_recipe
from engine.problem.problem import Dataset
from engine.schema.exceptions import UsageError
from engine.schema.recipe import Recipe
from engine.tables.column import Column, ColumnFormat
from engine.training import subsampling_findings
from engine.training.pipeline import prepare_training

LARGE_STATS, SMALL_STATS = DatasetStats(240_000, 20, False), DatasetStats(5000, 20, False)


def get_findings_text(stats, *recipes):
    return " ".join(finding.text for finding in subsampling_findings.report_large_data_defaults(recipes, stats))


def test_slow_models_report_subsampling_on_large_table():
    recipes = [Recipe("forest"), Recipe("extra-trees"), Recipe("soft-vote", members=[Recipe("knn"), Recipe("tree")])]
    assert "each tree of forest and extra-trees samples 10%" in get_findings_text(LARGE_STATS, *recipes)
    assert "knn searches 25,000" in get_findings_text(LARGE_STATS, *recipes)
    assert get_findings_text(SMALL_STATS, *recipes) == get_findings_text(LARGE_STATS, Recipe("boosting")) == ""


@pytest.mark.parametrize("model", ["forest", "extra-trees"])
@pytest.mark.parametrize("params", [{"max_samples": None}, {"bootstrap": False}])
def test_forest_subsampling_can_be_disabled(model, params):
    recipe = Recipe(model, params)
    assert registry.resolve_params(recipe, LARGE_STATS) == registry.resolve_params(recipe, SMALL_STATS)
    assert get_findings_text(LARGE_STATS, recipe) == ""


def test_knn_subsample_is_stratified():
    row_indices = np.arange(1000)
    dataset = Dataset(
        {"x": Column("x", ColumnFormat("number"), row_indices * 1.0)}, (row_indices < 100).astype(int), row_indices, 2
    )

    def count_sampled_classes(max_samples):
        return np.bincount(
            prepare_training(dataset, row_indices, Recipe("knn", {"max_samples": max_samples}), LARGE_STATS, 0).y
        ).tolist()

    assert [
        count_sampled_classes(200),
        count_sampled_classes(0.5),
        count_sampled_classes(None),
        count_sampled_classes(5000),
    ] == [[180, 20], [450, 50], [900, 100], [900, 100]]
    with pytest.raises(UsageError, match="a number of rows"):
        count_sampled_classes("few")


def test_derive_recipe_keeps_compatible_settings():
    tuned = Recipe("tree", {"max_depth": 3}, weighted=True, threshold=0.3)
    assert derive_recipe(tuned, "tree", max_depth=None) == tuned
    assert derive_recipe(tuned, "tree", ccp_alpha=1) == Recipe("tree", {"max_depth": 3, "ccp_alpha": 1}, weighted=True)
    assert derive_recipe(tuned, "forest") == Recipe("forest", weighted=True)


def test_large_data_boosting_defaults_are_reported_unless_overridden():
    huge_stats, explicit_recipe = DatasetStats(800_000, 20, False), Recipe("boosting", {"learning_rate": 0.1})
    assert registry.resolve_params(Recipe("boosting"), huge_stats)["learning_rate"] == 0.3
    assert [
        finding.code for finding in subsampling_findings.report_large_data_defaults([Recipe("boosting")], huge_stats)
    ] == ["hasty-model"]
    assert registry.resolve_params(explicit_recipe, huge_stats) == registry.resolve_params(
        Recipe("boosting"), LARGE_STATS
    )
    assert not list(subsampling_findings.report_large_data_defaults([explicit_recipe], huge_stats))
