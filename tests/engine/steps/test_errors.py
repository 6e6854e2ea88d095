import io

import numpy as np
import pandas as pd
import pytest

from engine.schema.output_file import OutputFile
from engine.schema.protocol import ExportFile
from tests.support import tables
from tests.support.engine import get_finding, get_finding_codes, make_request

FAST_OPTIONS = {"target": "label", "model": "logistic"}


@pytest.fixture
def error_slice_csv(write_table):
    """A table whose label depends on x0, with 70% of the labels flipped where region is north."""
    rng, table = np.random.default_rng(1), tables.make_noise_table(1500, 4)
    table["region"] = rng.choice(["north", "south", "east", "west"], 1500, p=[0.1, 0.3, 0.3, 0.3])
    positive_mask = (table["x0"] > 0.2) ^ (rng.random(1500) < np.where(table["region"] == "north", 0.7, 0.05))
    return write_table(table.assign(label=np.where(positive_mask, "yes", "no")))


def test_injected_slice_is_detected_and_statistics_match_rows(engine, error_slice_csv):
    response = engine.run_step("errors", error_slice_csv, **FAST_OPTIONS)
    worst = response.result.slices[0]
    rows = engine.export_rows("errors", error_slice_csv, **FAST_OPTIONS).dropna(subset="prediction")
    error_mask, north_mask = rows["label"] != rows["prediction"], rows["region"] == "north"
    assert (worst.rule, worst.columns) == ("region is north", ["region"])
    assert (worst.row_count, worst.error_rate.value) == (north_mask.sum(), pytest.approx(error_mask[north_mask].mean()))
    assert worst.complement_error_rate == pytest.approx(error_mask[~north_mask].mean())
    assert "check these labels" in worst.advice
    assert get_finding(response, "bad-slice").columns == ["region"]
    assert (response.result.contrasts[0].column, response.result.contrasts[0].statistic) == ("region", "is north")
    error_counts = {error_type.name: error_type.row_count for error_type in response.result.error_types}
    assert rows["mistake"].value_counts().to_dict() == {
        name: error_counts[name] for name in ("false negative", "false positive")
    }
    assert error_counts["borderline"] == rows["p_yes"].between(0.4, 0.6).sum()
    assert error_counts["confident mistake"] == (error_mask & ~rows["p_yes"].between(0.1, 0.9)).sum()


def test_every_entry_selects_and_exports_its_rows(engine, error_slice_csv, tmp_path):
    entries = engine.run_step("errors", error_slice_csv, **FAST_OPTIONS).result.list_error_groups()
    assert [
        engine.fetch_rows("errors", error_slice_csv, [index], **FAST_OPTIONS).total_count
        for index in range(len(entries))
    ] == [entry.row_count for entry in entries]
    path = tmp_path / "slice.csv"
    list(
        engine.client.iter_replies(
            ExportFile, make_request("errors", error_slice_csv, **FAST_OPTIONS), "rows", OutputFile(str(path)), [0]
        )
    )
    rows = pd.read_csv(io.BytesIO(path.read_bytes()))
    assert set(rows["region"]) == {"north"}
    assert rows["mistake"].notna().tolist() == [True] * entries[0].error_count + [False] * (
        len(rows) - entries[0].error_count
    )


@pytest.mark.parametrize(
    ("table", "model"),
    [
        (lambda: tables.make_noise_table(300, 200), "logistic"),
        (lambda: tables.make_noise_table(2000, 10, positive_fraction=0.05), "tree"),
        (lambda: pd.concat([tables.make_noise_table(300, 10, positive_fraction=0.3)] * 3), "tree"),
    ],
)
def test_noise_has_no_confirmed_slice(engine, write_table, table, model):
    response = engine.run_step("errors", write_table(table()), target="label", model=model)
    assert response.result.slices == response.result.patterns == []
    assert {"no-slices", "no-better-than-baseline"} <= set(get_finding_codes(response))


def test_spam_sample_has_three_patterns_with_example_messages(engine):
    result = engine.run_step("errors", "sample:spam").result
    messages = set(engine.export_rows("errors", "sample:spam").dropna(subset="mistake")["message"])
    assert len(result.patterns) >= 3
    for pattern in result.patterns:
        assert pattern.error_rate.low > pattern.complement_error_rate
        assert {example.content.split(" · ")[0] for example in pattern.examples} <= messages
        assert len(pattern.examples) >= 3


def test_external_predictions_are_sliced_by_word(engine, write_table):
    rng = np.random.default_rng(0)
    notes = [" ".join(rng.choice(["late", "parcel", "invoice", *(f"w{n}" for n in range(30))], 5)) for _ in range(900)]
    y_true, slice_mask = rng.integers(0, 3, 900), np.array(["invoice" in note for note in notes])
    y_pred = (y_true + (rng.random(900) < np.where(slice_mask, 0.6, 0.05))) % 3
    path = write_table({"note": notes, "y": y_true, "predicted": y_pred})
    response = engine.run_step("errors", path, target="y", predictions="predicted")
    assert (response.result.slices[0].rule, response.result.slices[0].row_count) == (
        'note has the word "invoice"',
        slice_mask.sum(),
    )
    assert [error_type.name for error_type in response.result.error_types] == [
        "false negative",
        "false positive",
        "other mistake",
    ]
    assert sum(error_type.row_count for error_type in response.result.error_types) == (y_pred != y_true).sum()
    assert response.stats.fit_count == 0
    confusion_pair, options = response.result.confusion_pairs[0], {"target": "y", "predictions": "predicted"}
    assert confusion_pair.row_count == pd.crosstab(y_true, y_pred).to_numpy()[~np.eye(3, dtype=bool)].max()
    assert (
        engine.fetch_rows(
            "errors", path, [response.result.list_error_groups().index(confusion_pair)], **options
        ).total_count
        == confusion_pair.row_count
    )


def test_external_scores_use_threshold(engine, write_table):
    path, options = write_table({"y": [0, 1, 1], "p": [0.1, 0.3, 0.6]}), {"target": "y", "positive": "1", "scores": "p"}
    false_negatives = engine.run_step("errors", path, **options).result.error_types[0]
    assert (false_negatives.row_count, false_negatives.examples[0].row) == (1, "line 3")
    assert "no-errors" in get_finding_codes(engine.run_step("errors", path, **options, threshold=0.2))
