"""Giving a tree ensemble other trees. Training decides where a tree branches, as well as its thresholds and leaves.

The numbers of trees, nodes and leaf weights stay. The nodes are dealt out evenly, and each tree is laid out as a heap:
node `i` branches to `2i + 1` and `2i + 2`.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from onnxtools.errors import OnnxToolsError
from onnxtools.model import Node, node_label
from onnxtools.rewrite.pruning import remove_named


def rebuild_trees(proto: onnx.NodeProto, node: Node) -> None:
    """`node` is the record of `proto`."""
    if any(attribute.reference for attribute in node.attributes.values()):
        raise OnnxToolsError(f"{node_label(node)} gets its trees from a function's call, so it can't be anonymized.")
    attributes = _linked_trees(node) if node.op_type == "TreeEnsemble" else _listed_trees(node)
    present = {name: value for name, value in attributes.items() if name in node.attributes and value != []}
    remove_named(proto.attribute, attributes)
    proto.attribute.extend(helper.make_attribute(name, value) for name, value in present.items())


def _listed_trees(node: Node) -> Mapping[str, Any]:
    """TreeEnsembleClassifier and TreeEnsembleRegressor list their leaves among their nodes."""
    count, trees = _length(node, "nodes_treeids"), len(set(node.get("nodes_treeids") or ()))
    # A binary tree has an odd number of nodes. One that is left over becomes a tree of its own.
    pairs, left_over = divmod(count - trees, 2)
    rows, leaves = [], []
    for tree, branches in enumerate([*_shares(pairs, trees), *[0] * left_over]):
        for number in range(2 * branches + 1):
            if number < branches:
                rows.append((tree, number, 2 * number + 1, 2 * number + 2, "BRANCH_LEQ"))
            else:
                rows.append((tree, number, 0, 0, "LEAF"))
                leaves.append((tree, number))
    columns = ("nodes_treeids", "nodes_nodeids", "nodes_truenodeids", "nodes_falsenodeids", "nodes_modes")
    attributes = {name: [row[column] for row in rows] for column, name in enumerate(columns)}
    for kind in ("class", "target"):
        weights = _length(node, f"{kind}_nodeids") if leaves else 0
        places = [leaves[number * len(leaves) // weights] for number in range(weights)]
        attributes[f"{kind}_treeids"] = [tree for tree, _ in places]
        attributes[f"{kind}_nodeids"] = [leaf for _, leaf in places]
    return attributes


def _linked_trees(node: Node) -> Mapping[str, Any]:
    """TreeEnsemble lists only branches. Each of their two sides is another branch, or a leaf."""
    count, leaves = _length(node, "nodes_truenodeids"), _length(node, "leaf_targetids")
    roots: list[int] = []
    sides: list[tuple[int, int]] = []
    used_leaves = 0
    for branches in filter(None, _shares(count, _length(node, "tree_roots"))):
        roots.append(len(sides) // 2)
        for child in range(1, 2 * branches + 1):
            if child < branches:
                sides.append((roots[-1] + child, 0))
            else:
                sides.append((used_leaves % max(leaves, 1), 1))
                used_leaves += 1
    attributes: dict[str, Any] = {"tree_roots": roots}
    for side, entries in (("true", sides[::2]), ("false", sides[1::2])):
        attributes[f"nodes_{side}nodeids"] = [number for number, _ in entries]
        attributes[f"nodes_{side}leafs"] = [is_leaf for _, is_leaf in entries]
    if modes := node.get("nodes_modes"):
        attributes["nodes_modes"] = numpy_helper.from_array(np.sort(modes.numpy()))
    return attributes


def _length(node: Node, attribute: str) -> int:
    return len(node.get(attribute) or ())


def _shares(total: int, parts: int) -> Sequence[int]:
    return [(total + part) // parts for part in range(parts)]
