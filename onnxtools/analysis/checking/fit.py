"""A model against every release of ONNX Runtime: which load it, and what to do about those that don't."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from onnxtools.analysis.checking.findings import CODES, Fault, fault
from onnxtools.analysis.checking.stamps import Stamps
from onnxtools.analysis.checking.support import Obstacle, Support, is_custom, newest_opset
from onnxtools.analysis.checking.uses import Use
from onnxtools.errors import OnnxToolsError
from onnxtools.model import Model
from onnxtools.versions import kernels
from onnxtools.versions.runtime_releases import RuntimeRelease, runtime_releases

_MOST_TYPES = 8
# As pip, npm and NuGet print a version: 1.20.1, 1.20.0rc1, 1.20.0.dev2024, 1.20.0-dev.2024-5f3a, 1.20.0+cu121.
_RELEASE = re.compile(r"v?(\d+\.\d+)(\.\d+)*([._-]?(a|b|rc|alpha|beta|pre|post|dev)([\d._-][\w.-]*)?)?(\+[\w.-]+)?")


def find_release(name: str) -> RuntimeRelease:
    """What follows the minor number is dropped: the tables hold the newest patch of each minor release."""
    releases = runtime_releases()
    spelled = _RELEASE.fullmatch(name.strip().lower())
    for each in releases:
        if spelled and each.release == spelled[1]:
            return each
    raise OnnxToolsError(
        f"{name!r} is no ONNX Runtime release that this onnxtools knows. "
        f"Give one from {releases[0].release} to {releases[-1].release}, such as 1.20."
    )


def is_measured(release: RuntimeRelease) -> bool:
    return release.release in kernels.measured_releases()


class Fit:
    def __init__(self, model: Model, uses: list[Use]) -> None:
        self._model = model
        self._uses = [use for use in uses if not is_custom(use.node.domain)]
        self._stamps = Stamps(model, uses)
        self._support = Support(rewrites=model.format == "onnx")
        self._obstacles: dict[RuntimeRelease, list[tuple[Use, Obstacle]]] = {}

    def loads(self, release: RuntimeRelease) -> bool:
        if any(self._stamps.faults(release)):
            return False
        return all(obstacle.code == "not-checked" for _, obstacle in self._obstacles_in(release))

    @cached_property
    def loading(self) -> list[RuntimeRelease]:
        """The releases that load the model. One without a kernel table is trusted only if the first with one is."""
        first = next(filter(is_measured, runtime_releases()))
        return [each for each in runtime_releases() if self.loads(each) and (is_measured(each) or self.loads(first))]

    def bound(self) -> tuple[str, ...]:
        """Why the release before the oldest that loads the model doesn't."""
        position = runtime_releases().index(self.loading[0]) if self.loading else 0
        return self._reasons(runtime_releases()[position - 1]) if position else ()

    def faults(self, release: RuntimeRelease) -> Iterator[Fault]:
        for each in self._stamps.faults(release):
            later = self._upgrades(release)
            admitting = (other for other in later if not any(_same(each, it) for it in self._stamps.faults(other)))
            fix = _fix(next(admitting, None), [each.fix])
            yield replace(each, message=f"ONNX Runtime {release.release} {each.message}", fix=fix)
        fixes: dict[Obstacle, str] = {}
        for use, obstacle in self._obstacles_in(release):
            if obstacle.code == "not-checked":
                message, fix = f"kernels not checked: {obstacle.text}", "Store the types of its inputs in `value_info`."
                yield Fault(obstacle.code, message, use.locations, fix, "types")
                continue
            if obstacle not in fixes:
                fixes[obstacle] = self._mend(use, obstacle, release)
            message = f"ONNX Runtime {release.release} {obstacle.text}"
            yield Fault(obstacle.code, message, use.locations, fixes[obstacle], obstacle.text)

    def regressions(self) -> Iterator[Fault]:
        """Releases that refuse the model although an older one loads it."""
        newer = runtime_releases()[runtime_releases().index(self.loading[0]) :]
        if refusing := [each for each in newer if each not in self.loading]:
            names = ", ".join(each.release for each in refusing)
            message = f"not every newer release loads the model ({names} won't): {self._reasons(refusing[-1])[0]}"
            fix = f"Avoid those releases, or see what `--runtime {refusing[-1].release}` suggests."
            yield fault("newer-runtime", message, "model", fix)

    def nearest(self) -> RuntimeRelease:
        """The release to report on when none was named: the oldest with kernels that loads the model, or the newest."""
        return next(filter(is_measured, self.loading), runtime_releases()[-1])

    def _reasons(self, release: RuntimeRelease) -> tuple[str, ...]:
        texts = [each.message for each in self._stamps.faults(release)]
        texts += [each.text for _, each in self._obstacles_in(release) if CODES[each.code] == "error"]
        return tuple(f"{release.release} {text}" for text in dict.fromkeys(texts))

    def _obstacles_in(self, release: RuntimeRelease) -> list[tuple[Use, Obstacle]]:
        """Operators of an opset that is too new are left out: that is one fault, not one for each."""
        if release not in self._obstacles:
            admitted = (use for use in self._uses if (use.opset or 0) <= newest_opset(release, use.node.domain))
            measured = is_measured(release)
            judged = ((use, self._support.obstacle(use, release) if measured else _undefined(use)) for use in admitted)
            self._obstacles[release] = [(use, obstacle) for use, obstacle in judged if obstacle]
        return self._obstacles[release]

    def _upgrades(self, release: RuntimeRelease) -> list[RuntimeRelease]:
        """Newer releases; those that load the whole model come first."""
        later = runtime_releases()[runtime_releases().index(release) + 1 :]
        return sorted(later, key=lambda each: each not in self.loading)

    def _mend(self, use: Use, obstacle: Obstacle, release: RuntimeRelease) -> str:
        def runs(other: RuntimeRelease, opset: int | None = None) -> bool:
            found = self._support.obstacle(use, other, opset)
            return found is None or found.code == "not-checked"

        options = []
        if use.opset is not None and is_measured(release):
            opsets = range(1, newest_opset(release, use.node.domain) + 1)
            nearest = sorted(opsets, key=lambda each: abs(each - (use.opset or 0)))
            if opset := next((each for each in nearest if runs(release, each)), None):
                options.append(f"export at opset {opset}")
        if types := [each for each in obstacle.types if "(" not in each]:
            options.append(f"use one of {', '.join(types[:_MOST_TYPES])}" if types[1:] else f"use {types[0]}")
        if not options and obstacle.code == "no-kernel":
            options.append("replace the operator, or run on an execution provider that has it")
        upgrade = next((each for each in self._upgrades(release) if is_measured(each) and runs(each)), None)
        return _fix(upgrade, options or ["export the model without it"])


def _undefined(use: Use) -> Obstacle | None:
    """No kernel table is needed to rule out an operator that ONNX never had."""
    node = use.node
    if node.domain in ("", "ai.onnx.ml") and not kernels.has_operator(node.domain, node.op_type):
        return Obstacle("unknown-operator", f"has no operator {node.operator}")
    return None


def _same(one: Fault, other: Fault) -> bool:
    return (one.code, one.kind) == (other.code, other.kind)


def _fix(upgrade: RuntimeRelease | None, options: list[str]) -> str:
    sentence = ", or ".join([f"upgrade to ONNX Runtime {upgrade.release}", *options] if upgrade else options)
    return f"{sentence[0].upper()}{sentence[1:]}."
