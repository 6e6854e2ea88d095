"""Dividing rows by the values of a column, scoring each subgroup, and testing the gaps between them."""
