"""Makes a program standalone by replacing its imports from the engine with the imported definitions."""

import ast
import importlib
import inspect
import sys
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cache

from engine.script_export.expressions import INDENT, MAX_LINE_LENGTH, Import

# The modules whose definitions a script may include. They import only each other, the standard library, numpy,
# pandas, scikit-learn with threadpoolctl, imbalanced-learn, LightGBM, DuckDB and the readers' libraries. No name has
# two meanings in them.
STANDALONE_MODULES = (
    "engine.array_models.base",
    "engine.array_models.basis_functions",
    "engine.array_models.prediction_intervals",
    "engine.array_models.target_transform",
    "engine.estimators.base",
    "engine.estimators.basis_expansion",
    "engine.estimators.boosted_trees",
    "engine.estimators.network_optimizer",
    "engine.estimators.neural_network",
    "engine.evaluation.ranking_strata",
    "engine.preprocessing.normalization",
    "engine.preprocessing.quantization",
    "engine.preprocessing.rare_values",
    "engine.preprocessing.samplers",
    "engine.problem.hash_split",
    "engine.problem.response",
    "engine.problem.splitters",
    "engine.schema.problem_types",
    "engine.script_export.definitions.classification",
    "engine.script_export.definitions.converters",
    "engine.script_export.definitions.encoders",
    "engine.script_export.definitions.estimators",
    "engine.script_export.definitions.expressions",
    "engine.script_export.definitions.readers",
    "engine.script_export.definitions.regression",
    "engine.script_export.definitions.time_ordered",
    "engine.tables.array_types",
    "engine.tables.parsing.category_matching",
    "engine.tables.readers.arff_syntax",
    "engine.tables.readers.arrow_flattening",
    "engine.tables.readers.record_flattening",
    "engine.tables.readers.worksheet_cells",
    "engine.tables.sql_evaluation",
    "engine.training.voting",
)


@dataclass(frozen=True)
class Definition:
    """A top-level function, class or assignment, with its source text."""

    node: ast.stmt
    source: str


type Namespace = dict[str, Import | Definition]


def bundle_program(source: str, extra_imports: dict[str, Import]) -> str:
    """Return `source` without its unused imports, and with the engine's definitions before its last statement.

    `source` is a docstring, imports, a body and a `__main__` guard. `extra_imports` binds further names that it uses.
    """
    docstring, *statements, main_guard = ast.parse(source).body
    namespace: Namespace = {name: item for name, item in _build_namespace(source).items() if isinstance(item, Import)}
    namespace |= extra_imports
    dependencies = _Dependencies()
    for statement in statements:
        dependencies.collect(statement, namespace)
    last_import = [statement for statement in statements if isinstance(statement, ast.Import | ast.ImportFrom)][-1]
    lines = source.split("\n")
    body = "\n".join(lines[last_import.end_lineno : main_guard.lineno - 1]).strip()
    definitions = dependencies.definitions.values()
    constants = [item.source for item in definitions if not isinstance(item.node, ast.FunctionDef | ast.ClassDef)]
    sections = [
        "\n\n".join([_get_source(docstring, lines), _format_imports(dependencies.imports), body]),
        "\n".join(["# Supporting definitions.", *constants]),
        *(item.source for item in definitions if isinstance(item.node, ast.FunctionDef | ast.ClassDef)),
        _get_source(main_guard, lines),
    ]
    return "\n\n\n".join(sections) + "\n"


@cache
def load_namespace(module: str) -> Namespace:
    """Return the top-level imports and definitions of a standalone `module`, by name."""
    if module not in STANDALONE_MODULES:
        raise ValueError(f"A script cannot include definitions from {module}: it is not in STANDALONE_MODULES.")
    return _build_namespace(inspect.getsource(importlib.import_module(module)))


@dataclass
class _Dependencies:
    imports: set[Import] = field(default_factory=set)
    definitions: dict[str, Definition] = field(default_factory=dict)  # Each one follows those that it uses.
    _visited_names: set[str] = field(default_factory=set)

    def collect(self, node: ast.stmt, namespace: Namespace) -> None:
        """Add the transitive dependencies of `node`, whose global names are bound in `namespace`."""
        for child in ast.walk(node):
            if isinstance(child, ast.Name) and child.id in namespace:
                self._resolve_name(child.id, namespace)

    def _resolve_name(self, name: str, namespace: Namespace) -> None:
        match namespace[name]:
            case Import(module) if module.startswith("engine."):
                self._resolve_name(name, load_namespace(module))
            case Import() as library_import:
                self.imports.add(library_import)
            case Definition(node) as definition if name not in self._visited_names:
                self._visited_names.add(name)
                self.collect(node, namespace)
                self.definitions[name] = definition


def _build_namespace(source: str) -> Namespace:
    namespace: Namespace = {}
    lines = source.split("\n")
    for node in ast.parse(source).body:
        match node:
            case ast.Import(names=aliases) | ast.ImportFrom(names=aliases):
                module = getattr(node, "module", "")
                for alias in aliases:
                    namespace[alias.asname or alias.name.partition(".")[0]] = Import(module, ast.unparse(alias))
            case (
                ast.FunctionDef(name=name)
                | ast.ClassDef(name=name)
                | ast.Assign(targets=[ast.Name(id=name)])
                | ast.AnnAssign(target=ast.Name(id=name))
                | ast.TypeAlias(name=ast.Name(id=name))
            ):
                namespace[name] = Definition(node, _get_source(node, lines))
    return namespace


def _get_source(node: ast.stmt, lines: list[str]) -> str:
    first_line = min(item.lineno for item in (node, *getattr(node, "decorator_list", ())))
    return "\n".join(lines[first_line - 1 : node.end_lineno])


def _format_imports(imports: set[Import]) -> str:
    """Format `imports` in two groups: the standard library, then the others."""
    names_by_module = defaultdict(list)
    for item in sorted(imports, key=lambda item: (item.module, item.name)):
        names_by_module[item.module].append(item.name)
    standard_lines, library_lines = list[str](), list[str]()
    for module, names in names_by_module.items():
        lines = [f"from {module} import {', '.join(names)}"] if module else [f"import {name}" for name in names]
        if len(lines[0]) > MAX_LINE_LENGTH:
            lines = [f"\n{INDENT}".join([f"from {module} import (", *(f"{name}," for name in names)]) + "\n)"]
        for line in lines:
            is_standard = line.split()[1].partition(".")[0] in sys.stdlib_module_names
            (standard_lines if is_standard else library_lines).append(line)
    return "\n\n".join("\n".join(lines) for lines in (standard_lines, library_lines))
