"""A seeded generator of small edge-case tables for fuzz tests."""

import numpy as np
import pandas as pd

UNSAFE_STRINGS = [
    "[/]",
    "[bold]p[usd]",
    "\x1b[2J\x1b]0;x\x07",
    "漢字👩‍🔬",
    "a\nb",
    "=1+1",
    "<b>",
    "{0}%s",
    "\u202e",
    "x" * 200,
]

_WORDS = ["late", "good", "parcel", "thanks", "a", "!", "漢字"]
_COLUMN_GENERATORS = [
    lambda rng, rows: rng.normal(size=rows).round(3),
    lambda rng, rows: rng.normal(size=rows).round(3),
    lambda rng, rows: rng.poisson(1, rows),
    lambda rng, rows: rng.integers(0, 2, rows),
    lambda rng, rows: rng.lognormal(0, 8, rows),
    lambda rng, rows: rng.normal(size=rows) * rng.choice([1e-300, 1e-40, 1e39, 1e300]),
    lambda rng, rows: 1e15 + rng.integers(0, 3, rows),
    lambda rng, rows: np.where(np.arange(rows) == rng.integers(rows), rng.choice([5, 1e39, -1.7e308, np.inf]), 2.0),
    lambda rng, rows: np.full(rows, rng.choice(["7", "same", ""])),
    lambda rng, rows: np.arange(rows),
    lambda rng, rows: rng.choice(["a", "b", "c"], rows),
    lambda rng, rows: rng.choice(["x", ""], rows),
    lambda rng, rows: rng.choice(UNSAFE_STRINGS, rows),
    lambda rng, rows: [f"k{key}" for key in rng.integers(0, rows, rows)],
    lambda rng, rows: (
        np.datetime64("2020-01-01") + rng.integers(0, rng.choice([2, 900]), rows).astype("m8[D]")
    ).astype(str),
    lambda rng, rows: [" ".join(rng.choice(_WORDS, 5)) for _ in range(rows)],
]

_TARGET_GENERATORS = [
    lambda rng, rows: rng.normal(size=rows) * rng.choice([1e-50, 1e-9, 1, 1e9, 1e50]),
    lambda rng, rows: rng.lognormal(0, rng.choice([1, 8]), rows),
    lambda rng, rows: rng.exponential(size=rows) * (rng.random(rows) < 0.2),
    lambda rng, rows: rng.integers(0, 3, rows) + rng.choice([0, 1e15]),
]


def make_fuzz_table(seed):
    """Return a random table with the target `label`, and random study options for it."""
    rng = np.random.default_rng(seed)
    row_count = int(rng.choice([1, 2, 3, 5, 8, 12, 20, 30, 30, 50, 50, 110, 110]))
    names = [str(name) for name in rng.permutation(["a", "b", "c", "prediction", "cluster", *UNSAFE_STRINGS[:4]])]
    table = pd.DataFrame(
        {
            name: _COLUMN_GENERATORS[rng.integers(len(_COLUMN_GENERATORS))](rng, row_count)
            for name in names[: rng.integers(1, 6)]
        }
    )
    classes = [["no", "yes"], [0, 1], UNSAFE_STRINGS[1:3], UNSAFE_STRINGS[:4], [1, 2, 10]][rng.integers(5)]
    table["label"] = rng.choice(classes, row_count, p=rng.dirichlet([rng.choice([1, 9])] * len(classes)))
    if rng.random() < 0.15:
        table["giveaway"] = table["label"]
    if rng.random() < 0.2:
        table = table.sort_values("label")
    if rng.random() < 0.2:
        table = table.iloc[rng.integers(0, 1 + row_count // 4, row_count)]
    table = table.mask(rng.random(table.shape) < rng.choice([0, 0, 0.1, 0.7]))
    option_distributions = {
        "group": (0.12, [names[0]]),
        "time": (0.12, [table.columns[-2]]),
        "folds": (0.5, [2, 3]),
        "holdout": (0.15, [0, 0.5]),
        "metric": (0.3, ["f1", "log_loss", "mcc", "precision", "average_precision"]),
        "scale": (0.3, ["none", "robust", "minmax", "standard"]),
        "threshold": (0.1, [0.0, 0.3, 1.0]),
    }
    options = {
        name: values[rng.integers(len(values))]
        for name, (probability, values) in option_distributions.items()
        if rng.random() < probability
    }
    return table, options


def make_regression_fuzz_table(seed):
    """Return the features and options of `make_fuzz_table` with a numeric target."""
    table, options = make_fuzz_table(seed)
    rng = np.random.default_rng([seed, 1])
    values = _TARGET_GENERATORS[rng.integers(len(_TARGET_GENERATORS))](rng, len(table))
    table["label"] = np.where(table["label"].isna(), np.nan, values)
    options.pop("threshold", None)
    if "metric" in options:
        options["metric"] = str(rng.choice(["mae", "median_ae", "r2", "mape"]))
    return table, options | {"task": "regression", "log_target": bool(rng.random() < 0.15)}
