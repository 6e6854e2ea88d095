"""The source packages have no import cycle and stay small."""

from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import grimp

ROOT_PACKAGES = ("engine", "tenfold", "tui")
MAX_FILES_PER_PACKAGE = 20


def test_imports_are_acyclic():
    graph = grimp.build_graph(*ROOT_PACKAGES, cache_dir=None)  # Includes lazy and `TYPE_CHECKING` imports.
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) == len(imports)  # `CycleError` lists a cycle.


def test_only_per_step_packages_exceed_the_file_limit():
    root = Path(__file__).parents[1]
    file_counts = Counter(path.parent for package in ROOT_PACKAGES for path in (root / package).rglob("*.py"))
    assert {directory.name for directory, count in file_counts.items() if count > MAX_FILES_PER_PACKAGE} == {"steps"}
