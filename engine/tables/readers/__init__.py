"""Readers that turn a file's bytes into a raw table of cells."""
