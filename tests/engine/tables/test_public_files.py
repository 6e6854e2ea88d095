"""Tests that public data files, read with default options, match their publishers' descriptions."""

import pytest

from engine.schema.exceptions import UsageError
from engine.schema.study import Study, StudySummary
from engine.tables.readers.sheet import read_raw_table
from tests.support.reading import make_source, parse_table
from tui.actions.select_model_and_target import guess_target

# The row count, and the initial of each column's type, in uppercase if it is excluded as an ID or a constant.
EXPECTED_SCHEMAS = {
    "SMSSpamCollection": (5574, "ct"),
    "spam.csv": (5572, "ctttt"),
    "spambase.csv": (4601, "n" * 57 + "c"),
    "Telco-Customer-Churn.csv": (7043, "Ccbbbnbcccccccccbcnnb"),
    "credit_german.csv": (1000, "cnccnccnccncnccncncbc"),
    "adult.data": (32561, "ncncncccccnnncc"),
    "adult-test.csv": (16281, "ncncncccccnnncc"),
    "bank.csv": (4521, "ncccbnbbcncnnnncb"),
    "bank-additional.csv": (4119, "ncccccccccnnnncnnnnnb"),
    "winequality-red.csv": (1599, "n" * 12),
    "winequality-white.csv": (4898, "n" * 12),
    "penguins.csv": (344, "ccnnnncn"),
    "penguins_raw.csv": (344, "cNcCcCCbdnnnncnnc"),
    "Wholesale customers data.csv": (440, "n" * 8),
    "ann-train.data": (3772, "n" + "b" * 15 + "n" * 6),
    "ann-test.data": (3428, "n" + "b" * 13 + "Nb" + "n" * 6),
    "hypothyroid.data.txt": (3163, "cnc" + "b" * 11 + "bn" * 6),
    "shuttle.tst": (14500, "n" * 9 + "c"),
    "fcps_hepta.csv": (212, "nnnn"),
    "fcps_lsun3d.csv": (404, "nnnn"),
    "fcps_chainlink.csv": (1000, "nnnn"),
    "fcps_target.csv": (770, "nnn"),
    "geyser.csv": (272, "nn"),
    "USArrests.csv": (50, "nnnnC"),
}
# The row and column counts of the other files. A colon precedes the name of a sheet.
EXPECTED_SHAPES = {
    "california_housing.csv": (20640, 10),
    "abalone.csv": (4177, 9),
    "mpg.csv": (398, 9),
    "airfoil_self_noise.dat": (1503, 6),
    "ENB2012_data.xlsx": (768, 10),
    "kc_house_data.csv": (21613, 21),
    "forestfires.csv": (517, 13),
    "parkinsons_updrs.data": (5875, 22),
    "SeoulBikeData.csv": (8760, 14),
    "communities.data": (1994, 128),
    "phoneme.csv": (5404, 6),
    "magic04.data": (19020, 11),
    "letter-recognition.data": (20000, 17),
    "biodeg.csv": (1055, 42),
    "online_shoppers_intention.csv": (12330, 18),
    "UCI_Credit_Card.csv": (30000, 25),
    "yeast.data": (1484, 10),
    "titanic3.csv": (1309, 14),
    "vehicle.arff": (846, 19),
    "splice.arff": (3190, 62),
    "iris.dta": (150, 5),
    "iris.sas7bdat": (150, 5),
    "datasets.xls:mtcars": (32, 11),
    "datasets.xls:chickwts": (71, 2),
    "datasets.xls:quakes": (1000, 5),
    "portal_mammals.sqlite:surveys": (35549, 9),
    "portal_mammals.sqlite:species": (54, 4),
    "portal_mammals.sqlite:plots": (24, 2),
}
EXPECTED_TARGETS = {
    "spam.csv": "v1",
    "hypothyroid.data.txt": "column_1",
    "ann-train.data": "column_22",
    "shuttle.tst": "column_10",
    "winequality-red.csv": "quality",
    "penguins_raw.csv": "Species",
    "geyser.csv": "waiting",
}


@pytest.mark.parametrize("file_name", EXPECTED_SCHEMAS)
def test_row_count_and_column_types_match_description(public_data_directory, file_name):
    parsed_table = parse_table((public_data_directory / file_name).read_bytes())
    type_letters = "".join(
        column.column_type[0] if parsed_table.roles[column.name] == "feature" else column.column_type[0].upper()
        for column in parsed_table.columns.values()
    )
    assert (parsed_table.row_count, type_letters) == EXPECTED_SCHEMAS[file_name]
    warning_codes = [finding.code for finding in parsed_table.findings if finding.level == "warning"]
    assert warning_codes == (["encoding"] if file_name == "spam.csv" else [])
    if file_name in EXPECTED_TARGETS:
        assert (
            guess_target(StudySummary(file_name, "", parsed_table.row_count, parsed_table.column_summaries))
            == EXPECTED_TARGETS[file_name]
        )


@pytest.mark.parametrize(
    ("file_name", "column_name", "category", "expected_count"),
    [
        ("SMSSpamCollection", "column_1", "spam", 747),
        ("spam.csv", "v1", "spam", 747),
        ("adult-test.csv", "column_15", ">50K.", 3846),
        ("credit_german.csv", "class", "bad", 300),
        ("shuttle.tst", "column_10", "Rad Flow", 11474),
        ("Telco-Customer-Churn.csv", "TotalCharges", "missing", 11),
        ("splice.arff", "Class", "IE", 768),
        ("iris.sas7bdat", "Species", "versic", 50),
        ("portal_mammals.sqlite", "weight", "missing", 3266),
        ("penguins.csv", "sex", "missing", 11),
        ("penguins_raw.csv", "Comments", "missing", 290),
    ],
)
def test_category_and_missing_counts_match_description(
    public_data_directory, file_name, column_name, category, expected_count
):
    parsed_column = parse_table((public_data_directory / file_name).read_bytes()).columns[column_name]
    assert (
        parsed_column.missing_mask
        if category == "missing"
        else parsed_column.values == parsed_column.categories.index(category)
    ).sum() == expected_count


@pytest.mark.parametrize("source_name", EXPECTED_SHAPES)
def test_shape_matches_description(public_data_directory, source_name):
    file_name, _, sheet = source_name.partition(":")
    source = make_source((public_data_directory / file_name).read_bytes())
    raw_table = read_raw_table(source, Study(file_name, sheet=sheet or None))
    assert (len(raw_table.line_numbers), len(raw_table.cells)) == EXPECTED_SHAPES[source_name]


def test_spss_file_is_rejected_by_name(public_data_directory):
    with pytest.raises(UsageError, match="SPSS"):
        parse_table((public_data_directory / "electric.sav").read_bytes())
