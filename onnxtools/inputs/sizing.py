"""The shapes of generated inputs: as the user and the models state them, or as the shape pass solves them."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from onnxtools.graph.links import Wire
from onnxtools.model import Model
from onnxtools.operators.facts import Extent, Shape
from onnxtools.shapes.decoders import find_decoder
from onnxtools.shapes.inference import infer_from
from onnxtools.shapes.inputs import Inputs, ShapeError
from onnxtools.shapes.results import ModelShapes
from onnxtools.shapes.sizes import FreeAxis, solve_sizes
from onnxtools.symbolic.formulas import evaluate

Shapes = dict[str, tuple[int, ...]]


@dataclass(frozen=True, slots=True)
class PreferredSizes:
    """The sizes to start from. The graph may insist on others."""

    size: int
    """Of the free dims."""
    spread: bool = False
    """Gives each dim a size of its own, so that two swapped axes show."""
    batch: int = 2
    one_token: bool = False
    """Gives a decoder one new token, which is all that some take along with a cache."""


FIRST_SIZES = PreferredSizes(5, spread=True)
"""Those of the first inputs that are tried."""


class Sizer:
    """Finds shapes that suit every one of `models`. The first one's graph decides what the others leave open."""

    def __init__(
        self,
        models: Sequence[Model],
        axes: Mapping[str, int],
        dims: Mapping[str, int],
        stated: Mapping[str, Sequence[int]],
    ) -> None:
        """`axes` names the batch axis of the inputs that have one."""
        self._model, self._axes = models[0], axes
        self._declared = {value.name: value.type.shape if value.type else None for value in self._model.graph.inputs}
        self._known: dict[str, list[int | None]] = {name: list(shape) for name, shape in stated.items()}
        for model in models:
            for name, fact in bound_inputs(model, dims, stated).facts.items():
                if fact.shape is not None:
                    self._learn(name, fact.shape)
        self._inputs = self._own_inputs(dims)

    def _learn(self, name: str, shape: Shape) -> None:
        known = self._known.setdefault(name, [None] * len(shape))
        for axis, extent in enumerate(shape if len(shape) == len(known) else ()):
            if known[axis] is None and isinstance(extent, int):
                known[axis] = extent

    def _own_inputs(self, dims: Mapping[str, int]) -> Inputs:
        """The first model's inputs with all that is known bound. A fixed batch stays its own."""
        dims, shapes = dict(dims), {}
        for name, declared in self._declared.items():
            known = self._known.get(name)
            if known is None or (declared is not None and len(known) != len(declared)):
                continue
            pairs = list(zip(declared or known, known, strict=True))
            sizes = [dim if isinstance(dim, int) else size for dim, size in pairs]
            if None not in sizes:
                shapes[name] = [size or 0 for size in sizes]
            for dim, size in pairs:
                if isinstance(dim, str) and (size is not None or (dim.isdecimal() and len(dim) < 10)):
                    # An exporter may write a size as a name.
                    dims.setdefault(dim, int(dim) if size is None else size)
        return bound_inputs(self._model, dims, shapes).with_named_axes()

    @cached_property
    def _pass(self) -> ModelShapes:
        return infer_from(self._model, self._inputs)

    def shape_of(self, wire: Wire) -> Shape:
        """Of a value of the first model, in its free dims. Empty if the rank is unknown."""
        for graph in self._pass.graph.iter_graphs():
            if wire.scope and graph.graph is wire.scope.graph and wire.name in graph.facts:
                return graph.facts[wire.name].shape or ()
        return ()

    def is_free(self, name: str, axis: int) -> bool:
        """Whether the first model leaves this axis of an input open."""
        declared = self._declared.get(name) or ()
        return axis >= len(declared) or not isinstance(declared[axis], int)

    def solve(self, preferred: PreferredSizes) -> tuple[Shapes, Mapping[str, int]]:
        """The shapes of the inputs whose rank is known, and the sizes of the first model's free dims."""
        dims: dict[str, int] = {}
        batches: set[str] = set()

        def size_of(free: FreeAxis) -> int:
            size = self._preferred(free, preferred)
            if size is None:
                batches.add(free.dim)
            # The solver keeps a batch of 1, but would change a larger one together with the other dims.
            return 1 if size is None else size

        if self._inputs.free_dims:
            dims.update(solve_sizes(self._pass, find_decoder(self._pass), size_of).dims)
        dims.update({dim: preferred.batch for dim in batches if dims[dim] == 1})
        shapes = {}
        for name, known in self._known.items():
            own = self._inputs.facts[name].shape if name in self._inputs.facts else None
            shape = []
            for axis, size in enumerate(known):
                if size is None and own and len(own) == len(known):
                    size = size_at(own[axis], dims)
                if size is None:
                    size = preferred.batch if axis == self._axes.get(name) else preferred.size
                shape.append(max(size, 0))
            shapes[name] = tuple(shape)
        return shapes, dims

    def _preferred(self, free: FreeAxis, preferred: PreferredSizes) -> int | None:
        """None for a batch."""
        known = self._known.get(free.input, [])
        if free.axis < len(known) and known[free.axis] is not None:
            return known[free.axis]
        if free.axis == self._axes.get(free.input):
            return None
        dtype = self._inputs.facts[free.input].dtype
        if preferred.one_token and dtype and dtype.kind == "int":
            return 1
        if preferred.spread:
            return preferred.size + self._inputs.free_dims.index(free.dim) % 8
        return preferred.size


def size_at(extent: Extent, dims: Mapping[str, int]) -> int | None:
    return None if extent is None else evaluate(extent, dims)


def usable_dims(model: Model, dims: Mapping[str, int]) -> dict[str, int]:
    """Those that the model has. They are tried together first, since each trial reads all its inputs."""
    with suppress(ShapeError):
        Inputs(model, dims, {})
        return dict(dims)
    usable = {}
    for name, size in dims.items():
        with suppress(ShapeError):
            Inputs(model, {name: size}, {})
            usable[name] = size
    return usable


def bound_inputs(model: Model, dims: Mapping[str, int], shapes: Mapping[str, Sequence[int]]) -> Inputs:
    """Two models may name their dims and inputs differently, so each takes those that it has."""
    own_dims = usable_dims(model, dims)
    inputs = {value.name for value in model.graph.inputs}
    own_shapes = {name: shape for name, shape in shapes.items() if name in inputs}
    for attempt in ((own_dims, own_shapes), ({}, own_shapes)):
        with suppress(ShapeError):
            return Inputs(model, *attempt)
    return Inputs(model, own_dims, {})
