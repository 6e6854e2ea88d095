"""Views: pure functions from a step's response and view state to panels of blocks."""
