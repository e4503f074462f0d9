"""Where a model is run: a release of onnxruntime, and one of its execution providers."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Target:
    """The default is the installed release, on the CPU."""

    release: str | None = None
    python: str | None = None
    """The interpreter of the user's own environment."""
    provider: str | None = None
    provider_options: Mapping[str, str] = field(default_factory=dict)


INSTALLED = Target()
