"""Read-only records of a model, the same for every file format. Tensor bytes stay on disk until they are asked for.

Graphs, nodes and tensors compare and hash by identity, since names may be empty or repeated.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol

from onnxtools.dtypes import DType
from onnxtools.errors import WeightsError
from onnxtools.records import record
from onnxtools.reprs import short_repr
from onnxtools.sources.source import Source

if TYPE_CHECKING:
    from numpy.typing import NDArray

Dim = int | str | None
"""A size, a name, or None for an unknown size. Two unknown sizes are not known to be equal."""


class _Nothing(dict[str, Any]):
    """The empty mapping that nodes share. Unlike a `MappingProxyType`, it can be pickled."""

    def _refuse(self, *args: Any, **kwargs: Any) -> Any:
        raise TypeError("a model's records are read-only")

    __setitem__ = __ior__ = setdefault = update = _refuse


NOTHING: Mapping[str, Any] = _Nothing()
_GRAPH_KINDS = frozenset({"graph", "graphs"})
_TENSOR_KINDS = frozenset({"tensor", "tensors", "sparse_tensor", "sparse_tensors"})


@record()
class ValueType:
    """The type of a value.

    Tensors have a `dtype` and a `shape`, which is None for an unknown rank and () for a scalar. Sequences and
    optionals have an `element`. A map has its keys' `dtype` and its values' `element`. Opaque types have a `name`.
    """

    kind: Literal["tensor", "sparse_tensor", "sequence", "map", "optional", "opaque"]
    dtype: DType | None = None
    shape: tuple[Dim, ...] | None = None
    element: ValueType | None = None
    name: str = ""
    _stored_shape: tuple[Dim, ...] | None = None
    """The shape before -1, "" and "?" became None."""


@record()
class Value:
    name: str
    type: ValueType | None


class Payload(Protocol):
    """Where a tensor's elements are kept."""

    @property
    def nbytes(self) -> int | None:
        """The size that the file states, if it states one."""

    def read(self, tensor: Tensor) -> Iterator[bytes]:
        """The elements in the layout of `raw_data`, in pieces of bounded size; for strings, one piece for each."""


@record()
class InMemory:
    """A `Payload` of raw bytes, or of one piece for each string."""

    pieces: Sequence[bytes]

    @property
    def nbytes(self) -> int:
        return sum(map(len, self.pieces))

    def read(self, tensor: Tensor) -> Iterator[bytes]:
        return iter(self.pieces)


@record(eq=False)
class Tensor:
    """An initializer or a tensor attribute. Methods that read elements raise `WeightsError` if they can't."""

    name: str
    dtype: DType
    shape: tuple[int, ...]
    _payload: Payload | None
    location: str | None = None
    """The external file that holds the elements, relative to the model's folder."""
    sparse: tuple[Tensor, Tensor] | None = None
    """The values and indices of a sparse tensor. `shape` is then the dense shape."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int | None:
        """The packed size of what is stored. None only for an unknown type whose size the file doesn't state."""
        if self.sparse:
            values, indices = (part.nbytes for part in self.sparse)
            return None if values is None or indices is None else values + indices
        if self.dtype.bits is None and self._payload is not None:
            return self._payload.nbytes
        return self.dtype.nbytes(math.prod(self.shape))

    def iter_bytes(self) -> Iterator[bytes]:
        """A dense tensor in the layout of `raw_data`, in pieces of bounded size; for strings, one piece for each."""
        if self._payload is None:
            raise WeightsError(f"tensor {self.name!r} is sparse and has no dense bytes. Read its values and indices.")
        counts_strings = self.dtype.kind == "string"
        expected = self.size if counts_strings else self.nbytes
        found = 0
        for piece in self._payload.read(self):
            found += 1 if counts_strings else len(piece)
            if expected is not None and found > expected:
                break
            yield piece
        if expected is not None and found != expected:
            amount = f"more than {expected}" if found > expected else found
            raise WeightsError(
                f"tensor {self.name!r} holds {amount} {'strings' if counts_strings else 'bytes'}, "
                f"but {self.dtype} {list(self.shape)} takes {expected}. The model is damaged: export it again."
            )

    def iter_chunks(self, elements: int = 1 << 20) -> Iterator[NDArray[Any]]:
        """The dense elements in row-major order, as flat arrays of that many elements each, the last one shorter."""
        from onnxtools import arrays

        if self.sparse:
            values, indices = self.sparse
            return arrays.densify(self.name, values.numpy(), indices.numpy(), self.shape, elements)
        return arrays.decode(self.name, self.iter_bytes(), self.dtype, self.size, elements)

    def numpy(self) -> NDArray[Any]:
        """The whole tensor, dense. Narrow types use `ml_dtypes`, and strings are `str` objects."""
        from onnxtools import arrays

        return arrays.join(self.name, self.iter_chunks(), self.dtype, self.shape)


