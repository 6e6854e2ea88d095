"""Detects a module of the caller's that shadows one of Tenfold's other top-level packages."""

from importlib.util import find_spec
from pathlib import Path

_PACKAGE_NAMES = ("engine", "tui")


def validate_import_path() -> None:
    """Raise `ImportError` if one of `_PACKAGE_NAMES` resolves to another module. That module is not executed."""
    for name in _PACKAGE_NAMES:
        expected_path = Path(__file__).parents[1] / name / "__init__.py"
        spec = find_spec(name)
        if spec and not (spec.origin and Path(spec.origin).resolve() == expected_path.resolve()):
            location = spec.origin or ", ".join(spec.submodule_search_locations or ())
            raise ImportError(
                f"{location} shadows Tenfold's package {name!r} ({expected_path.parent}). "
                "Rename it, or remove its directory from sys.path.",
                name=name,
                path=spec.origin,
            )
