"""The steps of `--input-type` and `--output-type`."""

from collections.abc import Mapping

import onnx

from onnxtools import dtypes
from onnxtools.dtypes import DType
from onnxtools.edit.interface.ends import Adapter, Role, adapt, default_opset, ends_of
from onnxtools.edit.opset.schemas import signature
from onnxtools.edit.step import Job, Step
from onnxtools.errors import OnnxToolsError
from onnxtools.formats.installed_onnx import newest_opset
from onnxtools.graph.links import Vertex
from onnxtools.model import Model, Value
from onnxtools.rewrite.editor import Editor
from onnxtools.shapes.inference import infer
from onnxtools.spelling import nearest_hint
from onnxtools.verify.interface import End, Interface
from onnxtools.wording import counted, listing

_SPELLINGS = {
    **{dtype.onnx_name.lower(): dtype for dtype in dtypes.BY_NAME.values()},
    **dtypes.BY_NAME,
    **{f"fp{bits}": dtypes.BY_NAME[f"float{bits}"] for bits in (16, 32, 64)},
    "half": dtypes.BY_NAME["float16"],
    "bf16": dtypes.BY_NAME["bfloat16"],
}
_FIRST_CAST_BY_NUMBER = 6


class ChangeTypes(Step):
    """Gives inputs, or outputs, another element type."""

    _changed: dict[str, DType]

    def __init__(self, role: Role, types: Mapping[str, str], old_names: Mapping[str, str]) -> None:
        """A key of `types` is an end's name or a type. `old_names` leads back from the names of a later `Rename`."""
        self.name = f"{role}-type"
        self._role, self._old_names = role, old_names
        self._types = {key: _parse_type(spelling) for key, spelling in types.items()}

    def apply(self, job: Job) -> str:
        model, label = job.model(), job.original.path
        ends = ends_of(model, self._role)
        old = {name: _element_type(value) for name, value in ends.items()}
        self._changed = {name: new for name, new in self._wanted(ends, label).items() if new != old[name]}
        if not self._changed:
            self.changes_nodes = False
            return f"{self._role.capitalize()} types: they are as asked already"

        facts = infer(model).graph.facts if self._role == "output" else {}
        inner_types = {name: fact.dtype for name, fact in facts.items()}
        adapters, changes = {}, []
        for name, new in self._changed.items():
            before = old[name]
            if before is None:
                raise OnnxToolsError(
                    f"{label}: {self._role} {name!r} is not declared as a tensor, so it can't be cast."
                )
            _require_cast(model, (before, new), label)
            adapters[name] = self._adapter(before, new, inner_types)
            changes.append(f"{name} {before} -> {new}")
        dropped = adapt(Editor(job.draft, model), self._role, adapters, label)
        note = f"; dropped {counted(dropped, 'Cast')}" if dropped else ""
        return f"{self._role.capitalize()} types: {', '.join(changes)}{note}"

    def interface(self) -> Interface:
        ends = {name: End(name, dtype) for name, dtype in self._changed.items()}
        return Interface(inputs=ends) if self._role == "input" else Interface(outputs=ends)

    def _wanted(self, ends: Mapping[str, Value], label: str) -> dict[str, DType]:
        """An end's own name counts for more than its type."""
        by_name, by_type = {}, {}
        for key, new in self._types.items():
            name = key if key in ends else self._old_names.get(key, key)
            if name in ends:
                by_name[name] = new
            elif dtype := _SPELLINGS.get(key.lower()):
                having = [name for name, value in ends.items() if _element_type(value) == dtype]
                if not having:
                    present = sorted({str(found) for found in map(_element_type, ends.values()) if found})
                    raise OnnxToolsError(f"{label}: no {self._role} is {dtype}. Their types are {listing(present)}.")
                by_type.update(dict.fromkeys(having, new))
            else:
                raise OnnxToolsError(f"{label}: no {self._role} is named {key!r}.{nearest_hint(key, ends)}")
        return by_type | by_name

    def _adapter(self, old: DType, new: DType, inner_types: Mapping[str, DType | None]) -> Adapter:
        def is_inverse(vertex: Vertex) -> bool:
            if vertex.operator != "Cast" or vertex.input(0) is None or vertex.output() is None:
                return False
            if self._role == "input":
                return bool(vertex.node.get("to") == new.number)
            return inner_types.get(vertex.node.inputs[0]) == new

        def declare(tensor: onnx.TypeProto.Tensor) -> None:
            tensor.elem_type = new.number

        return Adapter("Cast", {"to": (old if self._role == "input" else new).number}, is_inverse, declare)


def _parse_type(spelling: str) -> DType:
    dtype = _SPELLINGS.get(spelling.strip().lower())
    if dtype is None or dtype.kind == "unknown":
        raise OnnxToolsError(f"{spelling!r} is not an element type.{nearest_hint(spelling, dtypes.BY_NAME)}")
    return dtype


def _element_type(value: Value) -> DType | None:
    return value.type.dtype if value.type and value.type.kind == "tensor" else None


def _require_cast(model: Model, types: tuple[DType, DType], label: str) -> None:
    wanted = {f"tensor({dtype.onnx_name.lower()})" for dtype in types}
    current = default_opset(model)
    for opset in range(max(current, _FIRST_CAST_BY_NUMBER), max(current, newest_opset("")) + 1):
        cast = signature("", "Cast", opset)
        if cast and wanted <= cast.inputs[0].types & cast.outputs[0].types:
            if opset == current:
                return
            raise OnnxToolsError(f"{label}: a Cast between {types[0]} and {types[1]} needs --opset {opset} or more.")
    raise OnnxToolsError(f"{label}: ONNX has no Cast between {types[0]} and {types[1]}.")
