import pandas as pd
import pytest

from engine.schema.sample_datasets import resolve_source_path


@pytest.fixture
def churn_frame():
    return pd.read_csv(resolve_source_path("sample:churn"), nrows=200)
