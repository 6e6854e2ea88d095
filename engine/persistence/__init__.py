"""Model files: their format, input schema and drift profiles."""
