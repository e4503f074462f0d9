"""Which node of the user's own file makes a load or a run fail.

A crash names no node, and a message may name one that the optimizer made. So the model is cut after its first n nodes,
and n is bisected. The last node of the shortest prefix that fails is at fault. That node is then tried with more and
more of those that feed it, until the piece fails too: for a fusion, that takes the whole pattern.
"""

import shlex
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import onnx
from onnx import helper

from onnxtools.errors import OnnxToolsError
from onnxtools.formats.loader import load
from onnxtools.formats.saving import write_model
from onnxtools.graph.index import graph_index
from onnxtools.graph.links import Vertex, Wire
from onnxtools.model import Model
from onnxtools.rewrite.cutting import Cutter, iter_in_order
from onnxtools.rewrite.draft import Draft
from onnxtools.runtime.child import LEVELS, Level, Options
from onnxtools.runtime.feeds import FeedError, Feeds
from onnxtools.runtime.session import Runtime, Session
from onnxtools.shapes.inference import infer
from onnxtools.shapes.results import GraphShapes
from onnxtools.worker import NO_RESULT, WorkerError

_DEPTHS = (0, 1, 2, 3, 6, 12, 24)
"""How far back from the node the pieces reach, in the order in which they are tried."""


@dataclass(frozen=True, slots=True)
class Fault:
    """Where a model fails."""

    vertex: Vertex
    reason: str
    """The runtime's message, or the crash."""
    nodes: tuple[Vertex, ...]
    """The fewest nodes that were seen to fail together. The last is `vertex`, or has it in a subgraph."""
    command: str
    """The `onnxtools extract` command that cuts out `nodes`."""


def failure(runtime: Runtime, model: Model, options: Options, feeds: Feeds | None = None) -> str | None:
    """Why the model doesn't load, or doesn't run on the feeds. None if all goes well."""
    try:
        with Session(runtime, model, options) as session:
            if feeds is not None:
                session.hold(feeds)
                session.time_runs(1)
    except WorkerError as error:
        return str(error)
    return None


def highest_level(runtime: Runtime, model: Model, feeds: Feeds | None = None) -> Level | None:
    """For a model that fails by default: the highest level of the optimizer that works. None if none does."""
    if failure(runtime, model, Options("none"), feeds):
        return None
    between = reversed(LEVELS[1:-1])
    return next((level for level in between if not failure(runtime, model, Options(level), feeds)), "none")


def locate(runtime: Runtime, model: Model, options: Options, feeds: Feeds | None = None) -> Fault | None:
    """None if no one node is at fault, as with too new an IR version, and for a model that can't be cut."""
    reasons: list[str] = []

    def fails(piece: Model) -> bool:
        reason = failure(runtime, piece, options, feeds)
        if reason and reason.startswith(NO_RESULT):
            raise TimeoutError
        reasons.extend(filter(None, [reason]))
        return reason is not None

    with suppress(_UncuttableError, FeedError, TimeoutError):
        pieces = _Pieces(model)
        vertex = pieces.first_bad(fails)
        if vertex:
            reason = reasons[-1]
            nodes = pieces.smallest_failing(vertex, runtime, options, feeds)
            return Fault(_innermost(vertex, reason), reason, nodes, _command(model, nodes))
    return None


def first_node(model: Model, is_bad: Callable[[Model], bool]) -> Vertex | None:
    """The last node of the shortest bad prefix of the main graph. None if the whole is good or the empty one bad.

    A prefix has all of the model's inputs. Its outputs are the values that are live at the cut, under their own names.
    """
    with suppress(_UncuttableError):
        return _Pieces(model).first_bad(is_bad)
    return None


def extract_command(model: Model, vertex: Vertex) -> str:
    """The command that saves one node as a model. For a node in a function, that is the function's first call."""
    index = graph_index(model)
    while function := vertex.scope.function:
        call = next((each for each in index.vertices if index.callee(each.node) is function), None)
        if call is None or call.scope.function is function:
            break
        vertex = call
    return _command(model, [vertex])


class _UncuttableError(Exception):
    """The model is in ORT format, or too damaged for its pieces to mean anything."""


