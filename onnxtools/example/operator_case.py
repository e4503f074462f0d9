"""A model of one operator: the most ordinary of onnx's test cases that is still that one node in the wanted opset."""

import importlib
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import defs, helper, numpy_helper

from onnxtools.dtypes import BY_NAME
from onnxtools.edit.opset.changes import LOWEST_TARGET
from onnxtools.edit.opset.moving import move
from onnxtools.edit.opset.schemas import Signature, parameter_at, signature
from onnxtools.errors import OnnxToolsError
from onnxtools.formats.installed_onnx import newest_opset, upgrade_hint
from onnxtools.formats.loader import load
from onnxtools.formats.skeleton import Skeleton
from onnxtools.rewrite.draft import Draft
from onnxtools.worker import Worker, WorkerError

Datum = onnx.TensorProto | onnx.SequenceProto | onnx.OptionalProto

_SECONDS = 300
_LARGEST_CASE = 1 << 19
"""So that each file can be sealed."""
_TYPE_TIERS = ("float32", "bool int8 int32 int64 uint8", "float16 float64 string", "int16 uint16 uint32 uint64")
"""From the most ordinary on. The other types, such as float8 and int4, come last."""
_TIER_OF = {BY_NAME[name].number: tier for tier, names in enumerate(_TYPE_TIERS) for name in names.split()}


@dataclass(frozen=True, slots=True)
class Case:
    """A model of one node, with inputs and the outputs that they give."""

    model: onnx.ModelProto
    inputs: list[Datum]
    outputs: list[Datum]


def operator_case(op_type: str, opset: int) -> Case:
    _require_defined(op_type, opset)
    try:
        # onnx's generators fill a global list, once in the life of a process, and seed numpy's global generator.
        with Worker(_SECONDS) as worker:
            cases = worker.call(_generate_for, op_type)
    except WorkerError as error:
        cause = f"onnx {onnx.__version__} failed to generate its test cases: {str(error).rstrip('.')}"
        raise OnnxToolsError(f"{cause}.{upgrade_hint()}") from error
    return choose(cases, op_type, opset)


def _require_defined(op_type: str, opset: int) -> None:
    version = signature("", op_type, opset) if op_type.isascii() else None
    if version and version.deprecated:
        raise OnnxToolsError(f"{op_type} is deprecated in opset {opset}, so no valid model has it there.")
    if version:
        return
    first: dict[str, int] = {}
    for schema in defs.get_all_schemas_with_history():
        if not schema.domain:
            first[schema.name] = min(schema.since_version, first.get(schema.name, schema.since_version))
    if op_type in first:
        raise OnnxToolsError(f"{op_type} does not exist in opset {opset}: it came with opset {first[op_type]}.")
    names = {name.lower(): name for name in first}
    similar = [names[name] for name in get_close_matches(op_type.lower(), names, 3)]
    hint = f" Did you mean {' or '.join(similar)}?" if similar else upgrade_hint()
    raise OnnxToolsError(f"{op_type!r} is no operator of the default domain in opsets 1 to {newest_opset()}.{hint}")


def _generate_for(op_type: str) -> list[Case]:
    """Importing a generator runs it, and all of them take ten seconds. So those that can't matter are hidden."""
    from onnx.backend.test.case import node

    for path in sorted(Path(node.__path__[0]).glob("[a-z]*.py")):
        if re.search(rf"\b{op_type}\b", path.read_text("utf-8")):
            importlib.import_module(f"{node.__name__}.{path.stem}")
    node.__path__ = []
    return generate_cases()


def generate_cases() -> list[Case]:
    """All of onnx's cases that have one node."""
    from onnx.backend.test.case.node import collect_testcases

    cases = []
    for test in collect_testcases(None):  # Older releases have no default.
        if test.model and test.data_sets and len(test.model.graph.node) == 1 and "_expanded" not in test.name:
            inputs, outputs = test.data_sets[0]
            graph = test.model.graph
            cases.append(Case(test.model, _data(graph.input, inputs), _data(graph.output, outputs)))
    return cases


