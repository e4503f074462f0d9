"""Seeded inputs that a model is likely to accept."""

import math
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxtools.arrays import numpy_dtype
from onnxtools.dtypes import DType
from onnxtools.errors import OnnxToolsError
from onnxtools.model import Model, Value
from onnxtools.operators.facts import Extent, Shape
from onnxtools.shapes.inputs import Inputs
from onnxtools.shapes.results import ShapeError
from onnxtools.sources.source import Source
from onnxtools.symbolic.formulas import Formula, names, substitute

Feeds = dict[str, NDArray[Any]]

# A model doesn't state what its free dims may be: strides want multiples of 32, and some want just one size.
_FREE_SIZES = (8, 32, 64, 224, 256, 512)
_MOST_ELEMENTS = 1 << 28
_MOST_ELEMENTS_GUESSED = 1 << 24
_SAMPLE_RATE = 16000


class FeedError(Exception):
    """No inputs can be made up for this model."""


@dataclass(frozen=True, slots=True)
class Recipe:
    """One way to fill in what the model leaves open."""

    size: int
    """Of the free dims."""
    spread: bool = False
    """Gives each named dim a size of its own, so that two swapped axes show."""
    tame: bool = False
    """Keeps to positive floats, the integer 1 and one new token: for roots, small tables and decoders with a cache."""


def iter_recipes() -> Iterator[Recipe]:
    yield Recipe(5, spread=True)
    for size in _FREE_SIZES:
        yield Recipe(size)
        yield Recipe(size, tame=True)


def read_inputs(source: Source | Mapping[str, Any] | None, models: Sequence[Model]) -> Feeds:
    """The user's arrays, checked against the models' inputs."""
    if source is None:
        return {}
    label = "inputs" if isinstance(source, Mapping) else source.label
    arrays = source if isinstance(source, Mapping) else _read_archive(source)
    values = _inputs(models)
    for name in arrays:
        if name not in values:
            raise OnnxToolsError(f"{label}: the model has no input {name!r}. Name the arrays {', '.join(values)}.")
    return {name: _checked(label, values[name][0], array) for name, array in arrays.items()}


def _read_archive(source: Source) -> Feeds:
    remedy = "Save the arrays with numpy.savez(FILE, NAME=array, ...)."
    try:
        with source.open() as file:
            if not zipfile.is_zipfile(file):
                raise OnnxToolsError(f"{source.label}: not an .npz archive. {remedy}")
            file.seek(0)
            with np.load(file, allow_pickle=False) as archive:
                return dict(archive)
    except OSError as error:
        raise OnnxToolsError(f"{source.label}: {error.strerror or error}.") from error
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise OnnxToolsError(f"{source.label}: can't read the arrays ({error}). {remedy}") from error


def _checked(label: str, value: Value, given: Any) -> NDArray[Any]:
    try:
        array = np.asarray(given)
    except (ValueError, TypeError, RuntimeError) as error:
        raise OnnxToolsError(f"{label}: {value.name!r} is not an array ({error}).") from error
    dtype, shape = (value.type.dtype, value.type.shape) if value.type else (None, None)
    if shape is not None and array.ndim != len(shape):
        raise OnnxToolsError(f"{label}: {value.name!r} has {array.ndim} axes, but the model takes {len(shape)}.")
    kinds = {"string": "USO", "float": "fiubV", "int": "iub", "uint": "iub", "bool": "iub"}
    if dtype and array.dtype.kind not in kinds.get(dtype.kind, array.dtype.kind):
        raise OnnxToolsError(f"{label}: {value.name!r} is {array.dtype}, but the model takes {dtype}.")
    return array


def check_sizes(model: Model, given: Feeds, batch_axes: Mapping[str, int]) -> None:
    """The given arrays must have the model's fixed sizes, except on the axes whose rows are dealt out."""
    for value in model.graph.inputs:
        shape = value.type.shape if value.type else None
        if shape is None or value.name not in given:
            continue
        found = given[value.name].shape
        pairs = (
            pair for axis, pair in enumerate(zip(shape, found, strict=False)) if axis != batch_axes.get(value.name)
        )
        if any(isinstance(dim, int) and dim != size for dim, size in pairs):
            takes = ", ".join("?" if dim is None else str(dim) for dim in shape)
            raise OnnxToolsError(
                f"{model.path}: the array for {value.name!r} is {list(found)}, but it takes [{takes}]."
            )


