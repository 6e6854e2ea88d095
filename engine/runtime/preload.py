"""The first module that the fork server imports. No preloaded module may fit: a fork after OpenMP can deadlock."""

import gc

from engine.runtime.lazy_imports import enable_lazy_imports

gc.disable()  # Imports create little garbage. Each worker enables it again.
enable_lazy_imports(is_worker=True)
