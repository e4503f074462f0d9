"""The facts of a model's inputs, from their declared types and the dims and shapes that the caller gives."""

from __future__ import annotations

import ast
import copy
import operator
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from onnxtools.errors import OnnxToolsError
from onnxtools.model import Dim, Model, Value
from onnxtools.operators import limits
from onnxtools.operators.facts import Cause, Extent, Fact, innermost, shape_text, stored_fact, with_sizes
from onnxtools.symbolic.formulas import (
    Formula,
    Size,
    identifier,
    maximum,
    minimum,
    names,
    solve_linear,
    substitute,
    symbol,
)
from onnxtools.wording import listing

_OPERATORS: dict[type[ast.operator], Callable[[Size, Size], Size]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
_LISTED = 20


class ShapeError(OnnxToolsError):
    """The dims or input shapes that were asked for don't fit the model."""


class Inputs:
    """Raises `ShapeError` for a dim or a shape that doesn't fit the inputs."""

    def __init__(
        self,
        model: Model,
        dims: Mapping[str, int],
        shapes: Mapping[str, Sequence[int | str]],
        *,
        deferring: bool = False,
    ) -> None:
        """With `deferring`, the caller runs `check_other_dims` once it knows the value dims."""
        self._path = model.path
        self._values = {value.name: value for value in model.graph.inputs}
        self._sizes = _declared_sizes(self._values.values())
        self._names = dict.fromkeys(name for size in self._sizes.values() for name in sorted(names(size)))
        self._stored_values = model.graph.outputs + model.graph.value_info
        self._bound: dict[str, Size] = {}
        self.asserted: dict[str, int] = {}
        """Dims that were given by their whole spelling, but that no formula holds: "past + seq", or an output's."""
        self.other_dims: dict[str, int] = {}
        """The dims that were given, but that no input has."""
        self._shapes = {name: self._checked_shape(name, shape) for name, shape in shapes.items()}
        self.warnings: list[str] = []
        self.overridden = False
        """Whether a shape departs from what the model declares, which makes its stored shapes stale."""
        for name, size in dims.items():
            self._bind_dim(name, size)
        if not deferring:
            self.check_other_dims((), ())
        self._bind_shapes(frozenset(self._bound))
        self.facts = {name: self._input_fact(value) for name, value in self._values.items()}

    @property
    def dims(self) -> dict[str, int]:
        return {name: size for name, size in self._bound.items() if isinstance(size, int)}

    @property
    def dim_names(self) -> Collection[str]:
        """The named dims of the inputs, bound or not."""
        return self._names.keys()

    @property
    def free_dims(self) -> tuple[str, ...]:
        extents = (extent for fact in self.facts.values() for extent in innermost(fact).shape or ())
        formulas = [extent for extent in extents if isinstance(extent, Formula)]
        return tuple(dict.fromkeys(name for formula in formulas for name in sorted(names(formula))))

    def with_named_axes(self) -> Inputs:
        """A copy in which each axis without a size or a name is the free dim "INPUT[AXIS]"."""
        other = copy.copy(self)
        other.facts = dict(self.facts)
        for name, fact in self.facts.items():
            if fact.shape and not fact.resolved:
                axes = enumerate(fact.shape)
                shape = tuple(symbol(f"{name}[{axis}]") if extent is None else extent for axis, extent in axes)
                other.facts[name] = replace(fact, shape=shape, cause=None)
        return other

    def with_sizes(self, sizes: Mapping[str, int]) -> Inputs:
        """A copy in which those free dims are bound."""
        other = copy.copy(self)
        other._bound = {name: substitute(size, sizes) for name, size in self._bound.items()} | dict(sizes)
        other.facts = {name: with_sizes(fact, sizes) for name, fact in self.facts.items()}
        return other

    def extent(self, dim: Dim) -> Extent:
        """A stored dim in terms of the inputs' dims. None if it names any other."""
        if not isinstance(dim, str):
            return dim
        return self.asserted[dim] if dim in self.asserted else self._derived(dim)

    def _derived(self, dim: str) -> Extent:
        size = self._sizes[dim] if dim in self._sizes else _parse(dim)
        if size is None or not self._names.keys() >= names(size):
            return None
        try:
            size = substitute(size, self._bound)
        except ZeroDivisionError:
            return None
        return None if isinstance(size, int) and not 0 <= size <= limits.INT64_MAX else size

    def _bind_dim(self, name: str, size: int) -> None:
        self._check_size(f"dim {name!r}", size)
        spelled = name if name in self._names else {identifier(each): each for each in self._names}.get(name)
        if spelled is not None:
            self._bound[spelled] = operator.index(size)
        elif name in self._sizes:
            self.asserted[name] = operator.index(size)
        else:
            self.other_dims[name] = operator.index(size)
            if name in self._stored_dims:
                self.asserted[name] = operator.index(size)

    @cached_property
    def _stored_dims(self) -> set[Dim]:
        return {dim for value in self._stored_values if value.type for dim in value.type.shape or ()}

    def check_other_dims(self, taken: Collection[str], value_dims: Sequence[str]) -> None:
        """Refuse a name that is neither stored in the file nor `taken` by a value dim."""
        for name in self.other_dims:
            if name in taken:
                continue
            if name not in self.asserted:
                known = [*self._names, *value_dims]
                remedy = f"Its dims are {listing(known, _LISTED)}." if known else "It has none: use --input-shape."
                raise ShapeError(f"{self._path}: no input has a dim named {name!r}. {remedy}")
            self.warnings.append(f"dim {name!r} is on no input, so it is used only where a size can't be derived.")

    def _checked_shape(self, name: str, shape: Sequence[int | str]) -> tuple[Size, ...]:
        if name not in self._values:
            remedy = f"Its inputs are {listing(self._values, _LISTED)}." if self._values else "It has no inputs."
            raise ShapeError(f"{self._path}: no input is named {name!r}. {remedy}")
        declared = self._values[name].type
        if declared and declared.kind not in ("tensor", "sparse_tensor"):
            raise ShapeError(f"{self._path}: input {name!r} is no tensor ({declared.kind}). Leave its shape out.")
        if declared and declared.shape is not None and len(declared.shape) != len(shape):
            dims = shape_text(declared.shape)
            raise ShapeError(
                f"{self._path}: input {name!r} has rank {len(declared.shape)}, {dims}, but the shape given has rank "
                f"{len(shape)}. Give one size for each axis."
            )
        for size in shape:
            if not isinstance(size, str):
                self._check_size(f"an axis of input {name!r}", size)
        return tuple(symbol(size) if isinstance(size, str) else operator.index(size) for size in shape)

    def _check_size(self, what: str, size: int) -> None:
        if not hasattr(size, "__index__") or not 0 <= size <= limits.INT64_MAX:
            raise ShapeError(f"{self._path}: {what} can't be {size!r}. Give a whole number from 0 to 2**63 - 1.")

    def _iter_given(self) -> Iterator[tuple[str, int, Dim, Size]]:
        for name, shape in self._shapes.items():
            declared = self._values[name].type
            for axis, dim in enumerate(declared.shape or () if declared else ()):
                yield name, axis, dim, shape[axis]

    def _bind_shapes(self, by_name: frozenset[str]) -> None:
        for _, _, dim, size in self._iter_given():
            if isinstance(dim, str) and dim in self._names:
                self._bound.setdefault(dim, size)
        for _, _, dim, size in self._iter_given():
            self._solve(self.extent(dim), size)
        for dim in sorted(self.asserted.keys() & self._sizes.keys()):
            self._solve(self._derived(dim), self.asserted[dim])
        for name, axis, dim, size in self._iter_given():
            expected = self.extent(dim)
            if expected is None or expected == size:
                continue
            where = f"axis {axis} of input {name!r}"
            if dim in by_name:
                raise ShapeError(
                    f"{self._path}: dim {dim!r} is given as {expected}, but {where}, which has that name, as {size}. "
                    "Make the two agree."
                )
            self.overridden = True
            if isinstance(dim, int):
                self.warnings.append(f"{where} is fixed at {dim} in the model, but is taken as {size}.")
            elif isinstance(expected, int):
                # Exporters reuse a name for unrelated axes, and runtimes don't hold them to it.
                self.warnings.append(f"{where} is taken as {size}, although {dim!r} is {expected} elsewhere.")

    def _solve(self, declared: Extent, given: Size) -> None:
        """Bind the one dim that is left in an axis such as "past + seq"."""
        if isinstance(declared, Formula) and isinstance(given, int) and (solved := solve_linear(declared, given)):
            self._bound.setdefault(*solved)

    def _input_fact(self, value: Value) -> Fact:
        fact = stored_fact(value.type, self.extent)
        if value.name in self._shapes:
            fact = Fact(fact.dtype, self._shapes[value.name], kind="tensor" if value.type is None else fact.kind)
        if fact.shape is not None and len(fact.shape) > limits.RANK:
            return Fact(fact.dtype, cause=Cause(None, f"input {value.name!r} has more than {limits.RANK} axes"))
        if fact.resolved:
            return fact
        if fact.kind not in ("tensor", "sparse_tensor", "unknown"):
            return replace(fact, cause=Cause(None, f"the size of {fact.kind} input {value.name!r} is not declared"))
        lack = "no declared shape" if fact.shape is None else "an axis without a size or a name"
        return replace(fact, cause=Cause(None, f"input {value.name!r} has {lack}; set it with --input-shape"))


def _declared_sizes(values: Iterable[Value]) -> dict[str, Size]:
    """What each dim name stands for. A name such as "past + seq" is arithmetic if it builds on another dim."""
    spellings: dict[str, None] = {}
    for value in values:
        declared = value.type
        while declared:
            spellings.update(dict.fromkeys(dim for dim in declared.shape or () if isinstance(dim, str)))
            declared = declared.element
    sizes: dict[str, Size] = {}
    taken = {name for name in spellings if identifier(name) == name}
    for name in spellings:
        parsed = _parse(name)
        # "batch-size" is a name, and so is "1" where an exporter numbers its dims.
        if isinstance(parsed, Formula) and ("-" not in name or not names(parsed).isdisjoint(spellings)):
            sizes[name] = parsed
            continue
        unique = name
        while identifier(unique) != name and identifier(unique) in taken:
            unique += "'"
        taken.add(identifier(unique))
        sizes[name] = symbol(unique)
    return sizes


def _parse(text: str) -> Size | None:
    if text.isidentifier():
        return symbol(text)
    try:
        return _evaluate(ast.parse(text.strip(), mode="eval").body) if len(text) <= 200 and _is_plain(text) else None
    except (SyntaxError, ValueError, ZeroDivisionError):
        return None


def _is_plain(text: str) -> bool:
    """Python's parser prints warnings about some other text."""
    words = "".join(char if char.isalnum() or char == "_" else " " for char in text).split()
    return all(word.isdigit() or word.isidentifier() for word in words) and not set(text) & set("'\"\\.[{")


def _evaluate(tree: ast.expr) -> Size:
    match tree:
        case ast.Name(id=name):
            return symbol(name)
        case ast.Constant(value=int(number)):
            return int(number)
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            size = _OPERATORS[type(op)](_evaluate(left), _evaluate(right))
            if isinstance(size, int) or limits.is_small(size):
                return size
        case ast.Call(func=ast.Name(id="max" | "Max" | "min" | "Min" as name), args=operands):
            return (maximum if name.lower() == "max" else minimum)(*map(_evaluate, operands))
    raise ValueError("not integer arithmetic")
