"""The pass itself: each graph's nodes in order, each handed to its rule, its subgraphs or its function."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING

from onnxtools.graph.index import graph_index
from onnxtools.model import Function, Graph, Model, Node, Tensor
from onnxtools.operators import limits
from onnxtools.operators.call import Call, Mismatch, Unknown
from onnxtools.operators.catalog import find_operator
from onnxtools.operators.constants import tensor_fact
from onnxtools.operators.elements import Order
from onnxtools.operators.facts import UNKNOWN, Cause, Extent, Fact, explained, stored_fact
from onnxtools.operators.folding import foldable_count
from onnxtools.operators.registry import Operator
from onnxtools.shapes import functions, output_checks
from onnxtools.shapes.control import FLOWS, Flow
from onnxtools.shapes.frames import Frame
from onnxtools.shapes.inputs import Inputs
from onnxtools.shapes.memo import Facts, Memo
from onnxtools.shapes.results import Conflict, GraphShapes, Nested, NodeShapes
from onnxtools.shapes.stored import StoredTypes, without_shapes

if TYPE_CHECKING:
    from onnxtools.shapes.onnx_rules import OnnxRules
    from onnxtools.shapes.value_dims import ValueDims

Rewrite = Callable[[Graph, Node, Facts], Facts]

_NEWEST = 1 << 30
"""The opset of a domain that the model doesn't import."""

MALFORMED = (ArithmeticError, IndexError, ValueError)
"""What a rule raises when a damaged node has too few axes or attributes of the wrong length."""


