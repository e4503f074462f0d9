"""The function by which onnx defines an operator, applied to one node."""

import onnx
from onnx import helper
from onnx.inliner import inline_local_functions

from onnxtools.edit.opset.node_rewrite import INT64, NodeRewrite
from onnxtools.formats.to_proto import type_proto
from onnxtools.graph.links import Wire
from onnxtools.rewrite.draft import Draft
from onnxtools.rewrite.editor import Editor

_DOMAIN = "onnxtools.body"


def body_model(rewrite: NodeRewrite) -> onnx.ModelProto | None:
    """A model of the body's nodes, in the body's own opset, with inputs like the node's. None if there is no body."""
    schema, node = rewrite.source.schema, rewrite.node
    versions = [*schema.context_dependent_function_opset_versions, *schema.function_opset_versions]
    # A subgraph would be converted twice: where it stands, and as a part of the body.
    if not versions or any(attribute.HasField("g") for attribute in node.attribute):
        return None
    inputs = [name and f"input{slot}" for slot, name in enumerate(node.input)]
    outputs = [name and f"output{slot}" for slot, name in enumerate(node.output)]
    call = helper.make_node(node.op_type, inputs, outputs)
    for name, attribute in schema.attributes.items():
        if (value := rewrite.get(name)) is not None:
            call.attribute.append(helper.make_attribute(name, value, attr_type=attribute.type.value))
    types = [type_proto(rewrite.fact(slot).type) for slot in range(len(inputs))]
    function = _function(rewrite, min(versions, key=lambda version: abs(version - rewrite.opset)), call, types)
    if function is None:
        return None

    function.domain = call.domain = _DOMAIN
    graph = helper.make_graph([call], "body", [], [onnx.ValueInfoProto(name=name) for name in outputs if name])
    for slot, name in enumerate(inputs):
        fact, numbers = rewrite.fact(slot), rewrite.numbers(slot)
        # The body may have to turn axes or sizes into attributes.
        if numbers is not None and fact.dtype == INT64 and rewrite.rank(slot) == 1:
            graph.initializer.append(helper.make_tensor(name, INT64.number, [len(numbers)], numbers))
        elif name:
            graph.input.add(name=name, type=types[slot])
    imports = [*function.opset_import, helper.make_opsetid(_DOMAIN, 1)]
    return inline_local_functions(helper.make_model(graph, opset_imports=imports, functions=[function]))


def _function(
    rewrite: NodeRewrite, version: int, call: onnx.NodeProto, types: list[onnx.TypeProto]
) -> onnx.FunctionProto | None:
    schema = rewrite.source.schema
    if version not in schema.context_dependent_function_opset_versions:
        return onnx.FunctionProto.FromString(schema.get_function_with_opset_version(version))
    if any(name and not value_type.tensor_type.elem_type for name, value_type in zip(call.input, types, strict=True)):
        return None
    encoded = [value_type.SerializeToString() for value_type in types]
    try:
        built = schema.get_context_dependent_function_with_opset_version(version, call.SerializeToString(), encoded)
    except (ValueError, RuntimeError, IndexError, onnx.checker.ValidationError):
        return None
    function = onnx.FunctionProto.FromString(built)
    return function if function.node else None


def splice(rewrite: NodeRewrite, body: Draft) -> None:
    """Put the nodes of a `body_model` in the node's place, once they are in the node's opset."""
    editor = Editor(body)
    main = editor.index.main
    names: dict[Wire, str] = {}
    for scope in editor.index.scopes.values():
        names.update((wire, rewrite.fresh("input")) for wire in scope.inputs if scope is not main)
        for vertex in scope.vertices:
            outputs = {wire: rewrite.fresh(vertex.node.op_type) for wire in vertex.outputs if wire}
            editor.node(vertex).name = next(iter(outputs.values()))
            names.update(outputs)
    for slot, name in enumerate(rewrite.node.input):
        if wire := main.find(f"input{slot}"):
            names[wire] = name
    names.update((main.by_name[f"output{slot}"], name) for slot, name in enumerate(rewrite.node.output) if name)
    editor.rename(names)
    rewrite.adopt(body.proto.graph.node)
