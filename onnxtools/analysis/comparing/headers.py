"""What differs outside the nodes: versions, metadata, inputs, outputs and the signatures of functions."""

from collections.abc import Iterator, Mapping, Sequence

from onnxtools.analysis.comparing.contents import Contents
from onnxtools.analysis.comparing.joining import pair_ports
from onnxtools.analysis.comparing.results import Change
from onnxtools.graph.names import function_name
from onnxtools.model import Function, Model, Value
from onnxtools.operators.facts import shape_text

_LABELS = "format", "ir_version", "producer_name", "producer_version", "domain", "model_version", "doc_string"


def label_changes(a: Model, b: Model) -> Iterator[Change]:
    """Those that leave what a model computes as it is."""
    yield from differing("", *({name: getattr(model, name) for name in _LABELS} for model in (a, b)))
    if a.format == b.format == "ort" and a.ort_format_version != b.ort_format_version:
        yield Change("ORT format version", a.ort_format_version, b.ort_format_version)
    if a.format == b.format and a.graph.name != b.graph.name:  # An ORT file has no graph name.
        yield Change("graph name", a.graph.name, b.graph.name)
    yield from differing("metadata ", a.metadata, b.metadata)


def opset_changes(a: Model, b: Model) -> Iterator[Change]:
    only_used = "ort" in (a.format, b.format)  # An ORT file lists every domain that its writer knew.
    yield from differing("opset ", _opsets(a, only_used), _opsets(b, only_used))


def call_changes(a: Model, b: Model) -> Iterator[Change]:
    """Those that alter how a model is called, apart from its `port_changes`."""
    for role in ("inputs", "outputs"):
        left, right = ([value.name for value in getattr(graph, role)] for graph in (a.graph, b.graph))
        shared = set(left) & set(right)
        if [name for name in left if name in shared] != [name for name in right if name in shared]:
            yield Change(f"order of {role}", ", ".join(left), ", ".join(right))
    if _count_defaults(a) != _count_defaults(b):
        yield Change("inputs with a default", _count_defaults(a), _count_defaults(b))
    elif _count_defaults(a):
        yield from _default_changes(a, b)


def function_changes(a: Model, b: Model, contents: Contents) -> Iterator[Change]:
    old, new = ({function_name(function): function for function in model.functions} for model in (a, b))
    for name in old | new:
        if name in old and name in new:
            yield from _function_changes(f"function {name}", old[name], new[name], contents)
        else:
            yield Change(f"function {name}", "defined" if name in old else None, "defined" if name in new else None)


def _count_defaults(model: Model) -> int:
    """Before IR 4 every initializer is listed as an input, and none can be fed."""
    return len(model.graph.declared_inputs) - len(model.graph.inputs) if model.ir_version > 3 else 0


def _default_changes(a: Model, b: Model) -> Iterator[Change]:
    """A caller may feed such an input, within its declared shape. Its type and its name go with its weight's."""
    declared = {value.name: value.type for value in b.graph.declared_inputs}
    fed = {value.name for model in (a, b) for value in model.graph.inputs}
    for value in a.graph.declared_inputs:
        old, new = value.type, declared.get(value.name)
        if value.name not in fed and old and new and old.shape != new.shape:
            yield Change(f"shape of input {value.name}", shape_text(old.shape), shape_text(new.shape))


def renamed_ports(a: Model, b: Model) -> dict[str, str]:
    """The second model's name for each input and output that it calls otherwise."""
    pairs = pair_ports(a.graph.inputs, b.graph.inputs) + pair_ports(a.graph.outputs, b.graph.outputs)
    return {one.name: other.name for one, other in pairs if one.name != other.name}


def port_changes(one: Sequence[Value], other: Sequence[Value]) -> tuple[tuple[Value | None, Value | None], ...]:
    pairs = pair_ports(one, other)
    paired = {id(value) for pair in pairs for value in pair}
    return (
        *((a, b) for a, b in pairs if a != b),
        *((value, None) for value in one if id(value) not in paired),
        *((None, value) for value in other if id(value) not in paired),
    )


def _opsets(model: Model, only_used: bool) -> dict[str, int]:
    opsets = model.opsets
    if only_used:
        used = {node.domain for graph in model.iter_graphs() for node in graph.nodes}
        opsets = {domain: version for domain, version in opsets.items() if domain in used}
    return _named(opsets)


def _named(opsets: Mapping[str, int]) -> dict[str, int]:
    return {domain or "ai.onnx": version for domain, version in opsets.items()}


def _function_changes(label: str, a: Function, b: Function, contents: Contents) -> Iterator[Change]:
    yield from differing(f"{label} opset ", _named(a.opsets), _named(b.opsets))
    for name in {**a.attributes, **b.attributes}:
        one, other = (each.attributes[name] or "no default" if name in each.attributes else None for each in (a, b))
        defaults = a.attributes.get(name), b.attributes.get(name)
        if not (contents.same_attribute(defaults[0], defaults[1]) if defaults[0] and defaults[1] else one == other):
            yield Change(f"{label} attribute {name}", one, other)


def differing(prefix: str, one: Mapping[str, str | int], other: Mapping[str, str | int]) -> Iterator[Change]:
    for key in {**one, **other}:
        if one.get(key) != other.get(key):
            yield Change(prefix + key, one.get(key), other.get(key))
