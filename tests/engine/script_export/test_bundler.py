"""The bundler includes whole definitions from standalone modules."""

import ast
import importlib
import inspect
import sys
from collections import Counter

import pytest

from engine.problem.splitters import split_by_time
from engine.script_export.bundler import STANDALONE_MODULES, Definition, bundle_program, load_namespace

PROGRAM = '''"""Docstring."""
import os
from {module} import {name}
RESULT = lambda: {name}
if __name__ == "__main__":
    pass
'''


def test_bundle_has_verbatim_definitions_and_only_used_imports():
    source = bundle_program(PROGRAM.format(module="engine.problem.splitters", name="split_by_time"), {})
    assert inspect.getsource(split_by_time) in source
    assert "def _exclude_shared_groups" in source
    assert "import numpy as np" in source
    assert not any(text in source for text in ("def make_time_folds", "import os", "from engine"))


def test_import_from_other_engine_module_is_rejected():
    with pytest.raises(ValueError, match=r"engine\.problem\.problem: it is not in STANDALONE_MODULES"):
        bundle_program(PROGRAM.format(module="engine.problem.problem", name="Problem"), {})


@pytest.mark.parametrize("module", STANDALONE_MODULES)
def test_standalone_module_imports_only_libraries_and_standalone_modules(module):
    tree = ast.parse(inspect.getsource(importlib.import_module(module)))
    imported_modules = {
        getattr(node, "module", None) or alias.name
        for node in ast.walk(tree)
        if isinstance(node, ast.Import | ast.ImportFrom)
        for alias in node.names
    }
    packages = {name.partition(".")[0] for name in imported_modules - set(STANDALONE_MODULES)}
    assert packages - sys.stdlib_module_names <= {
        "numpy",
        "pandas",
        "sklearn",
        "duckdb",
        "threadpoolctl",
        "imblearn",
        "lightgbm",
        "pyarrow",
        "python_calamine",
    }


def test_standalone_modules_define_distinct_names():
    name_counts = Counter(
        name
        for module in STANDALONE_MODULES
        for name, item in load_namespace(module).items()
        if isinstance(item, Definition)
    )
    del name_counts["Array"]  # Two layers declare this alias of `NDArray[Any]`.
    assert [name for name, count in name_counts.items() if count > 1] == []
