"""Operating-system facilities that the engine and the terminal share."""
