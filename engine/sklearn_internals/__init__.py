"""Read-only access to the private attributes of fitted scikit-learn estimators."""
