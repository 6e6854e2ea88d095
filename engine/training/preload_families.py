"""Imports every model family. The fork server preloads this for the app, and for a step that fits many models."""

from sklearn.utils import check_array

import engine.training.preload_training  # noqa: F401
from engine.models import registry
from engine.runtime.lazy_imports import import_core_modules

import_core_modules()
check_array([[0]])  # Imports the array API namespace, which would otherwise be timed as part of a first fit.
for family in registry.FAMILIES.values():
    if not family.load_error:
        family.import_dependencies(class_count=2)
