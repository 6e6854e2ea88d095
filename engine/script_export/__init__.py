"""Export of a recipe as a standalone scikit-learn script."""
