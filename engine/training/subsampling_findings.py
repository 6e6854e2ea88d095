"""Findings for large-table defaults that trade some accuracy for speed."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from engine.models import registry
from engine.models.dataset_stats import DatasetStats
from engine.models.family import MAX_SAMPLES_PARAM
from engine.schema import formatting
from engine.schema.findings import Finding
from engine.schema.recipe import Recipe
from engine.training import ensemble_recipes


def report_large_data_defaults(recipes: Iterable[Recipe], stats: DatasetStats) -> Iterator[Finding]:
    """Yield findings for the subsampling and other large-table defaults that apply to `recipes` and their members."""
    base_recipes = [
        base_recipe
        for recipe in recipes
        for base_recipe in (ensemble_recipes.resolve_members(recipe, stats) if recipe.is_ensemble else [recipe])
        if MAX_SAMPLES_PARAM not in base_recipe.params
    ]
    names_by_clause: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    descriptions = []
    for family in registry.list_families(stats):
        all_params = [base_recipe.params for base_recipe in base_recipes if base_recipe.model == family.name]
        sizes = (family.get_defaults(params, stats).get(MAX_SAMPLES_PARAM) for params in all_params)
        if size := next(filter(None, sizes), None):
            size_text = f"{size:,}" if isinstance(size, int) else formatting.format_percent(size)
            names_by_clause[family.subsampling_clause, size_text].append(family.name)
        descriptions += [family.describe_large_data_defaults(params, stats) for params in all_params]
    if clauses := [
        clause.format(models=formatting.format_list(names), size=size_text)
        for (clause, size_text), names in sorted(names_by_clause.items())
    ]:
        text = (
            f"With {stats.row_count:,} rows, {' and '.join(clauses)}. "
            f"The parameter {MAX_SAMPLES_PARAM}=none uses all rows."
        )
        yield Finding("sampled-model", "info", text)
    if text := " ".join(dict.fromkeys(filter(None, descriptions))):
        yield Finding("hasty-model", "info", text)
