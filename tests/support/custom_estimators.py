"""Custom estimators that crash, run slowly, or predict labels without scores."""

import os
import time

from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import RidgeClassifier


class CrashingClassifier(DummyClassifier):
    def __init__(self, crashes=False):
        super().__init__()
        self.crashes = crashes

    def fit(self, X, y):
        if self.crashes:
            os._exit(1)
        return super().fit(X, y)


class SlowClassifier(RidgeClassifier):
    def __init__(self, alpha=1.0, sleep_seconds=0):
        super().__init__(alpha)
        self.sleep_seconds = sleep_seconds

    def fit(self, X, y):
        time.sleep(self.sleep_seconds)
        return super().fit(X, y)


class LabelsOnlyClassifier(ClassifierMixin, BaseEstimator):
    def fit(self, X, y):
        self.estimator_ = RidgeClassifier().fit(X, y)
        self.classes_ = self.estimator_.classes_
        return self

    def predict(self, X):
        return self.estimator_.predict(X)
