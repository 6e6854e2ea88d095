"""Table loading: from a file's bytes to typed columns."""
