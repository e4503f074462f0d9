"""The forms that one value takes in one model.

A node's result may pass through quantizers and casts before other nodes compute with it. Its `Form` is that tree: the
wire that the node writes, the adapters, and the *taps*, which are the wires that other nodes read.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from onnxtools.analysis.comparing.operator_forms import is_adapter
from onnxtools.analysis.comparing.quantization import takes_codes
from onnxtools.arrays import numpy_dtype
from onnxtools.graph.index import GraphIndex
from onnxtools.graph.links import Vertex, Wire
from onnxtools.operators.facts import UNKNOWN, Fact
from onnxtools.verify.error import Array

_QUANTIZERS = ("QuantizeLinear", "DequantizeLinear")
_LONGEST_SEARCH = 32
# onnxruntime hands only numpy's own types to Python.
_FLOATS = ("float16", "float32", "float64")
_CODES = ("int8", "uint8", "int16", "uint16")
_OTHERS = ("bool", "int32", "int64", "uint32", "uint64")


@dataclass(frozen=True, slots=True)
class QuantParams:
    """The values (code - zero_point) * scale, for the codes from `low` to `high`."""

    scale: float
    zero_point: int
    low: int
    high: int

    @np.errstate(all="ignore")
    def encode(self, values: Array) -> Array:
        steps = np.rint(values.astype(np.float32, copy=False) / np.float32(self.scale))
        return np.asarray(np.clip(np.nan_to_num(steps + self.zero_point), self.low, self.high))

    @np.errstate(all="ignore")
    def decode(self, codes: Array) -> Array:
        return np.asarray((codes.astype(np.float32) - self.zero_point) * np.float32(self.scale))


@dataclass(frozen=True, slots=True)
class Tap:
    """A wire from which other nodes read a value, with how the value is stored there."""

    wire: Wire
    dtype: np.dtype[Any]
    grid: QuantParams | None = None
    """That of its codes, or the one that its floats went through."""
    is_half: bool = False
    """Whether it is float16, or was on the way."""
    depth: int = 0

    @property
    def holds_codes(self) -> bool:
        return self.grid is not None and self.dtype.kind != "f"

    def read(self, stored: Array) -> Array:
        return self.grid.decode(stored) if self.grid and self.holds_codes else stored

    @np.errstate(all="ignore")
    def write(self, values: Array) -> Array:
        stored = self.grid.encode(values) if self.grid and self.holds_codes else values
        return stored.astype(self.dtype, copy=False)

    @np.errstate(all="ignore")
    def round(self, values: Array) -> Array:
        """What would arrive here of exact values. It is the same array if nothing is lost on the way."""
        if self.grid:
            return self.grid.decode(self.grid.encode(values))
        return values.astype(np.float16, copy=False) if self.is_half else values


@dataclass(eq=False)
class Form:
    """A node's result, with the quantizers and casts that it passes through."""

    root: Wire
    producer: Vertex
    adapters: list[Vertex] = field(default_factory=list)
    taps: list[Tap] = field(default_factory=list)
    halves: set[Wire] = field(default_factory=set)
    """Its wires that are float16."""

    @property
    def coarsest(self) -> Tap:
        """The tap that stands for the value."""
        return max(self.taps, key=lambda tap: (tap.grid is not None, tap.is_half, tap.depth))

    @property
    def is_real(self) -> bool:
        return self.coarsest.dtype.kind == "f" or self.coarsest.holds_codes


