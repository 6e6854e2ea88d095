"""Shared code of the unsupervised steps: feature scaling, projection, clustering and cluster profiles."""
