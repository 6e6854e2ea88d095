import numpy as np
import pytest

from engine.evaluation.predictions import Predictions
from engine.inspection.slice_conditions import Condition, format_conjunction, generate_conditions
from engine.inspection.slice_finder import find_slices
from engine.problem.problem import Dataset
from engine.tables.column import Column, ColumnFormat


def make_columns(rng, groups):
    group_count = groups.max() + 1
    age = np.where(rng.random(group_count) < 0.1, np.nan, rng.integers(18, 80, group_count))
    columns = [Column(f"x{index}", ColumnFormat("number"), rng.normal(size=group_count)[groups]) for index in range(4)]
    columns += [Column("age", ColumnFormat("number"), age[groups])]
    columns += [Column("plan", ColumnFormat("category"), rng.integers(0, 4, group_count)[groups], ("a", "b", "c", "d"))]
    return {column.name: column for column in columns}


def find_confirmed_slices(columns, y, y_pred, groups, beats_baseline=True):
    predictions = Predictions(np.arange(len(y)), y, groups, np.eye(2)[y_pred], y_pred, 1)
    slices = find_slices(
        Dataset(columns, y, groups, 2), predictions, y != y_pred, np.ones(len(y), bool), beats_baseline, 0
    )
    return [detected for detected in slices if detected.is_confirmed]


@pytest.mark.parametrize(
    ("predicate", "rule"),
    [
        (lambda age, plan: plan == 2, "plan is c"),
        (lambda age, plan: np.isnan(age), "age is missing"),
        (lambda age, plan: age > 66, "age > 6"),
        (lambda age, plan: (age > 35) & (age <= 48), " < age ≤ "),
        (lambda age, plan: (age > 50) & (plan == 0), " and "),
    ],
)
def test_only_injected_slice_is_confirmed(predicate, rule):
    rng, groups = np.random.default_rng(0), np.arange(2000)
    columns, y = make_columns(rng, groups), rng.integers(0, 2, 2000)
    injected_mask = predicate(columns["age"].values, columns["plan"].values)
    (detected,) = find_confirmed_slices(
        columns, y, y ^ (rng.random(2000) < np.where(injected_mask, 0.55, 0.08)), groups
    )
    assert rule in format_conjunction(detected.conditions, columns)
    assert (detected.mask & injected_mask).sum() > 0.75 * (detected.mask | injected_mask).sum()
    assert detected.validation_mask.sum() == pytest.approx(detected.mask.sum() / 2, rel=0.2)


@pytest.mark.parametrize("group_size", [1, 10])
def test_random_errors_confirm_no_slice(group_size):
    groups = np.arange(500) // group_size
    for seed in range(15):
        rng = np.random.default_rng(seed)
        y = rng.integers(0, 2, 500)[groups]
        assert not find_confirmed_slices(make_columns(rng, groups), y, y ^ (rng.random(500) < 0.2)[groups], groups)


def test_minority_predictions_of_baseline_level_model_are_not_a_slice():
    rng, groups = np.random.default_rng(0), np.arange(1500)
    columns, y = make_columns(rng, groups), (rng.random(1500) < 0.1).astype(int)
    y_pred = (columns["x0"].values > 1.3).astype(int)
    assert find_confirmed_slices(columns, y, y_pred, groups, beats_baseline=True)
    assert not find_confirmed_slices(columns, y, y_pred, groups, beats_baseline=False)


@pytest.mark.parametrize(("mean", "standard_deviation"), [(40.71, 0.01), (2e6, 5e5), (0, 1e-4)])
def test_formatted_condition_selects_same_rows_as_mask(mean, standard_deviation):
    column = Column("x", ColumnFormat("number"), np.random.default_rng(0).normal(mean, standard_deviation, 500))
    conditions, masks = generate_conditions(column, np.arange(500))
    assert len(conditions) > 25
    for condition, mask in zip(conditions, masks, strict=True):
        _, relation, bound = condition.describe(column).split()
        assert len(bound) <= 10
        assert (mask == ((column.values <= float(bound.replace(",", ""))) == (relation == "≤"))).all()


def test_date_bound_is_formatted_as_date():
    column = Column("day", ColumnFormat("date"), np.array([19723.5, 19724.0]))
    condition = Condition("day", "≤", 19723)
    assert condition.describe(column) == "day ≤ 2024-01-01"
    assert condition.evaluate(column, np.arange(2)).tolist() == [True, False]