class Values:
    """The forms in a main graph. A value that no input affects has none: it belongs to the nodes that read it."""

    def __init__(self, index: GraphIndex, facts: Mapping[str, Fact], is_matched: Callable[[Vertex], bool]) -> None:
        self.scope = index.main
        self.order = [index.vertex(node) for node in index.order(self.scope.graph)]
        self.rank = {vertex: position for position, vertex in enumerate(self.order)}
        self._facts, self._is_matched = facts, is_matched
        self.varying: set[Wire] = set(self.scope.inputs)
        self.forms: dict[Wire, Form] = {}
        """By each wire of the tree."""
        for vertex in self.order:
            if self.varying.isdisjoint(vertex.needs):
                continue
            outputs = list(filter(None, vertex.outputs))
            self.varying.update(outputs)
            if not self._hands_on(vertex):
                for wire in outputs:
                    self._add_form(Form(wire, vertex))

    def fact(self, wire: Wire) -> Fact:
        return self._facts.get(wire.name, UNKNOWN)

    def type_name(self, wire: Wire) -> str:
        fact = self.fact(wire)
        return fact.dtype.name if fact.dtype and fact.kind == "tensor" else ""

    def bits(self, wire: Wire) -> int:
        dtype = self.fact(wire).dtype
        return (dtype and dtype.bits) or 64

    def _hands_on(self, vertex: Vertex) -> bool:
        """A Cast that both models have is a node like any other."""
        source, result = vertex.input(0), vertex.output()
        if vertex.scope is not self.scope or not is_adapter(vertex) or not source or not result:
            return False
        if source not in self.varying:
            return False
        if vertex.node.op_type in _QUANTIZERS:
            return True
        types = {self.type_name(source), self.type_name(result)}
        return not self._is_matched(vertex) and (len(types) == 1 or types <= {*_FLOATS, "bfloat16"})

    def _add_form(self, form: Form) -> None:
        wires = []
        pending = [Tap(form.root, np.dtype(object))]
        for tap in pending:
            wire, type_name = tap.wire, self.type_name(tap.wire)
            wires.append(wire)
            self.varying.add(wire)
            if type_name == "float16":
                form.halves.add(wire)
            grid = self._grid_of(wire) if type_name in _CODES else tap.grid
            tap = replace(tap, grid=grid, is_half=tap.is_half or type_name == "float16")
            onward = [reader for reader, slot in wire.uses if slot == 0 and self._hands_on(reader)]
            form.adapters += onward
            for result in filter(None, (adapter.output() for adapter in onward)):
                pending.append(replace(tap, wire=result, depth=tap.depth + 1))
            if wire.returned_by or len(onward) < len(wire.uses):
                dtype = self.fact(wire).dtype
                if dtype is None or type_name not in (*_FLOATS, *_CODES, *_OTHERS):
                    return
                form.taps.append(replace(tap, dtype=np.dtype(numpy_dtype(dtype))))
        if form.taps and len({tap.dtype.kind == "f" or tap.holds_codes for tap in form.taps}) == 1:
            self.forms.update(dict.fromkeys(wires, form))

    def _grid_of(self, codes: Wire) -> QuantParams | None:
        """The readers of codes say what they stand for, if need be after nodes that only move them."""
        type_name = self.type_name(codes)
        pending = [codes]
        for wire in pending:
            for reader, slot in wire.uses:
                if takes_codes(reader):
                    return _grid(reader.input(slot + 1), reader.input(slot + 2), type_name)
                result = reader.output()
                if result and self.type_name(result) == type_name and len(pending) < _LONGEST_SEARCH:
                    pending.append(result)
        if codes.producer and codes.producer.node.op_type == "QuantizeLinear":
            return _grid(codes.producer.input(1), codes.producer.input(2), type_name)
        return None


def _grid(scale: Wire | None, zero_point: Wire | None, type_name: str) -> QuantParams | None:
    """None unless one stored scale serves the whole tensor."""
    numbers = []
    for wire in filter(None, (scale, zero_point)):
        if not wire.constant or wire.constant.size != 1:
            return None
        numbers.append(wire.constant.numpy().item())
    if scale is None:
        return None
    limits = np.iinfo(np.dtype(type_name))
    return QuantParams(float(numbers[0]), int(numbers[1]) if zero_point else 0, int(limits.min), int(limits.max))
