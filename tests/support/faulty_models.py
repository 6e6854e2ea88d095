"""Classifiers for fault injection. Tests reference them as `MODULE:ClassName`."""

import os
import signal
import time
from pathlib import Path

from sklearn.naive_bayes import GaussianNB

MODULE = "tests.support.faulty_models"


class HangingClassifier(GaussianNB):
    """Creates `PID.pid` in `pid_directory`, then blocks in `fit`."""

    def __init__(self, pid_directory=""):
        super().__init__()
        self.pid_directory = pid_directory

    def fit(self, X, y):
        (Path(self.pid_directory) / f"{os.getpid()}.pid").touch()
        time.sleep(600)


class SigkillClassifier(GaussianNB):
    """Sends itself SIGKILL in `fit`, like the OOM killer: once if `marker_path` is set, otherwise on every fit."""

    def __init__(self, marker_path=""):
        super().__init__()
        self.marker_path = marker_path

    def fit(self, X, y):
        try:
            if self.marker_path:
                Path(self.marker_path).touch(exist_ok=False)
        except FileExistsError:
            return super().fit(X, y)
        return os.kill(os.getpid(), signal.SIGKILL)


class MemoryErrorClassifier(GaussianNB):
    def fit(self, X, y):
        raise MemoryError


class PanickingClassifier(GaussianNB):
    """Raises an exception outside the `Exception` hierarchy, as a Rust extension's panic does."""

    def fit(self, X, y):
        raise BaseException("panic")
