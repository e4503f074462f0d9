"""The step of `--channels-last`."""

import copy
from collections.abc import Iterator, Mapping, Sequence

import onnx

from onnxtools.edit.interface.ends import Adapter, Role, adapt, ends_of
from onnxtools.edit.step import Job, Step
from onnxtools.errors import OnnxToolsError
from onnxtools.graph.index import graph_index
from onnxtools.graph.links import Vertex, Wire
from onnxtools.model import Model
from onnxtools.operators.catalog import has_trait
from onnxtools.operators.facts import shape_text
from onnxtools.operators.registry import Trait
from onnxtools.rewrite.editor import Editor
from onnxtools.spelling import nearest_hint
from onnxtools.verify.interface import End, Interface
from onnxtools.wording import counted

_ROLES: tuple[Role, ...] = ("input", "output")
_PICTURE_CHANNELS = (1, 3, 4)


class ChannelsLast(Step):
    """Turns inputs and outputs from NCHW to NHWC, or from NCDHW to NDHWC."""

    name = "channels-last"

    def __init__(self, names: Sequence[str], old_names: Mapping[str, str]) -> None:
        """`old_names` leads back from the names of a later `Rename`."""
        self._names, self._old_names = names, old_names
        self._ranks: dict[Role, dict[str, int]] = {}

    def apply(self, job: Job) -> str:
        model, label = job.model(), job.original.path
        ends = {*ends_of(model, "input"), *ends_of(model, "output")}
        names = dict.fromkeys(name if name in ends else self._old_names.get(name, name) for name in self._names)
        for name in names.keys() - ends:
            raise OnnxToolsError(f"{label}: no input or output is named {name!r}.{nearest_hint(name, sorted(ends))}")

        for role in _ROLES:
            present = [name for name in names if name in ends_of(model, role)]
            self._ranks[role] = {name: rank for name in present if (rank := _rank_to_turn(model, role, name, label))}
        dropped = 0
        for role, ranks in self._ranks.items():
            if ranks:
                adapters = {name: _adapter(role, rank) for name, rank in ranks.items()}
                dropped += adapt(Editor(job.draft), role, adapters, label)

        turned = self._ranks["input"] | self._ranks["output"]
        parts = [", ".join(name if name in turned else f"{name} (it was already)" for name in names)]
        if dropped:
            parts.append(f"dropped {counted(dropped, 'Transpose')}")
        return f"Channels last: {'; '.join(parts)}"

    def interface(self) -> Interface:
        def ends(role: Role) -> dict[str, End]:
            return {name: End(name, perm=_to_last(rank)) for name, rank in self._ranks[role].items()}

        return Interface(ends("input"), ends("output"))


def _to_last(rank: int) -> tuple[int, ...]:
    return (0, *range(2, rank), 1)


def _to_first(rank: int) -> tuple[int, ...]:
    return (0, rank - 1, *range(1, rank - 1))


def _transposes(vertex: Vertex, perm: tuple[int, ...]) -> bool:
    return vertex.operator == "Transpose" and vertex.node.get("perm") == perm and vertex.output() is not None


def _perms(role: Role, rank: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """That of the Transpose between a channels-last end and a channels-first graph, and its inverse."""
    return (_to_first(rank), _to_last(rank)) if role == "input" else (_to_last(rank), _to_first(rank))


def _adapter(role: Role, rank: int) -> Adapter:
    def declare(tensor: onnx.TypeProto.Tensor) -> None:
        dims = [copy.deepcopy(tensor.shape.dim[axis]) for axis in _to_last(rank)]
        del tensor.shape.dim[:]
        tensor.shape.dim.extend(dims)

    perm, inverse = _perms(role, rank)
    return Adapter("Transpose", {"perm": perm}, lambda vertex: _transposes(vertex, inverse), declare)


def _rank_to_turn(model: Model, role: Role, name: str, label: str) -> int | None:
    """None for an end that is channels-last already, which a second turn would scramble."""
    declared = ends_of(model, role)[name].type
    shape = declared.shape if declared and declared.kind == "tensor" else None
    if shape is None:
        raise OnnxToolsError(f"{label}: {role} {name!r} is not declared as a tensor with a rank. Try --shape first.")
    where = f"{label}: {role} {name!r} is {shape_text(shape)}"
    if len(shape) not in (4, 5):
        raise OnnxToolsError(f"{where}, and --channels-last takes 4 axes, NCHW, or 5.")

    wire = graph_index(model).main.find(name)
    neighbours = list(_iter_neighbours(wire, role)) if wire else []
    if any(_transposes(vertex, _perms(role, len(shape))[0]) for vertex in neighbours):
        return None
    is_convolved = any("Conv" in vertex.operator for vertex in neighbours)
    if shape[-1] in _PICTURE_CHANNELS and shape[1] not in _PICTURE_CHANNELS and role == "input" and not is_convolved:
        raise OnnxToolsError(f"{where}, which looks channels-last already, and no convolution shows otherwise.")
    return len(shape)


def _iter_neighbours(end: Wire, role: Role) -> Iterator[Vertex]:
    """The nearest nodes that are not elementwise, and so may show the layout."""
    waiting, seen = [end], set()
    while waiting:
        wire = waiting.pop()
        for vertex in wire.readers if role == "input" else filter(None, [wire.producer]):
            if vertex in seen:
                continue
            seen.add(vertex)
            if has_trait(vertex.node, Trait.ELEMENTWISE):
                onward = vertex.outputs if role == "input" else vertex.inputs
                waiting += filter(None, onward)
            else:
                yield vertex
