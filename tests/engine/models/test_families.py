import ast
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import engine as engine_package
from engine.client import EngineClient
from engine.models import registry
from engine.models.dataset_stats import DatasetStats
from engine.preprocessing import resampling
from engine.schema.ensemble_methods import ENSEMBLE_METHODS
from engine.schema.exceptions import UsageError
from engine.schema.recipe import Recipe
from tests.support import models, tables
from tests.support.engine import EngineDriver

ROOT = Path(engine_package.__file__).parent.parent
MODEL_NAMES = {*registry.FAMILIES, *ENSEMBLE_METHODS}
SINGLE_MODEL_STEPS = {"tree", "forest", "boosting"}
ADDED_FAMILY_SOURCE = """
from engine.models.family import ModelFamily

FAMILY = ModelFamily(
    name="lda",
    description="Linear discriminant analysis",
    estimators={"classification": "sklearn.discriminant_analysis:LinearDiscriminantAnalysis"},
    search_space={"solver": ["svd", "lsqr"]},
    cost_rank=35,
    complexity_rank=25,
    needs_scaling=True,
)
"""


def find_model_name_tests(source):
    """Return the model names that `source` compares or matches, and the family names that share a collection."""

    def get_constants(nodes):
        return {node.value for node in nodes if isinstance(node, ast.Constant)}

    names = set()
    if not any(name in source for name in MODEL_NAMES):
        return names
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Compare | ast.MatchValue):
            names |= get_constants(ast.walk(node)) & MODEL_NAMES
        elif isinstance(node, ast.Tuple | ast.List | ast.Set | ast.Dict):
            listed_names = get_constants(ast.iter_child_nodes(node)) & registry.FAMILIES.keys()
            if len(listed_names) > 1:
                names |= listed_names
    return names


@pytest.mark.parametrize(
    "source",
    ["model == 'knn'", "model not in ('knn',)", "match model:\n case 'knn': pass", "{'knn': 1, 'tree': 2}"],
)
def test_model_name_test_is_detected(source):
    assert "knn" in find_model_name_tests(source)


def test_shared_code_does_not_test_model_names():
    shared_paths = [
        path
        for package in ("engine", "tui")
        for path in (ROOT / package).rglob("*.py")
        if path.parent.name != "families" and not (path.parent.name == "steps" and path.stem in SINGLE_MODEL_STEPS)
    ]
    assert len(shared_paths) > 100
    assert {path: names for path in shared_paths if (names := find_model_name_tests(path.read_text()))} == {}


def test_registry_imports_no_numeric_library():
    code = "import sys, engine.models.registry; print(sorted(sys.modules.keys() & {'numpy', 'scipy', 'sklearn'}))"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True) == "[]\n"


def test_added_family_is_compared_tuned_and_saved(tmp_path, monkeypatch, write_table):
    package_path = shutil.copytree(ROOT / "engine", tmp_path / "package" / "engine", symlinks=True)
    (package_path / "models" / "families" / "lda.py").write_text(ADDED_FAMILY_SOURCE)
    monkeypatch.setenv("PYTHONPATH", str(package_path.parent))
    table = tables.make_mixed_table(120)
    path, model_path = write_table(table), tmp_path / "lda.tenfold"
    with EngineClient(jobs=1, cache=False) as client:
        driver = EngineDriver(client)
        comparison = driver.run_step(
            "compare", path, target="label", without=registry.list_model_names("classification")
        )
        tuning = driver.run_step("tune", path, target="label", model="lda")
        models.train_model(driver, path, model_path, target="label", model="lda")
        predictions = models.predict_file(driver, model_path, path)
    assert comparison.result.recommended == "lda"
    assert {candidate.params["solver"] for candidate in tuning.result.candidates} == {"svd", "lsqr"}
    assert (predictions["prediction"] == table["label"]).mean() > 0.7


@pytest.mark.parametrize(
    ("stats", "default_model"),
    [
        (DatasetStats(500, 10, False), "forest"),
        (DatasetStats(500, 300, False), "logistic"),
        (DatasetStats(20_000, 10, False), "lightgbm"),
        (DatasetStats(20_000, 10, True), "logistic"),
    ],
)
def test_default_model_depends_on_stats(stats, default_model):
    assert registry.select_default_model(stats) == default_model


def test_family_without_estimator_for_problem_type_is_rejected():
    with pytest.raises(UsageError, match="bayes does not support regression"):
        registry.get_family(Recipe("bayes"), DatasetStats(500, 10, False, "regression"))


@pytest.mark.parametrize("family", registry.FAMILIES.values(), ids=registry.FAMILIES)
def test_declared_capabilities_match_estimator(family):
    stats = DatasetStats(40, 3, False, next(iter(family.estimators)))
    matrix = np.random.default_rng(0).normal(size=(40, 3))
    estimator = registry.build_estimator(Recipe(family.name), stats, 0).fit(matrix, np.arange(40) % 2)
    assert family.supports_class_weights == resampling.supports_class_weights(estimator)
    assert family.stores_training_rows == (matrix.tobytes() in pickle.dumps(estimator))
    assert family.get_search_space(stats).keys() <= family.resolve_params({}, stats).keys()
