"""Seeded noise tables with related rows, on which `final` should not beat the baseline.

No column predicts the label of a new entity, site or period. A site's base rate or a date would truly predict other
rows of the same table, so they occur only in the studies that also give `--group` or `--time`.
"""

import numpy as np
import pandas as pd

from engine.model_selection.holdout import get_internal_holdout
from engine.model_selection.holdout_evaluation import evaluate_holdout
from engine.models.registry import select_default_model
from engine.schema.costs import MisclassificationCosts
from engine.schema.recipe import Recipe
from tests.support.problems import INLINE_JOB, load_problem

COLUMN_NAMES = ["patient_nbr", "subject#", "CUSTID", "pid", "ref", "Kunde", "v7", "unit", "source", "field 3"]


def make_noise_study(seed, *, has_options, is_regression=False):
    """Return a table and its study options, which are empty unless `has_options`. A numeric label is skewed."""
    rng = np.random.default_rng([seed, has_options])
    has_entities, has_sites, has_drift, has_copies, has_counter, has_units, is_shuffled = rng.random(7) < 0.5
    entity_name, counter_name = rng.choice(COLUMN_NAMES, 2, replace=False).tolist()
    mean_size = rng.choice([2, 5, 12]) if has_entities else 1
    entity_count = rng.integers(300, 900) // mean_size
    entities = np.repeat(np.arange(entity_count), 1 + rng.poisson(mean_size - 1, entity_count))
    site_count = rng.integers(4, 11)
    sites = rng.integers(0, site_count, entity_count)

    logits = np.full(entity_count, rng.uniform(-1, 0))
    logits += np.linspace(-1.5, 1.5, entity_count) if has_drift else 0
    logits += rng.normal(size=site_count)[sites] if has_sites and has_options and not has_drift else 0
    latent_values = (logits - rng.logistic(size=entity_count))[entities]
    flipped_mask = rng.random(len(entities)) < rng.choice([0, 0.05])
    latent_values[flipped_mask] *= -1

    table, options = _make_features(rng, entities, has_units), {}
    if has_entities:
        table[entity_name], options["group"] = _make_ids(rng, entity_count)[entities], entity_name
    if has_sites:
        table["clinic"] = np.array(list("ABCDEFGHIJ"))[sites[entities]]
        options |= {} if has_drift else {"group": "clinic"}
    if has_drift and has_options:
        table["seen"], options["time"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(entities, "D"), "seen"
    table["label"] = np.exp(latent_values / 3).round(4) if is_regression else np.where(latent_values > 0, "yes", "no")
    is_numbered_first = rng.random() < 0.5
    if has_counter and is_numbered_first:
        table[counter_name] = rng.integers(0, 5000) + np.arange(len(table))
    if has_copies:
        copies = table.sample(frac=rng.choice([0.2, 0.5, 1]), random_state=rng).sort_index()
        has_batches = rng.random() < 0.5
        table = pd.concat([table.assign(batch="jan"), copies.assign(batch="feb")] if has_batches else [table, copies])
    if has_counter and not is_numbered_first:
        table[counter_name] = rng.integers(0, 5000) + np.cumsum(rng.integers(1, rng.choice([2, 6]), len(table)))
    return table.sample(frac=1, random_state=rng) if is_shuffled else table, options if has_options else {}


def _make_features(rng, entities, has_units):
    """Return numeric or categorical features, which may be alike within `entities`."""
    is_categorical = rng.random() < 0.25
    column_count, correlation = 9 if is_categorical else rng.integers(3, 7), rng.choice([0, 0.5, 0.9])
    entity_values = rng.normal(size=(entities.max() + 1, column_count))[entities]
    values = np.sqrt(correlation) * entity_values + np.sqrt(1 - correlation) * rng.normal(size=entity_values.shape)
    if is_categorical:
        return pd.DataFrame(np.array(list("pqr"))[np.digitize(values, [-0.43, 0.43])]).add_prefix("x")
    scales = 10.0 ** rng.integers(-9, 10, column_count) if has_units else 1
    offsets = rng.choice([0, 1e6], column_count) if has_units else 0
    return pd.DataFrame((values.round(3) + offsets) * scales).add_prefix("x")


def _make_ids(rng, entity_count):
    """Return consecutive integers, random integers, prefixed numbers or random words."""
    random_ids = rng.choice(10**7, entity_count, replace=False)
    words = ["".join(letters) for letters in rng.choice(list("bcdfghklmprstvz"), (entity_count, 7))]
    styles = [1001 + np.arange(entity_count), random_ids, [f"P{index:04}" for index in range(entity_count)], words]
    return np.array(styles[rng.integers(len(styles))])


def find_false_positive_seeds(directory, seeds, *, has_options, is_regression=False, model=None, **study_options):
    """Return the `seeds` whose noise study gets `beats-baseline` from the holdout evaluation of `model`."""
    false_positive_seeds = []
    for seed in seeds:
        table, options = make_noise_study(seed, has_options=has_options, is_regression=is_regression)
        table.to_csv(path := directory / f"noise-{has_options}-{seed}.csv", index=False)
        problem = load_problem(path, **options, **study_options)
        recipe = Recipe(model or select_default_model(problem.stats))
        evaluation = evaluate_holdout(
            INLINE_JOB, problem, get_internal_holdout(problem), recipe, MisclassificationCosts()
        )
        if any(finding.code == "beats-baseline" for finding in evaluation.findings):
            false_positive_seeds.append(seed)
    return false_positive_seeds
