"""Parsers and type inference that turn raw cells into typed columns."""
