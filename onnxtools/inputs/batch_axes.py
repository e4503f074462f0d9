"""Which inputs of a model carry the batch, and on which axis."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from onnxtools.errors import OnnxToolsError
from onnxtools.graph.index import graph_index
from onnxtools.model import Dim, Model, Node, ValueType
from onnxtools.operators.catalog import has_trait
from onnxtools.operators.registry import Trait

RECURRENT = frozenset({"LSTM", "GRU", "RNN", "com.microsoft.DynamicQuantizeLSTM"})

_BATCH_NAME = re.compile(r"\w*batch(_?size|_?dim)?", re.IGNORECASE)
_GENERATED_NAME = re.compile(r"unk_|DynamicDimension|_dim_?\d|dynamic_axes|^None$|^-1$")
_STATE_NAME = re.compile(r"(?<!hidden_)state|(^|[_.])[hc][xn]?\d*($|[_.:])|^(hidden|cell)\d*$", re.IGNORECASE)
_SETTING_NAME = re.compile(r"max|min|top|num_|rate|size|shape|^k$|^sr$", re.IGNORECASE)
_SEQUENCE_NAME = re.compile(r"seq|time|step|length|(^|_)len$|^[ST]$", re.IGNORECASE)
_LONGEST_TRACE = 32


@dataclass(frozen=True, slots=True)
class BatchAxes:
    dim: Dim
    """The batch as the model declares it."""
    options: Mapping[str, tuple[int | None, ...]]
    """For each input, the axes that may be the batch, the likeliest first. None stands for no batch at all."""
    guessed: bool = False
    """Whether no name, operator or user says which axis it is."""
    rival: Mapping[str, int] | None = None
    """Another reading that fits the shapes, where the inputs' first axes disagree."""
    fallback: Mapping[str, int] | None = None
    """For a guess: the main input's second axis, if that could be a batch behind a sequence."""

    @property
    def is_sequence(self) -> bool:
        """Whether the guess fell on an axis that is named like a sequence."""
        return self.guessed and isinstance(self.dim, str) and bool(_SEQUENCE_NAME.search(self.dim))

    @property
    def likeliest(self) -> dict[str, int]:
        return {name: axes[0] for name, axes in self.options.items() if axes[0] is not None}


def find_batch(model: Model, named_axes: Mapping[str, int] | None = None) -> BatchAxes | None:
    """None if no input has an axis. `named_axes` are those that the user gave."""
    types = {value.name: value.type for value in model.graph.inputs if value.type and value.type.shape}
    shapes = {name: value_type.shape or () for name, value_type in types.items()}
    given = _checked_axes(model, shapes, named_axes or {})
    if not shapes:
        return None
    certain = {name: axis for name, axis in _recurrent_axes(model) if axis < len(shapes.get(name, ()))}
    for name, shape in shapes.items():
        named = (axis for axis, dim in enumerate(shape) if isinstance(dim, str) and _BATCH_NAME.fullmatch(dim))
        if (axis := next(named, None)) is not None:
            certain[name] = axis
    certain |= given

    def doubt(name: str) -> tuple[bool, ...]:
        return (
            name not in given,
            name not in certain,
            shapes[name][0] == 0,
            bool(_STATE_NAME.search(name)),
            len(shapes[name]) < 2,
        )

    main = min(shapes, key=doubt)
    dim = shapes[main][certain.get(main, 0)]
    guessed = not certain
    rival = _rival_reading(types, main) if guessed else None
    fallback = {main: 1} if guessed and _may_be_sequence_first(types[main]) else None
    certain.setdefault(main, 0)
    if given:
        # An input that is laid out like a named one has its batch in the same place.
        axis = given[main]
        alike = (name for name, shape in shapes.items() if len(shape) == len(shapes[main]) and shape[axis] == dim)
        certain = dict.fromkeys(alike, axis) | certain
    options = {name: _options(name, value_type, dim, certain.get(name)) for name, value_type in types.items()}
    return BatchAxes(dim, options | {name: (axis,) for name, axis in given.items()}, guessed, rival, fallback)


def _may_be_sequence_first(value_type: ValueType) -> bool:
    """The last axis of floats counts features, and the second of an image counts channels."""
    shape = value_type.shape or ()
    is_float = value_type.dtype is None or value_type.dtype.kind == "float"
    if len(shape) > 3:
        return not isinstance(shape[1], int)
    return len(shape) > (2 if is_float else 1)


