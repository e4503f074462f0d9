"""Writing the shape pass's results into a model, and clearing the shapes that an edit makes stale."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import onnx

from onnxtools.edit.results import EditResult, StoredShapes
from onnxtools.edit.step import Job, Step
from onnxtools.formats.skeleton import iter_graphs
from onnxtools.formats.to_proto import type_proto
from onnxtools.model import Model, ValueType
from onnxtools.operators.facts import Fact
from onnxtools.rewrite.dims import iter_dims, set_dim
from onnxtools.rewrite.draft import Draft, pair_graphs
from onnxtools.shapes.inference import infer
from onnxtools.shapes.results import GraphShapes, ModelShapes
from onnxtools.symbolic.formulas import Formula
from onnxtools.wording import counted

_LARGEST_DIM = (1 << 63) - 1


class TrySizes(Step):
    """Sizes that are for verification alone must still fit the graph."""

    name, tag, changes_nodes = "sizes", "", False

    def apply(self, job: Job) -> str:
        infer(job.model(), dims=job.settings.dims, input_shapes=job.settings.input_shapes).raise_conflict()
        job.warnings.append("--dim and --input-shape become part of the saved model only with --shape")
        return "Sizes: used for verification only"


class FixSizes(Step):
    name, tag, changes_nodes = "sizes", "", False

    def apply(self, job: Job) -> str:
        dims, input_shapes = job.settings.dims, job.settings.input_shapes
        job.warnings += bind_inputs(job.draft, dims, input_shapes)
        sizes = [f"{name}={size}" for name, size in dims.items()]
        sizes += (f"{name} {list(shape)}" for name, shape in input_shapes.items())
        return f"Sizes: fixed {', '.join(sizes)}"


class StoreShapes(Step):
    name, changes_nodes = "shape", False
    _stored: StoredShapes

    def apply(self, job: Job) -> str:
        job.settings.progress("inferring shapes", 0, None)
        self._stored, warnings = store_shapes(job.draft)
        job.warnings += warnings
        tensors = counted(self._stored.tensors, "tensor")
        return f"Shapes: {self._stored.resolved:,} of {tensors} have every dim"

    def report(self, result: EditResult, job: Job, saved: Model) -> EditResult:
        return replace(result, shapes=self._stored)


def bind_inputs(draft: Draft, dims: Mapping[str, int], input_shapes: Mapping[str, Sequence[int]]) -> tuple[str, ...]:
    """Make `dims` and `input_shapes` part of the model. Returns the pass's warnings."""
    model = draft.model()
    shapes = infer(model, dims=dims, input_shapes=input_shapes)
    shapes.raise_conflict()
    declared = {value.name: value.type.shape for value in model.graph.inputs if value.type}
    overridden = any(
        isinstance(old, int) and old != new
        for name, shape in input_shapes.items()
        for old, new in zip(declared.get(name) or (), shape, strict=False)
    )
    for value in draft.proto.graph.input:
        if value.name in declared:
            _refine(value, shapes.graph.facts[value.name], known_only=True)
    if overridden:
        forget_derived_shapes(draft)
    for value, fact in zip(draft.proto.graph.output, shapes.graph.outputs, strict=True):
        _refine(value, fact, known_only=True)
    for graph in iter_graphs(draft.proto.graph):
        for value in (*graph.input, *graph.value_info, *graph.output):
            for dim in iter_dims(value.type):
                if dim.dim_param in shapes.dims:
                    set_dim(dim, shapes.dims[dim.dim_param])
    return shapes.warnings


def store_shapes(draft: Draft) -> tuple[StoredShapes, tuple[str, ...]]:
    """Give every node output of every graph its inferred type. Returns the counts, and the pass's warnings."""
    shapes = infer(draft.model())
    shapes.raise_conflict()
    facts = write_inner_shapes(draft, shapes, add=True)
    for value, fact in zip(draft.proto.graph.output, shapes.graph.outputs, strict=True):
        _refine(value, fact)
    tensors = [fact for fact in facts if fact.kind in ("tensor", "unknown")]
    unknown = [fact for fact in tensors if not fact.resolved]
    cause = next((fact.cause for fact in unknown if fact.cause), None)
    warnings = (*shapes.warnings, *([f"some shapes are unknown: {cause}"] if cause else []))
    return StoredShapes(len(tensors), len(tensors) - len(unknown)), warnings


def refresh_shapes(draft: Draft) -> None:
    """Bring the outputs' shapes, and the inner ones that are stored, in line with the inputs'."""
    shapes = infer(draft.model())
    shapes.raise_conflict()
    write_inner_shapes(draft, shapes, add=False)
    for value, fact in zip(draft.proto.graph.output, shapes.graph.outputs, strict=True):
        _refine(value, fact)


