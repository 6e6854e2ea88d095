"""Model inspection: feature importance, tree rules and error analysis."""
