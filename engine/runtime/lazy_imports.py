"""Lazy loading of slow imports."""

import gc
import importlib
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from functools import cache

_import_lock = threading.RLock()
_RARE_SCIPY_MODULES = ("scipy.integrate", "scipy.interpolate", "scipy.linalg.interpolative", "scipy.stats")
_CORE_MODULES = ("scipy.sparse", "scipy.special")  # Lazy in the engine's own modules, since `predict` rarely uses them.
# By pattern of the importing module's name: the prefixes of the names that it imports lazily. None of them is
# imported for a side effect. An array API namespace imports all of NumPy's subpackages, and with them pytest.
_LAZY_NAMES_BY_IMPORTER = {
    "*": ("_colorize.",),
    "engine.*": _RARE_SCIPY_MODULES + _CORE_MODULES,
    "engine.inspection.*": ("sklearn.",),
    "engine.sklearn_internals.*": ("sklearn.",),
    **{f"engine.steps.{name}": ("engine.persistence.model_export.",) for name in ("anomaly", "gmm", "kmeans")},
    "engine.tables.readers.format_detection": ("engine.tables.readers.",),
    "imblearn.*": _RARE_SCIPY_MODULES,
    "numpy.f2py*": ("numpy.f2py.",),
    "pandas*": ("pandas.io.api", "pandas.io.json", "pandas.testing"),
    "scipy.*": ("scipy._external.array_api_compat.numpy.", "scipy._lib._array_api.np_compat."),
    "scipy.optimize.*": _RARE_SCIPY_MODULES,
    "sklearn*": (*_RARE_SCIPY_MODULES, "sklearn.utils._show_versions."),
    "sklearn.base": ("sklearn.utils.",),
    "sklearn.model_selection._split": ("scipy.special.",),
    "sklearn.utils": ("sklearn.utils.",),
    "sklearn.utils.*": (
        "joblib.", "narwhals.", "scipy.sparse.csgraph.", "scipy.sparse.linalg.", "scipy.special.", "scipy.linalg.",
        "sklearn.externals.array_api_compat.numpy.", "sklearn.utils.parallel.",
    ),
    "sklearn.utils._repr_html.*": ("sklearn.utils.fixes.",),
    "sklearn.utils._set_output": ("scipy.", "sklearn.utils.fixes."),
}  # fmt: skip
# The engine fits nothing, so it mostly needs no more of an estimator than its parameters, from `sklearn.base`.
_ENGINE_LAZY_NAMES = {"engine.*": ("lightgbm.", "scipy.", "sklearn.")}
# These import their own submodules only to re-export names, so that one estimator does not load all the others.
_REEXPORTING_PACKAGES = {"scipy.optimize"} | {
    f"sklearn.{name}"
    for name in (
        "callback", "cluster", "compose", "covariance", "decomposition", "ensemble", "feature_selection",
        "linear_model", "manifold", "metrics", "metrics.cluster", "model_selection", "neighbors", "preprocessing",
        "svm",
    )
}  # fmt: skip


def enable_lazy_imports(*, is_worker: bool) -> None:
    """Defer the library imports that few jobs need until their first use in this process.

    The filter makes all other imports eager, including those marked `lazy`, so the engine uses function-level imports.
    """
    rules = [*_LAZY_NAMES_BY_IMPORTER.items(), *(() if is_worker else _ENGINE_LAZY_NAMES.items())]

    @cache
    def get_lazy_names(importer: str) -> tuple[str, ...]:
        if importer in _REEXPORTING_PACKAGES:
            return (f"{importer}.",)
        return tuple(name for pattern, names in rules if fnmatchcase(importer, pattern) for name in names)

    def is_lazy_import(importer: str | None, name: str, fromlist: tuple[str, ...] | None) -> bool:
        lazy_names = get_lazy_names(importer or "")
        return bool(lazy_names) and any(f"{name}.{part}.".startswith(lazy_names) for part in fromlist or ("",))

    sys.set_lazy_imports_filter(is_lazy_import)
    sys.set_lazy_imports("all")


@cache
def import_core_modules() -> None:
    """Import `_CORE_MODULES` now, so that concurrent jobs do not first use them outside of `guard_imports`."""
    with guard_imports():
        for name in _CORE_MODULES:
            importlib.import_module(name)


@contextmanager
def guard_imports() -> Iterator[None]:
    """Serialize imports so that no thread sees a partially initialized package, and suspend GC while they run."""
    with _import_lock:
        module_count, was_enabled = len(sys.modules), gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            if len(sys.modules) > module_count + 100:
                gc.freeze()
            if was_enabled:
                gc.enable()
