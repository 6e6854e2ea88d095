"""Tests that a --test or predict file in any format is parsed consistently with the training file."""

import datetime
from functools import partial

import pytest

from engine.inference.batch_prediction import run_prediction
from engine.inference.prediction_request import PredictionRequest
from engine.persistence.input_schema import InputSchema
from engine.schema.exceptions import UsageError
from engine.schema.steps.predict import Params
from engine.schema.study import Study
from engine.tables.readers.sheet import iter_raw_chunks
from tests.support.engine import get_finding
from tests.support.file_formats import build_parquet, build_workbook
from tests.support.reading import decode_column, make_source, parse_table

TRAINING_TABLE = parse_table("body_mass,joined,plan\n3.5,31/01/2024,Gold\n4.25,02/03/2024,Iron\n5.5,04/03/2024,Gold\n")


def read_new_file(content, training_table=TRAINING_TABLE, **schema_changes):
    """Parse `content` with the input schema of `training_table`, and return its values by column name."""
    input_schema = InputSchema.from_table(training_table, training_table.get_feature_columns(), None)
    input_schema = input_schema.replace(**schema_changes)
    (raw_table,) = input_schema.read_batches(
        partial(iter_raw_chunks, make_source(content)), Study("new"), keeps_all_rows=True
    )
    return {name: decode_column(column) for name, column in input_schema.parse_columns(raw_table).items()}


@pytest.mark.parametrize(
    "content",
    [
        "body_mass,joined,plan\n2.5,01/02/2024,Gold\n",
        "plan;joined;body_mass;extra\r\nGOLD ;1 Feb 2024;2,5;x\r\n".encode("utf-16"),
        "Body Mass,ＪＯＩＮＥＤ,Plan\n2.5,2024-02-01,Gold\n",
        "Body,Body,Account\nbody_mass,joined,plan\n2.5,2024-02-01,Gold\n",
        '[{"bodyMass": 2.5, "joined": "2024-02-01", "plan": "Gold"}]',
    ],
)
def test_new_row_parses_identically_in_any_format(content):
    assert read_new_file(content) == {"body_mass": [2.5], "joined": ["2024-02-01"], "plan": ["Gold"]}


def test_ambiguous_column_name_match_is_rejected():
    with pytest.raises(UsageError, match="lacks the column 'body_mass',"):
        read_new_file("Body Mass,BODY_MASS,joined,Plan\n2.5,3.5,2024-02-01,Gold\n")


def test_json_is_not_parsed_as_csv_after_headerless_training():
    training_table = parse_table("3.5,Gold\n4.25,Iron\n5.5,Gold\n")
    json_lines = '{"column_2": "Gold", "column_1": 2.5}\n' * 2
    assert read_new_file(json_lines, training_table) == {"column_1": [2.5] * 2, "column_2": ["Gold"] * 2}
    with pytest.raises(UsageError, match="names them column_1 and column_2"):
        read_new_file(json_lines.replace("column", "field"), training_table)


def test_invalid_json_raises_json_error():
    with pytest.raises(UsageError, match="Line 3 of table is not JSON"):
        read_new_file('[\n{"body_mass": 2.5, "joined": "2024-02-01", "plan": "Gold"},\n{"plan": }]')


@pytest.mark.parametrize("last_row", ["7.75,2024-02-01,Total", "7.75,,", "Source: us,,", ",,\n2.5,2024-02-01,Gold"])
def test_prediction_input_keeps_every_row(last_row):
    content = f"body_mass,joined,plan\n1,,Gold\n2,,Iron\n3,,Gold\n1.75,,Iron\n{last_row}\n"
    assert len(read_new_file(content)["plan"]) == content.count("\n") - 1


def test_predict_writes_apparent_totals_row_and_warns(engine, tmp_path):
    (path := tmp_path / "ratings.csv").write_text(
        "rating,size,label\n" + "".join(f"{'Good' if n % 2 else 'Average'},{n}.5,{'ab'[n % 2]}\n" for n in range(40))
    )
    (model_path := tmp_path / "model.tenfold").write_bytes(
        engine.export_file("save", "final", path, target="label", model="logistic")
    )
    (new_path := tmp_path / "new.csv").write_bytes("rating,size,né\nGood,2,a\nTotal,2,\n".encode("cp1252"))
    response = run_prediction(PredictionRequest(str(model_path), Study(str(new_path)), Params()))
    assert response.result.row_count == 2
    assert "line 3" in get_finding(response, "totals-row").text
    assert "'né'" in get_finding(response, "encoding").text


PERCENT_WORKBOOK = build_workbook(only=[["rate"], [0.07], [0.51], [1.5]], number_formats={"A": "0%"})
PERCENT_CSV = "rate\n7%\n51%\n150%\n"


@pytest.mark.parametrize("training_content", [PERCENT_CSV, PERCENT_WORKBOOK], ids=["CSV", "xlsx"])
def test_percentages_parse_identically_in_any_format(training_content):
    training_table = parse_table(training_content)
    for content in (PERCENT_CSV, PERCENT_WORKBOOK, "rate\n7\n51\n150\n"):
        assert read_new_file(content, training_table) == {"rate": [7, 51, 150]}
    assert read_new_file(build_parquet({"rate": [0.07, 0.51]}), training_table) == {"rate": [7, 51]}


def test_release_model_trained_on_typed_file_reads_stored_values():
    training_table = parse_table(build_parquet({"rate": [0.5, 2.5]}))
    assert read_new_file(PERCENT_WORKBOOK, training_table, reader_version=1) == {"rate": [0.07, 0.51, 1.5]}
    durations = build_parquet({"rate": [datetime.timedelta(seconds=2)]})
    assert read_new_file(durations, training_table, reader_version=1) == {"rate": [2_000_000]}
    assert read_new_file(durations, training_table) == {"rate": [2]}


@pytest.mark.parametrize("encoding", ["gbk", "cp1251", "utf-16-le"])
def test_training_encoding_applies_to_new_file_that_is_not_unicode(encoding):
    text = "x,city\n1.5,Омск\n2.5,Уфа\n"
    training_table = parse_table(text.encode(encoding), encoding=encoding)
    for content in (text.encode(encoding), text.encode()):
        assert read_new_file(content, training_table) == {"x": [1.5, 2.5], "city": ["Омск", "Уфа"]}