def for_model(model: Model, feeds: Feeds) -> Feeds:
    """The inputs that this model takes, in its own element types."""
    return {value.name: feeds[value.name].astype(_numpy_type(value), copy=False) for value in model.graph.inputs}


class FeedMaker:
    """Makes inputs that suit every one of `models`. `axes` names the batch axis of the inputs that have one."""

    def __init__(
        self,
        models: Sequence[Model],
        axes: Mapping[str, int],
        given: Feeds,
        dims: Mapping[str, int],
        input_shapes: Mapping[str, Sequence[int]],
    ) -> None:
        self._values, self._axes, self._given = _inputs(models), axes, given
        self._tables = _table_sizes(models[0])
        self._bound: dict[str, int] = {}
        facts = [_bound_inputs(model, dims).facts for model in models]
        stated = {**input_shapes, **{name: array.shape for name, array in given.items()}}
        self._shapes: dict[str, Shape | None] = {}
        for name in self._values:
            known = [stated.get(name), *(each[name].shape for each in facts if name in each)]
            self._shapes[name] = self._merge([shape for shape in known if shape is not None])

    def _merge(self, known: Sequence[Sequence[Extent]]) -> Shape | None:
        """The most definite size of each axis. A number binds the names that the models have for that axis."""
        if not known:
            return None
        merged: list[Extent] = []
        for extents in zip(*(shape for shape in known if len(shape) == len(known[0])), strict=True):
            size = next((extent for extent in extents if isinstance(extent, int)), None)
            formulas = [extent for extent in extents if isinstance(extent, Formula)]
            if size is None:
                merged.append(min(formulas, key=lambda formula: formula.label not in self._bound, default=None))
            else:
                self._bound = {formula.label: size for formula in formulas} | self._bound
                merged.append(size)
        return tuple(merged)

    @property
    def stated_batch(self) -> int | None:
        """The batch that the models or the user ask for."""
        extents = (shape[axis] for name, axis in self._axes.items() if (shape := self._shapes.get(name)))
        sizes = (self._bound.get(extent.label) if isinstance(extent, Formula) else extent for extent in extents)
        return next((size for size in sizes if size is not None), None)

    def make(self, recipe: Recipe, rows: int | None) -> Feeds:
        """With `rows`, every batch axis has that size, and given arrays repeat their rows to fill it."""
        sizes = self._free_sizes(recipe)
        shapes = {name: self._shape(name, sizes, recipe, rows) for name in self._values}
        limit = _MOST_ELEMENTS if recipe.size <= _FREE_SIZES[0] else _MOST_ELEMENTS_GUESSED
        if sum(math.prod(max(size, 1) for size in shape) for shape in shapes.values()) > limit:
            raise FeedError("its inputs would be too large")
        longer = (shape[axis] for name, shape in shapes.items() for axis in self._sequence_axes(name))
        length = min(longer, default=1)
        return {name: self._array(name, shape, recipe, length) for name, shape in shapes.items()}

    def _sequence_axes(self, name: str) -> list[int]:
        """The axes that an input of lengths may count along: the free ones, or else the first besides the batch."""
        shape = self._shapes[name] or ()
        others = [axis for axis in range(len(shape)) if axis != self._axes.get(name)]
        return [axis for axis in others if not isinstance(shape[axis], int)] or others[: len(shape) > 1]

    def _free_sizes(self, recipe: Recipe) -> dict[str, int]:
        extents = (extent for shape in self._shapes.values() for extent in shape or ())
        free = dict.fromkeys(name for each in extents if isinstance(each, Formula) for name in sorted(names(each)))
        sizes = {name: recipe.size + (index % 8 if recipe.spread else 0) for index, name in enumerate(free)}
        if recipe.tame and "past_sequence_length" in sizes:
            sizes["sequence_length"] = 1
        sizes |= {name: int(name) for name in free if re.fullmatch(r"[0-9]{1,9}", name)} | self._bound
        # A decoder's mask covers its cache and the new tokens.
        if "past_sequence_length" in sizes and "total_sequence_length" not in self._bound:
            sizes["total_sequence_length"] = sizes["past_sequence_length"] + sizes.get("sequence_length", 1)
        return sizes

    def _shape(self, name: str, sizes: Mapping[str, int], recipe: Recipe, rows: int | None) -> tuple[int, ...]:
        shape = self._shapes[name]
        if shape is None:
            raise FeedError(f"input {name!r} has no stated rank; give it with --input-shape or --inputs")

        def size(axis: int, dim: Extent) -> int:
            if axis == self._axes.get(name) and (rows is not None or not isinstance(dim, int)):
                return rows or self.stated_batch or 2
            if isinstance(dim, Formula):
                found = substitute(dim, sizes)
                assert isinstance(found, int)
                return max(found, 0)
            return recipe.size if dim is None else dim

        return tuple(size(axis, dim) for axis, dim in enumerate(shape))

    def _array(self, name: str, shape: tuple[int, ...], recipe: Recipe, length: int) -> NDArray[Any]:
        if name in self._given:
            array, axis = self._given[name], self._axes.get(name)
            return array if axis is None or not array.size else array.take(range(shape[axis]), axis, mode="wrap")
        value = self._values[name][0]
        dtype, numpy_type = _element_type(value), _numpy_type(value)
        random = np.random.default_rng(zlib.crc32(name.encode("utf-8", "replace")))
        if dtype.kind == "string":
            return np.asarray(random.choice(["one", "two", "three"], shape), object)
        if dtype.kind == "bool":
            return np.asarray(np.ones(shape) if "mask" in name.lower() else random.integers(0, 2, shape), bool)
        if dtype.kind in ("int", "uint"):
            low, high = self._integer_range(name, dtype, recipe, length)
            return np.asarray(random.integers(low, high, shape, endpoint=True), numpy_type)
        if "mask" in name.lower() and len(shape) == 2:
            return np.ones(shape, numpy_type)
        floats = random.uniform(0.1, 0.9, shape) if recipe.tame else random.standard_normal(shape, np.float32)
        return np.asarray(floats, numpy_type)

    def _integer_range(self, name: str, dtype: DType, recipe: Recipe, length: int) -> tuple[int, int]:
        largest = (1 << (dtype.bits or 8) - (dtype.kind == "int")) - 1
        name, table = name.lower(), self._tables.get(name)
        if table is not None:
            return min(1, table - 1), min(table - 1, largest)
        if re.search(r"^sr$|sampl\w*rate", name):
            return (min(_SAMPLE_RATE, largest),) * 2
        if recipe.tame or re.search(r"mask|type_id|segment", name):
            return 1, 1
        if re.search(r"len(gth)?s?($|_)", name):
            return (min(length, largest),) * 2
        return 1, largest if dtype.bits == 8 else min(9, largest)


