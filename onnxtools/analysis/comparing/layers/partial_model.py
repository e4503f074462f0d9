"""Running some of the nodes of a model, or of two at once.

Each model is written once to a temporary folder, with its weights in a file of their own. A piece is then a small file
beside them that holds only nodes, and the runtime maps just the weights that those read. In a piece, every name starts
with its model's letter.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper

from onnxtools.analysis.comparing.layers.pairing import Region
from onnxtools.formats.encoding import text
from onnxtools.formats.loader import load
from onnxtools.formats.saving import write_model
from onnxtools.formats.skeleton import Skeleton, iter_graphs
from onnxtools.graph.index import GraphIndex
from onnxtools.graph.links import Vertex, Wire
from onnxtools.model import Model
from onnxtools.runtime.session import Runtime, Session
from onnxtools.verify.error import Array
from onnxtools.verify.evidence import RANDOM_OPERATORS

_FIRST_IR_WITH_CONSTANT_INITIALIZERS = 4
_SEED = 1


class StagedModel:
    """A model in the folder."""

    def __init__(self, model: Model, index: GraphIndex, letter: str, folder: Path) -> None:
        self.folder, self._prefix = folder, f"{letter}:"
        skeleton = Skeleton(model)
        proto = skeleton.proto()
        self.is_random = _seed(proto)
        path = folder / f"{letter}.onnx"
        write_model(proto, skeleton, path, external=True)
        self.whole = load(path)
        self.proto = Skeleton(self.whole).proto()
        graph = self.proto.graph
        for inner in iter_graphs(graph):
            _add_prefix(inner, self._prefix)
        nodes = index.order(model.graph) if model.format == "ort" else model.graph.nodes
        self.nodes = dict(zip(map(index.vertex, nodes), graph.node, strict=True))
        self.initializers = {tensor.name: tensor for tensor in graph.initializer}
        self.sparse = {tensor.values.name: tensor for tensor in graph.sparse_initializer}
        self.inputs: dict[Wire, Array] = {}
        """What the model is fed."""

    def name(self, wire: Wire) -> str:
        return self._prefix + wire.name


class PartialModel:
    """A graph under construction. It takes its opsets from the model that it starts with."""

    def __init__(self, staged: StagedModel) -> None:
        self._folder = staged.folder
        version = max(staged.proto.ir_version, _FIRST_IR_WITH_CONSTANT_INITIALIZERS)
        self._proto = onnx.ModelProto(ir_version=version, opset_import=staged.proto.opset_import)
        self._proto.functions.extend(staged.proto.functions)
        self._graph = self._proto.graph
        self._graph.name = "piece"
        self._feeds: dict[str, Array] = {}
        self._added: set[Vertex | Wire] = set()

    def feed(self, name: str, array: Array) -> None:
        if name not in self._feeds:
            self._feeds[name] = array
            kind = (
                onnx.TensorProto.STRING if array.dtype.kind in "OUS" else helper.np_dtype_to_tensor_dtype(array.dtype)
            )
            self._graph.input.append(helper.make_tensor_value_info(name, kind, array.shape))

    def add_region(self, staged: StagedModel, region: Region, cut: Collection[Wire]) -> None:
        """Nodes write a wire of `cut` under its `own_name`. Those that read it get whatever else has its name."""
        for vertex in region.vertices:
            if vertex in self._added:
                continue
            self._added.add(vertex)
            node = self._graph.node.add()
            node.CopyFrom(staged.nodes[vertex])
            for slot, wire in enumerate(vertex.outputs):
                if wire in cut:
                    node.output[slot] = own_name(node.output[slot])
                if wire in region.form.halves:
                    name = node.output[slot]
                    node.output[slot] = f"unrounded {name}"
                    self.store(node.output[slot], name)
            if vertex in region.form.adapters and vertex.input(0) in cut:
                node.input[0] = own_name(node.input[0])
            for wire in vertex.needs:
                if not wire.producer and wire not in self._added:
                    self._add_given(staged, wire)

    def _add_given(self, staged: StagedModel, wire: Wire) -> None:
        self._added.add(wire)
        name = staged.name(wire)
        if wire in staged.inputs:
            self.feed(name, staged.inputs[wire])
        elif name in staged.initializers:
            self._graph.initializer.append(staged.initializers[name])
        elif name in staged.sparse:
            self._graph.sparse_initializer.append(staged.sparse[name])

    def compute(self, operator: str, *operands: str | float, to: np.dtype[Any] | None = None, name: str = "") -> str:
        """Add a node, and give the name of its result. A number is a float32 constant, and `to` is for a Cast."""
        name = name or f"C:{len(self._graph.node)}"
        inputs = []
        for operand in operands:
            if not isinstance(operand, str):
                constant = f"K:{len(self._graph.initializer)}"
                self._graph.initializer.append(onnx.numpy_helper.from_array(np.array(operand, np.float32), constant))
                operand = constant
            inputs.append(operand)
        number = None if to is None else helper.np_dtype_to_tensor_dtype(to)
        self._graph.node.append(helper.make_node(operator, inputs, [name], to=number))
        return name

    def store(self, value: str, name: str) -> None:
        """Make a float16 value really be one.

        The CPU provider computes in float32 from one float16 node to the next, which hides the overflow that a GPU
        would meet. It does so through a single Identity too, but not through two.
        """
        self.compute("Identity", self.compute("Identity", value), name=name)

    def run(self, runtime: Runtime, names: Sequence[str]) -> Mapping[str, Any]:
        """Raises `WorkerError`."""
        self._graph.output.extend(onnx.ValueInfoProto(name=name) for name in dict.fromkeys(names))
        path = self._folder / "piece.onnx"
        path.write_bytes(self._proto.SerializeToString())
        with Session(runtime, load(path)) as session:
            return session.run(self._feeds)


def own_name(name: str) -> str:
    return f"own {name}"


def _add_prefix(graph: onnx.GraphProto, prefix: str) -> None:
    def renamed(names: Iterable[str]) -> list[str]:
        return [name and prefix + text(name) for name in names]

    sparse = [tensor.values for tensor in graph.sparse_initializer]
    named: list[Any] = [*graph.input, *graph.output, *graph.value_info, *graph.initializer, *sparse, *graph.node]
    for item in named:
        (item.name,) = renamed([item.name])
    for node in graph.node:
        node.input[:], node.output[:] = renamed(node.input), renamed(node.output)


def _seed(model: onnx.ModelProto) -> bool:
    """Make both models, and every piece of them, draw the same numbers. Returns whether any node draws some."""
    found = False
    bodies: list[Any] = [model.graph, *model.functions]
    for body in bodies:
        for node in (node for graph in iter_graphs(body) for node in graph.node):
            if not node.domain and node.op_type in RANDOM_OPERATORS:
                found = True
                if all(attribute.name != "seed" for attribute in node.attribute):
                    node.attribute.append(helper.make_attribute("seed", float(_SEED)))
    return found
