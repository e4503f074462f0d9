"""onnx's own shape rules and reference operators, for what our rules leave out. Importing onnx is slow."""

import functools
import warnings
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy
import onnx
from numpy.typing import NDArray

from onnxtools.arrays import numpy_dtype
from onnxtools.formats.to_proto import array_proto, attribute_proto, type_proto
from onnxtools.formats.value_types import value_type
from onnxtools.model import Dim
from onnxtools.operators.call import Call, Unknown
from onnxtools.operators.elements import fit
from onnxtools.operators.facts import Element, Extent, Fact, is_constant, stored_fact
from onnxtools.operators.folding import foldable_count
from onnxtools.symbolic.formulas import Formula

_SANE = 1 << 31
"""onnx's C++ rules don't check for overflow, so larger sizes and attributes are kept from them."""


@functools.lru_cache(maxsize=1024)
def find_schema(domain: str, op_type: str, version: int) -> onnx.defs.OpSchema | None:
    try:
        return onnx.defs.get_schema(op_type, min(max(version, 1), _SANE - 1), domain)
    except (onnx.defs.SchemaError, TypeError, UnicodeError):
        return None


class OnnxRules:
    def __init__(self) -> None:
        self._seen: dict[Hashable, list[Fact] | str] = {}

    def outputs(self, call: Call, schema: onnx.defs.OpSchema) -> list[Fact]:
        node = call.node
        key = (node.operator, call.version, tuple(map(bool, node.outputs)), call.inputs, *node.attributes.values())
        if key not in self._seen:
            try:
                self._seen[key] = _infer(call, schema)
            except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError, RuntimeError) as e:
                self._seen[key] = "onnx's rule refuses it: " + " ".join(str(e).split())[:200]
        result = self._seen[key]
        if isinstance(result, str):
            raise Unknown(result)
        return result


def _infer(call: Call, schema: onnx.defs.OpSchema) -> list[Fact]:
    _refuse_unsafe(call)
    formulas: dict[Dim, Extent] = {}
    types, data = {}, {}
    proto = _node_proto(call)
    for name, fact in zip(proto.input, call.inputs, strict=True):
        if fact is None:
            continue
        formulas.update((each.label, each) for each in fact.shape or () if isinstance(each, Formula))
        types[name] = type_proto(fact.type)
        if is_constant(fact):
            data[name] = array_proto(_array(fact), name)
    inferred = onnx.shape_inference.infer_node_outputs(
        schema, proto, types, data, opset_imports=[onnx.helper.make_opsetid(schema.domain, schema.since_version)]
    )

    def extent(dim: Dim) -> Extent:
        return dim if isinstance(dim, int) else formulas.get(dim)

    found = (value_type(inferred[name]) if name in inferred else None for name in proto.output)
    return [stored_fact(output, extent) for output in found]


def _refuse_unsafe(call: Call) -> None:
    for fact in call.facts():
        if fact.kind != "tensor" or fact.dtype is None or fact.shape is None:
            raise Unknown("the type or rank of an input is not known")
        if any(isinstance(each, int) and abs(each) >= _SANE for each in fact.shape + (fact.value or ())):
            raise Unknown("an input is too large for onnx's rule")
    for attribute in call.node.attributes.values():
        numbers = attribute.value if attribute.kind == "ints" else (attribute.value,)
        if any(isinstance(each, int) and abs(each) >= _SANE for each in numbers or ()):
            raise Unknown(f"its attribute {attribute.name!r} is too large for onnx's rule")


def _node_proto(call: Call) -> onnx.NodeProto:
    node = call.node
    return onnx.NodeProto(
        op_type=node.op_type,
        domain=node.domain,
        input=[f"in{index}" if fact else "" for index, fact in enumerate(call.inputs)],
        output=[f"out{index}" if name else "" for index, name in enumerate(node.outputs)],
        attribute=[attribute_proto(attribute, elements=False) for attribute in node.attributes.values()],
    )


def _array(fact: Fact) -> NDArray[Any]:
    assert fact.dtype
    shape = [extent for extent in fact.shape or () if isinstance(extent, int)]
    return numpy.array(fact.value, numpy_dtype(fact.dtype)).reshape(shape)


def evaluate(call: Call, outputs: Sequence[Fact]) -> list[Fact]:
    """The outputs with their values, computed from constant inputs. Any that can't be are left as they are."""
    from onnx.reference import ReferenceEvaluator

    proto = _node_proto(call)
    feeds = {name: _array(fact) for name, fact in zip(proto.input, call.inputs, strict=True) if fact}
    try:
        with warnings.catch_warnings(action="ignore"):
            results = ReferenceEvaluator(proto, opsets={"": call.version}).run(None, feeds)
    except Exception:  # The reference operators raise anything at all on what they don't support.
        return list(outputs)
    folded = list(outputs)
    for index, (fact, array) in enumerate(zip(outputs, results, strict=False)):
        if fact.dtype and numpy.shape(array) == fact.shape and foldable_count(fact.shape) is not None:
            elements: list[Element] = numpy.ravel(array).tolist()
            folded[index] = replace(fact, value=tuple(fit(each, fact.dtype) for each in elements), value_cause=None)
    return folded
