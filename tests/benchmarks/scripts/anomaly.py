"""Fits an isolation forest of 200 trees on all cores, and prints the line numbers of the 30 most anomalous rows."""

import json
import sys

import joblib
import pandas as pd
from sklearn.ensemble import IsolationForest

table = pd.read_csv(sys.argv[1])
forest = IsolationForest(n_estimators=200, n_jobs=-1, random_state=0).fit(table)
with joblib.parallel_config("threading", n_jobs=-1):
    scores = forest.score_samples(table)
print(json.dumps((scores.argsort()[:30] + 2).tolist()))
