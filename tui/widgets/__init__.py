"""Widgets and layout helpers used by screens and dialogs."""
