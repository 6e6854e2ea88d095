"""Model-free relations: each column with the target, and columns with each other."""
