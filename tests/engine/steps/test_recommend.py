import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

from engine.schema.exceptions import UsageError
from engine.unsupervised.recommendation import recommender
from tests.support import tables
from tests.support.engine import get_finding, get_finding_codes

BROWSING = "sample:browsing"


def test_outperforms_popularity_baseline_and_finds_five_segments(engine):
    response = engine.run_step("recommend", BROWSING)
    evaluation = response.result.evaluation
    assert (evaluation.top_n, evaluation.difference.verdict) == (5, "better")
    assert evaluation.methods[0].hit_rate.low > 1.5 * evaluation.methods[-1].hit_rate.high
    assert "beats-popular" in get_finding_codes(response)
    top_items = [{top_item.item for top_item in segment.popular_items} for segment in response.result.clusters]
    assert len(top_items) == 5
    assert top_items[0] == {"laptops", "phones", "games", "cameras", "audio"}


def test_holdout_items_do_not_leak_on_random_interactions(engine, write_table):
    table = pd.DataFrame(np.random.default_rng(0).poisson(0.3, (600, 20))).add_prefix("item ")
    response = engine.run_step("recommend", write_table(table), k=8)
    evaluation = response.result.evaluation
    assert all(method.hit_rate.value < evaluation.random_hit_rate + 0.05 for method in evaluation.methods)
    assert "no-better-than-popular" in get_finding_codes(response)


def test_exported_recommendations_are_new_sorted_and_match_result(engine):
    rows = engine.export_rows("recommend", BROWSING)
    recommendations, confidence = rows.filter(like="recommendation_"), rows.filter(like="confidence_").to_numpy()
    assert all(rows.at[row, item] == 0 for (row, _), item in recommendations.stack().items())
    assert (np.diff(confidence) <= 0).all()
    assert ((confidence >= 0) & (confidence < 1)).all()
    user = engine.run_step("recommend", BROWSING, user="U00900").result.users[0]
    assert [recommendation.item for recommendation in user.recommendations] == recommendations.iloc[899].tolist()
    assert engine.run_step("recommend", BROWSING, user="901").result.users[0] == user
    assert engine.fetch_rows("recommend", BROWSING, [1]).total_count == (rows["cluster"] == 1).sum()


def test_item_weights_match_sklearn_ridge():
    counts = tables.make_interaction_table().to_numpy(np.float32)
    interactions = (counts > 0).astype(float)
    expected = Ridge(recommender._RIDGE_ALPHA).fit(interactions[:, 1:], interactions[:, 0]).coef_
    assert recommender._fit_recommender(counts, 2, 0).item_weights[:, 0] == pytest.approx([0, *expected])


def test_users_with_no_items_or_all_items(engine, write_table):
    table = tables.make_interaction_table().assign(age=np.arange(120) % 50 + 18)
    table.iloc[0, :8], table.iloc[1, :8] = 0, 1
    response = engine.run_step("recommend", write_table(table))
    cold_start_user, user_with_all_items = response.result.users[:2]
    popularity = (table.iloc[:, :8] > 0).mean().sort_values(ascending=False)
    assert [recommendation.confidence for recommendation in cold_start_user.recommendations] == pytest.approx(
        popularity[:5].tolist(), abs=1e-3
    )
    assert user_with_all_items.recommendations == []
    assert get_finding(response, "not-items").columns == ["age"]
    assert {"new-users", "few-items"} <= {*get_finding_codes(response)}


def test_evaluation_is_skipped_with_one_item_per_user(engine, write_table):
    response = engine.run_step(
        "recommend", write_table(pd.DataFrame(np.eye(3, dtype=int).repeat(5, axis=0)).add_prefix("item "))
    )
    assert response.result.evaluation is None
    assert "untested" in get_finding_codes(response)


def test_duplicate_users_with_collinear_items_form_two_segments(engine, write_table):
    table = pd.DataFrame([[2, 4, 0, 0, 1]] * 20 + [[0, 0, 3, 3, 1]] * 10).add_prefix("item ")
    assert [segment.size for segment in engine.run_step("recommend", write_table(table)).result.clusters] == [20, 10]


@pytest.mark.parametrize("sample", ["transactions", "churn", "customers", "spam", "wine"])
def test_non_interaction_table_is_rejected(engine, sample):
    with pytest.raises(UsageError, match="a column for each item"):
        engine.run_step("recommend", f"sample:{sample}")


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (tables.make_interaction_table()[["item 0"]], {}, "at least 3 items"),
        (tables.make_interaction_table().mul(0).add(3), {}, "constant|a column for each item"),
        (tables.make_interaction_table(), {"k": 500}, "Choose a --k"),
        (tables.make_interaction_table(), {"user": "nobody"}, "line number from 2 to 121"),
    ],
)
def test_invalid_input_is_rejected(engine, write_table, table, options, message):
    with pytest.raises(UsageError, match=message):
        engine.run_step("recommend", write_table(table), **options)
