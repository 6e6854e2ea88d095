import math

import numpy as np
import pandas as pd
import pytest

from engine.schema.exceptions import UsageError
from tests.support import tables
from tests.support.engine import get_finding, get_finding_codes

SCORE_OPTIONS = {"target": "y", "positive": "1", "scores": "p"}


def make_scored_table(decimals):
    """Return 237 rows sorted by label, so that breaking ties by position would inflate the lift."""
    rng = np.random.default_rng(0)
    scores = rng.random(237)
    table = pd.DataFrame({"y": (rng.random(237) < scores**2).astype(int), "p": scores.round(decimals)})
    return table.sort_values("y", ascending=False)


@pytest.mark.parametrize("decimals", [1, 6])
def test_figures_and_thresholds_equal_pandas(engine, write_table, decimals):
    path = write_table(make_scored_table(decimals))
    response, rows = engine.run_step("lift", path, **SCORE_OPTIONS), engine.export_rows("lift", path, **SCORE_OPTIONS)
    assert rows["rank"].tolist() == rows["p"].rank(method="min", ascending=False).tolist()
    for number, decile in enumerate(response.result.deciles, 1):
        y = rows.loc[rows["decile"] <= number, "y"]
        expected = (number / 10, y.mean(), y.sum() / rows["y"].sum(), y.mean() / rows["y"].mean())
        assert (decile.fraction, decile.precision, decile.recall, decile.lift) == pytest.approx(expected)
    for selection in response.result.selections:
        top = rows.nlargest(math.ceil(selection.fraction * len(rows)), "score", keep="all")
        assert (selection.row_count, selection.positive_count) == (len(top), top["y"].sum())
        assert (rows["score"] >= selection.threshold).sum() == len(top)
        assert selection.lift.low <= selection.lift.value <= selection.lift.high
    assert ("tied-scores" in get_finding_codes(response)) == (decimals == 1)
    assert rows["selected"].sum() == response.result.top.row_count


def test_constant_scores_have_no_lift(engine, write_table):
    response = engine.run_step("lift", write_table({"y": [1] * 10 + [0] * 40, "p": [0.2] * 50}), **SCORE_OPTIONS)
    assert {decile.lift for decile in response.result.deciles} == {1}
    assert get_finding(response, "tied-scores").level == "warning"


def test_top_fraction_opens_its_rows_and_excludes_the_holdout(engine, write_table):
    path = write_table(tables.make_mixed_table(160, class_count=3, seed=1))
    options = {"target": "label", "model": "logistic", "top": 0.125}
    response = engine.run_step("lift", path, **options)
    top = response.result.top
    assert response.result.row_count == 160 - response.study.holdout_count
    assert top.row_count == math.ceil(response.result.row_count / 8)
    rows = engine.export_rows("lift", path, **options, threshold=top.threshold)
    assert rows["rank"].isna().sum() == response.study.holdout_count
    assert (rows["prediction"] == response.study.positive).equals(rows["rank"] <= top.row_count)
    assert len(engine.fetch_rows("lift", path, [0], **options).rows) == top.row_count


def test_labels_without_scores_are_refused(engine, write_table):
    with pytest.raises(UsageError, match="needs scores"):
        engine.run_step("lift", write_table({"y": [0, 1, 1], "p": [0, 1, 0]}), target="y", predictions="p")
