"""Which output feeds which input, and whether their types and shapes fit."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from onnxtools.edit.interface.ends import ends_of
from onnxtools.errors import OnnxToolsError
from onnxtools.model import Model, Value, ValueType
from onnxtools.operators.facts import shape_text
from onnxtools.shapes.inference import infer
from onnxtools.spelling import nearest_hint
from onnxtools.wording import listing

_MOST_LISTED = 12


@dataclass(slots=True)
class Connections:
    first: Model
    second: Model
    sources: dict[str, str]
    """For each connected input of the second model, the first one's output that feeds it, or its input to share."""
    first_dims: dict[str, int] = field(default_factory=dict)
    """The free dims of the first model that the second takes at one size only."""
    second_dims: dict[str, int | str] = field(default_factory=dict)
    """What the dims of the connected inputs are in the first model."""
    warnings: list[str] = field(default_factory=list)

    @property
    def inputs(self) -> list[Value]:
        """Those of the merged model."""
        unconnected = [value for value in self.second.graph.inputs if value.name not in self.sources]
        return [*self.first.graph.inputs, *unconnected]

    @property
    def first_ends(self) -> set[str]:
        """The inputs and outputs of the first model that stay."""
        return ends_of(self.first, "input").keys() | (ends_of(self.first, "output").keys() - self.sources.values())

    @property
    def second_ends(self) -> set[str]:
        return (ends_of(self.second, "input").keys() - self.sources.keys()) | ends_of(self.second, "output").keys()


def find_connections(first: Model, second: Model, asked: Sequence[tuple[str, str]]) -> Connections:
    """`asked` has pairs of an output and an input. Inputs of the two models that have one name become one input."""
    sources = _asked_for(first, second, asked) if asked else _implied(first, second)
    for name in ends_of(second, "input"):
        if name in ends_of(first, "input"):
            sources.setdefault(name, name)
    connections = Connections(first, second, sources)
    for name in sorted(connections.first_ends & connections.second_ends):
        command = f"onnxtools convert {shlex.quote(second.path)} --rename {shlex.quote(f'{name}=NEW')}"
        raise OnnxToolsError(f"both models have an end named {name!r} that stays. Rename one first: `{command}`.")
    _match_types(connections)
    return connections


def _asked_for(first: Model, second: Model, asked: Sequence[tuple[str, str]]) -> dict[str, str]:
    outputs, inputs = ends_of(first, "output"), ends_of(second, "input")
    sources: dict[str, str] = {}
    for source, name in asked:
        if source not in outputs and source not in ends_of(first, "input"):
            raise OnnxToolsError(f"{first.path}: no output is named {source!r}.{nearest_hint(source, outputs)}")
        if name not in inputs:
            raise OnnxToolsError(f"{second.path}: no input is named {name!r}.{nearest_hint(name, inputs)}")
        if sources.setdefault(name, source) != source:
            raise OnnxToolsError(f"input {name!r} is connected twice, to {sources[name]!r} and to {source!r}.")
    return sources


def _implied(first: Model, second: Model) -> dict[str, str]:
    outputs, inputs = list(ends_of(first, "output")), list(ends_of(second, "input"))
    if namesakes := [name for name in inputs if name in outputs]:
        return {name: name for name in namesakes}
    unshared = [name for name in inputs if name not in ends_of(first, "input")] or inputs
    if len(outputs) == len(unshared) == 1:
        return {unshared[0]: outputs[0]}
    if not outputs or not inputs:
        raise OnnxToolsError(f"{first.path} has no outputs." if inputs else f"{second.path} has no inputs.")
    raise OnnxToolsError(
        f"it isn't clear what to connect. {first.path} gives {listing(outputs, _MOST_LISTED)}, and {second.path} takes "
        f"{listing(inputs, _MOST_LISTED)}. Choose with --connect OUT=IN."
    )


def _match_types(connections: Connections) -> None:
    first, second = connections.first, connections.second
    shapes = infer(first)
    ends, inputs = ends_of(first, "output") | ends_of(first, "input"), ends_of(second, "input")
    for name, source in connections.sources.items():
        fact = shapes.graph.facts.get(source)
        given, taken = _best_known(ends[source].type, fact.type if fact else None), inputs[name].type
        pair = (
            f"{source!r} of {first.path} is {_type_text(given)}, but {name!r} of {second.path} is {_type_text(taken)}"
        )
        unknown: list[int] = []
        if not _bind(given, taken, connections, shapes.free_dims, unknown):
            raise OnnxToolsError(f"{pair}.{_remedy(given, taken, source, name)}")
        if unknown:
            connections.warnings.append(f"{pair}, so the result runs only where that size is {unknown[0]}")
    for name, dim in connections.second_dims.items():
        if isinstance(dim, str):
            connections.second_dims[name] = connections.first_dims.get(dim, dim)
    for name, size in connections.first_dims.items():
        connections.warnings.append(f"dim {name!r} is now fixed at {size}, the only size that {second.path} takes")


def _best_known(declared: ValueType | None, inferred: ValueType | None) -> ValueType | None:
    """Exporters often give an output's axes names of no meaning."""
    if declared is None or inferred is None or inferred.shape is None:
        return declared or inferred
    if declared.shape is None or len(declared.shape) != len(inferred.shape):
        return replace(declared, shape=inferred.shape)
    pairs = zip(declared.shape, inferred.shape, strict=True)
    return replace(declared, shape=tuple(stored if found is None else found for stored, found in pairs))


def _bind(
    given: ValueType | None, taken: ValueType | None, connections: Connections, free: Sequence[str], unknown: list[int]
) -> bool:
    """Whether the types fit. `unknown` gets each size that is needed of an axis whose length only a run gives."""
    if given is None or taken is None:
        return True
    if (given.kind, given.dtype) != (taken.kind, taken.dtype):
        return False
    if given.shape is None or taken.shape is None:
        return _bind(given.element, taken.element, connections, free, unknown)
    if len(given.shape) != len(taken.shape):
        return False
    for dim, wanted in zip(given.shape, taken.shape, strict=True):
        if isinstance(wanted, str) and dim is not None:
            wanted = connections.second_dims.setdefault(wanted, dim)
        if not isinstance(wanted, int):
            continue
        if isinstance(dim, str) and dim in free:
            dim = connections.first_dims.setdefault(dim, wanted)
        if not isinstance(dim, int):
            unknown.append(wanted)
        elif dim != wanted:
            return False
    return True


def _remedy(given: ValueType | None, taken: ValueType | None, source: str, name: str) -> str:
    if source == name and given and taken and given.shape != taken.shape:
        return " If the two only share a name, use --connect, or rename one with `onnxtools convert --rename`."
    if given and taken and given.kind == taken.kind == "tensor" and given.dtype != taken.dtype:
        return f" Change one first, with `onnxtools convert --input-type {shlex.quote(f'{name}={given.dtype}')}`."
    return ""


def _type_text(value_type: ValueType | None) -> str:
    if value_type is None:
        return "of no stated type"
    if value_type.element:
        return f"{value_type.kind}({_type_text(value_type.element)})"
    shape = "" if value_type.shape is None else f" {shape_text(value_type.shape)}"
    return f"{value_type.dtype or value_type.kind}{shape}"
