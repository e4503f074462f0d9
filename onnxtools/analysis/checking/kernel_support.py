"""Whether one release can run one use of an operator on the CPU. The steps are those of creating a session."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from onnxtools.analysis.checking import function_expansion, installed
from onnxtools.analysis.checking.operator_uses import Types, Use
from onnxtools.model import Node
from onnxtools.versions import kernels
from onnxtools.versions.kernels import Attributes, Schema, TypeSets
from onnxtools.versions.onnx_releases import release_key
from onnxtools.versions.refusals import Stage, failing_stage
from onnxtools.versions.runtime_releases import RuntimeRelease

RESERVED_DOMAINS = frozenset({"ai.onnx.training", "ai.onnx.preview", "ai.onnx.preview.training"})
"""ONNX's own, so not custom, although the runtime's usual builds have none of their operators."""
_FOLDS_IF = _BODY_FOLLOWS_OPSET = (1, 17)
# The runtime can expand these too, but its wheels don't expose the bodies.
_OWN_FUNCTIONS = frozenset({"com.microsoft.FastGelu", "com.microsoft.Gelu", "com.microsoft.QuickGelu"})
_MOST_EXPANSIONS = 6


@dataclass(frozen=True, slots=True)
class Unsupported:
    """Why a release can't run a use of an operator, with the code of the finding."""

    code: str
    text: str
    """What the release does, as in "has no CPU kernel for Add-14 with int8"."""
    types: tuple[str, ...] = ()
    """Types that would do instead."""
    advice: str = ""
    """What else would do, as in "use an odd size"."""


def is_custom(domain: str) -> bool:
    return domain not in kernels.domains() and domain not in RESERVED_DOMAINS


def opset_limit(release: RuntimeRelease, domain: str) -> int:
    return {"": release.max_opset, "ai.onnx.ml": release.max_ml_opset}.get(domain, 1)


def bindings(formals: tuple[str, ...], types: Types) -> Iterator[tuple[str, str | None]]:
    """The type variable and the type of each argument that is present."""
    variadic = bool(formals) and formals[-1].endswith("*")
    for index, each in enumerate(types):
        if each != "" and (variadic or index < len(formals)):
            yield formals[min(index, len(formals) - 1)].rstrip("?*"), each


def mixed_types(use: Use) -> list[str]:
    """Two types of inputs that the operator requires to be the same, or nothing."""
    node = use.node
    schema = kernels.newest_schema(node.domain, node.op_type, use.opset or 1)
    # Control flow and some of the runtime's own operators take a variadic parameter of mixed types.
    if schema is None or use.first.nested or (node.domain and "*" in "".join(schema.inputs)):
        return []
    seen: dict[str, str] = {}
    for variable, each in bindings(schema.inputs, use.inputs):
        if each is not None and seen.setdefault(variable, each) != each:
            return [seen[variable], each]
    return []


class Support:
    """Answers whether a release loads a use. It keeps the function bodies that it has expanded."""

    def __init__(self, *, rewrites: bool) -> None:
        self._rewrites = rewrites
        """Whether the runtime may change the graph. A file in ORT format is past that stage."""
        self._expansions: dict[tuple[Use, int, int], list[Use] | None] = {}

    def obstacle(
        self, use: Use, release: RuntimeRelease, opset: int | None = None, depth: int = 0
    ) -> Unsupported | None:
        """What stops the release, or a "not-checked". `opset` asks about another one than the model's."""
        node = use.node
        if opset is None:
            opset = opset_limit(release, node.domain) if use.opset is None else use.opset
        schema = kernels.schema(release.release, node.domain, node.op_type, opset)
        if schema is None:
            return Unsupported("unknown-operator", f"has no operator {node.operator} in opset {opset}")
        name = f"{node.operator}-{schema.since}" if node.domain in ("", "ai.onnx.ml") else node.operator
        arguments = [*bindings(schema.inputs, use.inputs), *bindings(schema.outputs, use.outputs)]
        if found := _against_schema(use, schema, name, arguments):
            return found
        if use.folded and release_key(release.release) >= _FOLDS_IF:
            return None
        if use.removable and self._rewrites:
            return None
        types = _by_variable(arguments)
        if fitting := [kernel for kernel in schema.kernels if _fits(kernel, types)]:
            return _in_kernel(use, release, schema, types, fitting)
        if not self._rewrites:
            return _no_kernel(schema, name, types)
        # A kernel's refusal doesn't hold for the body that stands in for it.
        if not schema.kernels and (refused := _refused(use, release, "load")):
            return refused
        follows = release_key(release.release) >= _BODY_FOLLOWS_OPSET
        if depth < _MOST_EXPANSIONS and (version := function_expansion.body_version(use, opset, follows_opset=follows)):
            return self._in_body(use, release, opset, version, depth)
        if fitting := _float32_kernels(use, schema, types):
            return _in_kernel(use, release, schema, types, fitting)
        if installed.may_lack_function(node.domain, node.op_type, opset):
            return Unsupported(
                "not-checked", f"only a newer onnx can tell what {name} expands to", advice="upgrade onnx"
            )
        if node.operator in _OWN_FUNCTIONS:
            return Unsupported("not-checked", f"{node.operator} expands to nodes that only the runtime knows")
        return _no_kernel(schema, name, types)

    def _in_body(self, use: Use, release: RuntimeRelease, opset: int, version: int, depth: int) -> Unsupported | None:
        if use.first.nested:
            return None  # SequenceMap becomes a Loop around its subgraph, whose nodes are judged on their own.
        if (use, opset, version) not in self._expansions:
            self._expansions[use, opset, version] = function_expansion.expand(use, opset, version)
        body = self._expansions[use, opset, version]
        unknown = Unsupported(
            "not-checked", f"the types inside the function that defines {use.node.operator} are unknown"
        )
        if body is None:
            return unknown
        if stale := function_expansion.stale_attribute(body, opset):
            operator = f"{use.node.operator} with {use.inputs[0]}"
            text = f"has no CPU kernel for {operator}, and expands it to {stale}, which opset {opset} doesn't have"
            return Unsupported("no-kernel", text)
        if mixed := next(filter(None, map(mixed_types, body)), None):
            return Unsupported("no-kernel", f"expands {use.node.operator} to nodes that mix {' and '.join(mixed)}")
        found = list(filter(None, (self.obstacle(inner, release, None, depth + 1) for inner in body)))
        for each in found:
            if each.code != "not-checked":
                return replace(each, text=f"{each.text}, which {use.node.operator} expands to")
        return unknown if found else None


