"""The branches of If nodes: inputs and sizes that may switch them, and which of them ran."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from onnxtools.graph.index import graph_index
from onnxtools.graph.links import Wire
from onnxtools.graph.reaching import reach
from onnxtools.model import Model, Value, node_label
from onnxtools.operators.catalog import has_trait
from onnxtools.operators.registry import Trait
from onnxtools.runtime.feeds import Feeds, feed_dtype
from onnxtools.runtime.session import Runtime, Session
from onnxtools.verify.evidence import live_conditions
from onnxtools.verify.settings import Settings
from onnxtools.worker import WorkerError

_MOST_SWITCHES = 12
# A condition that is computed from more values than this follows the data, and can't be set.
_MOST_SOURCES = 32
_LARGEST_SIZE = 1024
# Above any sample rate. A number may also be a length or a count of steps.
_LARGEST_NUMBER = 200_000


def iter_switched(model: Model, settings: Settings, batch_dims: Iterable[object]) -> Iterator[Settings]:
    """The settings with one flag, number or free dim at a value that a condition may look for."""
    inputs = {value.name: value for value in model.graph.inputs if value.type and value.type.kind == "tensor"}
    flags: dict[tuple[str, float], None] = {}
    sizes: dict[tuple[str, int], None] = {}
    free = _free_dims(inputs.values(), settings, set(batch_dims))
    for sources in _iter_condition_sources(model):
        numbers = _numbers_near_constants(sources)
        for wire in sorted(sources, key=lambda wire: wire.name):
            if wire.scope is graph_index(model).main and wire.name in inputs and _is_one_number(inputs[wire.name]):
                flags.update(dict.fromkeys((wire.name, number) for number in (*numbers, 0, 1)))
            if wire.producer and has_trait(wire.producer.node, Trait.READS_SHAPE):
                fitting = [int(number) for number in numbers if 0 < number <= _LARGEST_SIZE]
                sizes.update(dict.fromkeys((dim, size) for size in fitting for dim in free))

    held = (given for name, number in flags if (given := _as_input(inputs[name], number)))
    for given in islice(held, _MOST_SWITCHES):
        yield replace(settings, given=settings.given | given)
    for dim, size in islice(sizes, _MOST_SWITCHES):
        yield replace(settings, dims={**settings.dims, dim: size})


def _iter_condition_sources(model: Model) -> Iterator[set[Wire]]:
    for vertex in graph_index(model).vertices:
        if vertex.operator == "If":
            sources = reach(filter(None, vertex.inputs), _operands)
            if len(sources) <= _MOST_SOURCES:
                yield sources


def _operands(wire: Wire) -> Iterable[Wire]:
    if wire.producer is None or has_trait(wire.producer.node, Trait.READS_SHAPE):
        return ()
    return filter(None, wire.producer.inputs)


def _numbers_near_constants(sources: Iterable[Wire]) -> list[float]:
    """The constants of a condition, which Equal looks for, then their neighbours, for Less and Greater."""
    tensors = [wire.constant for wire in sources if wire.constant and wire.constant.size == 1]
    kinds = ("int", "uint", "float")
    numbers = sorted({tensor.numpy().item() for tensor in tensors if tensor.dtype.kind in kinds}, reverse=True)
    return [number + step for step in (0, 1, -1) for number in numbers if abs(number) <= _LARGEST_NUMBER]


def _is_one_number(value: Value) -> bool:
    """For all the rows, or for each."""
    assert value.type
    shape, dtype = value.type.shape, value.type.dtype
    if shape is None or dtype is None or dtype.kind not in ("bool", "int", "uint", "float"):
        return False
    return len(shape) < 2 and all(dim == 1 or not isinstance(dim, int) for dim in shape)


def _as_input(value: Value, number: float) -> Feeds:
    """Empty if the input's type can't hold the number."""
    assert value.type
    with np.errstate(all="ignore"):
        array = np.full([1] * len(value.type.shape or ()), number).astype(feed_dtype(value))
    return {value.name: array} if array.item() == number else {}


def _free_dims(inputs: Iterable[Value], settings: Settings, batch_dims: set[object]) -> list[str]:
    """The named dims that neither the user nor the batch sets."""
    names: dict[str, None] = {}
    taken = {*batch_dims, *settings.dims}
    for value in inputs:
        dims = [dim for dim in (value.type and value.type.shape) or () if isinstance(dim, str)]
        names.update(dict.fromkeys(dims))
        if value.name in settings.given or value.name in settings.input_shapes:
            taken.update(dims)
    return [name for name in names if name not in taken]


class BranchLog:
    """Which branches have run, of the main graph's If nodes that follow the inputs' elements."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._conditions = live_conditions(model, [value.name for value in model.graph.inputs])
        self._missing = dict.fromkeys((name, value) for name in self._conditions for value in (True, False))

    def note(self, runtime: Runtime, tried: Sequence[Feeds]) -> None:
        if not self._missing:
            return
        try:
            with Session(runtime, self._model, extra_outputs=list(self._conditions)) as session:
                for feeds in tried:
                    outputs = session.run(feeds)
                    for name in self._conditions:
                        self._missing.pop((name, bool(outputs[name].all())), None)
        except WorkerError:
            return

    @property
    def untaken(self) -> str | None:
        for name, value in self._missing:
            return f"the {'then' if value else 'else'} branch of {node_label(self._conditions[name].node)} did not run"
        return None
