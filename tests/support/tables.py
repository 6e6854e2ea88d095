"""Seeded tables for tests and benchmarks. The target is always `label`."""

import numpy as np
import pandas as pd


def make_mixed_table(
    row_count=300,
    class_count=2,
    seed=0,
    numeric_count=4,
    categorical_count=2,
    missing_fraction=0.0,
    positive_fraction=0.35,
):
    """Return numeric and categorical features, of which the first few are informative, and a label."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {f"x{index}": rng.normal(10 * index, 1 + index, row_count).round(3) for index in range(numeric_count)}
    )
    for index in range(categorical_count):
        table[f"c{index}"] = rng.choice(list("abcdef"[: 3 + index % 3]), row_count)
    z = (table.iloc[:, :numeric_count] - 10 * np.arange(numeric_count)) / (1 + np.arange(numeric_count))
    signal = z.to_numpy() @ (1.5 * 0.6 ** np.arange(numeric_count)) + z.iloc[:, 0] * z.iloc[:, -1] * 0.7
    signal += (table["c0"] == "a") * 1.0 if categorical_count else 0
    signal += rng.logistic(size=row_count) * 0.8
    if missing_fraction:
        table = table.mask(rng.random(table.shape) < missing_fraction)
    if class_count == 2:
        table["label"] = np.where(signal > np.quantile(signal, 1 - positive_fraction), "yes", "no")
    else:
        table["label"] = pd.qcut(signal, class_count, labels=[f"class {index}" for index in range(class_count)]).astype(
            str
        )
    return table


def make_regression_table(row_count=300, seed=0, noise=1.0, **options):
    """Return the features of `make_mixed_table` with a positive, continuous label."""
    table = make_mixed_table(row_count, seed=seed, **options).drop(columns="label")
    z = table.filter(like="x").apply(lambda column: (column - column.mean()) / column.std()).fillna(0).to_numpy()
    signal = z @ (1.5 * 0.6 ** np.arange(z.shape[1])) + 0.7 * z[:, 0] * z[:, -1] + (table.get("c0") == "a") * 1.0
    return table.assign(
        label=(200 + 10 * (signal + noise * np.random.default_rng([seed, 1]).normal(size=row_count))).round(2)
    )


def make_noise_table(row_count=300, column_count=10, positive_fraction=0.5, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(row_count, column_count)).round(4)).add_prefix("x")
    return table.assign(label=np.where(rng.random(row_count) < positive_fraction, "yes", "no"))


def make_blobs(row_count=300, column_count=3, cluster_count=3, seed=0, cluster_std=1.0):
    """Return isotropic Gaussian clusters without a target."""
    rng = np.random.default_rng(seed)
    centers = rng.uniform(-10, 10, (cluster_count, column_count))
    points = centers[rng.integers(0, cluster_count, row_count)] + rng.normal(0, cluster_std, (row_count, column_count))
    return pd.DataFrame(points.round(4)).add_prefix("x")


def make_interaction_table(user_count=120, item_count=8, seed=0):
    """Return a user × item matrix of interaction counts."""
    rng = np.random.default_rng(seed)
    affinity = 0.3 + 3 * (np.arange(item_count) % 2 == rng.integers(0, 2, user_count)[:, None])
    return pd.DataFrame(rng.poisson(affinity) * (rng.random(affinity.shape) < 0.7)).add_prefix("item ")


def make_entity_table(entity_count=60, entity_size=10, feature_correlation=0.9, seed=0):
    """Return noise in which the integer `who` identifies entities, each with one coin-toss label."""
    rng, entities = np.random.default_rng(seed), np.repeat(np.arange(entity_count), entity_size)
    entity_values, row_values = rng.normal(size=(entity_count, 4))[entities], rng.normal(size=(len(entities), 4))
    values = np.sqrt(feature_correlation) * entity_values + np.sqrt(1 - feature_correlation) * row_values
    labels = rng.choice(["no", "yes"], entity_count)[entities]
    return pd.DataFrame(values.round(3)).add_prefix("x").assign(who=1001 + entities, label=labels)
