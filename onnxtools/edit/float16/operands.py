"""Which of a node's inputs and outputs can be float16, by its operator's schema and by ONNX Runtime's kernels."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from onnxtools import dtypes
from onnxtools.analysis.checking.installed import is_newer
from onnxtools.analysis.checking.kernel_support import Support
from onnxtools.analysis.checking.operator_uses import Body, list_uses, type_string
from onnxtools.edit.opset.schemas import parameter_at, signature
from onnxtools.formats.installed_onnx import newest_opset
from onnxtools.model import Node
from onnxtools.operators.catalog import float32_operands
from onnxtools.operators.facts import Fact
from onnxtools.shapes.results import ModelShapes, NodeShapes
from onnxtools.versions import kernels
from onnxtools.versions.runtime_releases import RuntimeRelease

TYPED_BY_ATTRIBUTE = ("Cast", "ConstantOfShape")
"""Conversion changes that attribute. Any other operator must take its outputs' type from an input."""

_Variables = list[str | None]
"""The type variable of each input or output, or None where float16 is not allowed."""


@dataclass(frozen=True, slots=True)
class Slots:
    """The positions that become float16."""

    inputs: frozenset[int]
    outputs: frozenset[int]


def is_float32(fact: Fact | None) -> bool:
    return type_string(fact) == "float32"


def half_slots(visit: NodeShapes) -> Slots | str:
    """Or the reason why the node can't change."""
    node = visit.node
    types = [type_string(fact) for fact in (*visit.inputs, *visit.outputs) if fact]
    if visit.nested:
        return "it calls a function" if "function" in visit.nested.graphs else "its subgraphs take and give float32"
    variables = _onnx_variables(node, visit.version) or _runtime_variables(node, visit.version)
    if variables is None:
        return "its operator is unknown"
    if None in types:
        return "some of its types are unknown"
    if any("(" in name for name in types if name):
        return "it works on a sequence, a map or an optional"
    if node.operator == "BitCast":
        return "it depends on the bits of float32"

    input_variables, output_variables = variables
    inputs = {slot: input_variables[slot] for slot, fact in enumerate(visit.inputs) if is_float32(fact)}
    outputs = {slot: output_variables[slot] for slot, fact in enumerate(visit.outputs) if is_float32(fact)}
    exact = {inputs.get(slot) for slot in float32_operands(node)}
    if exact.intersection(filter(None, outputs.values())):
        return "float16 is too coarse for its angles, sizes or positions"
    halved = frozenset(slot for slot, variable in inputs.items() if variable and variable not in exact)
    if not all(outputs.values()) or not (halved or outputs):
        return f"{node.operator} has no float16 form in opset {visit.version}"
    if node.operator not in TYPED_BY_ATTRIBUTE and not set(outputs.values()) <= set(inputs.values()):
        return "no input sets the type of its output"
    if node.get("output_dtype") or node.operator == "ai.onnx.ml.TreeEnsemble":
        return "an attribute sets the type of its output"
    return Slots(halved, frozenset(outputs))


def _onnx_variables(node: Node, opset: int) -> tuple[_Variables, _Variables] | None:
    if node.domain not in ("", "ai.onnx.ml") or is_newer(node.domain, node.op_type, opset):
        return None
    version = signature(node.domain, node.op_type, min(opset, newest_opset(node.domain)))
    if version is None:
        return None
    sides = []
    for formals, names in ((version.inputs, node.inputs), (version.outputs, node.outputs)):
        found = (parameter_at(formals, slot) for slot in range(len(names)))
        sides.append([formal.variable if formal and "tensor(float16)" in formal.types else None for formal in found])
    return sides[0], sides[1]


def _runtime_variables(node: Node, opset: int) -> tuple[_Variables, _Variables] | None:
    schema = kernels.newest_schema(node.domain, node.op_type, opset)
    if schema is None:
        return None

    def side(formals: Sequence[str], count: int) -> _Variables:
        names = [formal.rstrip("?*") for formal in formals]
        found = [names[min(slot, len(names) - 1)] if names else "" for slot in range(count)]
        return [name if "float16" in schema.types.get(name, ()) else None for name in found]

    return side(schema.inputs, len(node.inputs)), side(schema.outputs, len(node.outputs))


def lacking_kernels(shapes: ModelShapes, planned: Mapping[NodeShapes, Slots], release: RuntimeRelease) -> set[Node]:
    """The nodes that the release can run in float32 only."""
    halved = []
    for visit, slots in planned.items():
        inputs, outputs = _halved(visit.inputs, slots.inputs), _halved(visit.outputs, slots.outputs)
        halved.append(replace(visit, inputs=inputs, outputs=outputs))
    return _unsupported(shapes, halved, release) - _unsupported(shapes, planned, release)


def _halved(facts: Sequence[Fact | None], slots: frozenset[int]) -> tuple[Fact | None, ...]:
    half = dtypes.BY_NAME["float16"]
    return tuple(replace(fact, dtype=half) if fact and slot in slots else fact for slot, fact in enumerate(facts))


def _unsupported(shapes: ModelShapes, visits: Iterable[NodeShapes], release: RuntimeRelease) -> set[Node]:
    body = Body(replace(shapes.graph, nodes=tuple(visits)), shapes.model.opsets)
    support, nodes = Support(rewrites=True), set[Node]()
    for use in list_uses(shapes.model, [body]):
        obstacle = support.obstacle(use, release)
        if obstacle and obstacle.code != "not-checked":
            nodes.update(node for node, _ in use.nodes)
    return nodes
