"""Runs the engine. Workers do not import a main module of this name again."""

import sys

from engine.runtime.lazy_imports import enable_lazy_imports, guard_imports

enable_lazy_imports(is_worker=False)
with guard_imports():
    from engine.service.server import serve_client

serve_client(*sys.argv[1:])
