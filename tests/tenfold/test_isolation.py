"""The API leaves its caller's process as it found it. Each test runs a script that has no `__main__` guard."""

import subprocess
import sys

import pytest

IMPORT_SCRIPT = """
import sys
import tenfold
assert not {"numpy", "pandas", "sklearn", "engine", "tui"} & sys.modules.keys()
"""

STATE_SCRIPT = """
import gc, logging, os, signal, sys, tempfile, warnings
from concurrent.futures import ThreadPoolExecutor

# Importing these libraries changes warnings filters and environment variables.
import numpy as np, pandas as pd, psutil, pyarrow, sklearn.ensemble, threadpoolctl

def get_state():
    return {
        "path": (list(sys.path), os.getcwd(), tempfile.gettempdir()),
        "imports": (list(sys.meta_path), sys.get_lazy_imports(), sys.get_lazy_imports_filter()),
        "environment": dict(os.environ),
        "warnings": (list(warnings.filters), warnings.showwarning, np.geterr(), list(logging.root.handlers)),
        "signals": [signal.getsignal(number) for number in signal.valid_signals()],
        "threads": ({pool["filepath"]: pool["num_threads"] for pool in threadpoolctl.threadpool_info()},
                    pyarrow.cpu_count()),
        "gc": (gc.isenabled(), gc.get_freeze_count(), gc.get_threshold()),
        "random": np.random.get_state()[1].tolist(),
        "config": sklearn.get_config(),
        "children": psutil.Process().children(recursive=True),
    }

os.umask(0o027)
del os.umask  # Even a temporary change would affect other threads.
initial_state = get_state()

import tenfold

rng = np.random.default_rng(0)
X = pd.DataFrame({"size": rng.normal(size=60), "day": [f"{day} March 2020" for day in rng.integers(1, 29, 60)]})
with ThreadPoolExecutor(4) as pool:
    classifier = tenfold.TenfoldClassifier("knn", n_jobs=1, options={"folds": 2})
    pool.submit(classifier.fit, X, X["size"] > 0).result().save("model.tenfold")
    model = tenfold.load_model("model.tenfold")
    sys.setswitchinterval(1e-5)
    rows = list(pool.map(lambda index: model.predict_proba(X[index : index + 1]), range(60)))
assert np.allclose(np.concatenate(rows), classifier.predict_proba(X))
assert os.stat("model.tenfold").st_mode & 0o777 == 0o640
assert not os.listdir(os.environ["TMPDIR"])
for name, value in get_state().items():
    assert value == initial_state[name], (name, value, initial_state[name])
"""


def run_script(directory, code):
    (directory / "script.py").write_text(code)
    return subprocess.run([sys.executable, "script.py"], cwd=directory, capture_output=True, text=True, timeout=120)


def test_import_loads_no_library(tmp_path):
    process = run_script(tmp_path, IMPORT_SCRIPT)
    assert process.returncode == 0, process.stderr


def test_threads_train_and_predict_without_changing_the_process(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path_factory.mktemp("temp")))
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    process = run_script(tmp_path, STATE_SCRIPT)
    assert process.returncode == 0, process.stderr
    assert not process.stdout


@pytest.mark.parametrize("path", ["engine.py", "tui/__init__.py"])
def test_shadowing_module_is_named_and_not_executed(tmp_path, path):
    (tmp_path / path).parent.mkdir(exist_ok=True)
    (tmp_path / path).write_text("raise SystemExit('executed')")
    assert f"ImportError: {tmp_path / path} shadows Tenfold's package" in run_script(tmp_path, "import tenfold").stderr
