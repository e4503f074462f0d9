"""A field of a dataclass whose value is worked out when it is first read."""

from collections.abc import Callable
from typing import Generic, TypeVar

_Value = TypeVar("_Value")


class Deferred(Generic[_Value]):
    """The constructor takes the value or a function that gives it. The class can't have slots."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __set__(self, record: object, value: _Value | Callable[[], _Value]) -> None:
        vars(record)[self._name] = value

    def __get__(self, record: object, owner: type) -> _Value:
        if record is None:
            raise AttributeError(self._name)  # This tells `dataclass` that the field has no default.
        stored = vars(record)[self._name]
        value: _Value = stored() if callable(stored) else stored
        vars(record)[self._name] = value
        return value
