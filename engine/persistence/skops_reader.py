"""Reads the values in skops data from its schema and .npy members, without importing the classes that it names."""

import json
from types import SimpleNamespace
from typing import Any
from zipfile import ZipFile

from engine.persistence.archive import open_archive, parse_array

type _Node = dict[str, Any]


class EstimatorState:
    """The attributes of a stored object. Each is parsed on access, so unused ones can be of any type."""

    def __init__(self, node: _Node, archive: ZipFile) -> None:
        self.module_name: str = node["__module__"]
        self.class_name: str = node["__class__"]
        self._node = node
        self._archive = archive

    def __getattr__(self, name: str) -> Any:
        attribute_nodes = self._node["content"]["content"]
        if name not in attribute_nodes:
            raise AttributeError(f"{self.class_name} has no attribute {name}")
        return _parse_node(attribute_nodes[name], self._archive)


def read_skops_list(skops_data: bytes) -> list[Any]:
    """Return the list in `skops_data`, with an `EstimatorState` for each object that is not plain data."""
    archive = open_archive(skops_data)
    return list(_parse_node(json.loads(archive.read("schema.json")), archive))


def _parse_node(node: _Node, archive: ZipFile) -> Any:
    match node["__loader__"]:
        case "JsonNode":
            return json.loads(node["content"])
        case "ListNode" | "TupleNode":
            return [_parse_node(item, archive) for item in node["content"]]
        case "DictNode":
            return {key: _parse_node(item, archive) for key, item in node["content"].items()}
        case "NdArrayNode":
            return parse_array(archive.read(node["file"]))[()]
        case "SparseMatrixNode":
            with open_archive(archive.read(node["file"])) as matrix_archive:
                names = ("data", "indices", "indptr", "shape")
                return SimpleNamespace({name: parse_array(matrix_archive.read(f"{name}.npy")) for name in names})
        case "TreeNode":
            state = _parse_node(node["content"], archive)
            return SimpleNamespace(
                children_left=state["nodes"]["left_child"],
                children_right=state["nodes"]["right_child"],
                feature=state["nodes"]["feature"],
                threshold=state["nodes"]["threshold"],
                value=state["values"],
            )
        case _:
            return EstimatorState(node, archive)