class Walker:
    """One run of the shape pass over a model."""

    def __init__(
        self, model: Model, inputs: Inputs, rewrite: Rewrite | None, lengths: ValueDims | None, *, evaluating: bool
    ) -> None:
        """`evaluating` lets onnx's reference operators compute the values that our rules don't."""
        self._model, self._inputs, self.rewrite, self._evaluating = model, inputs, rewrite, evaluating
        self._lengths = lengths
        self.index = graph_index(model)
        self._stored = StoredTypes(inputs)
        self._expansions = functions.Expansions(self.index)
        self._tensors: dict[Tensor, Fact] = {}
        self._onnx: OnnxRules | None = None
        self._memo = Memo()
        self._depth = 0
        self.order = Order()
        self.visits = 0
        self.repeats = 0
        self.wants_evaluation = False
        self.depends_on_values = False

    @property
    def lengths(self) -> ValueDims | None:
        """What names the lengths that values decide, for a node of the main graph."""
        return self._lengths if self._depth == 1 else None

    def run(self) -> GraphShapes:
        if self._lengths:
            self._lengths.start_pass()
        return self.walk(Frame(self._model.graph, self._model.opsets, facts=dict(self._inputs.facts)))

    def walk(self, frame: Frame) -> GraphShapes:
        if self._depth >= limits.NESTED_GRAPHS:
            raise Unknown(f"graphs and calls nest more than {limits.NESTED_GRAPHS} deep")
        graph, facts = frame.graph, frame.facts
        for tensor in graph.initializers:
            if tensor not in self._tensors:
                self._tensors[tensor] = self._memo.shared(tensor_fact(tensor))
            facts.setdefault(tensor.name, self._tensors[tensor])
        self.visits += len(graph.nodes) + len(facts) + 1
        conflicts: list[Conflict] = []
        self._depth += 1
        try:
            nodes = tuple([self._visit(frame, node, conflicts) for node in self.index.order(graph)])
        finally:
            self._depth -= 1
        outputs = tuple(frame.find(value.name) or _undefined(None, value.name) for value in graph.outputs)
        return GraphShapes(graph, nodes, facts, outputs, tuple(conflicts))

    def _visit(self, frame: Frame, node: Node, conflicts: list[Conflict]) -> NodeShapes:
        if frame.arguments is not None:
            node = functions.bound(node, frame.arguments)
        facts = frame.facts
        inputs = tuple([facts.get(name) or _outer(frame, node, name) for name in node.inputs])
        if self.rewrite:
            inputs = self.rewrite(frame.graph, node, inputs)
        version = frame.opsets.get(node.domain) or _NEWEST
        if node.ort and node.ort.since_version > 0:
            version = node.ort.since_version
        key = Memo.key(node, inputs, version)
        outputs = self._memo.get(key)
        if outputs is None:
            result = self._derive(frame, node, inputs, version, key, conflicts)
        else:
            result = NodeShapes(node, inputs, outputs, version)
        for slot, fact in enumerate(result.outputs):
            if fact:
                facts[node.outputs[slot]] = fact
        return result

    def _derive(
        self, frame: Frame, node: Node, inputs: Facts, version: int, key: Hashable, conflicts: list[Conflict]
    ) -> NodeShapes:
        function, operator = self.index.callee(node), find_operator(node)
        rule = operator if operator and operator.shapes and not function else None
        stored = functools.partial(self._stored.fact, frame.graph)
        call = Call(node, inputs, version, rule.operands if rule else (), self.order, stored)
        known, nested = True, None
        try:
            if rule:
                found = self._apply(rule, call)
            elif function or (not node.domain and node.op_type in FLOWS):
                flow = self._call(frame, function, call) if function else FLOWS[node.op_type](call, _Inner(self, frame))
                found, nested = flow.outputs, flow.nested
                conflicts.extend(flow.conflicts)
            else:
                found, known = self._without_rule(frame, call)
            if self.lengths:
                found = self.lengths.fill(call, found)
            if self._inputs.asserted:
                named = zip(node.outputs, found, strict=False)
                found = [self._stored.with_asserted(frame.graph, name, fact) for name, fact in named]
                key = None
            outputs = _by_position(call, found)
        except (Mismatch, Unknown, *MALFORMED) as error:
            outputs, key = _by_position(call, _given_up(call, rule, error, conflicts)), None
        if nested is None and node.attributes and any(node.iter_subgraphs()):
            nested = self._unfollowed(frame, call)
        if call.cause or nested:
            self.wants_evaluation = self.wants_evaluation or _missed_a_fold(call)
            causes = [call.cause, *(fact.cause for fact in outputs if fact)]
            self.depends_on_values |= any(cause and cause.by_values for cause in causes)
        elif rule and key and (self._depth == 1 or not (self.order.floors or self.order.unclamped)):
            # What the order learns in a subgraph may hold there only.
            outputs = self._memo.put(key, call.inputs, outputs)
        return NodeShapes(node, inputs, outputs, version, known, nested)

    def _apply(self, rule: Operator, call: Call) -> Sequence[Fact]:
        assert rule.shapes
        result = rule.shapes(call)
        outputs = result[: len(call.node.outputs)] if isinstance(result, list) else [result]
        facts = []
        for index, output in enumerate(outputs):
            facts.append(output if isinstance(output, Fact) else Fact(rule.dtype(call, index), output))
        if self._evaluating and facts and facts[0].value is None and output_checks.can_evaluate(call):
            from onnxtools.shapes.onnx_rules import evaluate

            if all(foldable_count(fact.shape) is not None for fact in facts):
                return evaluate(call, facts)
        return facts

    def _call(self, frame: Frame, function: Function, call: Call) -> Flow:
        refusal = None if frame.calls else self._expansions.refusal(function)
        if refusal:
            call.lose(refusal)
            return Flow((), Nested({}, cause=call.cause))
        names = [value.name for value in function.body.declared_inputs]
        given = {name: fact for name, fact in zip(names, call.inputs, strict=False) if fact}
        opsets, arguments = {**frame.opsets, **function.opsets}, functions.arguments(function, call.node)
        omitted = frozenset(names) - given.keys()
        body = self.walk(Frame(function.body, opsets, None, arguments, frame.calls + 1, given, omitted))
        return Flow(body.outputs, Nested({"function": body}, trips=1), body.conflicts)

    def _without_rule(self, frame: Frame, call: Call) -> tuple[Sequence[Fact], bool]:
        """The outputs by onnx's rule or else as stored, and whether onnx knows the operator."""
        node, schema = call.node, None
        if not node.domain or node.domain.startswith("ai.onnx"):
            from onnxtools.shapes import onnx_rules

            schema = onnx_rules.find_schema(node.domain, node.op_type, call.version)
            if schema and schema.has_type_and_shape_inference_function and not any(node.iter_subgraphs()):
                self._onnx = self._onnx or onnx_rules.OnnxRules()
                found = self._onnx.outputs(call, schema)
                call.lose("onnx's rule for this operator leaves the shape open")
                return found, True
        call.lose("there is no shape rule for this operator")
        return self._stored.outputs(frame, node, call.inputs), schema is not None

    def _unfollowed(self, frame: Frame, call: Call) -> Nested:
        """The subgraphs of a node whose way of running them is not known, walked from their declared inputs."""
        graphs = {
            name if len(attribute.graphs) == 1 else f"{name}[{index}]": graph
            for name, attribute in call.node.attributes.items()
            for index, graph in enumerate(attribute.graphs)
        }
        cause = call.cause or Cause(call.node, "how it runs its subgraphs is not known")
        # A malformed Loop has walked its body already, so nested ones would double the work at every level.
        if self._depth >= limits.NESTED_GRAPHS or self.repeats > limits.REPEATED_NODES:
            return Nested({}, cause=cause)
        walked = {}
        for name, graph in graphs.items():
            declared = [without_shapes(stored_fact(value.type, lambda dim: None)) for value in graph.declared_inputs]
            inputs = [explained(fact, cause) for fact in declared]
            walked[name] = _Inner(self, frame).walk(graph, inputs, again=call.node.op_type in FLOWS)
        return Nested(walked, cause=cause)


