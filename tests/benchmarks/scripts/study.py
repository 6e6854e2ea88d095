"""Usage: FILE TARGET CONFIG STEP... Runs the steps in one process, and prints one value per step for comparison."""

import importlib
import json
import sys
import warnings

STEPS_BY_MODULE = {
    "evaluation": ("data", "relations", "metrics", "cv", "roc", "lift", "learning", "errors", "subgroups", "final"),
    "regression": ("residuals",),
    "model_selection": ("tune", "importance", "explain", "select", "ensemble", "imbalance"),
    "tree_models": ("tree", "forest", "boosting", "compare"),
    "unsupervised": ("kmeans", "choose-k", "hierarchy", "meanshift", "dbscan", "gmm", "anomaly", "recommend"),
    "deployment": ("train", "predict"),
}

warnings.simplefilter("ignore")
results = {}
for step in sys.argv[4:]:
    module = importlib.import_module(f"jobs.{next(name for name, steps in STEPS_BY_MODULE.items() if step in steps)}")
    results[step] = abs(
        float(getattr(module, f"run_{step.replace('-', '_')}")())
    )  # A negated error is printed positive.
print(json.dumps(results))
