"""Model file fixtures, one per serializable model type. Run this module to generate the missing ones.

The fixtures test backward compatibility with users' files, so a released fixture is never regenerated.
"""

import io
import json
import tempfile
from functools import partial
from pathlib import Path

import pandas as pd

from engine.client import EngineClient
from engine.persistence.model_file import FORMAT_VERSION
from engine.schema.output_file import OutputFile
from engine.schema.recipe import Recipe
from engine.schema.sample_datasets import resolve_source_path
from engine.schema.study import Study
from engine.tables.readers.sheet import iter_raw_chunks
from engine.tables.sources import SourceCache
from tests.support.engine import EngineDriver

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "models"
FIXTURE_DIRECTORIES = {1: FIXTURE_DIRECTORY, 2: FIXTURE_DIRECTORY / "format-2"}  # By format version.
_SMALL_FOREST_PARAMS = {"n_estimators": 3, "max_depth": 3}
_MEMBERS = [Recipe("logistic"), Recipe("tree", {"max_depth": 3}), Recipe("bayes")]
_REGRESSION = {"target": "monthly_bill", "column": ["age", "plan", "support_calls"]}

RECIPES = {
    "majority": {"model": "majority"},
    "logistic": {"model": "logistic", "threshold": 0.3},
    "knn": {"model": "knn", "param": {"metric": "manhattan", "algorithm": "ball_tree"}},
    "bayes": {"model": "bayes"},
    "tree": {"model": "tree", "weighted": True},
    "forest": {"model": "forest", "param": _SMALL_FOREST_PARAMS},
    "extra-trees": {"model": "extra-trees", "param": _SMALL_FOREST_PARAMS},
    "boosting": {"model": "boosting", "param": {"max_iter": 12, "max_leaf_nodes": 4, "learning_rate": 0.3}},
    "lightgbm": {"model": "lightgbm", "param": {"n_estimators": 8, "num_leaves": 4, "learning_rate": 0.3}},
    "spline": {"model": "spline", "param": {"n_knots": 3}},
    "kernel": {"model": "kernel", "param": {"n_components": 8}},
    "mlp": {"model": "mlp", "param": {"hidden_layer_sizes": [4, 3], "max_iter": 10, "n_bins": 0}},
    "mlp-ramps": {"model": "mlp", "param": {"hidden_layer_sizes": [4], "max_iter": 10, "n_bins": 2}},
    "hard-vote": {"model": "hard-vote", "members": _MEMBERS},
    "soft-vote": {"model": "soft-vote", "members": _MEMBERS},
    "weighted-vote": {"model": "weighted-vote", "members": _MEMBERS},
    "tempered-vote": {
        "model": "weighted-vote",
        "param": {"weights": [3, 1, 1], "temperature": 0.7},
        "members": _MEMBERS,
    },
    "stacking": {"model": "stacking", "members": _MEMBERS},
    "bagging": {"model": "bagging", "param": {"n_estimators": 3}, "members": _MEMBERS[1:2]},
    "sigmoid": {"model": "logistic", "calibration": "sigmoid"},
    "isotonic": {"model": "logistic", "calibration": "isotonic"},
    "smote": {"model": "logistic", "resampling": "smote"},
    "text": {"model": "logistic"},
    "target-encoded": {"model": "logistic"},
    "text-vote": {"model": "soft-vote", "members": [Recipe("knn"), Recipe("bayes"), Recipe("tree")]},
    "bagged-bayes": {"model": "bagging", "param": {"n_estimators": 2}, "members": _MEMBERS[2:]},
    "bagged-logistic": {"model": "bagging", "param": {"n_estimators": 2}, "members": _MEMBERS[:1]},
    "mean": {"model": "mean"} | _REGRESSION,
    "log-linear": {"model": "linear", "log_target": True} | _REGRESSION,
    "bagged-linear": {"model": "bagging", "param": {"n_estimators": 2}, "members": [Recipe("linear")]} | _REGRESSION,
    "regression-knn": {"model": "knn", "param": {"weights": "distance"}} | _REGRESSION,
    "regression-stacking": {
        "model": "stacking",
        "members": [
            Recipe("tree", {"max_depth": 3}),
            Recipe("forest", _SMALL_FOREST_PARAMS),
            Recipe("boosting", {"max_iter": 4, "max_leaf_nodes": 4, "learning_rate": 0.5, "loss": "poisson"}),
        ],
    }
    | _REGRESSION,
    "kmeans": {"model": "kmeans", "k": 3},
    "gmm": {"model": "gmm", "k": 2},
    "isolation-forest": {"model": "isolation-forest", "param": {"n_estimators": 10}},
}