@record()
class Attribute:
    """A node's attribute.

    `kind` is the lower-case name of ONNX's `AttributeType`: "float", "int", "string" (the value is bytes), "tensor",
    "sparse_tensor", "graph", "type_proto", one of those with an "s" (the value is a tuple), or "undefined".
    In a function's body, `reference` may name an attribute of the call instead, and the value is None.
    """

    name: str
    kind: str
    value: Any
    reference: str = ""

    __repr__ = short_repr

    @property
    def graphs(self) -> tuple[Graph, ...]:
        return self._items() if self.kind in _GRAPH_KINDS else ()

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return self._items() if self.kind in _TENSOR_KINDS else ()

    def _items(self) -> tuple[Any, ...]:
        if self.value is None:
            return ()
        return tuple(self.value) if self.kind.endswith("s") else (self.value,)


@record()
class OrtNode:
    """What only an ORT file records about a node."""

    index: int
    since_version: int
    execution_provider: str


@record(eq=False)
class Node:
    """An operator call. The default domain is always "". An empty input or output name is an omitted optional."""

    op_type: str
    domain: str
    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Attribute]
    metadata: Mapping[str, str]
    overload: str = ""
    ort: OrtNode | None = None

    __repr__ = short_repr

    @property
    def operator(self) -> str:
        """The operator's name with its domain, if it has one: "Conv", "com.microsoft.FusedConv"."""
        return f"{self.domain}.{self.op_type}" if self.domain else self.op_type

    def get(self, attribute: str, default: Any = None) -> Any:
        """The value of an attribute."""
        found = self.attributes.get(attribute)
        return default if found is None or found.value is None else found.value

    def iter_subgraphs(self) -> Iterator[Graph]:
        for attribute in self.attributes.values():
            if attribute.kind in _GRAPH_KINDS:
                yield from attribute.graphs


@record()
class RuntimeOptimization:
    """A rewrite that an ORT file saves for the runtime to apply when it loads the model."""

    optimizer: str
    action: str
    node_indices: tuple[int, ...]
    produces: tuple[str, ...]


@record(eq=False)
class Graph:
    """A graph. Nodes are in the file's order, which need not be an execution order."""

    name: str
    nodes: tuple[Node, ...]
    declared_inputs: tuple[Value, ...]
    """Every input that the file lists, also those that an initializer gives a default."""
    outputs: tuple[Value, ...]
    initializers: tuple[Tensor, ...]
    """The dense initializers, then the sparse ones."""
    value_info: tuple[Value, ...]
    """Stored types, which may be stale. For an ORT file, its `node_args`."""
    runtime_optimizations: tuple[RuntimeOptimization, ...] = ()
    _flat: bool = False
    """The reader saw no subgraph in it, which spares every walk a look at each attribute."""

    __repr__ = short_repr

    @property
    def inputs(self) -> tuple[Value, ...]:
        """The inputs that a caller must feed."""
        defaults = {tensor.name for tensor in self.initializers}
        return tuple(value for value in self.declared_inputs if value.name not in defaults)

    def iter_graphs(self) -> Iterator[Graph]:
        """This graph, then every graph nested in it."""
        yield self
        for node in () if self._flat else self.nodes:
            if node.attributes:
                for subgraph in node.iter_subgraphs():
                    yield from subgraph.iter_graphs()

    def iter_nodes(self) -> Iterator[Node]:
        """Every node, each followed by the nodes of its subgraphs."""
        return iter(self.nodes) if self._flat else self._iter_nested()

    def _iter_nested(self) -> Iterator[Node]:
        for node in self.nodes:
            yield node
            if node.attributes:
                for subgraph in node.iter_subgraphs():
                    yield from subgraph.iter_nodes()


