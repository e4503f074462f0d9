"""Pairing the items of two lists, by a key or by position."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import TypeVar

from onnxtools.graph.links import Wire
from onnxtools.model import Value

_Item = TypeVar("_Item")
_Named = TypeVar("_Named", Wire, Value)


def join(
    one: Iterable[_Item], other: Iterable[_Item], key: Callable[[_Item], Hashable], *, unique: bool = False
) -> Iterator[tuple[_Item, _Item]]:
    """Pair the items that have the same key, in order. A key of None pairs with nothing."""
    others = _grouped(other, key)
    others.pop(None, None)
    for shared, left in _grouped(one, key).items():
        right = others.get(shared, ())
        if len(left) == len(right) == 1:
            yield left[0], right[0]
        elif not unique:
            yield from zip(left, right, strict=False)


def _grouped(items: Iterable[_Item], key: Callable[[_Item], Hashable]) -> dict[Hashable, list[_Item]]:
    groups: dict[Hashable, list[_Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def pair_ports(one: Sequence[_Named], other: Sequence[_Named]) -> list[tuple[_Named, _Named]]:
    """A model's inputs or outputs: by name, and the rest in order if as many are left on each side."""
    pairs = list(join(one, other, lambda port: port.name))
    shared = {port.name for port, _ in pairs}
    left = [port for port in one if port.name not in shared]
    right = [port for port in other if port.name not in shared]
    if len(left) == len(right):
        pairs += zip(left, right, strict=True)
    return pairs


def side_by_side(left: Sequence[Wire | None], right: Sequence[Wire | None]) -> list[tuple[Wire, Wire]]:
    return [(one, other) for one, other in zip(left, right, strict=False) if one and other]
