import pandas as pd
import pytest

from data.generate import generate_tables
from engine.schema.sample_datasets import SAMPLES
from tests.support.problems import load_problem

GENERATED_TABLES = generate_tables()


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.name)
def test_sample_matches_generator_output(sample):
    committed_table = pd.read_csv(sample.path)
    pd.testing.assert_frame_equal(
        committed_table.convert_dtypes(), GENERATED_TABLES[sample.name].reset_index(drop=True).convert_dtypes()
    )
    if sample.target:
        assert load_problem(sample.path, sample.target).problem_type.name == sample.task
