"""scikit-learn reference implementations of the steps that apply only to regression."""

import numpy as np
import pandas as pd
from jobs.shared_setup import X, build_model, compute_score, predict_out_of_fold, y


def run_residuals():
    """Summarize the out-of-fold residuals by prediction and by one column, and return the score."""
    y_pred = predict_out_of_fold(build_model())
    residuals = y - y_pred
    for values in (y_pred, X.iloc[:, 0]):
        residuals.groupby(pd.qcut(values, 5), observed=True).agg(["mean", "std"])
    np.histogram(residuals, 30), residuals.skew()
    return compute_score(y, y_pred)
