"""Moving a draft to another opset, one opset at a time.

At each step, a node whose operator has another version there is adapted (see `changes`). If that fails, or the operator
doesn't exist there, other nodes replace it: ours, or else those of the function that defines it, which are first moved
to that opset as a small model of their own. So the draft is always a model of one opset, on which the shape pass can
run again. A node that has no form is noted and left as it is, and the steps go on to find the others.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from functools import cache, partial

import onnx

from onnxtools.edit.opset import (
    changes,
    function_bodies,
    layers,
    legacy_operators,
    normalizations,
    numerics,
    operands,
    windows,
)
from onnxtools.edit.opset.node_facts import NodeFacts
from onnxtools.edit.opset.node_rewrite import NodeRewrite, NoFormError
from onnxtools.edit.opset.schemas import Signature, signature
from onnxtools.graph.links import Vertex
from onnxtools.model import Node, canonical_domain, opset_versions
from onnxtools.rewrite.draft import Draft
from onnxtools.rewrite.editor import Editor
from onnxtools.rewrite.pruning import prune
from onnxtools.versions import kernels

_REGISTERING = layers, legacy_operators, normalizations, numerics, operands, windows
"""Importing these fills the tables of `changes`."""

_MALFORMED = (ArithmeticError, AttributeError, IndexError, KeyError, TypeError, ValueError)
"""What an adapter raises when a damaged node has too few axes, or an attribute that is absent or of the wrong kind."""
_UNSUITED = "has attributes or inputs that don't suit the operator"


@dataclass(frozen=True, slots=True)
class Unconvertible:
    """A node that can't leave `opset`."""

    node: Node
    reason: str
    opset: int
    in_function: bool


@dataclass(slots=True)
class SteppingReport:
    rewritten: Counter[str] = field(default_factory=Counter)
    """The nodes of each operator that were changed, leaving out those that an earlier step added."""
    stuck: list[Unconvertible] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    lost_inputs: list[str] = field(default_factory=list)
    """Inputs with a default, whose value became an attribute."""


