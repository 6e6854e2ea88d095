"""The supervised problem: its target, row groups, holdout and cross-validation folds."""
