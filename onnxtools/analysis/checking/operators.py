"""Faults in the use of operators that hold whatever the release."""

from __future__ import annotations

from collections.abc import Iterator

from onnxtools.analysis.checking.findings import Fault, fault
from onnxtools.analysis.checking.kernel_support import is_custom, mixed_types
from onnxtools.analysis.checking.operator_uses import Body, Use
from onnxtools.formats.load_warnings import is_runtime_operator
from onnxtools.graph.names import place
from onnxtools.model import Model, Node
from onnxtools.versions import kernels

_INTERNAL_DOMAIN = "com.ms.internal.nhwc"
_LIBRARIES = {"ai.onnx.contrib": "onnxruntime-extensions"}


def iter_faults(model: Model, bodies: list[Body], uses: list[Use]) -> Iterator[Fault]:
    for use in uses:
        node = use.node
        if node.domain == _INTERNAL_DOMAIN:
            message = f"the CPU has no kernel for {node.operator}, which the runtime writes for other providers"
            fix = "Use the model from before it was optimized, or the execution provider that it was optimized for."
            yield Fault("no-kernel", message, use.locations, fix, _INTERNAL_DOMAIN)
        elif is_custom(node.domain):
            message = (
                f"{node.operator} is a custom operator: the runtime loads it only from a library that you register"
            )
            library = _LIBRARIES.get(node.domain, "the library that implements it")
            fix = f"Pass {library} to `SessionOptions.register_custom_ops_library`."
            yield Fault("custom-domain", message, use.locations, fix, node.operator)
        elif mixed := mixed_types(use):
            message = f"{node.operator} takes inputs of one type, but gets {' and '.join(mixed)}"
            yield Fault("type-conflict", message, use.locations, "Cast one of them to the other's type.", message)
        elif locale := _locale(node):
            message = f"the runtime loads StringNormalizer only where the locale {locale!r} is installed"
            yield Fault("needs-locale", message, use.locations, "Install it there; slim containers lack it.", locale)
        if use.opset and is_runtime_operator(node.domain, node.op_type, use.opset):
            message = f"opset {use.opset} of ONNX has no {node.op_type}: ONNX Runtime adds it to that domain"
            fix = "Nothing to do for ONNX Runtime. onnx's checker rejects it, and other runtimes may."
            yield Fault("runtime-only", message, use.locations, fix, node.op_type)
    yield from _unexpanded(model, bodies)


def iter_unmeasured(uses: list[Use], release: str) -> Iterator[Fault]:
    """The runtime's own operators come and go without an opset, so version limits say nothing about them."""
    own = [use for use in uses if use.node.domain.startswith("com.microsoft") and not is_custom(use.node.domain)]
    if own:
        names = ", ".join(sorted({use.node.operator for use in own})[:3])
        message = f"not checked whether ONNX Runtime {release} has the model's contrib operators, such as {names}"
        fix = f"Use {kernels.measured_releases()[0]} or newer, for which they are checked."
        yield Fault("not-checked", message, tuple(each for use in own for each in use.locations), fix, "contrib")


def _locale(node: Node) -> str | None:
    if node.operator != "StringNormalizer":
        return None
    name = node.get("locale")
    locale = name.decode(errors="replace") if name and isinstance(name, bytes) else "en_US.UTF-8"
    return None if locale in ("C", "POSIX") else locale


def _unexpanded(model: Model, bodies: list[Body]) -> Iterator[Fault]:
    for body in bodies if model.functions else ():
        for each in body.shapes.nodes:
            if each.nested and not each.nested.graphs and (cause := each.nested.cause):
                message = f"the function's body is not checked: {cause.reason.rstrip('.')}"
                yield fault("not-checked", message, place(each.node, body.function), "Inline the function.", "function")
