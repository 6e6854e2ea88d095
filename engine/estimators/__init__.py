"""Tenfold's own scikit-learn estimators. Exported scripts include them verbatim."""
