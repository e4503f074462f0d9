"""The graphs of a draft, each as a message and as a record."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import onnx

from onnxtools.model import Graph, Model
from onnxtools.rewrite.draft import pair_all_graphs


@dataclass(frozen=True, slots=True)
class GraphPair:
    proto: Any
    graph: Graph


def iter_places(proto: onnx.ModelProto, model: Model) -> Iterator[GraphPair]:
    return (GraphPair(*pair) for pair in pair_all_graphs(proto, model))
