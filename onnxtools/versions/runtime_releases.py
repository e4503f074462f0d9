"""The newest IR and opset versions that each ONNX Runtime release loads."""

import csv
import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache
from itertools import groupby

from onnxtools import bundled
from onnxtools.errors import OnnxToolsError

OLDEST_SUPPORTED_OPSET = 7
"""ONNX Runtime opens older models too, but has kernels for few of their operators."""

# As pip, npm and NuGet print a version: 1.20.1, 1.20.0rc1, 1.20.0.dev2024, 1.20.0-dev.2024-5f3a, 1.20.0+cu121.
_RELEASE = re.compile(r"v?(\d+\.\d+)(\.\d+)*([._-]?(a|b|rc|alpha|beta|pre|post|dev)([\d._-][\w.-]*)?)?(\+[\w.-]+)?")


@dataclass(frozen=True, slots=True)
class RuntimeRelease:
    """A release of ONNX Runtime, with the newest versions that it loads."""

    release: str
    """Major and minor, as in "1.18"."""
    max_ir: int
    max_opset: int
    max_ml_opset: int
    ort_format: int | None
    """The ORT format version that it writes, or None before there was one."""


@cache
def runtime_releases() -> tuple[RuntimeRelease, ...]:
    """Oldest first."""
    return tuple(
        RuntimeRelease(
            row["release"],
            int(row["max_ir"]),
            int(row["max_opset"]),
            int(row["max_ml_opset"]),
            int(row["ort_format"]) if row["ort_format"] else None,
        )
        for row in csv.DictReader(bundled.read_text("onnxruntime-releases.csv").splitlines())
    )


def span_text(names: Collection[str]) -> str:
    """Releases as in "1.16 to 1.20, 1.24"."""
    spans = []
    for named, run in groupby((each.release for each in runtime_releases()), lambda name: name in names):
        first, *others = run
        if named:
            spans.append(f"{first} to {others[-1]}" if others else first)
    return ", ".join(spans)


def oldest_runtime(ir_version: int, opset: int, ml_opset: int = 0, ort_format: int = 0) -> RuntimeRelease | None:
    """The first release whose limits admit these versions. It may still lack a kernel that a model needs.

    The runtime doesn't look at the IR version of a file in ORT format.
    """
    for each in runtime_releases():
        if (
            (ort_format or each.max_ir >= ir_version)
            and each.max_opset >= opset
            and each.max_ml_opset >= ml_opset
            and (each.ort_format or 0) >= ort_format
        ):
            return each
    return None


def release_of(version: str) -> str | None:
    """The major and the minor number, which is all that the tables go by: they hold each release's newest patch."""
    spelled = _RELEASE.fullmatch(version.strip().lower())
    return spelled[1] if spelled else None


def find_release(name: str) -> RuntimeRelease:
    releases = runtime_releases()
    for release in releases:
        if release.release == release_of(name):
            return release
    raise OnnxToolsError(
        f"{name!r} is no ONNX Runtime release that this onnxtools knows. "
        f"Give one from {releases[0].release} to {releases[-1].release}, such as 1.20."
    )
