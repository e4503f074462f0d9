"""A model against every release of ONNX Runtime: which load it, and what to do about those that don't."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import islice

from onnxtools.analysis.checking.findings import CODES, Fault, convert_command, fault
from onnxtools.analysis.checking.kernel_support import Support, Unsupported, is_custom, opset_limit, run_obstacle
from onnxtools.analysis.checking.operator_uses import Use
from onnxtools.analysis.checking.version_limits import LOWEST_CONVERTED, ModelVersions
from onnxtools.model import Model
from onnxtools.versions import kernels
from onnxtools.versions.runtime_releases import RuntimeRelease, runtime_releases, span_text

_MOST_TYPES = 8
_MOST_REASONS = 5


def is_measured(release: RuntimeRelease) -> bool:
    return release.release in kernels.measured_releases()


class Compatibility:
    """One model, judged by the tables of every release."""

    def __init__(self, model: Model, uses: list[Use], invalid: list[Fault]) -> None:
        """`invalid` has the faults of the model in itself, of which some releases may mind only a part."""
        self._path = model.path
        self._invalid = invalid
        self._errors = [found for found in invalid if CODES[found.code] == "error"]
        self._uses = [use for use in uses if not is_custom(use.node.domain)]
        self._stamps = ModelVersions(model, uses)
        self._support = Support(rewrites=model.format == "onnx")
        self._obstacles: dict[RuntimeRelease, list[tuple[Use, Unsupported]]] = {}

    def loads(self, release: RuntimeRelease) -> bool:
        if any(self._stamps.faults(release)) or self._own_errors(release, at_run=False):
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
        conversion = [self._conversion(release)] if self._converts(release) else []
        for each in self._stamps.faults(release):
            later = self._upgrades(release)
            admitting = (other for other in later if not any(_same(each, it) for it in self._stamps.faults(other)))
            fix = _fix(next(admitting, None), [*conversion, each.fix])
            yield replace(each, message=f"ONNX Runtime {release.release} {each.message}", fix=fix)
        fixes: dict[Unsupported, str] = {}
        for use, obstacle in self._obstacles_in(release):
            if obstacle.code == "not-checked":
                fix = _fix(None, [obstacle.advice or "store the types of its inputs in `value_info`"])
                yield Fault(obstacle.code, f"kernels not checked: {obstacle.text}", use.locations, fix, fix)
                continue
            if obstacle not in fixes:
                fixes[obstacle] = self._mend(use, obstacle, release, conversion)
            message = f"ONNX Runtime {release.release} {obstacle.text}"
            yield Fault(obstacle.code, message, use.locations, fixes[obstacle], obstacle.text)
        for use, obstacle in self._run_obstacles(release):
            later = [other for other in self._upgrades(release) if other in self.loading]
            upgrade = next((other for other in later if not run_obstacle(use, other)), None)
            message = f"ONNX Runtime {release.release} {obstacle.text}"
            if obstacle.code != "wrong-values":
                message += ": the first run fails"
            fix = _fix(upgrade, [obstacle.advice])
            yield Fault(obstacle.code, message, use.locations, fix, obstacle.text, at_run=True)
        yield from (found for found in self._invalid if _minds(release, found))

    def regressions(self) -> Iterator[Fault]:
        """Releases that refuse the model although an older one loads it, or fail to run it although another does."""
        newer = runtime_releases()[runtime_releases().index(self.loading[0]) :]
        if refusing := [each for each in newer if each not in self.loading]:
            names = span_text([release.release for release in refusing])
            message = f"not every newer release loads the model ({names} won't): {self._reasons(refusing[-1])[0]}"
            fix = f"Avoid those releases, or see what `--runtime {refusing[-1].release}` suggests."
            yield fault("newer-runtime", message, "model", fix)
        for code, outcome, causes in (
            ("fails-to-run", "the first run fails", self._run_failures),
            ("wrong-in-some", "the outputs are wrong", self._wrong_values),
        ):
            failing = [release for release in self.loading if is_measured(release) and causes(release)]
            if failing and self.nearest() not in failing:
                names = span_text([release.release for release in failing])
                message = f"{outcome} in {names}: {failing[-1].release} {causes(failing[-1])[0]}"
                fix = f"Avoid those releases, or see what `--runtime {failing[-1].release}` suggests."
                yield fault(code, message, "model", fix)

    def nearest(self) -> RuntimeRelease:
        """The release to report on when none was named: the oldest with kernels that gets furthest, or the newest."""
        loading = [release for release in self.loading if is_measured(release)]
        running = [release for release in loading if not self._run_failures(release)]
        right = [release for release in running if not self._wrong_values(release)]
        return (right or running or loading or runtime_releases()[-1:])[0]

    def _own_errors(self, release: RuntimeRelease, *, at_run: bool) -> list[str]:
        minded = (found for found in self._errors if found.at_run == at_run and _minds(release, found))
        return [f"refuses {found.locations[0]}: {found.message}" for found in islice(minded, _MOST_REASONS)]

    def _run_failures(self, release: RuntimeRelease) -> list[str]:
        texts = [obstacle.text for _, obstacle in self._run_obstacles(release) if obstacle.code != "wrong-values"]
        return texts + self._own_errors(release, at_run=True)

    def _wrong_values(self, release: RuntimeRelease) -> list[str]:
        return [obstacle.text for _, obstacle in self._run_obstacles(release) if obstacle.code == "wrong-values"]

    def _run_obstacles(self, release: RuntimeRelease) -> Iterator[tuple[Use, Unsupported]]:
        for use in self._uses:
            if obstacle := run_obstacle(use, release):
                yield use, obstacle

    def _reasons(self, release: RuntimeRelease) -> tuple[str, ...]:
        texts = [each.message for each in self._stamps.faults(release)]
        texts += [each.text for _, each in self._obstacles_in(release) if CODES[each.code] == "error"]
        texts += self._own_errors(release, at_run=False)
        return tuple(f"{release.release} {text}" for text in dict.fromkeys(texts))

    def _obstacles_in(self, release: RuntimeRelease) -> list[tuple[Use, Unsupported]]:
        """Operators of an opset that is too new are left out: that is one fault, not one for each."""
        if release not in self._obstacles:
            admitted = (use for use in self._uses if (use.opset or 0) <= opset_limit(release, use.node.domain))
            measured = is_measured(release)
            judged = ((use, self._support.obstacle(use, release) if measured else _undefined(use)) for use in admitted)
            self._obstacles[release] = [(use, obstacle) for use, obstacle in judged if obstacle]
        return self._obstacles[release]

    def _upgrades(self, release: RuntimeRelease) -> list[RuntimeRelease]:
        """Newer releases; those that load the whole model come first."""
        later = runtime_releases()[runtime_releases().index(release) + 1 :]
        return sorted(later, key=lambda each: each not in self.loading)

    def _conversion(self, release: RuntimeRelease) -> str:
        command = convert_command(self._path, f"runtime-{release.release}", "--runtime", release.release)
        return f"run `{command}`"

    def _converts(self, release: RuntimeRelease) -> bool:
        """Whether all that stops the release is of a kind that `convert` mends."""
        if self._own_errors(release, at_run=False):
            return False
        for use, obstacle in self._obstacles_in(release):
            if obstacle.code == "not-checked":
                continue
            if use.node.domain or (self._other_opset(use, release) or 0) < LOWEST_CONVERTED[""]:
                return False
        return all(found.convertible for found in self._stamps.faults(release))

    def _supports(self, release: RuntimeRelease, use: Use, opset: int | None = None) -> bool:
        found = self._support.obstacle(use, release, opset)
        return found is None or found.code == "not-checked"

    def _other_opset(self, use: Use, release: RuntimeRelease) -> int | None:
        """The nearest in which the release supports the use."""
        if use.opset is None or not is_measured(release):
            return None
        opsets = range(1, opset_limit(release, use.node.domain) + 1)
        nearest = sorted(opsets, key=lambda opset: abs(opset - (use.opset or 0)))
        return next((opset for opset in nearest if self._supports(release, use, opset)), None)

    def _mend(self, use: Use, obstacle: Unsupported, release: RuntimeRelease, conversion: list[str]) -> str:
        options = list(conversion)
        if obstacle.advice:
            options.append(obstacle.advice)
        if opset := self._other_opset(use, release):
            options.append(f"export at opset {opset}")
        if types := [each for each in obstacle.types if "(" not in each]:
            options.append(f"use one of {', '.join(types[:_MOST_TYPES])}" if types[1:] else f"use {types[0]}")
        if not options and obstacle.code == "no-kernel":
            options.append("replace the operator, or run on an execution provider that has it")
        upgrade = next(
            (each for each in filter(is_measured, self._upgrades(release)) if self._supports(each, use)), None
        )
        return _fix(upgrade, options or ["export the model without it"])


def _undefined(use: Use) -> Unsupported | None:
    """No kernel table is needed to rule out an operator that ONNX never had."""
    node = use.node
    if node.domain in ("", "ai.onnx.ml") and not kernels.has_operator(node.domain, node.op_type):
        return Unsupported("unknown-operator", f"has no operator {node.operator}")
    return None


def _minds(release: RuntimeRelease, found: Fault) -> bool:
    """A release that is too old to be measured is taken to mind what the first measured one does."""
    return (release.release if is_measured(release) else kernels.measured_releases()[0]) not in found.spared


def _same(one: Fault, other: Fault) -> bool:
    return (one.code, one.kind) == (other.code, other.kind)


def _fix(upgrade: RuntimeRelease | None, options: list[str]) -> str:
    sentence = ", or ".join([f"upgrade to ONNX Runtime {upgrade.release}", *options] if upgrade else options)
    return f"{sentence[0].upper()}{sentence[1:]}."
