"""Features that must treat the sources of a derived target, and a filter on the target, as they treat the target."""

import numpy as np
import pandas as pd
import pytest

from engine.checks.group_suggestion import suggest_group_column
from engine.inference.derivation_monitor import DerivationMonitor
from engine.persistence.input_schema import InputSchema
from engine.schema.exceptions import UsageError
from engine.schema.study import Study
from engine.step_context import StudyCache
from engine.subgroups.partition import build_partitions
from engine.tables.sources import SourceCache
from engine.unsupervised.anomaly.baselines import evaluate_rule
from tests.support import tables
from tests.support.problems import load_problem

OPTIONS = {"target": "is_high", "derive": ["is_high=label > 200", "doubled=2 * label"]}


def test_default_subgroups_omit_the_columns_that_reveal_the_target(write_table):
    problem = load_problem(write_table(tables.make_regression_table(120, numeric_count=2)), **OPTIONS)
    partitions = build_partitions(problem, [], problem.development_indices)
    assert {partition.column.name for partition in partitions} == {"x0", "x1", "c0", "c1"}


def test_source_of_the_target_is_not_suggested_as_the_group(write_table):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=400), "product_id": [f"p{code}" for code in rng.integers(10, 70, 400)]})
    problem = load_problem(write_table(table), target="is_new", derive=["is_new=product_id > 'p40'"])
    assert suggest_group_column(problem) == []


@pytest.mark.parametrize("name", ["is_high", "label", "doubled"])
def test_anomaly_rule_cannot_read_a_column_that_reveals_the_target(write_table, name):
    study = Study(str(write_table(tables.make_regression_table(60)))).with_values(OPTIONS)
    with pytest.raises(UsageError, match=f"'{name}' .* target"):
        evaluate_rule(StudyCache(SourceCache()).get_unsupervised_dataset(study), f"{name} IS NULL")


@pytest.mark.parametrize("options", [{}, OPTIONS])
@pytest.mark.parametrize(
    ("labels", "expected_mask", "expected_code"),
    [([None, 100, 190], [False, True, False], "outside-filter"), ([None] * 3, [False] * 3, "filter-unchecked")],
)
def test_unlabeled_rows_are_not_outside_a_filter_on_the_target(
    write_table, options, labels, expected_mask, expected_code
):
    table = tables.make_regression_table(60)
    problem = load_problem(write_table(table), where="label > 170", **options)
    schema = InputSchema.from_table(problem.table, problem.table.get_feature_columns(), problem.target.name)
    new_study = Study(str(write_table(table[:3].assign(label=labels), "new.csv")))
    batch = schema.derivation.derive_columns(StudyCache(SourceCache()).get_raw_table(new_study))
    monitor = DerivationMonitor(schema)
    assert monitor.add_batch(batch).tolist() == expected_mask
    assert [finding.code for finding in monitor.build_findings(3, [])] == [expected_code]
