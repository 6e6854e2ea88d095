"""Item recommendation from a user-item table."""
