"""An attribute whose value is made when it is first asked for.

A tree ensemble keeps its trees in lists of numbers, which take ten times the room as Python objects. Most commands
never look at them.
"""

from collections.abc import Callable
from typing import Any

from onnxtools.model import Attribute


class LazyAttribute(Attribute):
    """It compares, hashes, copies and pickles as the `Attribute` that it stands for."""

    __slots__ = ("_read",)
    _read: Callable[[], Any]

    @classmethod
    def of(cls, name: str, kind: str, read: Callable[[], Any]) -> Attribute:
        attribute = cls(name, kind, None)
        object.__setattr__(attribute, "_read", read)
        object.__delattr__(attribute, "value")
        return attribute

    def __getattr__(self, name: str) -> Any:
        """Python comes here only for a slot that is still empty."""
        if name != "value":
            raise AttributeError(name)
        object.__setattr__(self, "value", self._read())
        return self.value

    def _plain(self) -> Attribute:
        return Attribute(self.name, self.kind, self.value, self.reference)

    def __eq__(self, other: object) -> bool:
        return self._plain() == other

    def __hash__(self) -> int:
        return hash(self._plain())

    def __reduce__(self) -> tuple[Any, ...]:
        return Attribute, (self.name, self.kind, self.value, self.reference)
