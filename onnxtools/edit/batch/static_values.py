"""The elements of values that depend on no input's elements, such as a position embedding or a folded `arange`.

A value that is not stored is computed in onnxruntime, by a model of just the nodes that lead to it. That model starts
from stored tensors and from what the shape pass knows, with each free dim at a sample size.
"""

from collections import Counter
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxtools.arrays import numpy_dtype
from onnxtools.edit.batch.layout import Place
from onnxtools.errors import OnnxToolsError
from onnxtools.formats.loader import as_model
from onnxtools.graph.links import Vertex, Wire
from onnxtools.model import Node
from onnxtools.operators.facts import Element, Fact
from onnxtools.rewrite.cutting import Cutter
from onnxtools.rewrite.draft import Draft
from onnxtools.runtime.session import Runtime, Session
from onnxtools.shapes.results import ModelShapes, NodeShapes
from onnxtools.symbolic.formulas import Formula, names, substitute
from onnxtools.verify.error import MASK_MAGNITUDE
from onnxtools.worker import WorkerError

Array = NDArray[Any]

_MOST_ELEMENTS = 1 << 26
_SAMPLE_SIZE = 32
# Rows that were computed alike may still be rounded differently.
_ROUNDING = 1e-6


class StaticValues:
    """Answers for the old batch, which is that of `baseline`."""

    def __init__(self, draft: Draft, baseline: ModelShapes, batch: int, runtime: Runtime) -> None:
        self._draft, self._baseline, self._batch, self._runtime = draft, baseline, batch, runtime
        self._values: dict[Wire, Array | None] = {}

    @cached_property
    def _nodes(self) -> dict[Node, NodeShapes]:
        """Without the nodes of a function that is called twice, maybe with different shapes."""
        walks = list(self._baseline.graph.iter_graphs())
        counts = Counter(walk.graph for walk in walks)
        shapes: dict[Node, NodeShapes] = {}
        for walk in walks:
            if counts[walk.graph] == 1:
                shapes.update(zip(self._baseline.index.order(walk.graph), walk.nodes, strict=True))
        return shapes

    def shapes(self, vertex: Vertex | None) -> NodeShapes | None:
        return self._nodes.get(vertex.node) if vertex else None

    def fact(self, wire: Wire) -> Fact | None:
        """Of a node's output."""
        producer = self.shapes(wire.producer)
        return producer.outputs[wire.slot] if producer else None

    def rows(self, wire: Wire | None, place: Place) -> Array | None:
        """The value with each of the old rows flattened, as [batch, elements]. None if it can't be had."""
        array = self.value(wire)
        outer = self.number(place.outer)
        if array is None or not array.size or not outer or place.axis >= array.ndim:
            return None
        if array.shape[place.axis] % (outer * self._batch):
            return None
        blocks = int(np.prod(array.shape[: place.axis])) * outer
        return array.reshape(blocks, self._batch, -1).swapaxes(0, 1).reshape(self._batch, -1)

    def value(self, wire: Wire | None) -> Array | None:
        if wire is None:
            return None
        if wire not in self._values:
            known = self._known(wire)
            self._values[wire] = self._compute(wire) if known is None else known
        return self._values[wire]

    def number(self, element: Element) -> Any:
        """An element at the sample sizes. None if it is unknown."""
        if not isinstance(element, Formula):
            return element if isinstance(element, int | float) else None
        try:
            return substitute(element, dict.fromkeys(names(element), _SAMPLE_SIZE))
        except ZeroDivisionError:
            return None

    def _known(self, wire: Wire) -> Array | None:
        if wire.constant:
            return wire.constant.numpy() if wire.constant.size <= _MOST_ELEMENTS else None
        fact = self.fact(wire)
        if fact is None or fact.value is None or fact.dtype is None:
            return None
        numbers = [self.number(element) for element in fact.value]
        if None in numbers:
            return None
        shape = [self.number(extent) for extent in fact.shape or ()]
        return np.array(numbers).astype(numpy_dtype(fact.dtype)).reshape(shape)

    def _compute(self, wanted: Wire) -> Array | None:
        known = self._known_sources(wanted)
        if known is None:
            return None
        try:
            piece = self._cutter.cut(self._cutter.needed([wanted], known), [wanted], constants=known)
            piece.proto.graph.ClearField("value_info")
            piece.proto.graph.output[0].ClearField("type")
            with Session(self._runtime, as_model(piece.proto)) as session:
                (value,) = session.run({}).values()
        except (WorkerError, OnnxToolsError):
            return None
        return value if isinstance(value, np.ndarray) else None

    @cached_property
    def _cutter(self) -> Cutter:
        return Cutter(self._draft, self._baseline.model)

    def _known_sources(self, wanted: Wire) -> dict[Wire, Array] | None:
        """None if the value depends on an input or a subgraph, or is too large."""
        known: dict[Wire, Array] = {}
        wires, room = [wanted], _MOST_ELEMENTS
        seen = {wanted, None}
        for wire in wires:
            if (array := self._known(wire)) is not None:
                known[wire] = array
                room -= array.size
            elif wire.producer is None or wire.producer.subgraphs or not self._is_small(wire):
                return None
            else:
                wires += (operand for operand in wire.producer.inputs if operand and operand not in seen)
                seen.update(wire.producer.inputs)
            if room < 0:
                return None
        return known

    def _is_small(self, wire: Wire) -> bool:
        fact = self.fact(wire)
        return fact is not None and (self.number(fact.size) or 0) <= _MOST_ELEMENTS


def are_equal(rows: Array) -> bool:
    if rows.dtype.kind != "f":
        return bool((rows == rows[0]).all())
    magnitudes = np.abs(rows[0].astype(np.float64))
    largest = magnitudes[magnitudes < MASK_MAGNITUDE].max(initial=0)
    with np.errstate(over="ignore", invalid="ignore"):
        return bool(np.isclose(rows, rows[0], _ROUNDING, _ROUNDING * min(largest, 1), equal_nan=True).all())


def count_up(rows: Array) -> bool:
    """Whether each row is the one before it plus the same whole numbers, of which none is negative."""
    if rows.dtype.kind not in "iuf":
        return False
    steps = np.diff(rows.astype(np.float64), axis=0)
    return bool((steps == steps[0]).all() and (steps >= 0).all() and (steps == steps.round()).all())
