"""The table shapes on which every step is timed. No test or sample dataset uses their seeds."""

import numpy as np

from data.generate import generate_spam
from engine.schema.step_registry import START_SECTION, STEPS, list_steps
from tests.benchmarks.measurement import write_csv
from tests.support import tables


def list_supervised_steps(task):
    """Return the names of the steps that run on a labeled table of `task`."""
    return [step.name for step in list_steps(task) if step.is_supervised or step.section == START_SECTION]


TARGET_FLAGS = ["--target", "label"]
SUPERVISED_STEPS = list_supervised_steps("classification")
REGRESSION_STEPS = [name for name in list_supervised_steps("regression") if name not in SUPERVISED_STEPS]
UNSUPERVISED_STEPS = [step.name for step in STEPS if step.section == "Explore" and step.name != "recommend"]
# (rows, numeric columns, categorical columns)
TABLE_DIMENSIONS = {"small": (500, 8, 4), "usual": (10_000, 12, 8), "wide": (1000, 300, 0), "large": (1_000_000, 16, 4)}


def _make_table(make_table, shape, **options):
    row_count, numeric_count, categorical_count = TABLE_DIMENSIONS[shape]
    return make_table(
        row_count, numeric_count=numeric_count, categorical_count=categorical_count, missing_fraction=0.02, **options
    )


def write_labeled_table(shape, directory):
    """Write the classification table of `shape` to `directory`, and return its path."""
    table = _make_table(tables.make_mixed_table, shape, seed=801, positive_fraction=0.25)
    return write_csv(table, directory, "labeled.csv")


def write_regression_table(shape, directory):
    """Write the regression table of `shape` to `directory`, and return its path."""
    return write_csv(_make_table(tables.make_regression_table, shape, seed=805), directory, "regression.csv")


def write_datasets(shape, directory):
    """Write the datasets of `shape` to `directory`, and return the names of the steps to run on each path."""
    if shape == "text":
        messages = generate_spam(np.random.default_rng(804), 3000)
        return {write_csv(messages[["message", "label"]], directory, "text.csv"): SUPERVISED_STEPS}
    row_count, numeric_count, categorical_count = TABLE_DIMENSIONS[shape]
    clustered_table = tables.make_blobs(
        row_count, numeric_count + categorical_count, cluster_count=5, seed=802, cluster_std=4
    )
    return {
        write_labeled_table(shape, directory): SUPERVISED_STEPS,
        write_regression_table(shape, directory): REGRESSION_STEPS,
        write_csv(clustered_table, directory, "unlabeled.csv"): UNSUPERVISED_STEPS,
        write_csv(
            tables.make_interaction_table(row_count, numeric_count + categorical_count, seed=803),
            directory,
            "counts.csv",
        ): ["recommend"],
    }


def get_target_flags(steps):
    """Return the --target arguments if `steps` are the supervised ones."""
    return TARGET_FLAGS if "data" in steps or steps == REGRESSION_STEPS else []
