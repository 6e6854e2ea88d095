"""Fitted models as plain arrays: the form in which model files store them and predict with them."""
