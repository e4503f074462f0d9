"""The step of `--float32`: every float16 and bfloat16 becomes float32, and the casts between them go.

Widening is exact, so no node has to be chosen: each tensor, each stored type and each attribute that names a type is
changed wherever it is. Weights are widened as the file is written.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import onnx

from onnxtools import dtypes
from onnxtools.analysis.checking.kernel_support import bindings, is_custom
from onnxtools.analysis.checking.operator_uses import list_bodies, list_uses
from onnxtools.edit.float16.step import LEAST_SQNR_DB
from onnxtools.edit.opset.node_facts import NodeFacts
from onnxtools.edit.step import Job, Step
from onnxtools.errors import OnnxToolsError
from onnxtools.formats.skeleton import Skeleton, iter_tensor_protos
from onnxtools.graph.links import Vertex, Wire
from onnxtools.graph.names import node_name
from onnxtools.model import Model
from onnxtools.rewrite.cutting import iter_in_order
from onnxtools.rewrite.draft import Draft, iter_node_protos, pair_all_graphs
from onnxtools.rewrite.editor import Editor
from onnxtools.rewrite.pruning import remove_named
from onnxtools.shapes.inference import infer
from onnxtools.verify.differences import Tolerance
from onnxtools.verify.interface import End, Interface
from onnxtools.versions import kernels
from onnxtools.wording import counted

_FLOAT32 = dtypes.BY_NAME["float32"]
_HALVES = (onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16)
_HALF_NAMES = ("float16", "bfloat16")
_TYPE_ATTRIBUTES = (
    *("dtype", "output_datatype", "output_dtype", "output_type", "precision", "softmax_precision", "stash_type", "to"),
)


class Float32(Step):
    name = "float32"

    def __init__(self) -> None:
        self._interface = Interface()

    def apply(self, job: Job) -> str:
        model = self._prepared(job)
        tensors = [tensor for tensor in iter_tensor_protos(job.draft.proto) if tensor.data_type in _HALVES]
        fields = [(message, name) for message, name in _iter_type_fields(job.draft, model) if _is_half(message, name)]
        self.changes_nodes = bool(tensors or fields)
        if not self.changes_nodes:
            return "Float32: the model has no float16 or bfloat16"
        _check_operators(model, job)
        graph = job.draft.proto.graph
        self._interface = Interface(_half_ends(graph.input), _half_ends(graph.output))
        for tensor in tensors:
            _widen(tensor, job.draft.skeleton)
        for message, name in fields:
            setattr(message, name, onnx.TensorProto.FLOAT)
        changes = [f"widened {counted(len(tensors), 'constant')}", f"dropped {counted(_drop_casts(job.draft), 'cast')}"]
        fed = [value for value in model.graph.inputs if value.name in self._interface.inputs]
        if fed or self._interface.outputs:
            ends = f"{counted(len(fed), 'input')} and {counted(len(self._interface.outputs), 'output')}"
            changes.append(f"changed the type of {ends}")
        return f"Float32: {', '.join(changes)}"

    def _prepared(self, job: Job) -> Model:
        proto = job.draft.proto
        if proto.training_info:
            raise OnnxToolsError(
                f"{job.original.path}: it has training graphs, which can't be converted. Export it without them."
            )
        attributes = (each for body in proto.functions for node in iter_node_protos(body) for each in node.attribute)
        if not any(each.ref_attr_name and each.name in _TYPE_ATTRIBUTES for each in attributes):
            return job.model()
        job.draft.inline_functions(job.original.path)
        job.warnings.append("the model's functions were inlined, since their calls choose types")
        return job.draft.model()

    def interface(self) -> Interface:
        return self._interface

    def tolerance(self, given: Tolerance) -> Tolerance:
        """The original rounds, and the result no longer does."""
        return given if given.is_given or not self.changes_nodes else replace(given, least_sqnr_db=LEAST_SQNR_DB)


def _check_operators(model: Model, job: Job) -> None:
    """Raises for a node that would not mean the same in float32, or has no such form."""
    for use in list_uses(model, list_bodies(infer(model))):
        node = use.node
        if use.first.nested or not any(each in _HALF_NAMES for each in (*use.inputs, *use.outputs)):
            continue
        if is_custom(node.domain):
            job.warnings.append(f"{node.operator} now gets float32, and may have no kernel for that")
        schema = kernels.newest_schema(node.domain, node.op_type, use.opset or 1)
        arguments = (*bindings(schema.inputs, use.inputs), *bindings(schema.outputs, use.outputs)) if schema else ()
        allowed = (schema.types[variable] for variable, each in arguments if schema and each in _HALF_NAMES)
        if node.operator == "BitCast" or not all("float32" in types for types in allowed):
            raise OnnxToolsError(
                f"{job.original.path}: {node.operator} has no float32 form (node {node_name(node)!r})."
            )


def _iter_type_fields(draft: Draft, model: Model) -> Iterator[tuple[Any, str]]:
    """Each message with the name of its field that holds an element type, apart from tensors."""
    for graph, _ in pair_all_graphs(draft.proto, model):
        ends = (*graph.input, *graph.output) if isinstance(graph, onnx.GraphProto) else ()
        types = [value.type for value in (*ends, *graph.value_info)]
        for node in graph.node:
            for attribute in node.attribute:
                types += [attribute.tp] if attribute.HasField("tp") else attribute.type_protos
                if attribute.name in _TYPE_ATTRIBUTES and not is_custom(node.domain):
                    yield attribute, "i"
        yield from ((_innermost(each), "elem_type") for each in types)


def _innermost(value_type: onnx.TypeProto) -> Any:
    """The type of the tensors in a sequence, an optional or a map."""
    kind = value_type.WhichOneof("value")
    if kind in ("sequence_type", "optional_type"):
        return _innermost(getattr(value_type, kind).elem_type)
    if kind == "map_type":
        return _innermost(value_type.map_type.value_type)
    return value_type.sparse_tensor_type if kind == "sparse_tensor_type" else value_type.tensor_type


def _is_half(message: Any, field: str) -> bool:
    return getattr(message, field) in _HALVES


def _half_ends(values: Iterable[onnx.ValueInfoProto]) -> dict[str, End]:
    return {value.name: End(value.name, _FLOAT32) for value in values if _is_half(_innermost(value.type), "elem_type")}


def _widen(proto: onnx.TensorProto, skeleton: Skeleton) -> None:
    # A small tensor is read from its message, which is about to change.
    original = onnx.TensorProto()
    original.CopyFrom(proto)
    tensor = skeleton.tensor(original)
    proto.data_type = onnx.TensorProto.FLOAT
    skeleton.fill(proto, lambda: (chunk.astype("<f4").tobytes() for chunk in tensor.iter_chunks()))


def _drop_casts(draft: Draft) -> int:
    """Remove each cast from float32 to float32, and return how many there were."""
    editor = Editor(draft)
    sources: dict[Wire, Wire] = {}
    names: dict[Wire, str] = {}
    identities: list[Vertex] = []
    for vertex, operand, result in _iter_needless_casts(editor):
        source = sources.get(operand, operand)
        if not result.returned_by and all(reader.scope.find(source.name) is source for reader in result.readers):
            sources[result] = source
        elif source.producer and source.scope is result.scope and not source.returned_by and source not in names:
            # An output keeps its name, so the node ahead of the cast takes that.
            sources[result], names[source] = source, result.name
        else:
            identities.append(vertex)

    for scope in editor.index.scopes.values():
        gone = {wire.name for wire in scope.wires if wire in names or (wire in sources and not wire.returned_by)}
        remove_named(editor.graph(scope).value_info, gone)
    editor.rename(names)
    for result, source in sources.items():
        assert result.producer
        editor.redirect(result, names.get(source, source.name))
        editor.replace(result.producer)
    for node in map(editor.node, identities):
        node.op_type = "Identity"
        del node.attribute[:], node.input[1:]
    editor.commit()
    return len(sources) + len(identities)


def _iter_needless_casts(editor: Editor) -> Iterator[tuple[Vertex, Wire, Wire]]:
    """Each with its operand and its result, in an order in which they run."""
    facts = NodeFacts(editor.model)
    for root in editor.index.roots:
        for vertex in iter_in_order(editor.index, root):
            operand, result = vertex.input(0), vertex.output()
            if vertex.operator in ("Cast", "CastLike") and operand and result:
                known = facts.of(vertex)
                if known[operand.name].dtype == known[result.name].dtype == _FLOAT32:
                    yield vertex, operand, result
