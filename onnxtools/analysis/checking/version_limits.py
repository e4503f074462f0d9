"""The versions that a model is stamped with, against the limits of a release."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cached_property

from onnxtools.analysis.checking.findings import Fault, fault
from onnxtools.analysis.checking.kernel_support import is_custom, opset_limit
from onnxtools.analysis.checking.operator_uses import Use, type_string
from onnxtools.model import Model, Tensor
from onnxtools.versions import kernels
from onnxtools.versions.onnx_releases import release_key
from onnxtools.versions.runtime_releases import RuntimeRelease, runtime_releases

# From the comments on `Version` in onnx.proto.
_NEWEST_KNOWN_IR = 14
_IR_OF_TYPE = {
    "bfloat16": 4,
    **dict.fromkeys(("optional", "sparse_tensor"), 8),
    **dict.fromkeys(("float8e4m3fn", "float8e4m3fnuz", "float8e5m2", "float8e5m2fnuz"), 9),
    **dict.fromkeys(("int4", "uint4"), 10),
    "float4e2m1": 11,
    "float8e8m0": 12,
    **dict.fromkeys(("int2", "uint2"), 13),
    **dict.fromkeys(("float6e2m3", "float6e3m2"), 14),
}
# Measured on their wheels: these releases read no ORT format but their own, and the others read every older one.
_ONE_FORMAT_ONLY = (1, 8), (1, 13)
# The format's list of types ends at float8e5m2fnuz. Earlier releases let the newer ones through; these refuse them.
_LAST_ORT_TYPE, _CHECKS_ORT_TYPES = 20, (1, 28)
LOWEST_CONVERTED = {"": 11, "ai.onnx.ml": 1}
"""By domain, the lowest opset that `convert` reaches."""


def _can_lower(domain: str, opset: int, target: int) -> bool:
    if domain not in LOWEST_CONVERTED:
        return False
    return target >= LOWEST_CONVERTED[domain] and opset <= opset_limit(runtime_releases()[-1], domain)


class ModelVersions:
    """A model's IR version, opsets and ORT format, against the limits of a release."""

    def __init__(self, model: Model, uses: list[Use]) -> None:
        self._model, self._uses = model, uses
        self._used = {node.domain for graph in model.iter_graphs() for node in graph.nodes}

    def faults(self, release: RuntimeRelease) -> Iterator[Fault]:
        """Each `fix` holds what would do in place of an upgrade, or nothing."""
        model = self._model
        if model.format == "ort":
            yield from self._ort_format(release)
        elif model.ir_version > release.max_ir:
            message = f"reads IR versions up to {release.max_ir}, and the model has {model.ir_version}"
            convertible = model.ir_version <= _NEWEST_KNOWN_IR and self.newest_feature[0] <= release.max_ir
            yield Fault("ir-version", message, ("ir_version",), self._lower_ir(release), convertible=convertible)
        for domain, opset in self._opsets.items():
            judged = domain in ("", "ai.onnx.ml") or release.release in kernels.measured_releases()
            if judged and opset > (newest := opset_limit(release, domain)):
                name = domain or "ai.onnx"
                message = f"supports {name} up to opset {newest}, and the model imports {opset}"
                location, fix = f"opset_import {name!r}", self._lower_opset(domain, newest)
                convertible = domain not in self._used or _can_lower(domain, opset, newest)
                yield Fault("opset-version", message, (location,), fix, domain, convertible=convertible)

    @cached_property
    def _opsets(self) -> dict[str, int]:
        """ORT format lists every domain of its writer, and only the used ones matter. In ONNX format, all do."""
        model = self._model
        imports = [*model.opsets.items(), *(pair for each in model.functions for pair in each.opsets.items())]
        opsets: dict[str, int] = {}
        for domain, opset in imports:
            if not is_custom(domain) and (model.format == "onnx" or domain in self._used):
                opsets[domain] = max(opset, opsets.get(domain, opset))
        return opsets

    def _ort_format(self, release: RuntimeRelease) -> Iterator[Fault]:
        stored, own = self._model.ort_format_version or "", release.ort_format
        convert = f"convert the ONNX model to ORT format with onnxruntime {release.release}"
        if own is None:
            yield fault("ort-format", "can't read ORT format", "ORT format version", "use the source ONNX model")
            return
        oldest = own if _ONE_FORMAT_ONLY[0] <= release_key(release.release) <= _ONE_FORMAT_ONLY[1] else 1
        if stored not in map(str, range(oldest, own + 1)):
            readable = f"version {own}" if oldest == own else f"versions up to {own}"
            message = f"reads ORT format {readable}, and the model has {stored if stored.isdecimal() else repr(stored)}"
            yield fault("ort-format", message, "ORT format version", convert)
        if release_key(release.release) >= _CHECKS_ORT_TYPES and (tensor := self._newer_than_ort_format):
            message = f"can't read {tensor.dtype} weights from ORT format"
            yield fault("unsupported-type", message, f"tensor {tensor.name!r}", "use the source ONNX model", "ort")

    @cached_property
    def _newer_than_ort_format(self) -> Tensor | None:
        return next((each for each in self._model.iter_tensors() if each.dtype.number > _LAST_ORT_TYPE), None)

    def _lower_ir(self, release: RuntimeRelease) -> str:
        if self._model.ir_version > _NEWEST_KNOWN_IR:
            return f"export with IR version {release.max_ir}"
        needed, feature = self.newest_feature
        if needed <= release.max_ir:
            return (
                f"set ir_version to {release.max_ir}: the model uses nothing of a newer IR, so it can be stamped lower"
            )
        return f"export without {feature}, which came with IR version {needed}"

    @cached_property
    def newest_feature(self) -> tuple[int, str]:
        """Metadata and annotations don't count: a runtime that is older than they are skips them."""
        return max(self._features(), default=(3, ""))

    def _features(self) -> Iterator[tuple[int, str]]:
        model, graphs = self._model, list(self._model.iter_graphs())
        tensors = list(model.iter_tensors())
        types: set[str | None] = {tensor.dtype.name for tensor in tensors}
        types.update(each for use in self._uses for each in (*use.inputs, *use.outputs))
        for graph in graphs:
            types.update(type_string(value.type) for value in (*graph.declared_inputs, *graph.outputs))
            if {tensor.name for tensor in graph.initializers} - {value.name for value in graph.declared_inputs}:
                yield 4, "initializers that are not inputs"
        for word in set(re.findall(r"\w+", " ".join(filter(None, types)))) & _IR_OF_TYPE.keys():
            yield _IR_OF_TYPE[word], f"the type {word}"
        if any(tensor.sparse for tensor in tensors):
            yield 6, "sparse tensors"
        for function in model.functions:
            yield 8, "functions"
            if any(function.attributes.values()):
                yield 9, "default attributes of functions"
            if function.overload:
                yield 10, "overloaded functions"

    def _lower_opset(self, domain: str, newest: int) -> str:
        if domain not in self._used:
            return f"set that import to {newest}: no node uses the domain, but the runtime checks it all the same"
        if self._model.format == "onnx" and self._unchanged_since(domain, newest):
            return f"set that import to {newest}: none of the model's operators has changed since"
        return f"export at opset {newest} or lower"

    def _unchanged_since(self, domain: str, opset: int) -> bool:
        latest = runtime_releases()[-1]
        if self._opsets[domain] > opset_limit(latest, domain):
            return False
        names = {node.op_type for graph in self._model.iter_graphs() for node in graph.nodes if node.domain == domain}
        schemas = (kernels.newest_schema(domain, name, self._opsets[domain]) for name in names)
        return all(schema and schema.since <= opset for schema in schemas)
