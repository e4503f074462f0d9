"""A main graph whose records are made when they are first asked for, and a digest that answers for it until then.

Most of a large graph repeats itself. One pass over protobuf's own messages sorts nodes and initializers into kinds that
differ only in their names and elements. The first of each kind becomes a record, and these form the digest. The
loader's warnings and `describe` look at the digest as at any graph, and multiply by the copies.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Mapping
from typing import Any, Generic, TypeVar

from onnxtools.model import Graph, Model, Node, Tensor, Value
from onnxtools.records import record, replace

R = TypeVar("R", Node, Tensor)

_READING = threading.Lock()
"""Records compare by identity, so two threads must not each make their own."""


@record(eq=False)
class Digest:
    """A graph in brief."""

    graph: Graph
    """It has the first node and the first initializer of each kind."""
    copies: Mapping[Node | Tensor, int]
    """How many each of those stands for, if more than itself."""
    is_sorted_ssa: bool
    """Whether it is known that the whole graph defines each name once, and before it is read."""


def digest_of(model: Model) -> tuple[Model, Digest]:
    """The model with its digest for a graph, and that digest. A graph that has none is its own."""
    digest = getattr(model.graph, "_digest", None) or Digest(model.graph, {}, False)
    return replace(model, graph=digest.graph), digest


class Kinds(Generic[R]):
    """The nodes or the dense initializers of a graph's message."""

    def __init__(self, messages: Any, make: Callable[[Any], R]) -> None:
        self.messages = messages
        self.copies: dict[Node | Tensor, int] = {}
        self._make: Callable[[Any], R] = make
        self._made: dict[int, R] = {}
        self._by_key: dict[Hashable, R] = {}

    def add(self, position: int, message: Any, key: Hashable) -> None:
        """With a key of None, it is a kind of its own."""
        if first := self._by_key.get(key):
            self.copies[first] = self.copies.get(first, 1) + 1
            return
        first = self._made[position] = self._make(message)
        if key is not None and not (isinstance(first, Node) and any(first.iter_subgraphs())):
            self._by_key[key] = first

    def firsts(self) -> tuple[R, ...]:
        return tuple(self._made.values())

    def records(self) -> tuple[R, ...]:
        made, make = self._made.get, self._make
        return tuple([made(position) or make(message) for position, message in enumerate(self.messages)])


def group_by_kind(graph: Any, nodes: Kinds[Node], initializers: Kinds[Tensor]) -> bool:
    """Also returns whether the nodes are topologically sorted and in SSA form, which saves a second pass."""
    inputs = {value.name for value in graph.input}
    known = {"", *inputs, *(tensor.values.name for tensor in graph.sparse_initializer)}
    # Slicing a repeated field is about twice as fast as iterating over it.
    for position, tensor in enumerate(initializers.messages):
        name, size = tensor.name, len(tensor.raw_data)
        known.add(name)
        is_plain = size and not tensor.data_location and name not in inputs
        initializers.add(position, tensor, (tensor.data_type, size, *tensor.dims[:]) if is_plain else None)
    is_sorted_ssa, names = True, len(known)
    for position, node in enumerate(nodes.messages):
        domain = node.domain
        # A fitted model's attributes hold all that it learned, and a key would be a second copy of them.
        nodes.add(position, node, None if domain == "ai.onnx.ml" else (domain, node.op_type, *node.attribute[:]))
        outputs = node.output[:]
        is_sorted_ssa &= known.issuperset(node.input[:])
        known.update(outputs)
        names += len(outputs) - outputs.count("")
    return is_sorted_ssa and names == len(known) and known.issuperset(value.name for value in graph.output)


class LazyGraph(Graph):
    """It pickles as the `Graph` that it stands for."""

    __slots__ = ("_digest", "_readers")
    _digest: Digest
    _readers: dict[str, Callable[[], object]]

    @classmethod
    def of(cls, digest: Digest, **readers: Callable[[], object]) -> Graph:
        """The fields without a reader are the digest's."""
        graph = object.__new__(cls)
        fields: dict[str, object] = {
            name: getattr(digest.graph, name) for name in cls.__match_args__ if name not in readers
        }
        fields |= {"_digest": digest, "_readers": readers}
        for name, value in fields.items():
            object.__setattr__(graph, name, value)
        return graph

    def __new__(cls, *arguments: Any, **fields: Any) -> Any:
        """`replace` calls the class of what it copies, and gets a plain graph."""
        return Graph(*arguments, **fields)

    def __getattr__(self, name: str) -> Any:
        """Python comes here only for a slot that is still empty."""
        if name not in ("nodes", "initializers"):
            raise AttributeError(name)
        with _READING:
            if name in self._readers:
                object.__setattr__(self, name, self._readers[name]())
                del self._readers[name]  # The parsed file goes with the last one.
        return getattr(self, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return Graph, tuple(getattr(self, name) for name in self.__match_args__)

    def __repr__(self) -> str:
        return repr(replace(self))

    @property
    def inputs(self) -> tuple[Value, ...]:
        """An initializer that is the default of an input is always in the digest."""
        return self._digest.graph.inputs
