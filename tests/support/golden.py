"""Golden files recorded from the released commit 268eba4. Never regenerate them: users have files like these."""

import json
from pathlib import Path

GOLDEN_DIRECTORY = Path(__file__).parents[1] / "golden"


def read_golden_json(filename):
    return json.loads((GOLDEN_DIRECTORY / filename).read_text())


def collect_key_paths(value, prefix=""):
    """Return the dotted path of every key in the decoded JSON `value`. Lists add no path component."""
    if isinstance(value, list):
        return {path for item in value for path in collect_key_paths(item, prefix)}
    if isinstance(value, dict):
        nested_paths = (collect_key_paths(item, f"{prefix}{key}.") for key, item in value.items())
        return {f"{prefix}{key}" for key in value}.union(*nested_paths)
    return set()
