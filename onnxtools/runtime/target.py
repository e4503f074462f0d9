"""Where a model is run: a release of onnxruntime, and one of its execution providers."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self, TypedDict

from onnxtools.errors import OnnxToolsError

_RELEASE = re.compile(r"v?([0-9]{1,4}\.[0-9]{1,4})(?:(\.[0-9]{1,4})|\.[x*])?", re.IGNORECASE)


class TargetUnavailableError(OnnxToolsError):
    """The release is not at hand and can't be fetched, so nothing could be tried there."""


class MissingProviderError(OnnxToolsError):
    """The target's onnxruntime has no such execution provider, or it doesn't start."""


class TargetOptions(TypedDict, total=False):
    """The keywords that, with `runtime`, say where a function runs a model."""

    python: str | None
    provider: str | None
    provider_options: Mapping[str, str] | None


@dataclass(frozen=True, slots=True)
class Target:
    """The default is the installed release, on the CPU."""

    release: str | None = None
    """As in "1.16", which any of its patches satisfies, or "1.16.3"."""
    python: str | None = None
    """The interpreter of the user's own environment."""
    provider: str | None = None
    """As the user named it, such as "qnn". `Runtime.provider` has the full name."""
    provider_options: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, runtime: str | None, options: TargetOptions) -> Self:
        """The target that a public function's keywords name. Other keys of `options` are ignored."""
        provider, provider_options = options.get("provider"), options.get("provider_options") or {}
        if provider_options and not provider:
            raise OnnxToolsError("--provider-option needs --provider.")
        for flag, value in (("--python", options.get("python")), ("--provider", provider)):
            if value is not None and not value.strip():
                raise OnnxToolsError(f"{flag} is empty. Give it a value, or leave it out.")
        return cls(None if runtime is None else _release(runtime), options.get("python"), provider, provider_options)

    @property
    def flags(self) -> list[str]:
        """The command-line options that name this target."""
        named = {"--runtime": self.release, "--python": self.python, "--provider": self.provider}
        words = [word for flag, value in named.items() if value for word in (flag, value)]
        for key, value in self.provider_options.items():
            words += ["--provider-option", f"{key}={value}"]
        return words

    def fits(self, version: str) -> bool:
        """Whether onnxruntime of this full version is the release that was asked for."""
        return self.release is None or f"{version}.".startswith(f"{self.release}.")


INSTALLED = Target()


def _release(name: str) -> str:
    found = _RELEASE.fullmatch(name.strip())
    if not found:
        raise OnnxToolsError(f"{name!r} is not an ONNX Runtime release. Give one such as 1.16 or 1.16.3.")
    return found[1] + (found[2] or "")
