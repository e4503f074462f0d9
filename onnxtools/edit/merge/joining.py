"""Appending one draft to another of the same opsets, with the names of the two kept apart.

The ends that stay keep their names. Any other name of the second model that the first has too gets a number.
"""

from collections.abc import Iterator, Mapping

import onnx
from onnx import helper

from onnxtools.edit.merge.connections import Connections
from onnxtools.formats.skeleton import iter_tensor_protos
from onnxtools.graph.links import Wire
from onnxtools.rewrite.dims import dim_names, iter_declared, rename_dims
from onnxtools.rewrite.draft import Draft, iter_node_protos
from onnxtools.rewrite.editor import Before, Editor
from onnxtools.rewrite.fresh_names import FreshNames, iter_names
from onnxtools.rewrite.pruning import remove_named


def join(first: Draft, second: Draft, connections: Connections) -> dict[str, str]:
    """`first` becomes the whole. Returns the name there of the value that feeds each connected input."""
    one, two = Editor(first), Editor(second)
    taken = set(iter_names(one.model))
    names = FreshNames([*taken, *iter_names(two.model)])

    in_the_way = {name: names.fresh(name) for name in sorted(connections.second_ends & taken)}
    one.rename({wire: in_the_way[wire.name] for wire in _iter_values(one) if wire.name in in_the_way})
    one.commit()
    sources = {name: in_the_way.get(source, source) for name, source in connections.sources.items()}
    remove_named(first.proto.graph.output, set(sources.values()) - _shared_inputs(connections))

    _rename_values(two, sources, taken - connections.second_ends, names)
    for node in iter_node_protos(second.proto.graph):
        if node.name and node.name in taken:
            node.name = names.fresh(node.name)
    _rename_functions(second.proto, first.proto)
    _rename_dims(first.proto, second.proto, connections)
    _append(first, second)
    return sources


def _shared_inputs(connections: Connections) -> set[str]:
    """An input that the first model also returns stays an output."""
    return {value.name for value in connections.first.graph.inputs}


def _iter_values(editor: Editor) -> Iterator[Wire]:
    return (wire for wire in editor.index.wires if wire.scope and not wire.scope.function)


def _rename_values(editor: Editor, sources: Mapping[str, str], taken: set[str], names: FreshNames) -> None:
    """A connected input takes its source's name, unless it is an output too."""
    main = editor.index.main
    connected = [wire for wire in main.inputs if wire.name in sources]
    renamed = {wire: names.fresh(wire.name) for wire in _iter_values(editor) if wire.name in taken}
    renamed.update((wire, sources[wire.name]) for wire in connected if not wire.is_output)
    for declared in (editor.graph(main).input, editor.graph(main).value_info):
        remove_named(declared, sources)
    editor.rename(renamed)
    for wire in connected:
        if wire.is_output:
            editor.add(Before(main), [helper.make_node("Identity", [sources[wire.name]], [wire.name])])
    editor.commit()


def _rename_functions(proto: onnx.ModelProto, other: onnx.ModelProto) -> None:
    theirs = {(function.domain, function.name) for function in other.functions}
    names = FreshNames(function.name for function in (*proto.functions, *other.functions))
    clashing = dict.fromkeys((function.domain, function.name) for function in proto.functions)
    renamed = {key: names.fresh(key[1]) for key in clashing if key in theirs}
    for function in proto.functions:
        function.name = renamed.get((function.domain, function.name), function.name)
    for body in (proto.graph, *proto.functions):
        for node in iter_node_protos(body):
            node.op_type = renamed.get((node.domain, node.op_type), node.op_type)


def _rename_dims(first: onnx.ModelProto, second: onnx.ModelProto, connections: Connections) -> None:
    """One name says that two axes are equal, which only a connection shows."""
    rename_dims(first, connections.first_dims)
    theirs, own = dim_names(iter_declared(first), formulas=False), dim_names(iter_declared(second), formulas=False)
    names = FreshNames([*theirs, *own])
    apart = {name: names.fresh(name) for name in own if name in theirs and name not in connections.second_dims}
    rename_dims(second, {**apart, **connections.second_dims})


def _append(first: Draft, second: Draft) -> None:
    for proto in iter_tensor_protos(second.proto):
        if second.skeleton.is_elsewhere(proto):
            first.skeleton.fill(proto, second.skeleton.tensor(proto).iter_bytes)
    for field in ("name", "doc_string", "metadata_props"):
        second.proto.graph.ClearField(field)
    first.proto.graph.MergeFrom(second.proto.graph)
    first.proto.functions.extend(second.proto.functions)