class _Pieces:
    """Cuts a model's main graph."""

    def __init__(self, model: Model) -> None:
        index = graph_index(model)
        if model.format != "onnx" or index.main.captures:
            raise _UncuttableError
        try:
            self._cutter = Cutter(Draft.of(model), model)
        except OnnxToolsError as error:
            raise _UncuttableError from error
        self._model, self._main = model, index.main
        self._order = [index.vertex(node) for node in index.order(model.graph)]

    def _cut(self, vertices: Sequence[Vertex], outputs: Sequence[Wire], **ends: Any) -> Draft:
        try:
            return self._cutter.cut(vertices, outputs, **ends)
        except OnnxToolsError as error:
            raise _UncuttableError from error

    def first_bad(self, is_bad: Callable[[Model], bool]) -> Vertex | None:
        def is_bad_prefix(length: int) -> bool:
            with self._saved(self._prefix(length)) as prefix:
                return is_bad(prefix)

        good, bad = 0, len(self._order)
        if is_bad_prefix(good) or not is_bad_prefix(bad):
            return None
        while bad - good > 1:
            middle = (good + bad) // 2
            good, bad = (good, middle) if is_bad_prefix(middle) else (middle, bad)
        return self._order[bad - 1]

    def _prefix(self, length: int) -> Draft:
        vertices, later = self._order[:length], self._order[length:]
        live = {*self._main.outputs, *(wire for vertex in later for wire in vertex.needs)}
        read = {wire for vertex in vertices for wire in vertex.needs}
        outputs = []
        for vertex in vertices:
            made = list(filter(None, vertex.outputs))
            # A node that nothing reads must still be an output, or the optimizer would drop it.
            outputs += [wire for wire in made if wire in live] or ([] if read.intersection(made) else made[:1])
        draft = self._cut(vertices, outputs, inputs=self._main.inputs)
        if not outputs:
            graph = draft.proto.graph
            graph.node.append(helper.make_node("Constant", [], ["\0"], value=helper.make_tensor("", 1, [], [0])))
            graph.output.add(name="\0")
        return draft

    def smallest_failing(
        self, vertex: Vertex, runtime: Runtime, options: Options, feeds: Feeds | None
    ) -> tuple[Vertex, ...]:
        """The node alone, if no piece around it fails."""
        outputs, tried = _ends(vertex), []
        for depth in (*_DEPTHS, len(self._order)):
            starts = _starts(_upstream(vertex, depth, self._variable), self._variable)
            types = {wire: found for wire in starts if (found := self._type(wire))}
            nodes = self._cutter.needed(outputs, set(starts))
            if nodes in tried or len(types) < len(starts):
                continue
            tried.append(nodes)
            with (
                suppress(WorkerError),
                self._saved(self._cut(nodes, outputs, inputs=starts, types=types)) as piece,
            ):
                values = None if feeds is None else feeds | self._values(starts, runtime, feeds)
                if failure(runtime, piece, options, values):
                    return tuple(node for node in nodes if node is vertex or self._variable.intersection(node.outputs))
        return (vertex,)

    @cached_property
    def _variable(self) -> set[Wire]:
        return _variable_wires(self._model)

    @cached_property
    def _shapes(self) -> GraphShapes:
        return infer(self._model).graph

    def _type(self, wire: Wire) -> onnx.ValueInfoProto | None:
        fact = self._shapes.facts.get(wire.name)
        if fact is None or fact.kind != "tensor" or fact.dtype is None:
            return None
        sizes = [size if size is None or isinstance(size, int) else str(size) for size in fact.shape or ()]
        return helper.make_tensor_value_info(wire.name, fact.dtype.number, None if fact.shape is None else sizes)

    def _values(self, wires: Sequence[Wire], runtime: Runtime, feeds: Feeds) -> Feeds:
        if not wires:
            return {}
        ahead = self._cut(self._cutter.needed(wires), wires)
        with self._saved(ahead) as model, Session(runtime, model, Options(on_cpu=True)) as session:
            return session.run(feeds)

    @contextmanager
    def _saved(self, piece: Draft) -> Iterator[Model]:
        with tempfile.TemporaryDirectory(prefix="onnxtools-") as folder:
            path = Path(folder, "piece.onnx")
            write_model(piece.proto, piece.skeleton, path, external=bool(self._model.external_files))
            yield load(path)


def _variable_wires(model: Model) -> set[Wire]:
    """The values that don't come from constants alone."""
    index = graph_index(model)
    variable = {wire for scope in index.scopes.values() for wire in scope.inputs}
    for vertex in iter_in_order(index, index.main):
        if variable.intersection(vertex.needs):
            variable.update(filter(None, vertex.outputs))
    return variable


def _upstream(vertex: Vertex, depth: int, variable: set[Wire]) -> list[Vertex]:
    """The node, and those that are at most so many steps ahead of it."""
    found, edge = {vertex: None}, [vertex]
    for _ in range(depth):
        producers = (wire.producer for node in edge for wire in node.needs if wire in variable)
        edge = [node for node in dict.fromkeys(producers) if node and node not in found]
        found.update(dict.fromkeys(edge))
    return list(found)


def _starts(nodes: Sequence[Vertex], variable: set[Wire]) -> list[Wire]:
    """What these nodes take from other nodes. Constants and the model's inputs come along by themselves."""
    members = set(nodes)
    read = dict.fromkeys(wire for node in nodes for wire in node.needs)
    return [wire for wire in read if wire in variable and wire.producer and wire.producer not in members]


def _ends(vertex: Vertex) -> list[Wire]:
    outputs = list(filter(None, vertex.outputs))
    return [wire for wire in outputs if wire.uses or wire.returned_by] or outputs[:1]


def _innermost(vertex: Vertex, reason: str) -> Vertex:
    """The node of an If's or a Loop's subgraphs that the message names."""
    inner = [each for scope in vertex.subgraphs for each in scope.iter_vertices() if each.node.name]
    named = [each for each in inner if f"'{each.node.name}'" in reason or f"({each.node.name})" in reason]
    leaves = [each for each in named if not each.subgraphs]
    return leaves[0] if len(leaves) == 1 else vertex


def _command(model: Model, nodes: Sequence[Vertex]) -> str:
    words = ["onnxtools", "extract", model.path]
    for flag, wires in (("--from", _starts(nodes, _variable_wires(model))), ("--to", _ends(nodes[-1]))):
        for wire in wires:
            words += [f"{flag}={wire.name}"] if wire.name.startswith("-") else [flag, wire.name]
    return shlex.join(words)
