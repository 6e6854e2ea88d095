"""On public tables, inference removes only IDs and entity columns, and finds no partial duplicates."""

from dataclasses import replace

import numpy as np
import pytest

from engine.problem.problem_builder import build_problem
from engine.schema.study import Study
from engine.step_context import StudyCache
from engine.tables.sources import SourceCache
from engine.tables.table import build_table
from tests.support.reading import make_string_array

CLASS_TARGETS = {
    "SMSSpamCollection": "column_1",
    "spam.csv": "v1",
    "spambase.csv": "class",
    "Telco-Customer-Churn.csv": "Churn",
    "credit_german.csv": "class",
    "adult.data": "column_15",
    "adult-test.csv": "column_15",
    "bank.csv": "y",
    "bank-additional.csv": "y",
    "winequality-red.csv": "quality",
    "winequality-white.csv": "quality",
    "penguins.csv": "species",
    "penguins_raw.csv": "Species",
    "Wholesale customers data.csv": "Channel",
    "ann-train.data": "column_22",
    "ann-test.data": "column_22",
    "hypothyroid.data.txt": "column_1",
    "shuttle.tst": "column_10",
    "fcps_hepta.csv": "label",
    "fcps_lsun3d.csv": "label",
    "fcps_chainlink.csv": "label",
    "fcps_target.csv": "label",
    "phoneme.csv": "column_6",
    "magic04.data": "class",
    "letter-recognition.data": "column_1",
    "biodeg.csv": "experimental_class",
    "online_shoppers_intention.csv": "Revenue",
    "UCI_Credit_Card.csv": "default_payment_next_month",
    "yeast.data": "class",
    "titanic3.csv": "survived",
    "vehicle.arff": "Class",
    "splice.arff": "Class",
    "iris.dta": "species",
    "iris.sas7bdat": "Species",
    "portal_mammals.sqlite": "species_id",
}
# These are split at their medians.
NUMERIC_TARGETS = {
    "california_housing.csv": "median_house_value",
    "abalone.csv": "column_9",
    "mpg.csv": "mpg",
    "airfoil_self_noise.dat": "TARGET",
    "ENB2012_data.xlsx": "Y1",
    "kc_house_data.csv": "price",
    "forestfires.csv": "area",
    "parkinsons_updrs.data": "total_UPDRS",
    "SeoulBikeData.csv": "Rented Bike Count",
    "communities.data": "ViolentCrimesPerPop",
    "datasets.xls": "mag",
    "geyser.csv": "waiting",
    "USArrests.csv": "Murder",
}
EXPECTED_GROUPS = {
    "parkinsons_updrs.data": "subject#",
    "titanic3.csv": "ticket",
    "mpg.csv": "name",
    "kc_house_data.csv": "id",
    "penguins_raw.csv": "Individual ID",
}
EXPECTED_IDS = {
    "Telco-Customer-Churn.csv": ["customerID"],
    "penguins_raw.csv": ["Sample Number", "Individual ID"],
    "UCI_Credit_Card.csv": ["ID"],
    "yeast.data": ["Sequence_Name"],
    "splice.arff": ["Instance_name"],
    "portal_mammals.sqlite": ["record_id"],
    "kc_house_data.csv": ["id"],
    "USArrests.csv": ["State"],
}


@pytest.mark.parametrize(("file_name", "target"), (CLASS_TARGETS | NUMERIC_TARGETS).items())
def test_only_ids_and_entities_leave_the_features(public_data_directory, file_name, target):
    sheet = "quakes" if file_name == "datasets.xls" else None
    study = Study(str(public_data_directory / file_name), target=target, sheet=sheet)
    table = StudyCache(SourceCache()).get_table(study)
    if file_name in NUMERIC_TARGETS:
        values, raw_table = table.columns[target].values, table.raw_table
        labels = make_string_array(np.where(values > np.nanmedian(values), "high", "low").tolist())
        table = build_table(replace(raw_table, cells=raw_table.cells | {target: labels}, column_cache={}), study)
    problem = build_problem(table, study)
    assert problem.study.group_column == EXPECTED_GROUPS.get(file_name)
    assert [column.name for column in problem.table.get_columns_by_role("id")] == EXPECTED_IDS.get(file_name, [])
    assert list(problem.duplicates.columns) in ([], problem.table.get_feature_columns())


def test_ignoring_a_column_keeps_the_grouped_titanic_holdout(public_data_directory):
    study = Study(str(public_data_directory / "titanic3.csv"), target="survived", group_column="ticket")
    first, second = map(StudyCache(SourceCache()).get_problem, (study, study.replace(ignored_columns=["name"])))
    assert first.holdout_indices.tolist() == second.holdout_indices.tolist()