@record(eq=False)
class Function:
    """A function that the model defines. A node calls it by domain, name and overload."""

    name: str
    domain: str
    overload: str
    body: Graph
    attributes: Mapping[str, Attribute | None]
    """Each attribute's default, or None."""
    opsets: Mapping[str, int]

    __repr__ = short_repr


@record()
class ExternalFile:
    """A file of weights. A "refused" location is absolute or leads out of the model's folder, and is never read."""

    location: str
    path: Path | None
    nbytes: int
    """The size that the model's tensors need it to have."""
    status: Literal["ok", "missing", "short", "refused"]


@record(eq=False, weakref_slot=True)
class Model:
    path: str
    """As the caller gave it: "-" for standard input, and "<bytes>", "<stream>" or "<ModelProto>" for those."""
    format: Literal["onnx", "ort"]
    file_size: int
    ir_version: int
    opset_import: tuple[tuple[str | None, int], ...]
    """Domains and versions as they are stored. The domain is None where the file leaves it out."""
    producer_name: str
    producer_version: str
    domain: str
    model_version: int
    doc_string: str
    metadata: Mapping[str, str]
    graph: Graph
    _source: Source
    functions: tuple[Function, ...] = ()
    external_files: tuple[ExternalFile, ...] = ()
    ort_format_version: str | None = None
    warnings: tuple[str, ...] = ()
    _origin: object = None
    """What `formats` needs to give the file's own protobuf back."""

    __repr__ = short_repr

    @property
    def opsets(self) -> dict[str, int]:
        """The version of each imported domain. The default domain is "", and a model before IR 3 has opset 1."""
        return opset_versions(self.opset_import) or ({"": 1} if self.ir_version < 3 else {})

    def iter_graphs(self) -> Iterator[Graph]:
        """The main graph, the bodies of the functions, and every graph nested in those."""
        yield from self.graph.iter_graphs()
        for function in self.functions:
            yield from function.body.iter_graphs()

    def iter_tensors(self) -> Iterator[Tensor]:
        """Every initializer and tensor attribute, wherever it is."""
        for graph in self.iter_graphs():
            yield from graph.initializers
            for node in graph.nodes:
                if node.attributes:
                    for attribute in node.attributes.values():
                        if attribute.kind in _TENSOR_KINDS:
                            yield from attribute.tensors
        for function in self.functions:
            for default in filter(None, function.attributes.values()):
                yield from default.tensors


def canonical_domain(domain: str | None) -> str:
    return "" if domain is None or domain == "ai.onnx" else domain


def opset_versions(imports: tuple[tuple[str | None, int], ...]) -> dict[str, int]:
    """The highest version wins where a domain is imported twice, as onnx.proto says of `opset_import`."""
    versions: dict[str, int] = {}
    for stored, version in imports:
        domain = canonical_domain(stored)
        versions[domain] = max(version, versions.get(domain, version))
    return versions


def node_label(node: Node) -> str:
    """A node as messages name it: by its name, or by its first output if it has none."""
    if node.name or not node.outputs:
        return f"{node.operator} node {node.name!r}"
    return f"{node.operator} node with output {node.outputs[0]!r}"
