"""Imports what a supervised fit needs, with the default model's library. The fork server preloads this."""

import engine.training.cross_validation  # noqa: F401
from engine.models import registry

for family in registry.FAMILIES.values():
    if family.libraries and not family.load_error:
        family.import_dependencies(class_count=2)
