"""Running some of the nodes of a model, or of two at once.

Each model is written once to a temporary folder, with its weights in a file of their own. A piece is then a small file
beside them that holds only nodes, and the runtime maps just the weights that those read. In a piece, every name starts
with its model's letter.
"""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper

from onnxtools.analysis.comparing.layers.pairing import Region
from onnxtools.formats.loader import load
from onnxtools.formats.saving import write_model
from onnxtools.graph.index import GraphIndex
from onnxtools.graph.links import Vertex, Wire
from onnxtools.model import Model
from onnxtools.rewrite.cutting import Cutter
from onnxtools.rewrite.draft import Draft
from onnxtools.rewrite.editor import FIRST_IR_WITH_CONSTANT_INITIALIZERS, Editor
from onnxtools.runtime.child import Options
from onnxtools.runtime.session import Runtime, Session
from onnxtools.verify.error import Array


class StagedModel:
    """A model in the folder, and the runtime that runs its pieces."""

    def __init__(self, model: Model, index: GraphIndex, letter: str, folder: Path, runtime: Runtime) -> None:
        self.folder, self._runtime, self._prefix = folder, runtime, f"{letter}:"
        # A provider such as QNN can't compile a graph whose constants are not folded.
        self._options = Options(optimization="basic" if runtime.target.provider else "none")
        source, path = Draft.of(model), folder / f"{letter}.onnx"
        write_model(source.proto, source.skeleton, path, external=True)
        self.whole = load(path)
        draft = Draft.of(self.whole)
        editor = Editor(draft, self.whole)
        editor.rename({wire: self.name(wire) for wire in editor.index.wires})
        for vertex in editor.index.vertices:
            editor.node(vertex).name = vertex.node.name and self._prefix + vertex.node.name
        self.proto, self._cutter = draft.proto, Cutter(draft)
        nodes = index.order(model.graph) if model.format == "ort" else model.graph.nodes
        self._vertices = dict(zip(map(index.vertex, nodes), self._cutter.index.main.vertices, strict=True))
        self.inputs: dict[Wire, Array] = {}
        """What the model is fed."""

    def name(self, wire: Wire) -> str:
        return self._prefix + wire.name

    def session(self, model: Model, extra_outputs: Sequence[str] = ()) -> Session:
        """For the whole model or a piece of it."""
        return Session(self._runtime, model, self._options, extra_outputs)

    def cut(self, vertices: Sequence[Vertex]) -> onnx.GraphProto:
        """These nodes in this order, with the initializers that they read."""
        return self._cutter.cut([self._vertices[vertex] for vertex in vertices], ()).proto.graph


class PartialModel:
    """A graph under construction. It takes its opsets and its runtime from the model that it starts with."""

    def __init__(self, staged: StagedModel) -> None:
        self._staged = staged
        version = max(staged.proto.ir_version, FIRST_IR_WITH_CONSTANT_INITIALIZERS)
        self._proto = onnx.ModelProto(ir_version=version, opset_import=staged.proto.opset_import)
        self._proto.functions.extend(staged.proto.functions)
        self._graph = self._proto.graph
        self._graph.name = "piece"
        self._feeds: dict[str, Array] = {}

    def feed(self, name: str, array: Array) -> None:
        if name not in self._feeds:
            self._feeds[name] = array
            kind = (
                onnx.TensorProto.STRING if array.dtype.kind in "OUS" else helper.np_dtype_to_tensor_dtype(array.dtype)
            )
            self._graph.input.append(helper.make_tensor_value_info(name, kind, array.shape))

    def add_regions(self, staged: StagedModel, regions: Sequence[Region], cut: Collection[Wire]) -> None:
        """All that the piece has of one model. Nodes write a wire of `cut` under its `own_name`.

        Those that read such a wire get whatever else has its name. onnxruntime puts the nodes in order.
        """
        forms = {vertex: region.form for region in reversed(regions) for vertex in region.vertices}
        graph = staged.cut(list(forms))
        for (vertex, form), node in zip(forms.items(), graph.node, strict=True):
            for slot, wire in enumerate(vertex.outputs):
                if wire in cut:
                    node.output[slot] = own_name(node.output[slot])
                if wire in form.halves:
                    name = node.output[slot]
                    node.output[slot] = f"unrounded {name}"
                    self.store(node.output[slot], name)
            if vertex in form.adapters and vertex.input(0) in cut:
                node.input[0] = own_name(node.input[0])
            for wire in vertex.needs:
                if wire in staged.inputs:
                    self.feed(staged.name(wire), staged.inputs[wire])
        self._graph.node.extend(graph.node)
        self._graph.initializer.extend(graph.initializer)
        self._graph.sparse_initializer.extend(graph.sparse_initializer)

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

    def run(self, names: Sequence[str]) -> Mapping[str, Any]:
        """Raises `WorkerError`."""
        self._graph.output.extend(onnx.ValueInfoProto(name=name) for name in dict.fromkeys(names))
        path = self._staged.folder / "piece.onnx"
        path.write_bytes(self._proto.SerializeToString())
        with self._staged.session(load(path)) as session:
            return session.run(self._feeds)


def own_name(name: str) -> str:
    return f"own {name}"