class _Inner:
    """Walks the subgraphs of a node in its frame."""

    def __init__(self, walker: Walker, frame: Frame) -> None:
        self._walker, self._scope = walker, frame

    @property
    def may_repeat(self) -> bool:
        return self._walker.repeats <= limits.REPEATED_NODES

    @property
    def may_add_dims(self) -> bool:
        """A rewrite would take a dim of ours for one of the model's."""
        return self._walker.rewrite is None

    def stacked_length(self, call: Call, output: int) -> Extent:
        lengths = self._walker.lengths
        return lengths.extent(call, output, 0, call.cause) if lengths and call.cause else None

    def walk(self, graph: Graph, inputs: Sequence[Fact], *, again: bool = False) -> GraphShapes:
        walker, frame = self._walker, self._scope.inner(graph)
        # Before IR 4, a subgraph lists its initializers as inputs too.
        values = graph.declared_inputs if len(graph.declared_inputs) == len(inputs) else graph.inputs
        frame.facts.update((value.name, fact) for value, fact in zip(values, inputs, strict=False))
        visits, repeats, order = walker.visits, walker.repeats, walker.order
        # What a subgraph shows about the dims holds only if it runs.
        walker.order = copy.copy(order)
        walker.order.floors = dict(order.floors)
        try:
            return walker.walk(frame)
        finally:
            walker.order = order
            if again:
                walker.repeats = repeats + walker.visits - visits


def _outer(frame: Frame, node: Node, name: str) -> Fact | None:
    if not name:
        return None
    return frame.find(name) or (None if name in frame.omitted else _undefined(node, name))


def _undefined(node: Node | None, name: str) -> Fact:
    return Fact(kind="unknown", cause=Cause(node, f"no input, weight or earlier node gives {name!r}"))


def _by_position(call: Call, facts: Sequence[Fact]) -> tuple[Fact | None, ...]:
    outputs = []
    for index, name in enumerate(call.node.outputs):
        fact = facts[index] if index < len(facts) else UNKNOWN
        outputs.append(output_checks.checked(call, fact) if name else None)
    return tuple(outputs)


def _given_up(call: Call, rule: Operator | None, error: Exception, conflicts: list[Conflict]) -> list[Fact]:
    cause = None
    if isinstance(error, Mismatch):
        conflicts.append(Conflict(call.node, str(error)))
        cause = Cause(call.node, str(error))
    elif not isinstance(error, Unknown):
        call.lose("its attributes or the ranks of its inputs don't suit the operator")
    elif error.args:
        call.cause = call.cause or error.cause_at(call.node)
    dtypes = (rule.dtype(call, index) if rule else None for index in range(len(call.node.outputs)))
    return [Fact(dtype, kind="tensor" if dtype else "unknown", cause=cause) for dtype in dtypes]


def _missed_a_fold(call: Call) -> bool:
    return any(fact.value_cause and fact.value_cause.reason == output_checks.NOT_FOLDED for fact in call.facts())
