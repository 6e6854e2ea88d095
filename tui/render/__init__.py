"""Renders blocks as styled lines of text."""
