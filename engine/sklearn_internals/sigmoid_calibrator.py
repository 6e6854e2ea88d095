"""scikit-learn's Platt scaling, which has no public class. Saved model files contain this type."""

from typing import Any

STORED_TYPE = "sklearn.calibration._SigmoidCalibration"


def create_calibrator() -> Any:
    """Return an unfitted regressor from scores to probabilities."""
    from sklearn.calibration import _SigmoidCalibration

    return _SigmoidCalibration()
