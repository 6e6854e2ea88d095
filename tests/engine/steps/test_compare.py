import numpy as np
import pytest

from engine.models.registry import FAMILIES
from engine.schema.exceptions import UsageError
from engine.schema.recipe import Recipe
from engine.schema.study import Study
from tests.support import tables
from tests.support.engine import get_finding, get_finding_codes
from tui.history import SessionState, list_adopted_recipes
from tui.views.steps.compare import State, sort_entries

CLASSIFIERS = {name for name, family in FAMILIES.items() if "classification" in family.estimators}
SLOW_MODELS = ["forest", "extra-trees", "boosting", "mlp"]
FAST_OPTIONS = {"target": "label", "folds": 2}


def get_entries_by_name(response):
    return {model.name: model for model in response.result.models}


@pytest.mark.usefixtures("empty_cache")
def test_compare_reuses_cached_fits_and_recommends_simplest_tied_model(engine, write_table):
    path = write_table(tables.make_mixed_table(400, seed=11))
    metrics_response = engine.run_step("metrics", path, **FAST_OPTIONS, model="knn")
    engine.run_step("forest", path, **FAST_OPTIONS)
    engine.run_step("boosting", path, **FAST_OPTIONS, rates=[])
    response = engine.run_step("compare", path, **FAST_OPTIONS)
    result, models = response.result, get_entries_by_name(response)

    assert (response.stats.fit_count, response.stats.cached_fit_count) == (2 * (len(CLASSIFIERS) - 5), 2 * 5)
    assert models.keys() == CLASSIFIERS
    assert models["knn"].metrics == metrics_response.result.metrics
    scores = [model.metrics["auc"].value for model in result.models]
    assert scores == sorted(scores, reverse=True)
    assert (result.recommended, result.most_accurate) == ("logistic", result.models[0].name)
    assert "Use logistic" in get_finding(response, "models-tie").text
    assert result.fastest not in SLOW_MODELS
    assert sort_entries(result, State(sort="size"))[-1].name == "extra-trees"


def test_entries_are_streamed_cheapest_first(engine, write_table):
    responses = engine.collect_responses("compare", write_table(tables.make_mixed_table(600, seed=12)), **FAST_OPTIONS)
    finished = [{model.name for model in response.result.models if model.metrics} for response in responses]
    assert any("logistic" in names and "forest" not in names for names in finished)
    assert all(
        response.result.recommended is None
        for response, names in zip(responses, finished, strict=True)
        if names != CLASSIFIERS
    )


def test_baseline_is_recommended_on_noise(engine, write_table):
    response = engine.run_step("compare", write_table(tables.make_noise_table()), **FAST_OPTIONS, without=SLOW_MODELS)
    assert response.result.recommended == "majority"
    assert {"no-better-than-baseline", "skipped"} <= set(get_finding_codes(response))


def test_adopted_recipes_are_deduplicated_and_fail_independently(engine, write_table):
    study = Study("table.csv", "label")
    recipes = [Recipe("forest"), Recipe("knn", {"n_neighbors": 15}), Recipe("knn", {"n_neighbors": 5})]
    recipes += [Recipe("tree", {"max_depth": -1}), Recipe("tree", {"depth": 2}), recipes[1]]
    history = [SessionState("", study.replace(target="other"), Recipe("bayes", weighted=True))]
    history += [SessionState("", study, recipe) for recipe in recipes]
    response = engine.run_step(
        "compare",
        write_table(tables.make_mixed_table()),
        **FAST_OPTIONS,
        without=SLOW_MODELS,
        also=list_adopted_recipes(history),
    )

    added = {name: model for name, model in get_entries_by_name(response).items() if name not in FAMILIES}
    assert added.keys() == {"knn · n_neighbors 15", "tree · max_depth -1", "tree · depth 2"}
    assert added["knn · n_neighbors 15"].metrics["auc"]
    assert "max_depth" in added["tree · max_depth -1"].unscored_reason
    assert get_finding_codes(response).count("no-score") == 2


def make_seven_class_table():
    table = tables.make_mixed_table(150, class_count=6)
    table.loc[:4, "label"] = "rare"
    return table


def make_text_table():
    rng, table = np.random.default_rng(0), tables.make_mixed_table(90, numeric_count=1, categorical_count=0)
    words = ["see", "you", "at", "home", "lunch", "today", "call", "me", "later", "maybe"]
    notes = [" ".join(rng.choice(words, 9)) + (" win a prize" if label == "yes" else "") for label in table.label]
    return table[["label"]].assign(note=notes)


EDGE_CASE_TABLES = {
    "40 rows": lambda: tables.make_mixed_table(40, numeric_count=2, categorical_count=1),
    "7 classes, one of 5 rows": make_seven_class_table,
    "text": make_text_table,
    "more columns than rows": lambda: tables.make_noise_table(40, 60).assign(
        x0=lambda table: table.x0 + 9 * (table.label == "no")
    ),
}


@pytest.mark.parametrize("table_name", EDGE_CASE_TABLES)
def test_every_model_and_step_handles_edge_case_table(engine, write_table, table_name):
    path = write_table(EDGE_CASE_TABLES[table_name]())
    response = engine.run_step("compare", path, **FAST_OPTIONS)
    assert all(model.metrics["auc"] for model in response.result.models)
    assert response.result.models[0].metrics["auc"].value > 0.6
    assert engine.run_step("tree", path, **FAST_OPTIONS, depth=2).result.height
    assert engine.run_step("forest", path, **FAST_OPTIONS, trees=5).result.oob_curve
    assert engine.run_step("boosting", path, **FAST_OPTIONS, rates=[]).result.curves[0].stop_reason


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"without": ["forrest"]}, "Did you mean 'forest'"),
        ({"without": ["forest,knn"]}, "There is no model 'forest,knn'"),
        ({"without": sorted(CLASSIFIERS)}, "every model is skipped"),
        ({"also": ['{"model": 3}']}, "--also takes"),
    ],
)
def test_invalid_options_raise_usage_error(engine, write_table, options, reason):
    with pytest.raises(UsageError, match=reason):
        engine.run_step("compare", write_table(tables.make_mixed_table(40)), **FAST_OPTIONS, **options)


@pytest.mark.parametrize("model", ["forest", "boosting"])
def test_spambase_error_is_about_five_percent(engine, public_data_directory, model):
    response = engine.run_step(
        "metrics", public_data_directory / "spambase.csv", target="class", model=model, holdout=0
    )
    assert response.result.metrics["error_rate"].value == pytest.approx(0.05, abs=0.006)


def test_only_expands_hyperparameter_lists(engine, write_table):
    path, only = write_table(tables.make_mixed_table(80)), ["tree max_depth=2,None min_samples_leaf=5", "bayes"]
    entries = get_entries_by_name(engine.run_step("compare", path, model="logistic", only=only, **FAST_OPTIONS))
    tree_names = [f"tree · max_depth {depth} · min_samples_leaf 5" for depth in (2, None)]
    assert entries.keys() == {"majority", "logistic", "bayes", *tree_names}
    options = {"model": "tree", "param": {"max_depth": 2, "min_samples_leaf": 5}}
    assert entries[tree_names[0]].metrics == engine.run_step("metrics", path, **options, **FAST_OPTIONS).result.metrics
    with pytest.raises(UsageError, match="NAME=V1,V2"):
        engine.run_step("compare", path, also=["tree max_depth"], **FAST_OPTIONS)
