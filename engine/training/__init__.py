"""Fitting a recipe: pipelines, ensembles, calibration and cross-validation."""
