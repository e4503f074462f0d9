"""The type and shape inference that ONNX Runtime does as it loads a model. A complaint there stops the load.

The runtime applies onnx's rule to each node in order, merges the result with the stored type, folds constants and
infers again. This walk does the same in one pass, with the values of folded nodes from the shape pass. It must not know
more than the runtime does: a conflict that only the shape pass sees lets the model load, and fails when it runs.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from onnxtools.analysis.checking import installed, late_rules
from onnxtools.analysis.checking.findings import Fault, fault
from onnxtools.analysis.checking.isolation import Guard
from onnxtools.analysis.checking.load_time_types import LoadTimeType, LoadTimeTypes
from onnxtools.analysis.checking.node_rules import NodeRules, Operands
from onnxtools.analysis.checking.structure import EXPORT_AGAIN
from onnxtools.graph.names import place
from onnxtools.model import Function, Node, ValueType
from onnxtools.operators.catalog import has_trait
from onnxtools.operators.facts import Fact, is_constant
from onnxtools.operators.registry import Trait
from onnxtools.shapes.results import GraphShapes, ModelShapes, NodeShapes

_CONSTANT_INITIALIZERS = 4
"""From this IR version on, an initializer that is also an input is only its default."""
_NEVER_FOLDED = frozenset({"DequantizeLinear", "If", "Loop", "Scan"})
# Large graphs may give each of these its own constant, which their rules don't read.
_READ_NO_VALUES = frozenset(
    {"Add", "Sub", "Mul", "Div", "Pow", "Gather", "Concat", "QuantizeLinear", "DequantizeLinear"}
)


@dataclass(frozen=True, slots=True)
class _Frame:
    """The values that one graph or function body can see."""

    opsets: Mapping[str, int]
    function: str | None = None
    outer: _Frame | None = None
    folds: bool = True
    """False in a branch that the runtime may drop before it folds anything there."""
    values: dict[str, LoadTimeType] = field(default_factory=dict)

    def find(self, name: str) -> LoadTimeType | None:
        return self.values.get(name) or (self.outer.find(name) if self.outer else None)


def list_faults(shapes: ModelShapes, guard: Guard) -> list[Fault]:
    folding = _Resolver(shapes, guard, folds=True)
    folding.run()
    if not folding.doubtful:
        return folding.faults
    # A dropped branch meets only the first inference, ahead of all folding.
    plain = _Resolver(shapes, guard, folds=False)
    plain.run()
    return list(dict.fromkeys([*folding.faults, *plain.faults]))


class _Resolver:
    """Applies onnx's inference rules node by node, as the runtime does when it loads a model."""

    def __init__(self, shapes: ModelShapes, guard: Guard, *, folds: bool) -> None:
        self._shapes, self._folds = shapes, folds
        self._knowledge = LoadTimeTypes()
        self._rules = NodeRules(self._knowledge, guard)
        self._constants: dict[int, LoadTimeType] = {}
        self.faults: list[Fault] = []
        self.doubtful = False
        """Whether a rule objected in a branch that may be dropped."""

    def run(self) -> None:
        frame = _Frame(self._shapes.model.opsets)
        self._declare(self._shapes.graph, frame)
        self._walk(self._shapes.graph, frame)

    def _declare(self, shapes: GraphShapes, frame: _Frame) -> None:
        graph = shapes.graph
        for value in graph.declared_inputs:
            known = self._knowledge.of_type(value.type)
            # A subgraph may leave its inputs' types to the node that runs it.
            frame.values[value.name] = (
                known if known.type else self._knowledge.without_shape(shapes.facts.get(value.name))
            )
        defaults = set(frame.values) if self._shapes.model.ir_version >= _CONSTANT_INITIALIZERS else set()
        for tensor in graph.initializers:
            if tensor.name not in defaults:
                frame.values[tensor.name] = self._constant(shapes.facts[tensor.name])

    def _walk(self, shapes: GraphShapes, frame: _Frame) -> Operands:
        graph, nothing = shapes.graph, self._knowledge.nothing
        stored: dict[str, ValueType | None] = {}
        if frame.function is None:
            stored = {value.name: value.type for value in (*graph.value_info, *graph.outputs)}
        for step in shapes.nodes:
            node = step.node
            inputs: list[LoadTimeType | None] = []
            for name, fact in zip(node.inputs, step.inputs, strict=True):
                inputs.append((frame.find(name) or nothing) if fact else None)
            outputs = self._outputs(step, tuple(inputs), frame)
            for name, known in zip(node.outputs, outputs, strict=False):
                if name:
                    frame.values[name] = self._knowledge.merged(known or nothing, stored.get(name))
        return tuple(frame.find(value.name) or nothing for value in graph.outputs)

    def _outputs(self, step: NodeShapes, inputs: Operands, frame: _Frame) -> Operands:
        node = step.node
        if node.op_type == "Constant" and not node.domain:
            return tuple(self._constant(fact) if fact else None for fact in step.outputs)
        callee = self._shapes.index.callee(node)
        outputs = self._call(step, callee, inputs, frame) if callee else self._infer(step, inputs, frame)
        if outputs is None:
            return tuple(map(self._knowledge.without_shape, step.outputs))
        if self._folds and _is_folded(node, inputs):
            return tuple(map(self._folded, outputs, step.outputs))
        return outputs

    def _infer(self, step: NodeShapes, inputs: Operands, frame: _Frame) -> Operands | None:
        node = step.node
        signatures = dict(self._iter_signatures(step, frame)) if step.nested else {}
        if node.domain not in frame.opsets or (step.nested and not step.nested.graphs):
            return None
        if node.op_type in _READ_NO_VALUES:
            inputs = tuple([self._knowledge.without_elements(known) if known else None for known in inputs])
        elif any(map(_is_unread, inputs, step.inputs)):
            return None
        ruling = self._rules.ruling(node, frame.opsets[node.domain], inputs, signatures)
        if ruling.crashed:
            self.faults.append(installed.crash_fault(place(node, frame.function)))
        elif ruling.complaints and self._folds and not frame.folds:
            self.doubtful = True
        else:
            self.faults += (_refusal(node, complaint, frame.function) for complaint in ruling.complaints)
        return ruling.outputs

    def _iter_signatures(self, step: NodeShapes, frame: _Frame) -> Iterator[tuple[str, tuple[Operands, Operands]]]:
        assert step.nested
        for name, shapes in step.nested.graphs.items():
            dropped = step.nested.taken not in (None, name)
            inner = replace(frame, outer=frame, folds=frame.folds and not dropped, values={})
            self._declare(shapes, inner)
            returned = self._walk(shapes, inner)
            taken = tuple(inner.values[value.name] for value in shapes.graph.inputs)
            # Whatever a subgraph returns is no constant to the node that runs it.
            yield name, (taken, tuple(self._knowledge.of_type(known.type if known else None) for known in returned))

    def _call(self, step: NodeShapes, callee: Function, inputs: Operands, frame: _Frame) -> Operands | None:
        if step.nested is None or not step.nested.graphs:
            return None
        names = (value.name for value in callee.body.declared_inputs)
        given = {name: known for name, known in zip(names, inputs, strict=False) if known}
        inner = _Frame({**callee.opsets, **frame.opsets}, callee.name, None, frame.folds, given)
        return self._walk(step.nested.graphs["function"], inner)

    def _constant(self, fact: Fact) -> LoadTimeType:
        # The shape pass shares equal facts, and keeps them alive.
        if id(fact) not in self._constants:
            self._constants[id(fact)] = self._knowledge.of_constant(fact)
        return self._constants[id(fact)]

    def _folded(self, known: LoadTimeType | None, fact: Fact | None) -> LoadTimeType | None:
        return self._constant(fact) if fact and is_constant(fact) else known


def _is_folded(node: Node, inputs: Operands) -> bool:
    if node.op_type == "Shape":
        shape = inputs[0].shape if inputs and inputs[0] else None
        return shape is not None and None not in shape
    for known in inputs:
        if known and not known.constant:
            return False
    return node.op_type not in _NEVER_FOLDED and not has_trait(node, Trait.RANDOM)


def _is_unread(known: LoadTimeType | None, fact: Fact | None) -> bool:
    """A constant in a weight file that is missing. The runtime would know its values."""
    if known is None or fact is None or not known.constant:
        return False
    return fact.value_cause is not None and fact.value_cause.node is None and fact.resolved


def _refusal(node: Node, complaint: str, function: str | None) -> Fault:
    kind = node.op_type, re.sub(r"-?\d+", "", complaint)
    found = fault(
        "invalid-node",
        f"onnx's rule for {node.op_type} refuses it: {complaint}",
        place(node, function),
        EXPORT_AGAIN,
        kind,
    )
    return replace(found, spared=late_rules.sparing(node.op_type, complaint))
