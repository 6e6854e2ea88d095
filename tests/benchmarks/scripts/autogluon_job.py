"""Trains AutoGluon on a CSV file and writes its predictions for another. It runs in an environment of its own."""

import json
import sys
import tempfile
import time

import pandas as pd
from autogluon.tabular import TabularPredictor

TIME_LIMIT_SECONDS = 60
METRICS = {"binary": "roc_auc", "multiclass": "log_loss", "regression": "root_mean_squared_error"}
PRESETS = {
    "default": {},
    "bagged": {
        "presets": "best_quality",
        "dynamic_stacking": False,
        "num_stack_levels": 0,
        "ag_args_ensemble": {"fold_fitting_strategy": "sequential_local"},
    },
}

train_path, test_path, output_path, kind, preset = sys.argv[1:]
with tempfile.TemporaryDirectory() as directory:
    start_time = time.perf_counter()
    predictor = TabularPredictor(
        "target", kind, METRICS[kind], path=directory, verbosity=0, learner_kwargs={"label_count_threshold": 1}
    )
    predictor.fit(pd.read_csv(train_path), time_limit=TIME_LIMIT_SECONDS, **PRESETS[preset])
    fit_seconds = time.perf_counter() - start_time
    features = pd.read_csv(test_path).drop(columns="target")
    if kind == "regression":
        predictions = predictor.predict(features).to_frame("prediction")
    else:
        predictions = predictor.predict_proba(features).add_prefix("p_")
    predictions.to_csv(output_path, index=False)
    failures = predictor.model_failures()
    failed_models = dict(zip(failures.get("model", ()), failures.get("exc_type", ()), strict=True))
    print(json.dumps({"seconds": fit_seconds, "models": predictor.model_names(), "failed_models": failed_models}))
