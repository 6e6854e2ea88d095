import pytest

from tests.support import tables
from tests.support.engine import get_finding, get_finding_codes


def test_supervised_step_previews_sample_before_full_result(engine, write_table):
    path = write_table(tables.make_mixed_table(101_000, numeric_count=2, categorical_count=0))
    options = {"target": "label", "model": "bayes", "holdout": 0}
    first, *_, last = engine.collect_responses("metrics", path, **options)
    assert "8,000 of the 101,000 rows" in get_finding(first, "preview").text
    assert first.result.metrics["auc"].value == pytest.approx(last.result.metrics["auc"].value, abs=0.03)
    assert "preview" not in get_finding_codes(last)
    assert (sum(map(sum, last.result.confusion.counts)), last.stats.fit_count) == (101_000, 5)
    assert engine.run_step("metrics", path, **options).result == last.result


def test_unsupervised_step_previews_sample_before_full_result(engine, write_table):
    first, *_, last = engine.collect_responses("anomaly", write_table(tables.make_blobs(100_001, 1)))
    assert (get_finding_codes(first)[0], sum(first.result.action_counts.values())) == ("preview", 8000)
    assert sum(last.result.action_counts.values()) == 100_001
    assert "preview" not in get_finding_codes(last)