class Stepper:
    """Changes the draft in place. If any node is stuck, the draft is no longer a valid model."""

    def __init__(self, draft: Draft, outcome: SteppingReport | None = None) -> None:
        self.outcome = outcome or SteppingReport()
        self._draft = draft
        self._open()
        self._names = self._editor.names
        self._uncounted = {_key(vertex.node) for vertex in self._editor.index.vertices}
        self._stuck: set[tuple[str, ...]] = set()

    def _open(self) -> None:
        self._editor = Editor(self._draft)
        self._facts = NodeFacts(self._editor.model)
        self._changed = False

    def move(self, target: int, domain: str = "") -> None:
        """A function may import another opset than the model does, and joins in when its own is reached."""
        opsets = [entry.version for entry in self._imports(domain)]
        for opset in range(max(opsets, default=target), target, -1):
            self._step(domain, opset, opset - 1)
        for opset in range(min(opsets, default=target), target):
            self._step(domain, opset, opset + 1)

    def expand(self, wanted: Collection[tuple[str, ...]]) -> bool:
        """Replace the nodes with these outputs by others of the same opset, where that can be done. True if any was."""
        for vertex, opset in self._iter_nodes(""):
            if vertex.node.outputs in wanted and (source := signature("", vertex.node.op_type, opset)):
                self._try(vertex, source, opset, self._substitute)
        return self._commit()

    def _imports(self, domain: str) -> list[onnx.OperatorSetIdProto]:
        entries = [entry for owner in importers(self._draft.proto) for entry in owner.opset_import]
        return [entry for entry in entries if canonical_domain(entry.domain) == domain]

    def _iter_nodes(self, domain: str) -> Iterator[tuple[Vertex, int]]:
        """Those of a domain, with the opset that each is in. The records don't see the steps that changed no node."""
        proto = self._draft.proto
        for scope in self._editor.index.scopes.values():
            own = imported_opset(self._editor.graph(scope.root), domain) if scope.function else None
            if opset := own or imported_opset(proto, domain):
                yield from ((vertex, opset) for vertex in scope.vertices if vertex.node.domain == domain)

    def _step(self, domain: str, start: int, end: int) -> None:
        for vertex, opset in self._iter_nodes(domain):
            node = vertex.node
            if opset != start or not _differs(domain, node.op_type, start, end):
                continue
            if self._editor.index.callee(node) or _key(node) in self._stuck:
                continue
            if reason := self._cross(vertex, start, end):
                self._stuck.add(_key(node))
                self.outcome.stuck.append(Unconvertible(node, reason, start, vertex.scope.function is not None))
        for entry in self._imports(domain):
            if entry.version == start:
                entry.version = end
        self._commit()

    def _cross(self, vertex: Vertex, start: int, end: int) -> str | None:
        """Returns why it can't be done."""
        node = vertex.node
        source, target = signature(node.domain, node.op_type, start), signature(node.domain, node.op_type, end)
        if source is None:
            # ONNX Runtime had it in every opset, with the meaning that ONNX then gave it.
            return None if node.op_type == "LayerNormalization" else f"is not defined alike in opset {end}"
        if target is None:
            reason = f"came with opset {start}"
        elif target.deprecated:
            reason = f"is deprecated in opset {end}"
        else:
            adapt = partial(changes.adapt, target=target)
            failure = self._try(vertex, source, end, adapt)
            if failure is None:
                return None
            reason = failure
        if node.domain or reason == _UNSUITED:
            return reason
        failure = self._try(vertex, source, end, self._substitute)
        if failure is None:
            return None
        return f"{reason}, and {failure}" if failure and failure != reason else reason

    def _try(self, vertex: Vertex, source: Signature, opset: int, adapter: Callable[[NodeRewrite], None]) -> str | None:
        """Returns None if it worked, and else why not, which may be empty."""
        node, proto = vertex.node, self._editor.node(vertex)
        rewrite = NodeRewrite(proto, self._facts.of(vertex), source, opset, self._names)
        try:
            adapter(rewrite)
            nodes = rewrite.finish()
        except NoFormError as error:
            return str(error)
        except _MALFORMED:
            return _UNSUITED
        self.outcome.warnings += rewrite.warnings
        if nodes == [proto]:
            return None
        if vertex.scope.function and self._facts.may_lack_an_input(vertex):
            return "has an input that a call of the function omits"
        added = {name for new in nodes for name in new.output}.difference(node.outputs)
        self._editor.replace(vertex, nodes)
        self._editor.release([*added, *rewrite.spare])
        self._changed = True
        if _key(node) in self._uncounted:
            self._uncounted.remove(_key(node))
            self.outcome.rewritten[node.op_type] += 1
        return None

    def _substitute(self, rewrite: NodeRewrite) -> None:
        if replacement := changes.replacement(rewrite):
            replacement(rewrite)
            return
        body = function_bodies.body_model(rewrite)
        if body is None:
            raise NoFormError
        draft = Draft(body, self._draft.skeleton)
        prune(draft, {name for node in body.graph.node for name in node.output})
        inner = Stepper(draft)
        inner.move(rewrite.opset)
        for stuck in inner.outcome.stuck:
            raise NoFormError(f"expands to a {stuck.node.op_type} that {stuck.reason}")
        function_bodies.splice(rewrite, draft)

    def _commit(self) -> bool:
        if not self._changed:
            return False
        self.outcome.lost_inputs += self._editor.commit()
        self._open()
        return True


@cache
def _differs(domain: str, op_type: str, start: int, end: int) -> bool:
    source, target = signature(domain, op_type, start), signature(domain, op_type, end)
    if source or target:
        return source is not target
    # ONNX Runtime defines a few operators of its own in ONNX's domain, and withdrew some in opset 10.
    release = kernels.measured_releases()[-1]
    return bool(kernels.schema(release, domain, op_type, start)) and not kernels.schema(release, domain, op_type, end)


def importers(model: onnx.ModelProto) -> list[onnx.ModelProto | onnx.FunctionProto]:
    return [model, *model.functions]


def imported_opset(owner: onnx.ModelProto | onnx.FunctionProto, domain: str) -> int | None:
    return opset_versions(tuple((entry.domain, entry.version) for entry in owner.opset_import)).get(domain)


def _key(node: Node) -> tuple[str, ...]:
    """Records are made anew after each step."""
    return node.op_type, node.name, *node.outputs
