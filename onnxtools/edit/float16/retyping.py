"""Carrying out a plan. Every graph still takes and gives float32, and a Cast goes wherever the two types meet.

A value keeps its name and changes its type, unless its graph returns it. Weights are converted as the file is written.
"""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from onnxtools.edit.float16.masks import CLAMP
from onnxtools.edit.float16.plan import Plan
from onnxtools.formats.to_proto import tensor_proto
from onnxtools.graph.links import Scope, Vertex, Wire
from onnxtools.operators.catalog import has_trait, reads_elements
from onnxtools.operators.registry import Trait
from onnxtools.rewrite.draft import Draft
from onnxtools.rewrite.editor import After, Before, Editor

_HALF, _SINGLE = onnx.TensorProto.FLOAT16, onnx.TensorProto.FLOAT
_SUFFIXES: dict[int, str] = {_HALF: "float16", _SINGLE: "float32"}
_FIRST_OPSET_WITH_CLIP_INPUTS = 11


class Retyper:
    """Changes the types of the planned nodes and constants, and inserts the Casts."""

    def __init__(self, draft: Draft, plan: Plan) -> None:
        graph = plan.graph
        self._draft, self._graph, self._plan = draft, graph, plan
        self._editor = Editor(draft, graph.shapes.model)
        self._casts: dict[tuple[Scope, Wire, bool], str] = {}
        self.stored = {wire for wire in graph.floats if wire.constant and self._is_wanted_as_half(wire)}
        """The constants that become float16."""
        self._halves = {wire: wire.name for wire in self.stored}
        """Each value that is made as float16, with its name as such."""
        self.clamped: dict[Wire, None] = {}
        """The masks that `apply` clamped."""
        for vertex, slots in plan.converted.items():
            for wire in filter(None, map(vertex.output, sorted(slots.outputs))):
                self._halves[wire] = self._fresh(wire, _HALF) if wire.returned_by else wire.name

    def apply(self) -> None:
        for vertex in self._graph.vertices:
            self._cast_inputs(vertex)
            self._convert_attributes(vertex)
            self._cast_outputs(vertex)
        for wire in self._graph.floats:
            if wire in self.stored and wire.producer is None and (tensor := self._editor.tensor(wire)):
                self._convert(tensor)
        for scope in self._editor.index.scopes.values():
            proto = self._editor.graph(scope)
            for value in (*proto.input, *proto.value_info):
                found = scope.find(value.name)
                if found in self._halves and not found.returned_by and value.type.HasField("tensor_type"):
                    value.type.tensor_type.elem_type = _HALF
        self._editor.commit(sort=True)

    def _fresh(self, wire: Wire, dtype: int) -> str:
        return self._editor.names.fresh(f"{wire.name}_{_SUFFIXES[dtype]}")

    def _wanted(self, vertex: Vertex, slot: int) -> int:
        slots = self._plan.converted.get(vertex)
        return _HALF if slots and slot in slots.inputs else _SINGLE

    def _is_wanted_as_half(self, wire: Wire) -> bool:
        if wire.returned_by or wire in self._graph.defaults:
            return False
        uses = [(vertex, slot) for vertex, slot in wire.uses if reads_elements(vertex.node, slot)]
        if any(self._plan.masks.needs_clamping(vertex, wire) for vertex, _ in uses):
            return False
        return bool(uses) and all(self._wanted(vertex, slot) == _HALF for vertex, slot in uses)

    def _convert(self, proto: onnx.TensorProto) -> None:
        tensor = self._draft.skeleton.tensor(proto)
        proto.data_type = _HALF
        self._draft.skeleton.fill(proto, lambda: (chunk.astype("<f2").tobytes() for chunk in tensor.iter_chunks()))

    def _cast_inputs(self, vertex: Vertex) -> None:
        node = self._editor.node(vertex)
        for slot, wire in enumerate(vertex.inputs):
            if wire not in self._graph.floats:
                continue
            made = _HALF if wire in self._halves else _SINGLE
            wanted = self._wanted(vertex, slot)
            if made == wanted or _takes_any_type(vertex, slot):
                node.input[slot] = self._halves.get(wire, wire.name)
            elif wanted == _HALF or not wire.returned_by:
                node.input[slot] = self._cast(vertex, wire, wanted)

    def _cast(self, vertex: Vertex, wire: Wire, dtype: int) -> str:
        """Ahead of a reader. Later ones in its graph share the Cast."""
        clamps = dtype == _HALF and self._plan.masks.needs_clamping(vertex, wire)
        key = vertex.scope, wire, clamps
        if key not in self._casts:
            source = self._clamp(vertex, wire) if clamps else wire.name
            self._casts[key] = self._editor.insert(Before(vertex), "Cast", [source], self._fresh(wire, dtype), to=dtype)
        return self._casts[key]

    def _clamp(self, vertex: Vertex, wire: Wire) -> str:
        self.clamped[wire] = None
        if self._graph.shapes.model.opsets[""] < _FIRST_OPSET_WITH_CLIP_INPUTS:
            return self._editor.insert(Before(vertex), "Clip", [wire.name], min=-CLAMP, max=CLAMP)
        limits = (self._editor.constant("mask_limit", np.array(limit, np.float32)) for limit in (-CLAMP, CLAMP))
        return self._editor.insert(Before(vertex), "Clip", [wire.name, *limits])

    def _cast_outputs(self, vertex: Vertex) -> None:
        for wire in vertex.outputs:
            if wire in self._halves and wire.returned_by:
                self._editor.node(vertex).output[wire.slot] = self._halves[wire]
                self._editor.insert(After(vertex), "Cast", [self._halves[wire]], wire.name, to=_SINGLE)

    def _convert_attributes(self, vertex: Vertex) -> None:
        node, wire = self._editor.node(vertex), vertex.output()
        if wire is None or wire not in self._halves:
            return
        if vertex.operator == "Cast":
            next(attribute for attribute in node.attribute if attribute.name == "to").i = _HALF
        elif vertex.operator == "CastLike":
            # ONNX Runtime 1.16 can't load one from float16 to float16.
            node.op_type = "Cast"
            node.attribute.append(helper.make_attribute("to", _HALF))
            self._editor.release([node.input.pop()])
        elif vertex.operator in ("Constant", "ConstantOfShape"):
            self._convert(_value_tensor(node, wire))


def _takes_any_type(vertex: Vertex, slot: int) -> bool:
    return has_trait(vertex.node, Trait.READS_SHAPE) or (vertex.operator in ("Cast", "CastLike") and slot == 0)


def _value_tensor(node: onnx.NodeProto, wire: Wire) -> onnx.TensorProto:
    """A value that is a list of floats, or is left to its default, becomes a tensor first."""
    for attribute in node.attribute:
        if attribute.HasField("sparse_tensor"):
            return attribute.sparse_tensor.values
        if attribute.HasField("t"):
            return attribute.t
    value = tensor_proto(wire.constant) if wire.constant else numpy_helper.from_array(np.zeros(1, np.float32))
    del node.attribute[:]
    node.attribute.append(helper.make_attribute("value", value))
    return node.attribute[0].t
