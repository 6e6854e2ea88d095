"""Automatic model selection within a time budget."""
