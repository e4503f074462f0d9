"""A sample, and the files, lines and values that it is read from."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from onnxtools.runtime.feeds import Feeds


@dataclass(frozen=True, slots=True)
class Sample:
    """The inputs of one run."""

    source: str
    """As messages name it: "data/3.npz", or "lines.txt:7"."""
    feeds: "Feeds"
    """In the element types of the first model that has each input. Inputs that the user left out are not in it."""
    expected: Mapping[str, Any] = field(default_factory=dict)
    """The outputs that were saved with it, by name."""


@dataclass(frozen=True, slots=True)
class Part:
    """A file, line or value that gives some inputs of a sample, not yet read."""

    source: str
    names: frozenset[str]
    read: Callable[[], Sample]
    is_whole: bool = False
    """Whether it names its own inputs, as an .npz archive does, and so may be meant as a whole sample."""