def train_model(engine, source, path, **options):
    response = engine.run_step("train", source, output=OutputFile(str(path), force=True), **options)
    return str(path), response


def predict_file(engine, model_path, source, **options):
    """Return the columns that the model at `model_path` appends to `source`."""
    rows = pd.read_csv(io.BytesIO(engine.export_file("rows", "predict", source, model_file=str(model_path), **options)))
    return rows.loc[:, next(name for name in ("prediction", "cluster", "anomaly_score") if name in rows) :]


def write_sample_rows(model_name, directory, row_slice):
    sample, target = ("spam", "label") if model_name.startswith("text") else ("churn", "churned")
    path = Path(directory) / f"{sample}.csv"
    table = pd.read_csv(resolve_source_path(f"sample:{sample}"), dtype=str)
    if model_name == "target-encoded":  # A column with more than 50 categories is target-encoded.
        table["town"] = [f"town {index % 60}" for index in table.index]
    table[row_slice].to_csv(path, index=False)
    return path, target


def get_new_rows_path(model_path):
    """Return the input of the expected predictions. It is a fixture too, because the samples can change."""
    return FIXTURE_DIRECTORY / "new-rows" / ("spam.csv" if model_path.stem.startswith("text") else "churn.csv")


def predict_new_rows(engine, model_path):
    return json.loads(predict_file(engine, model_path, get_new_rows_path(model_path)).to_json(orient="values"))


def parse_rows(model, path):
    """Return the columns of the table at `path`, parsed as the input of the loaded `model`."""
    schema = model.metadata.input_schema
    (batch,) = schema.read_batches(partial(iter_raw_chunks, SourceCache().get_source(str(path))), Study(str(path)))
    return schema.parse_columns(batch)


def list_fixture_paths():
    return sorted(path for directory in FIXTURE_DIRECTORIES.values() for path in directory.glob("*.tenfold"))


def format_fixture_id(model_path):
    return str(model_path.relative_to(FIXTURE_DIRECTORY).with_suffix(""))


def read_expected_predictions(model_path):
    return json.loads(model_path.with_name("expected_predictions.json").read_text())[model_path.stem]


def main():
    fixture_directory = FIXTURE_DIRECTORIES[FORMAT_VERSION]
    fixture_directory.mkdir(exist_ok=True)
    expected_path = fixture_directory / "expected_predictions.json"
    expected = json.loads(expected_path.read_text()) if expected_path.exists() else {}
    with EngineClient(cache=False) as client, tempfile.TemporaryDirectory() as directory:
        for model_name, recipe in RECIPES.items():
            if not (model_path := fixture_directory / f"{model_name}.tenfold").exists():
                row_count = 40 if model_name.startswith("text") else 300
                source, target = write_sample_rows(model_name, directory, slice(row_count))
                train_model(EngineDriver(client), source, model_path, **{"target": target} | recipe)
                expected[model_name] = predict_new_rows(EngineDriver(client), model_path)
    expected_path.write_text(
        "{\n" + ",\n".join(f'"{model_name}": {json.dumps(rows)}' for model_name, rows in expected.items()) + "\n}\n"
    )


if __name__ == "__main__":
    main()
