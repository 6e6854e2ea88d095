"""Clustering algorithms, their validity measures and cluster profiles."""
