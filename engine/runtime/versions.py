"""Source and library versions, which are part of every cache key."""

import hashlib
import os
import sys
from functools import cache
from pathlib import Path

from engine.models import registry

_LIBRARIES = (
    "numpy", "scipy", "pandas", "pyarrow", "scikit_learn", "imbalanced_learn", "fastcluster",
    "chardet", "python_calamine", *(library.lower().replace("-", "_") for library in registry.LIBRARIES),
)  # fmt: skip


@cache
def get_versions() -> dict[str, str]:
    """Return the versions of Python, the engine source (a hash) and `_LIBRARIES`, without importing them."""
    source_hash = hashlib.sha256()
    for path in sorted(Path(__file__).parent.parent.rglob("*.py")):
        if path.parent.name != "samples":
            source_hash.update(path.read_bytes())
    versions = {"python": "{}.{}".format(*sys.version_info), "tenfold": source_hash.hexdigest()[:16]}
    for directory in filter(os.path.isdir, sys.path):
        for dist_info in sorted(Path(directory).glob("*.dist-info")):
            name, _, version = dist_info.stem.lower().partition("-")
            if name in _LIBRARIES:
                versions.setdefault(name, version)
    return versions


@cache
def get_code_version() -> str:
    """Return `get_versions()` as a canonical string for cache keys."""
    return str(sorted(get_versions().items()))
