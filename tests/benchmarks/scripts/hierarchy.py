"""Cuts a Ward linkage into five clusters, and prints their sizes."""

import json
import sys

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import fcluster, linkage
from sklearn.preprocessing import scale

points = scale(pd.get_dummies(pd.read_csv(sys.argv[1]).drop(columns="label", errors="ignore")))
labels = fcluster(linkage(points, "ward"), 5, "maxclust")
print(json.dumps(sorted(np.bincount(labels)[1:].tolist(), reverse=True)))
