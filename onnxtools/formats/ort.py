"""ORT format, versions 1 to 6, which share one schema.

The numbers are slots in onnxruntime/core/flatbuffers/schema/ort.fbs; the tests compare every one with the bindings
that the onnxruntime wheel ships.
"""

from typing import Any

from onnxtools import dtypes
from onnxtools.formats import limits
from onnxtools.formats.flat_tables import Buffer, FlatTable
from onnxtools.formats.payloads import InFile, Unavailable
from onnxtools.formats.value_types import tensor_type
from onnxtools.model import (
    NOTHING,
    Attribute,
    Dim,
    Graph,
    InMemory,
    Model,
    Node,
    OrtNode,
    Payload,
    RuntimeOptimization,
    Tensor,
    Value,
    ValueType,
    canonical_domain,
)
from onnxtools.sources.source import Source

NEWEST_FORMAT = 6
_NO_NODE, _NO_VERSION = (1 << 32) - 1, (1 << 63) - 1
_TENSOR_TYPE, _SEQUENCE_TYPE, _MAP_TYPE = 1, 2, 3
_DIM_VALUE, _DIM_PARAM = 1, 2


def read(source: Source) -> Model:
    with source.mapped() as data:
        session = Buffer(data).root()
        model = _required(session.table(1), "model")
        reader = _Reader(source)
        graph = reader.graph(_required(model.table(7), "graph"), 0)
        version = session.string(0)
        if version not in map(str, range(1, NEWEST_FORMAT + 1)):
            reader.warnings.add(
                f"ORT format version {version!r} is not one of 1 to {NEWEST_FORMAT}; it was read as one."
            )
        return Model(
            path=source.label,
            format="ort",
            file_size=source.size,
            ir_version=model.scalar(0, "q"),
            opset_import=tuple((opset.string(0), opset.scalar(1, "q")) for opset in model.tables(1)),
            producer_name=model.string(2),
            producer_version=model.string(3),
            domain=model.string(4),
            model_version=0 if (stored := model.scalar(5, "q")) == _NO_VERSION else stored,
            doc_string=model.string(6),
            metadata={entry.string(0): entry.string(1) for entry in model.tables(9)},
            graph=graph,
            _source=source,
            ort_format_version=version,
            warnings=tuple(sorted(reader.warnings)),
        )


def _required(table: FlatTable | None, what: str) -> FlatTable:
    if table is None:
        raise limits.damaged(f"a {what} is absent where the format requires one")
    return table


class _Reader:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._graphs: set[int] = set()
        self.warnings: set[str] = set()

    def graph(self, table: FlatTable, depth: int) -> Graph:
        if depth > limits.MAX_GRAPH_DEPTH:
            raise limits.past_limit("the nesting of subgraphs", limits.MAX_GRAPH_DEPTH)
        if table.position in self._graphs:
            raise limits.damaged("its offsets loop, or point at the same graph again")
        self._graphs.add(table.position)
        node_args = tuple(Value(each.string(0), _value_type(each.table(2), 0)) for each in table.tables(1))
        types = {value.name: value.type for value in node_args}
        return Graph(
            name="",
            nodes=tuple(self._node(each, depth) for each in table.tables(2)),
            declared_inputs=tuple(Value(name, types.get(name)) for name in table.strings(5)),
            outputs=tuple(Value(name, types.get(name)) for name in table.strings(6)),
            initializers=(*map(self._tensor, table.tables(0)), *map(self._sparse, table.tables(7))),
            value_info=node_args,
            runtime_optimizations=_runtime_optimizations(table.table(8)),
        )

    def _node(self, table: FlatTable, depth: int) -> Node:
        attributes = (Attribute(each.string(0), *self._attribute(each, depth)) for each in table.tables(10))
        return Node(
            op_type=table.string(5),
            domain=canonical_domain(table.string(2)),
            name=table.string(0),
            inputs=table.strings(8),
            outputs=table.strings(9),
            attributes={attribute.name: attribute for attribute in attributes},
            metadata=NOTHING,
            ort=OrtNode(table.scalar(4, "I"), table.scalar(3, "i"), table.string(7)),
        )

    def _attribute(self, table: FlatTable, depth: int) -> tuple[str, Any]:
        match table.scalar(2, "i"):
            case 1:
                return "float", table.scalar(3, "f", 0.0)
            case 2:
                return "int", table.scalar(4, "q")
            case 3:
                return "string", table.blob(5)
            case 4:
                return "tensor", self._tensor(_required(table.table(6), "tensor"))
            case 5:
                return "graph", self.graph(_required(table.table(7), "graph"), depth + 1)
            case 6:
                return "floats", table.numbers(8, "f")
            case 7:
                return "ints", table.numbers(9, "q")
            case 8:
                return "strings", table.blobs(10)
            case 9:
                return "tensors", tuple(map(self._tensor, table.tables(11)))
            case 10:
                return "graphs", tuple(self.graph(each, depth + 1) for each in table.tables(12))
        return "undefined", None

    def _tensor(self, table: FlatTable) -> Tensor:
        name, dtype = table.string(0), dtypes.from_number(table.scalar(3, "i"))
        payload: Payload
        if dtype.kind == "string":
            payload = InMemory(table.blobs(5))
        elif table.scalar(6, "q", -1) >= 0 and not table.has(4):
            self.warnings.add("some weights are missing: they are in an external file that ORT format does not name.")
            payload = Unavailable("it is in an external file that ORT format does not name.")
        else:
            payload = InFile(self._source, [table.span(4)])
        return Tensor(name, dtype, limits.checked_dims(name, table.numbers(2, "q")), payload)

    def _sparse(self, table: FlatTable) -> Tensor:
        values, indices = (self._tensor(_required(table.table(slot), "tensor")) for slot in (0, 1))
        shape = limits.checked_dims(values.name, table.numbers(2, "q"))
        return Tensor(values.name, values.dtype, shape, None, sparse=(values, indices))


def _value_type(info: FlatTable | None, depth: int) -> ValueType | None:
    if info is None or (table := info.table(2)) is None:
        return None
    if depth > limits.MAX_TYPE_DEPTH:
        raise limits.past_limit("the nesting of types", limits.MAX_TYPE_DEPTH)
    kind = info.scalar(1, "b")
    if kind == _TENSOR_TYPE:
        shape = table.table(1)
        return tensor_type("tensor", table.scalar(0, "i"), tuple(map(_dim, shape.tables(0))) if shape else None)
    if kind == _SEQUENCE_TYPE:
        return ValueType("sequence", element=_value_type(table.table(0), depth + 1))
    if kind == _MAP_TYPE:
        keys = dtypes.from_number(table.scalar(0, "i"))
        return ValueType("map", keys, element=_value_type(table.table(1), depth + 1))
    return None


def _dim(dimension: FlatTable) -> Dim:
    value = dimension.table(0)
    if value is None:
        return None
    kind = value.scalar(0, "b")
    return value.scalar(1, "q") if kind == _DIM_VALUE else value.string(2) if kind == _DIM_PARAM else None


def _runtime_optimizations(container: FlatTable | None) -> tuple[RuntimeOptimization, ...]:
    found = []
    for entry in container.tables(0) if container else ():
        for record in entry.tables(1):
            nodes = record.table(1)
            indices = tuple(index for index in (nodes.numbers(0, "I") if nodes else ()) if index != _NO_NODE)
            found.append(RuntimeOptimization(entry.string(0), record.string(0), indices, record.strings(3)))
    return tuple(found)
