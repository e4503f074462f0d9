"""Whether the weights are all there, as far as sizes tell. Nothing is read."""

from __future__ import annotations

from collections.abc import Iterator

from onnxtools.analysis.checking.findings import Fault, fault
from onnxtools.analysis.checking.structure import unused_initializers
from onnxtools.formats import external
from onnxtools.formats.payloads import Integers, Unavailable
from onnxtools.graph.index import graph_index
from onnxtools.model import Graph, Model, Tensor

DAMAGED_FIX = "Download or export the model again."


def iter_faults(model: Model) -> Iterator[Fault]:
    for file in model.external_files:
        if problem := external.problem(file):
            yield fault("weight-file", problem.cause, f"file {file.location!r}", problem.remedy, file.status)
    for graph, scope in graph_index(model).scopes.items():
        # A runtime drops unused initializers before it reads them, unless they are the defaults of inputs.
        inputs = {value.name for value in graph.declared_inputs}
        unused = {tensor for tensor in unused_initializers(scope) if tensor.name not in inputs}
        for name, tensor in iter_named(graph):
            for part in () if tensor in unused else tensor.sparse or (tensor,):
                if message := damage(part):
                    yield fault("damaged-tensor", message, f"tensor {name!r}", DAMAGED_FIX)
                elif key := _unknown_key(part):
                    message = f"its `external_data` has the key {key!r}, which the runtime refuses"
                    fix = "Keep only the keys location, offset, length and checksum."
                    yield fault("weight-file", message, f"tensor {name!r}", fix, "key")


def _unknown_key(tensor: Tensor) -> str | None:
    keys = tensor._payload.other_keys if isinstance(tensor._payload, external.External) else ()
    # The runtime itself writes where it has saved a weight in packed form.
    return next((key for key in keys if not key.startswith("prepacked")), None)


def iter_named(graph: Graph) -> Iterator[tuple[str, Tensor]]:
    """A graph's own tensors. One in an attribute goes by the name of its node's output, which is what nodes read."""
    yield from ((tensor.name, tensor) for tensor in graph.initializers)
    for node in graph.nodes:
        for attribute in node.attributes.values():
            for tensor in attribute.tensors:
                yield "".join(node.outputs[:1]), tensor


def damage(tensor: Tensor) -> str | None:
    """What is wrong with the stored size of a dense tensor, if anything."""
    payload, dtype = tensor._payload, tensor.dtype
    if dtype.kind == "unknown":
        return None if dtype.number else "the tensor has no element type"
    if isinstance(payload, Unavailable):
        return f"the tensor can't be read: {payload.reason.rstrip('.')}"
    if payload is None:
        return None
    unit, found, expected = "bytes", payload.nbytes, tensor.nbytes
    # Strings and short lists of integers are in memory already.
    if dtype.kind == "string":
        unit, found, expected = "strings", sum(1 for _ in payload.read(tensor)), tensor.size
    elif isinstance(payload, Integers):
        found = sum(map(len, payload.read(tensor)))
    if found is None or found == expected:
        return None
    return f"the tensor holds {found:,} {unit}, but {dtype} {list(tensor.shape)} takes {expected:,}"