def type_bare_outputs(draft: Draft, shapes: ModelShapes) -> None:
    """Give an output that is declared without a shape the inferred one."""
    for value, fact in zip(draft.proto.graph.output, shapes.graph.outputs, strict=True):
        if not value.type.tensor_type.HasField("shape"):
            _refine(value, fact)


def write_inner_shapes(draft: Draft, shapes: ModelShapes, *, add: bool) -> list[Fact]:
    """Replace the stored types inside the model, and with `add` store the missing ones. Returns the nodes' facts."""
    inferred = {each.graph: each for each in shapes.graph.iter_graphs()}
    written: list[Fact] = []
    for proto, graph in pair_graphs(draft.proto.graph, shapes.model.graph):
        if found := inferred.get(graph):
            written += _write_graph(proto, found, add=add)
            if graph is not shapes.model.graph:
                for value in proto.input:
                    _set_dims(value, found.facts.get(value.name, Fact()), keep=True)
                for value, fact in zip(proto.output, found.outputs, strict=False):
                    _refine(value, fact)
    return written


def _write_graph(proto: onnx.GraphProto, shapes: GraphShapes, *, add: bool) -> list[Fact]:
    made = {name: shapes.facts[name] for node in shapes.graph.nodes for name in node.outputs if name in shapes.facts}
    typed = {value.name for value in (*proto.value_info, *proto.output)}
    for value in proto.value_info:
        if value.name in shapes.facts:
            _replace(value, shapes.facts[value.name])
    for name, fact in made.items() if add else ():
        if name not in typed and (value_type := storable_type(fact)):
            proto.value_info.add(name=name, type=type_proto(value_type))
    return list(made.values())


def forget_derived_shapes(draft: Draft) -> None:
    """Blank the inner dims, and the outputs' fixed ones."""
    forget_inner_shapes(draft.proto)
    for value in draft.proto.graph.output:
        _forget(value.type, keep_names=True)


def forget_inner_shapes(proto: onnx.ModelProto) -> None:
    """Blank the dims of all that lies between the model's inputs and outputs. Ranks and element types stay."""
    for function in proto.functions:
        for value in function.value_info:
            _forget(value.type)
    for value in proto.graph.value_info:
        _forget(value.type)
    for graph in iter_graphs(proto.graph):
        if graph is not proto.graph:
            for value in (*graph.input, *graph.value_info, *graph.output):
                _forget(value.type)


def _forget(value_type: onnx.TypeProto, *, keep_names: bool = False) -> None:
    for dim in iter_dims(value_type):
        if not (keep_names and dim.dim_param):
            set_dim(dim, None)


def storable_type(fact: Fact) -> ValueType | None:
    """The type, unless it lacks an element type or has a dim past int64: runtimes refuse to load either."""
    inner = value_type = fact.type
    while inner and inner.kind in ("sequence", "optional", "map"):
        inner = inner.element
    if inner is None or inner.dtype is None or inner.dtype.number <= 0:
        return None
    return None if any(isinstance(dim, int) and dim > _LARGEST_DIM for dim in inner.shape or ()) else value_type


def _replace(value: onnx.ValueInfoProto, fact: Fact) -> None:
    if not _set_dims(value, fact, keep=False) and (value_type := storable_type(fact)):
        if fact.kind == "tensor" and fact.shape is None and value.type.tensor_type.elem_type:
            _forget(value.type)
        else:
            value.type.CopyFrom(type_proto(value_type))


def _refine(value: onnx.ValueInfoProto, fact: Fact, *, known_only: bool = False) -> None:
    """Add what the pass knows to a declared input or output, and keep what only the declaration knows."""
    if not _set_dims(value, fact, keep=True, numbers_only=known_only) and fact.kind == "tensor":
        value_type = storable_type(fact)
        if value_type and (fact.shape is not None or not value.HasField("type")):
            value.type.CopyFrom(type_proto(value_type))


def _set_dims(value: onnx.ValueInfoProto, fact: Fact, *, keep: bool, numbers_only: bool = False) -> bool:
    """Change dims one by one, which keeps their denotations. False if the stored type has another rank or kind."""
    tensor = value.type.tensor_type
    if fact.shape is None or not tensor.HasField("shape") or len(tensor.shape.dim) != len(fact.shape):
        return False
    if not keep and fact.dtype and fact.dtype.number > 0:
        tensor.elem_type = fact.dtype.number
    for dim, extent in zip(tensor.shape.dim, fact.shape, strict=True):
        if isinstance(extent, Formula):
            # A name that the model's author chose says more than a formula does.
            named = keep and dim.dim_param not in ("", "?") and not _is_name(extent)
            if not named and not (numbers_only and not dim.HasField("dim_value")):
                set_dim(dim, extent.label)
        elif extent is not None or not keep:
            set_dim(dim, extent)
    return True


def _is_name(formula: Formula) -> bool:
    return formula.atom is not None and formula.atom.kind == "name"
