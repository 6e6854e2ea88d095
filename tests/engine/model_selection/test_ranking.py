from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import log_loss, roc_auc_score

from engine.evaluation.predictions import Predictions
from engine.model_selection.ranking import Candidate, find_first_tied, rank_candidates
from engine.problem.response import apply_threshold
from engine.schema.recipe import Recipe
from tui.views.leaderboard import build_leaderboard_table

Y = np.arange(600) % 2


def make_candidate(name, strength, seed):
    scores = 1 / (1 + np.exp(-strength * (2 * Y - 1) - np.random.default_rng(seed).normal(size=len(Y))))
    probabilities, row_indices = np.column_stack([1 - scores, scores]), np.arange(len(Y))
    return Candidate(
        name,
        Recipe(name),
        Predictions(row_indices, Y, row_indices, probabilities, apply_threshold(probabilities, 1, None), 1),
    )


@pytest.mark.parametrize(("metric", "reference"), [("auc", roc_auc_score), ("log_loss", log_loss)])
def test_best_ranks_first_and_insignificant_difference_is_tie(metric, reference):
    best = make_candidate("best", 1, 1)
    candidates = [
        Candidate("absent", Recipe(), unscored_reason="skipped"),
        make_candidate("weak", 0.2, 0),
        make_candidate("near", 1, 3),
        best,
    ]
    entries = rank_candidates(candidates, metric)

    assert [entry.name for entry in entries][2:] == ["weak", "absent"]
    assert [entry.is_tied_with_best for entry in entries] == [True, True, False, False]
    best_score = next(entry for entry in entries if entry.name == "best").metrics[metric]
    assert best_score.value == pytest.approx(reference(Y, best.predictions.response[:, 1]))
    assert find_first_tied(entries, ["absent", "weak", "near", "best"]) == "near"
    verdicts = [row[4].text for row in build_leaderboard_table(entries, metric).rows]
    assert verdicts == ["best", "tie", f"{entries[2].difference_from_best.difference.value:.3f}", "skipped"]


@pytest.mark.parametrize("metric", ["rmse", "r2"])
def test_one_huge_residual_does_not_make_a_tie(metric):
    row_indices, (y, noise) = np.arange(600), np.random.default_rng(0).normal(size=(2, 600))

    def make_regressor(name, y_pred):
        return Candidate(
            name, Recipe(name), Predictions(row_indices, y, row_indices, y_pred[:, None], y_pred, 0, "value")
        )

    stable = y + 0.3 * noise
    candidates = [make_regressor("erratic", stable + 20 * (row_indices == 0)), make_regressor("stable", stable)]
    entries = rank_candidates(candidates, metric)
    assert entries[1].difference_from_best.verdict == "tie"
    assert find_first_tied(entries, ["erratic", "stable"]) == "stable"


def test_undefined_score_ranks_last_with_reason():
    strong = make_candidate("labels", 3, 0)
    labels_only = replace(strong, predictions=replace(strong.predictions, response_method="label"))
    *_, last = rank_candidates([labels_only, make_candidate("weak", 0.2, 1)], "auc")
    assert (last.name, last.difference_from_best, last.unscored_reason) == (
        "labels",
        None,
        "there are labels but no scores",
    )