def _bound_inputs(model: Model, dims: Mapping[str, int]) -> Inputs:
    """Two models may name their dims differently, so each takes the names that it has."""
    own = {}
    for name, size in dims.items():
        with suppress(ShapeError):
            Inputs(model, {name: size}, {})
            own[name] = size
    return Inputs(model, own, {})


def _inputs(models: Sequence[Model]) -> dict[str, list[Value]]:
    values: dict[str, list[Value]] = {}
    for model in models:
        for value in model.graph.inputs:
            values.setdefault(value.name, []).append(value)
    return values


def _element_type(value: Value) -> DType:
    if value.type is None or value.type.kind != "tensor" or value.type.dtype is None:
        raise FeedError(f"input {value.name!r} is not a tensor")
    if value.type.dtype.kind == "unknown":
        raise FeedError(f"input {value.name!r} has an unknown element type")
    return value.type.dtype


def _numpy_type(value: Value) -> np.dtype[Any]:
    dtype = _element_type(value)
    return np.dtype(object) if dtype.kind == "string" else np.dtype(numpy_dtype(dtype))


def _table_sizes(model: Model) -> dict[str, int]:
    """For each value that picks rows of stored tables, the length of the shortest of them."""
    rows = {tensor.name: tensor.shape[0] for tensor in model.graph.initializers if tensor.shape and tensor.shape[0] > 0}
    aliases = {
        node.outputs[0]: node.inputs[0]
        for node in model.graph.nodes
        if node.operator in ("Cast", "Identity", "Reshape") and node.inputs and node.outputs
    }
    sizes: dict[str, int] = {}
    for node in model.graph.nodes:
        looks_up = node.op_type in ("Gather", "GatherBlockQuantized") and node.get("axis", 0) == 0
        if looks_up and len(node.inputs) > 1 and node.inputs[0] in rows:
            name, size = aliases.get(node.inputs[1], node.inputs[1]), rows[node.inputs[0]]
            sizes[name] = min(size, sizes.get(name, size))
    return sizes
