"""Metrics, confidence intervals, paired comparisons and threshold curves."""