def _data(values: Sequence[onnx.ValueInfoProto], contents: Sequence[Any]) -> list[Datum]:
    data: list[Datum] = []
    for value, content in zip(values, contents, strict=False):
        if value.type.HasField("sequence_type"):
            data.append(numpy_helper.from_list(content))
        elif value.type.HasField("optional_type"):
            data.append(numpy_helper.from_optional(content))
        elif isinstance(content, onnx.TensorProto):
            data.append(onnx.TensorProto.FromString(content.SerializeToString()))
        else:
            data.append(numpy_helper.from_array(np.asarray(content)))
        data[-1].name = value.name
    return data


def choose(cases: Sequence[Case], op_type: str, opset: int) -> Case:
    usable = [case for case in cases if case.model.graph.node[0].op_type == op_type and _can_be_sealed(case)]
    if not usable:
        raise OnnxToolsError(f"onnx {onnx.__version__} generates no test case for {op_type}.{upgrade_hint()}")
    target = signature("", op_type, opset)
    assert target
    for case in sorted(usable, key=_oddness):
        if converted := _in_opset(case, target, opset):
            return converted
    hint = f" They go down only to {LOWEST_TARGET}." if opset < LOWEST_TARGET else upgrade_hint()
    raise OnnxToolsError(f"none of onnx's test cases for {op_type} converts to opset {opset} as that one node.{hint}")


def first_tensor(datum: Datum) -> onnx.TensorProto | None:
    """Only a tensor has a `doc_string`, to hold the seal."""
    if isinstance(datum, onnx.OptionalProto):
        datum = datum.tensor_value if datum.HasField("tensor_value") else datum.sequence_value
    return datum if isinstance(datum, onnx.TensorProto) else next(iter(datum.tensor_values), None)


def _can_be_sealed(case: Case) -> bool:
    data = (*case.inputs, *case.outputs)
    return all(first_tensor(datum) is not None and datum.ByteSize() < _LARGEST_CASE for datum in data)


def _oddness(case: Case) -> tuple[int | str, ...]:
    """An ordinary case has common types, default attributes and several elements. The main one has a short name."""
    graph = case.model.graph
    tensors = list(filter(None, map(first_tensor, (*case.inputs, *case.outputs))))
    empty = sum(0 in tensor.dims for tensor in tensors)
    tiers = [_TIER_OF.get(tensor.data_type, len(_TYPE_TIERS)) for tensor in tensors]
    # Indices and sizes are integers in every case, so they don't count against one.
    rarest = max(1, *tiers)
    single = math.prod(tensors[0].dims) == 1
    return empty, rarest, tiers[0], _count_settings(case.model), single, len(graph.name), graph.name


def _count_settings(model: onnx.ModelProto) -> int:
    """The node's optional attributes that don't have their default value."""
    node = model.graph.node[0]
    formals = defs.get_schema(node.op_type, model.opset_import[0].version, node.domain).attributes
    optional = (each for each in node.attribute if each.name in formals and not formals[each.name].required)
    return sum(each != formals[each.name].default_value for each in optional)


def _in_opset(case: Case, target: Signature, opset: int) -> Case | None:
    draft = Draft(onnx.ModelProto(), Skeleton(load(case.model)))
    draft.proto.CopyFrom(case.model)
    graph = draft.proto.graph
    # An input that this version has as an attribute must be a constant.
    fixed = {name for slot, name in enumerate(graph.node[0].input) if parameter_at(target.inputs, slot) is None}
    graph.initializer.extend(data for data in case.inputs if data.name in fixed and isinstance(data, onnx.TensorProto))
    # Below the converter's reach, an operator that had not changed by then needs only the stamp.
    unchanged = target is signature("", target.op_type, LOWEST_TARGET)
    try:
        model = move(draft, max(opset, LOWEST_TARGET) if unchanged else opset, target.op_type).draft.proto
    except OnnxToolsError:
        return None
    operators = [node.op_type for node in model.graph.node if node.op_type != "Constant"] or ["Constant"]
    if operators != [target.op_type]:
        return None
    del model.opset_import[:]
    model.opset_import.append(helper.make_opsetid("", opset))
    model.producer_name = "onnxtools"
    fed = {value.name for value in model.graph.input}
    return Case(model, [data for data in case.inputs if data.name in fed], case.outputs)
