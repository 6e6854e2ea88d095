import subprocess
import sys

CHECK_SCRIPT = """
import sys

import engine.runtime.preload
import engine.training.preload_training

assert "lightgbm" in sys.modules
assert not {"joblib", "scipy.optimize", "sklearn.ensemble", "sklearn.linear_model"} & sys.modules.keys()
import engine.training.preload_families

assert not {"scipy.integrate", "scipy.interpolate", "scipy.stats"} & sys.modules.keys()
from sklearn.metrics import roc_auc_score

print(roc_auc_score([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8]), "scipy.integrate" in sys.modules)
"""


ENGINE_SCRIPT = """
import sys

from engine.runtime.lazy_imports import enable_lazy_imports

enable_lazy_imports(is_worker=False)
import engine.steps.anomaly, engine.steps.metrics
from engine.models import dataset_stats, registry
from engine.schema.recipe import Recipe

print(registry.resolve_params(Recipe(), dataset_stats.DatasetStats(5000, 10, False))["num_leaves"])
print({"lightgbm", "scipy.spatial", "sklearn.cluster", "sklearn.utils.validation"} & sys.modules.keys())
"""


def test_engine_plans_a_default_fit_without_the_fitting_libraries():
    assert subprocess.check_output([sys.executable, "-c", ENGINE_SCRIPT], text=True) == "12\nset()\n"


def test_workers_import_rarely_used_modules_lazily():
    assert subprocess.check_output([sys.executable, "-c", CHECK_SCRIPT], text=True) == "0.75 True\n"
