"""Predicts with every golden model file in a new process, to see which libraries that depends on."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import models

ROOT_DIRECTORY = Path(__file__).parents[3]
NEWEST_DIRECTORY = Path(os.environ.get("TENFOLD_NEWEST_SKLEARN", Path(sys.prefix, "newest-sklearn")))
PREDICTION_PROGRAM = """
import json, sys
from pathlib import Path
from engine.persistence.model_file import load_model
from tests.support import models

results = []
for model_path in map(Path, sys.argv[1:]):
    model = load_model(str(model_path))
    columns = models.parse_rows(model, models.get_new_rows_path(model_path))
    output_columns = model.predictor.build_output_columns(columns, model.predictor.predict(columns))
    results.append(list(zip(*(column.tolist() for column in output_columns.values()))))
versions = {name: sys.modules[name].__version__ for name in ("sklearn", "skops") if name in sys.modules}
print(json.dumps([results, versions]))
"""


def check_predictions(model_paths, *import_directories):
    """Assert that `model_paths` predict as recorded, and return the versions of scikit-learn and skops if imported."""
    output = subprocess.check_output(
        [sys.executable, "-c", PREDICTION_PROGRAM, *model_paths],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [*import_directories, ROOT_DIRECTORY]))},
    )
    results, versions = json.loads(output)
    for model_path, rows in zip(model_paths, results, strict=True):
        assert rows == [pytest.approx(row, abs=1e-8) for row in models.read_expected_predictions(model_path)], (
            model_path
        )
    return versions


def test_only_knn_imports_scikit_learn():
    model_paths = [
        path for path in models.list_fixture_paths() if path.stem not in ("knn", "regression-knn", "text-vote")
    ]
    assert check_predictions(model_paths) == {}


@pytest.mark.skipif(not NEWEST_DIRECTORY.exists(), reason="`make test` installs the newest scikit-learn for this test")
def test_predictions_are_unchanged_with_the_newest_scikit_learn():
    newest_version = (ROOT_DIRECTORY / "constraints-newest.txt").read_text().strip().rpartition("==")[2]
    assert check_predictions(models.list_fixture_paths(), NEWEST_DIRECTORY) == {"sklearn": newest_version}
