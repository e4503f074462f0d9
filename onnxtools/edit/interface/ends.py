"""Putting a node between an input or output and the graph, or dropping the one there that does the opposite."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import onnx
from onnx import helper

from onnxtools.edit.opset.ir_versions import ir_of_opset
from onnxtools.errors import OnnxToolsError
from onnxtools.graph.links import Vertex, Wire
from onnxtools.model import Model, Value
from onnxtools.rewrite.editor import After, Before, Editor
from onnxtools.rewrite.pruning import remove_named

Role = Literal["input", "output"]


@dataclass(frozen=True, slots=True)
class Adapter:
    """The node that leads from a new input to the old one, or from an old output to the new one."""

    op_type: str
    attributes: Mapping[str, Any]
    is_inverse: Callable[[Vertex], bool]
    """Whether a node that reads the input, or makes the output, just undoes this one."""
    declare: Callable[[onnx.TypeProto.Tensor], None]
    """Turns the end's old type into the new one."""


def ends_of(model: Model, role: Role) -> dict[str, Value]:
    return {value.name: value for value in (model.graph.inputs if role == "input" else model.graph.outputs)}


def default_opset(model: Model) -> int:
    """A model of ai.onnx.ml operators alone may import none, and then gets the newest that its IR version has."""
    return model.opsets.get("") or max(opset for opset in range(1, 14) if ir_of_opset(opset) <= model.ir_version)


def adapt(editor: Editor, role: Role, adapters: Mapping[str, Adapter], label: str) -> int:
    """Commits the editor. Returns the number of nodes that were dropped. `label` names the model in an error."""
    main, model = editor.index.main, editor.model
    for name in adapters.keys() & ends_of(model, "input").keys() & ends_of(model, "output").keys():
        raise OnnxToolsError(f"{label}: {name!r} is both an input and an output, so one side can't change alone.")
    if adapters and "" not in model.opsets:
        editor.draft.proto.opset_import.add(domain="", version=default_opset(model))

    wires = {name: main.find(name) or main.captures[name] for name in adapters}
    inner = {wire: editor.names.fresh(f"{name}_inner") for name, wire in wires.items()}
    if role == "output":
        inner.update(_sources_of_inverses(wires, adapters))
    editor.rename(inner)
    graph = editor.graph(main)
    outer = {inner[wire]: name for name, wire in wires.items()}
    for declared in graph.input if role == "input" else graph.output:
        if declared.name in outer:
            declared.name = outer[declared.name]
            adapters[declared.name].declare(declared.type.tensor_type)
    remove_named(graph.value_info, adapters.keys())

    join = _join_input if role == "input" else _join_output
    dropped = sum(join(editor, wire, inner, adapters[name]) for name, wire in wires.items())
    editor.release(outer)
    editor.commit()
    return dropped


def _join_input(editor: Editor, wire: Wire, inner: Mapping[Wire, str], adapter: Adapter) -> int:
    editor.insert(Before(editor.index.main), adapter.op_type, [wire.name], inner[wire], **adapter.attributes)
    inverses = [vertex for vertex in wire.readers if adapter.is_inverse(vertex)]
    for vertex in inverses:
        result = vertex.output()
        assert result
        if result.returned_by:
            editor.replace(vertex, [helper.make_node("Identity", [wire.name], [result.name], vertex.node.name)])
        else:
            editor.redirect(result, wire.name)
            editor.release([result.name])
    return len(inverses)


def _sources_of_inverses(wires: Mapping[str, Wire], adapters: Mapping[str, Adapter]) -> dict[Wire, str]:
    """The values that already are what an output is to become, each with the name that it takes over."""
    sources: dict[Wire, str] = {}
    for name, wire in wires.items():
        source = wire.producer.input(0) if wire.producer and adapters[name].is_inverse(wire.producer) else None
        if source and source.producer and not source.returned_by:
            sources.setdefault(source, name)
    return sources


def _join_output(editor: Editor, wire: Wire, inner: Mapping[Wire, str], adapter: Adapter) -> int:
    source = wire.producer.input(0) if wire.producer else None
    if source and inner.get(source) == wire.name:
        return 0 if wire.uses else 1
    place = After(wire.producer or editor.index.main)
    editor.insert(place, adapter.op_type, [inner[wire]], wire.name, **adapter.attributes)
    return 0
