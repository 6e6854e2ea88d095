"""Prediction on new rows with a saved model."""
