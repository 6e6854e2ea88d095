"""scikit-learn reference implementations of the train and predict commands."""

import sys
from pathlib import Path

import joblib
import pandas as pd

MODEL_PATH = Path(sys.argv[1]).with_suffix(".joblib")


def run_train():
    """Evaluate the model, refit it on all rows, save it, and return the test AUC."""
    from jobs.evaluation import run_final
    from jobs.shared_setup import X, X_test, build_model, y, y_test

    score = run_final()
    joblib.dump(build_model().fit(pd.concat([X, X_test]), pd.concat([y, y_test])), MODEL_PATH)
    return score


def run_predict():
    """Write the saved model's predictions, and return the mean positive-class probability."""
    table = pd.read_csv(sys.argv[1])
    probabilities = joblib.load(MODEL_PATH).predict_proba(table)
    table.assign(prediction=probabilities.argmax(axis=1), p_no=probabilities[:, 0], p_yes=probabilities[:, 1]).to_csv(
        f"{MODEL_PATH}.csv"
    )
    return probabilities[:, 1].mean()