def _rival_reading(types: Mapping[str, ValueType], main: str) -> dict[str, int] | None:
    """The axes of the main input's second size, if other inputs have that among their first two and begin otherwise.

    The last axis of floats counts features, and a vector of floats is a setting. Recurrent state has its own custom.
    """
    batch = (types[main].shape or ())[0]
    leading: dict[str, tuple[Dim, ...]] = {}
    for name, value_type in types.items():
        shape = value_type.shape or ()
        is_float = value_type.dtype is None or value_type.dtype.kind == "float"
        is_setting = len(shape) == 1 and (is_float or batch == 1 or shape == (1,) or bool(_SETTING_NAME.search(name)))
        if not is_setting and not _STATE_NAME.search(name):
            leading[name] = (shape[:-1] if is_float else shape)[:2]
    if len(leading.get(main, ())) < 2:
        return None
    size = leading[main][1]
    if size == batch or is_nameless(size):
        return None
    # An input without it, such as a mask of [steps, steps], speaks for neither reading.
    sharing = {name: dims for name, dims in leading.items() if size in dims}
    if len({dims[0] for dims in sharing.values() if not is_nameless(dims[0])}) < 2:
        return None
    return {name: 1 if size in dims[1:] else 0 for name, dims in sharing.items()}


def _checked_axes(model: Model, shapes: Mapping[str, tuple[Dim, ...]], axes: Mapping[str, int]) -> dict[str, int]:
    checked = {}
    for name, axis in axes.items():
        if name not in shapes:
            listed = ", ".join(map(repr, shapes)) or "none"
            raise OnnxToolsError(f"{model.path}: {name!r} is no input with axes. Those that have some: {listed}.")
        rank = len(shapes[name])
        if not -rank <= axis < rank:
            raise OnnxToolsError(f"{model.path}: input {name!r} has no axis {axis}. Give one from 0 to {rank - 1}.")
        checked[name] = axis % rank
    sizes = {size: name for name, axis in checked.items() if isinstance(size := shapes[name][axis], int)}
    if len(sizes) > 1:
        listed = " and ".join(f"{size} in {name!r}" for size, name in sizes.items())
        raise OnnxToolsError(f"{model.path}: the batch axes given are of different sizes, {listed}. Correct one.")
    return checked


def is_nameless(dim: Dim) -> bool:
    """Whether a dim is free and tells nothing of what it counts."""
    return dim is None or (isinstance(dim, str) and bool(_GENERATED_NAME.search(dim)))


def _options(name: str, value_type: ValueType, batch: Dim, certain: int | None) -> tuple[int | None, ...]:
    shape = value_type.shape or ()

    def fits(dim: Dim) -> bool:
        if isinstance(batch, int):
            return dim == batch or is_nameless(dim)
        return dim == batch or is_nameless(dim) or (is_nameless(batch) and not isinstance(dim, int))

    if certain is not None and (fits(shape[certain]) or not isinstance(shape[certain], int)):
        return (certain,)
    if isinstance(batch, str) and batch in shape:
        return (shape.index(batch),)
    fitting = tuple(axis for axis, dim in enumerate(shape[:2]) if fits(dim))
    if len(shape) == 3 and _STATE_NAME.search(name) and 1 in fitting:
        # Recurrent state is [layers, batch, features].
        return (None, *fitting[::-1]) if isinstance(shape[1], int) else (*fitting[::-1], None)
    if 0 not in fitting:
        return (None, *fitting)
    if len(shape) == 1 and isinstance(shape[0], int):
        # Lengths and ids come one for each row; a threshold or a scale is one for all.
        counts = value_type.dtype is not None and value_type.dtype.kind in ("int", "uint")
        return (0, None) if counts and not _SETTING_NAME.search(name) else (None, 0)
    return (0, None, *fitting[1:])


def recurrent_slots(node: Node) -> dict[int, int]:
    """The batch axis of X, sequence_lens, initial_h and initial_c, by their position among the node's inputs."""
    axis = 0 if node.get("layout", 0) else 1
    slots = {0: axis, 4: 0, 5: axis, 6: axis}
    return {slot: axis for slot, axis in slots.items() if slot < len(node.inputs) and node.inputs[slot]}


def _recurrent_axes(model: Model) -> Iterator[tuple[str, int]]:
    """Recurrent operators define their batch axis. Follow it back to the model's inputs."""
    index = graph_index(model)
    for node in model.graph.iter_nodes():
        if node.operator not in RECURRENT:
            continue
        for slot, start in recurrent_slots(node).items():
            wire = index.vertex(node).input(slot)
            axis: int | None = start
            for _ in range(_LONGEST_TRACE):
                if axis is None or wire is None or wire.producer is None:
                    break
                axis = _axis_before(wire.producer.node, axis)
                wire = wire.producer.input(0)
            if axis is not None and wire and wire.producer is None and wire.scope is index.main:
                yield wire.name, axis


def _axis_before(node: Node, axis: int) -> int | None:
    is_unary = has_trait(node, Trait.ELEMENTWISE) and not has_trait(node, Trait.BROADCASTS)
    if is_unary or node.operator in ("Slice", "Split"):
        return axis
    order = node.get("perm")
    if node.operator == "Transpose" and isinstance(order, tuple) and axis < len(order):
        return order[axis] if isinstance(order[axis], int) and order[axis] >= 0 else None
    return None
