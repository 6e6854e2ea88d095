"""Anomaly detection: scores, thresholds and explanations."""
