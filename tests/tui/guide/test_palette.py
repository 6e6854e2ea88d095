"""The palette finds textbook words, and selecting an entry does what it says."""

from unittest.mock import patch

from textual.events import Key

from engine.schema.step_registry import get_step
from tests.snapshots.scenes import get_screen_text, press_keys

STEP_BY_WORD = {
    "isolation": "anomaly", "grid": "tune", "elbow": "choose-k", "SMOTE": "imbalance", "Gaussian": "gmm",
    "silhouette": "choose-k", "bagging": "ensemble", "Gini": "tree", "dendrogram": "hierarchy", "confusion": "metrics",
    "stratified": "cv", "overfitting": "learning", "EM": "gmm", "out-of-bag": "forest", "out of bag": "forest",
    "recall": "metrics", "sensitivity": "metrics", "inertia": "choose-k", "k-means": "kmeans", "voting": "ensemble",
    "contamination": "anomaly", "AUC": "roc", "hyperparameter": "tune", "early stopping": "boosting", "BIC": "gmm",
    "hierarchical": "hierarchy", "outlier": "anomaly", "random forest": "forest", "k-fold": "cv", "tree": "tree",
}  # fmt: skip


def test_textbook_words_lead_to_their_steps(drive_app):
    async def interact(app, pilot):
        await press_keys(pilot)
        step_by_word = {}
        for word in STEP_BY_WORD:
            with patch.object(app, "show_step") as show_step:
                app.screen.action_show_palette()
                dialog = app.screen
                for key in [*(Key(character, character) for character in word), Key("enter", None)]:
                    await dialog.process_key(key)
            step_by_word[word] = show_step.call_args and show_step.call_args.args[0].name
        assert step_by_word == STEP_BY_WORD

    drive_app(interact, "sample:cancer", get_step("metrics"), model="logistic")


def test_selecting_a_term_panel_metric_model_or_lesson(drive_app):
    async def interact(app, pilot):
        async def select_entry(query):
            await press_keys(pilot, "colon " + " ".join(f"paste:{word} space" for word in query.split()))
            await press_keys(pilot, "backspace enter")

        await select_entry("reliability")
        assert (app.screen.step.name, app.screen.panel_grid.focused_panel) == ("roc", "calibration")
        assert "calibration: Probabilities are calibrated if" in get_screen_text(app)
        await select_entry("panel candidates")
        assert app.screen.panel_grid.focused_panel == "candidates"
        await select_entry("rank sensitivity")
        assert app.session.study.metric == "recall"
        await select_entry("naive")
        assert app.session.recipe.model == "bayes"
        await select_entry("lesson grid")
        assert app.lesson_session.lesson.id == "evaluation-5"

    drive_app(interact, "sample:cancer", get_step("metrics"), model="logistic")
