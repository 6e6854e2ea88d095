"""Fits k-means for k from 1 to 10, and prints each model's inertia and silhouette score."""

import json
import sys

import pandas as pd
from sklearn.cluster import KMeans
from sklearn.metrics import silhouette_score
from sklearn.preprocessing import scale

points = scale(pd.get_dummies(pd.read_csv(sys.argv[1]).drop(columns="label", errors="ignore")))
models = [KMeans(k, n_init=10, random_state=0).fit(points) for k in range(1, 11)]
scores = [None, *(silhouette_score(points, model.labels_) for model in models[1:])]
print(json.dumps([[model.inertia_, score] for model, score in zip(models, scores, strict=True)]))