def _float32_kernels(use: Use, schema: Schema, types: Mapping[str, str | None]) -> list[TypeSets]:
    """The runtime casts the float16 inputs of a node that has no kernel to float32, and its outputs back."""
    if "float16" not in use.inputs or use.first.nested:
        return []
    widened = {variable: "float32" if kind == "float16" else kind for variable, kind in types.items()}
    return [kernel for kernel in schema.kernels if _fits(kernel, widened)]


def _in_kernel(
    use: Use, release: RuntimeRelease, schema: Schema, types: Mapping[str, str | None], fitting: list[TypeSets]
) -> Unsupported | None:
    if refused := _refused(use, release, "load"):
        return refused
    if any(_is_sure(kernel, types, schema) for kernel in fitting):
        return None
    return Unsupported("not-checked", f"the types of {use.node.operator} are unknown")


def run_obstacle(use: Use, release: RuntimeRelease) -> Unsupported | None:
    """What fails at the first run or gives wrong values, in a release that loads the model."""
    failure = _refused(use, release, "run") if use.certain else None
    return failure or (None if use.folded else _refused(use, release, "values"))


def _refused(use: Use, release: RuntimeRelease, stage: Stage) -> Unsupported | None:
    for refusal in use.refusals:
        if failing_stage(refusal.name, release.release) != stage:
            continue
        subject = f"{use.node.operator} with {refusal.what}"
        if stage == "values":
            return Unsupported("wrong-values", f"gives wrong values for {subject}", advice=refusal.fix)
        return Unsupported("unsupported-attribute", f"can't run {subject}", advice=refusal.fix)
    return None


def _against_attributes(node: Node, allowed: Attributes, name: str) -> str | None:
    for attribute in node.attributes.values():
        kind = allowed.kinds.get(attribute.name)
        # Names that start with two underscores are reserved for tools, and never checked.
        if kind is None and not allowed.allows_others and not attribute.name.startswith("__"):
            return f"does not know the attribute {attribute.name!r} of {name}"
        if kind is not None and attribute.kind != kind:
            return f"takes the attribute {attribute.name!r} of {name} as {kind}, not as {attribute.kind}"
    for required in allowed.required:
        if required not in node.attributes:
            return f"requires the attribute {required!r} of {name}"
    return None


def _against_schema(use: Use, schema: Schema, name: str, arguments: list[tuple[str, str | None]]) -> Unsupported | None:
    for variable, each in arguments:
        if each is not None and each not in schema.types[variable]:
            served = {kind for kernel in schema.kernels for kind in kernel.get(variable, schema.types[variable])}
            allowed = tuple(sorted(served & schema.types[variable]))
            return Unsupported("unsupported-type", f"does not define {name} for {each}", allowed)
    if schema.attributes is None:
        return None
    if text := _against_attributes(use.node, schema.attributes, name):
        return Unsupported("unsupported-attribute", text)
    for side, formals, types in (("inputs", schema.inputs, use.inputs), ("outputs", schema.outputs, use.outputs)):
        if len(types) > len(formals) and not (formals and formals[-1].endswith("*")):
            return Unsupported("unsupported-attribute", f"allows {name} only {len(formals)} {side}, not {len(types)}")
        for index, formal in enumerate(formals):
            if formal[-1] not in "?*" and types[index : index + 1] in ((), ("",)):
                return Unsupported("unsupported-attribute", f"requires number {index + 1} of the {side} of {name}")
    return None


def _by_variable(arguments: list[tuple[str, str | None]]) -> dict[str, str | None]:
    """A kernel is chosen by the first argument of each type variable."""
    types: dict[str, str | None] = {}
    for variable, each in arguments:
        if types.get(variable) is None:
            types[variable] = each
    return types


def _fits(kernel: TypeSets, types: Mapping[str, str | None]) -> bool:
    return all(types.get(variable) is None or types[variable] in served for variable, served in kernel.items())


def _is_sure(kernel: TypeSets, types: Mapping[str, str | None], schema: Schema) -> bool:
    """Whether the kernel fits whatever the unknown types turn out to be."""
    return all(
        types.get(variable, "") is not None or served >= schema.types[variable] for variable, served in kernel.items()
    )


def _no_kernel(schema: Schema, name: str, types: Mapping[str, str | None]) -> Unsupported:
    if not schema.kernels:
        return Unsupported("no-kernel", f"has no CPU kernel for {name}")
    for variable, each in types.items():
        others = {**types, variable: None}
        fitting = [kernel for kernel in schema.kernels if _fits(kernel, others)]
        if served := {kind for kernel in fitting for kind in kernel[variable]}:
            return Unsupported("no-kernel", f"has no CPU kernel for {name} with {each}", tuple(sorted(served)))
    together = ", ".join(each for each in types.values() if each)
    return Unsupported("no-kernel", f"has no CPU kernel for {name} with {together}")
