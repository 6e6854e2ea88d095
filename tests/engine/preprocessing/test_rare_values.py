"""A rare category is treated as unseen, and both are encoded as the training average."""

import numpy as np
import pytest
from scipy.special import logit

from engine.schema.recipe import Recipe
from tests.engine.script_export.test_script import assert_script_matches_engine
from tests.support import tables
from tests.support.problems import load_problem, predict_rows


@pytest.mark.parametrize("category_count", [2, 4])
def test_unseen_and_rare_categories_score_as_training_average(write_table, category_count):
    rng = np.random.default_rng(0)
    codes = rng.choice(category_count, 300, p=[0.7, *[0.3 / (category_count - 1)] * (category_count - 1)])
    categories = ["rare"] * 4 + [f"level {code}" for code in codes[4:-1]] + ["unseen"]
    labels = np.where(rng.random(300) < np.where(codes, 0.2, 0.8), "yes", "no")
    problem = load_problem(write_table({"level": categories, "label": labels}))
    log_odds = logit(predict_rows(problem, Recipe("logistic"), np.arange(299), np.arange(300))[:, 1])
    assert log_odds[[0, -1]] == pytest.approx([log_odds[4:-1].mean()] * 2)


@pytest.mark.parametrize(
    ("recipe", "class_count"),
    [(Recipe("logistic"), 3), (Recipe("bayes"), 2), (Recipe("tree", resampling="smote", calibration="sigmoid"), 2)],
)
def test_script_matches_engine_on_rare_categories(write_table, recipe, class_count):
    table = tables.make_mixed_table(200, class_count, missing_fraction=0.01)
    table.loc[:30, "c0"] = [f"rare {index // 3}" for index in range(31)]
    table["shop"] = [f"shop {index // 2 if index < 140 else index % 5}" for index in table.index]
    table["all_rare"] = [f"code {index // 4}" for index in table.index]
    table["flag"] = np.where(table.index % 70, "no", "yes")
    assert_script_matches_engine(write_table(table), recipe)
