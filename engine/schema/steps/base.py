"""The description of a step that the engine and the terminal share."""

import importlib
from types import ModuleType
from typing import Literal, get_args

from engine.schema.base import FrozenStruct
from engine.schema.problem_types import ProblemTypeName
from engine.schema.recipe import Recipe


class Export(FrozenStruct, frozen=True):
    """A file that a step can write. `name` is its flag and its entry in the export dialog."""

    name: str
    suffix: str
    description: str


class Step(FrozenStruct, frozen=True):
    """A step's metadata. `name` is its CLI name, and `section` is its group in the app's step list."""

    name: str
    section: str
    title: str
    question: str
    # A "labels" step also accepts external predictions; a "model" step must fit a model.
    requires: Literal["table", "labels", "model"] = "model"
    problem_types: tuple[ProblemTypeName, ...] = get_args(ProblemTypeName)
    keywords: str = ""  # Further search terms for the command palette.
    exports: tuple[Export, ...] = ()
    input_file_params: tuple[str, ...] = ()  # These parameters name files, which no output may overwrite.
    # External names of the `Recipe` fields that the step applies. Commands refuse the flags of the others.
    recipe_options: tuple[str, ...] = tuple(name for name in Recipe.get_external_names() if name != "k")
    unused_study_options: tuple[str, ...] = ()  # Commands warn that these have no effect.
    models: tuple[str, ...] = ()  # If the step fits only certain models: their names, the main one first.
    hyperparameter_options: dict[str, str] = {}  # Step parameter -> the hyperparameter of the recipe that it overrides.
    uses_adopted_recipes: bool = False  # The app passes the recipes adopted earlier as the `also` parameter.
    model_specific_params: tuple[str, ...] = ()  # The app drops these parameters when the model changes.
    supports_preview: bool = False  # For unsupervised steps; every cross-validated step has a preview.
    evaluates_holdout: bool = False
    starts_workers: bool = True  # If false, the step calls `Job.start_workers` when it needs them.
    fits_many_models: bool = False  # The fork server preloads every model family.
    repeated_panels: tuple[str, ...] = ()  # Text and reports repeat these for each of `iter_static_states`.
    unreported_panels: tuple[str, ...] = ()  # Reports omit these, as they hold table rows or repeat another section.

    @property
    def is_supervised(self) -> bool:
        return self.requires != "table"

    @property
    def spec(self) -> ModuleType:
        """The module that defines the step's `Params` and `Result`."""
        return self.import_module("engine.schema.steps")

    def applies_to(self, task: ProblemTypeName | None) -> bool:
        """Return whether the step supports `task`. Every step supports None, an unknown task."""
        return task is None or task in self.problem_types

    def get_module_name(self, package: str) -> str:
        """Return the name of this step's module in `package`. Each has a spec, a run, a view and a screen module."""
        return f"{package}.{self.name.replace('-', '_')}"

    def import_module(self, package: str) -> ModuleType:
        """Import this step's module from `package`."""
        return importlib.import_module(self.get_module_name(package))
