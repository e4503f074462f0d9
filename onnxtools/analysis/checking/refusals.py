"""Which rows of `refusal_rows` apply to a node."""

from collections import defaultdict
from contextlib import suppress
from typing import NamedTuple

from onnxtools.analysis.checking.refusal_rows import ANY_OPERATOR, ROWS, Row
from onnxtools.graph.index import GraphIndex
from onnxtools.graph.links import Scope
from onnxtools.model import Graph
from onnxtools.operators.call import Call, Mismatch, Unknown
from onnxtools.operators.elements import Order
from onnxtools.shapes.results import NodeShapes

_BY_OPERATOR: dict[str, list[Row]] = defaultdict(list)
for _row in ROWS:
    for _operator in _row.operators.split():
        _BY_OPERATOR[_operator].append(_row)
_ORDER = Order()


class Refusal(NamedTuple):
    """A row that applies to a node."""

    name: str
    what: str
    fix: str


def find_refusals(step: NodeShapes, graph: Graph, index: GraphIndex) -> tuple[Refusal, ...]:
    """`graph` is the one that holds the node."""
    rows = _BY_OPERATOR.get(step.node.operator, [])
    if step.node.attributes:
        rows = rows + _BY_OPERATOR[ANY_OPERATOR]
    if not rows:
        return ()
    call, found = Call(step.node, step.inputs, step.version, (), _ORDER), []
    for row in rows:
        # A row doesn't apply to a node that lacks what it looks at.
        with suppress(Unknown, Mismatch, IndexError, ValueError):
            if row.applies(call) and _is_placed(row, step, graph, index):
                values = {name: _spelled(attribute.value) for name, attribute in step.node.attributes.items()}
                found.append(Refusal(row.name, row.what.format_map(values), row.fix))
    return tuple(found)


def _is_placed(row: Row, step: NodeShapes, graph: Graph, index: GraphIndex) -> bool:
    if row.stored is not None and not _is_stored(step.node.inputs[row.stored], index.scopes[graph]):
        return False
    if row.between and not _is_between(step, index.scopes[graph], row.between.split()):
        return False
    return row.reads is None or _count_reads(step, index.scopes[graph]) in row.reads


def _is_stored(name: str, scope: Scope) -> bool:
    """Whether it is an initializer or a Constant of this very graph."""
    wire = scope.by_name.get(name)
    if wire is None:
        return False
    if wire.producer:
        return wire.producer.node.op_type == "Constant"
    return wire.constant is not None


def _is_between(step: NodeShapes, scope: Scope, operators: list[str]) -> bool:
    source, result = scope.by_name.get(step.node.inputs[0]), scope.by_name.get(step.node.outputs[0])
    if not (source and source.producer and result and result.readers) or result.returned_by:
        return False
    return all(vertex.operator in operators for vertex in (source.producer, *result.readers))


def _count_reads(step: NodeShapes, scope: Scope) -> int:
    """Of the first output, once the runtime has merged equal nodes and made a constant of each fixed Shape."""
    name, output = step.node.outputs[0], step.outputs[0]
    if output is None:
        return 0
    readers = [reader for reader in scope.by_name[name].readers if reader.scope is scope]
    if isinstance(output.size, int):
        readers = [reader for reader in readers if reader.operator != "Shape"]
    distinct = {(reader.operator, reader.node.inputs) for reader in readers}
    return sum(inputs.count(name) for _, inputs in distinct)


def _spelled(value: object) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(_spelled, value))}]"
    if isinstance(value, bytes):
        return repr(value.decode(errors="replace"))
    return f"{value:g}" if isinstance(value, float) else str(value)
