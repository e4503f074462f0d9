"""`@record`: a frozen dataclass with slots, for the modules that `describe` imports.

Importing `dataclasses` and defining these classes with it takes a quarter of that command's time. Here only `__init__`
is compiled. The functions of `dataclasses`, such as `replace`, still work: their table of fields is made on first use.

A field whose name starts with an underscore is left out of `repr` and `==`.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeVar, dataclass_transform

T = TypeVar("T", bound=type)
R = TypeVar("R")


@dataclass_transform(frozen_default=True)
def record(*, eq: bool = True, weakref_slot: bool = False) -> Callable[[T], T]:
    """Without `eq`, records compare and hash by identity."""

    def define(plain: Any) -> Any:
        names = tuple(plain.__annotations__)
        members = {name: member for name, member in vars(plain).items() if name not in ("__dict__", "__weakref__")}
        defaults = {name: members.pop(name) for name in names if name in members}
        members["__slots__"] = (*names, "__weakref__") if weakref_slot else names
        members["__match_args__"] = names
        members["__dataclass_fields__"] = _DataclassFields(plain.__annotations__, defaults)
        if eq:
            members |= _comparing([name for name in names if not name.startswith("_")])
        made: Any = type(plain.__name__, (_Record,), members)
        made.__init__ = _constructor(made, defaults)
        return made

    return define


class _Record:
    __slots__ = ()
    __match_args__: tuple[str, ...] = ()

    def __setattr__(self, name: str, value: object = None) -> None:
        from dataclasses import FrozenInstanceError

        raise FrozenInstanceError(f"cannot change field {name!r}")

    __delattr__ = __setattr__

    def __repr__(self) -> str:
        shown = (f"{name}={getattr(self, name)!r}" for name in self.__match_args__ if not name.startswith("_"))
        return f"{type(self).__name__}({', '.join(shown)})"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(getattr(self, name) for name in self.__match_args__)


def replace(original: R, **changes: Any) -> R:
    """`dataclasses.replace`, without its import."""
    kind: Any = type(original)
    changed: R = kind(**{name: getattr(original, name) for name in kind.__match_args__} | changes)
    return changed


def _constructor(made: type, defaults: dict[str, Any]) -> Callable[..., None]:
    """Compiled, because a loop over the fields would take three times as long for each node of a graph."""
    names = vars(made)["__match_args__"]
    scope: dict[str, Any] = {f"set_{name}": getattr(made, name).__set__ for name in names}
    body = "; ".join(f"set_{name}(self, {name})" for name in names)
    exec(f"def __init__(self, {', '.join(names)}): {body}", scope)
    constructor: Callable[..., None] = scope["__init__"]
    constructor.__defaults__ = tuple(defaults.values())
    return constructor


def _comparing(names: list[str]) -> dict[str, Any]:
    key = operator.attrgetter(*names)

    def equal(one: object, other: object) -> Any:
        return key(one) == key(other) if type(other) is type(one) else NotImplemented

    return {"__eq__": equal, "__hash__": lambda self: hash(key(self))}


class _DataclassFields:
    """Stands in for `__dataclass_fields__`."""

    def __init__(self, annotations: dict[str, Any], defaults: dict[str, Any]) -> None:
        self._annotations, self._defaults = annotations, defaults

    def __get__(self, instance: object, owner: Any) -> Any:
        import dataclasses

        fields = []
        for name, annotation in self._annotations.items():
            default = self._defaults.get(name, dataclasses.MISSING)
            fields.append((name, annotation, dataclasses.field(default=default, repr=not name.startswith("_"))))
        owner.__dataclass_fields__ = vars(dataclasses.make_dataclass(owner.__name__, fields))["__dataclass_fields__"]
        return owner.__dataclass_fields__
