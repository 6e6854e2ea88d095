"""The terminal app and the command line. Neither imports numpy, pandas or scikit-learn."""
