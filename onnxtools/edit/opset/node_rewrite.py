"""One node on its way to another opset: what is known of it, and the nodes that take its place."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper

from onnxtools import dtypes
from onnxtools.arrays import numpy_dtype
from onnxtools.dtypes import DType
from onnxtools.edit.opset.schemas import Parameter, Signature, parameter_at, signature, type_name
from onnxtools.formats.to_proto import array_proto
from onnxtools.operators.facts import UNKNOWN, Fact, Shape, is_constant
from onnxtools.rewrite.fresh_names import FreshNames

BOOL, FLOAT32, INT64 = (dtypes.BY_NAME[name] for name in ("bool", "float32", "int64"))
_FIRST_OPSET_WITH_ALLOWZERO = 14


class NoFormError(Exception):
    """The node can't be written in the other opset. The message, if any, says why after the operator's name."""


class NodeRewrite:
    """An adapter changes `node`, a copy, and adds nodes ahead of it. It may also `give` an output another value.

    The node then drops out, unless `keep` has put it among the added ones. All that is added is written for `opset`,
    and checked against the schemas there.
    """

    def __init__(
        self, node: onnx.NodeProto, facts: dict[str, Fact], source: Signature, opset: int, names: FreshNames
    ) -> None:
        self.node = onnx.NodeProto()
        self.node.CopyFrom(node)
        self.source, self.opset = source, opset
        self.warnings: list[str] = []
        self.spare: list[str] = []
        """Outputs that were computed only for the sake of readers, which they may not have."""
        self._original, self._facts, self._names = node, facts, names
        self._types = {name: type_name(fact) for name, fact in facts.items()}
        self._domain = str(source.schema.domain)
        self._added: list[onnx.NodeProto] = []
        self._given: dict[str, str] = {}
        self._kept = False

    # What is known

    def get(self, name: str) -> Any:
        """An attribute's value, or its default in the version that the node comes from."""
        for attribute in self.node.attribute:
            if attribute.name == name:
                if attribute.ref_attr_name:
                    raise NoFormError(f"takes its attribute {name!r} from the call of a function")
                return helper.get_attribute_value(attribute)
        return self.source.attributes.get(name)

    def input(self, slot: int) -> str:
        """Empty for an omitted input."""
        return self.node.input[slot] if slot < len(self.node.input) else ""

    def output(self, slot: int) -> str:
        return self._original.output[slot] if slot < len(self._original.output) else ""

    def fact(self, slot: int = 0) -> Fact:
        return self._facts.get(self.input(slot), UNKNOWN)

    def dtype(self, slot: int = 0) -> DType:
        dtype = self.fact(slot).dtype
        if dtype is None or not dtype.number:
            raise NoFormError(f"needs the type of {self.input(slot)!r}, which is unknown")
        return dtype

    def rank(self, slot: int = 0) -> int:
        shape = self.fact(slot).shape
        if shape is None:
            raise NoFormError(f"needs the rank of {self.input(slot)!r}, which is unknown")
        return len(shape)

    def numbers(self, slot: int) -> list[Any] | None:
        """The elements of an input, if they are the same in every run."""
        fact = self.fact(slot)
        if fact.size == 0:
            return []
        return list(fact.value or ()) if is_constant(fact) else None

    def fixed(self, slot: int) -> list[Any]:
        numbers = self.numbers(slot)
        if numbers is None:
            raise NoFormError(f"gets its {self.source.inputs[slot].name} at run time")
        return numbers

    # Changing the node

    def drop(self, *names: str) -> None:
        for position in reversed(range(len(self.node.attribute))):
            if self.node.attribute[position].name in names:
                del self.node.attribute[position]

    def pop(self, name: str) -> Any:
        value = self.get(name)
        self.drop(name)
        return value

    def set(self, name: str, value: Any) -> None:
        self.drop(name)
        self.node.attribute.append(helper.make_attribute(name, value))

    def set_input(self, slot: int, name: str) -> None:
        _set_input(self.node, slot, name)

    # Adding nodes

    def add(self, op_type: str, *inputs: str, **settings: Any) -> str:
        """A node with one output, which is returned.

        A setting is an attribute, or the input of that name if the opset has one: a value's name or a list of integers.
        """
        target = signature("", op_type, self.opset)
        if target is None:
            raise NoFormError(f"can be written only with {op_type}, which is newer")
        node = self._new_node(op_type, inputs)
        for name, value in settings.items():
            if name in target.attributes:
                node.attribute.append(helper.make_attribute(name, value))
            elif (slot := target.slot(name)) is not None:
                _set_input(node, slot, value if isinstance(value, str) else self.constant(value))
            else:
                raise NoFormError
        output, formal = node.output[0], target.outputs[0]
        if op_type == "Cast":
            self._types[output] = type_name(Fact(dtypes.from_number(settings["to"])))
        elif len(formal.types) == 1:
            self._types[output] = min(formal.types)
        self._types[output] = self._check(node, target).get(formal.variable)
        self._added.append(node)
        return output

    def constant(self, values: Any, dtype: DType = INT64) -> str:
        array = np.array(values).astype(numpy_dtype(dtype))
        node = self._new_node("Constant", ())
        node.attribute.append(helper.make_attribute("value", array_proto(array)))
        self._types[node.output[0]] = type_name(Fact(dtype))
        self._added.append(node)
        return node.output[0]

    def cast(self, value: str, dtype: DType) -> str:
        return value if self._types.get(value) == type_name(Fact(dtype)) else self.add("Cast", value, to=dtype.number)

    def length(self, value: str, axis: int) -> str:
        """The length of an axis, as a scalar."""
        return self.add("Gather", self.add("Shape", value), self.constant(axis))

    def reshape(self, value: str, shape: str, lengths: Shape | None) -> str:
        """A Reshape to a computed `shape` in which a 0 is a length. `lengths` is what is known of that shape."""
        free = [length for length in lengths or () if not isinstance(length, int) or length == 0]
        if lengths and len(free) <= 1:
            return self.add("Reshape", value, shape=[-1 if length in free else length for length in lengths])
        if self.opset >= _FIRST_OPSET_WITH_ALLOWZERO:
            return self.add("Reshape", value, shape, allowzero=1)
        # A 0 would copy the input's length. So the first becomes -1, and the others become 1 and are then expanded.
        is_zero = self.add("Equal", shape, self.constant(0))
        zeros_so_far = self.add("CumSum", self.add("Cast", is_zero, to=INT64.number), self.constant(0))
        stand_ins = self.add("Where", self.add("Equal", zeros_so_far, self.constant(1)), *map(self.constant, (-1, 1)))
        return self.add("Expand", self.add("Reshape", value, self.add("Where", is_zero, stand_ins, shape)), shape)

    def keep(self) -> list[str]:
        """Put the node itself here. Returns new names for its outputs, from which the old ones must be given."""
        self._kept = True
        for slot, name in enumerate(self.node.output):
            self.node.output[slot] = name and self.fresh(self.node.op_type)
        self._added.append(self.node)
        return list(self.node.output)

    def give(self, value: str, slot: int = 0) -> None:
        """Make a value the node's output, if it has that one."""
        if not self.output(slot):
            return
        if value in self._given or value in self._facts:
            value = self.add("Identity", value)
        self._given[value] = self.output(slot)

    def adopt(self, nodes: Iterable[onnx.NodeProto]) -> None:
        """Add nodes that are already fit for the opset, and that give all of the node's outputs."""
        for node in nodes:
            self._label(node, node.name)
            self._added.append(node)
        self._given = {name: name for name in self._original.output}

    def fresh(self, hint: str) -> str:
        """With an underscore, a node stays in the module that its name spells."""
        return self._names.fresh(f"{self._original.name or next(filter(None, self._original.output), '')}_{hint}")

    def finish(self) -> list[onnx.NodeProto]:
        """The nodes that stand for the original."""
        if not self._given:
            self._added.append(self.node)
        if self._kept or not self._given:
            self._fit()
        for node in self._added if self._given else ():
            for names in (node.input, node.output):
                names[:] = [self._given.get(name, name) for name in names]
        return self._added

    def _new_node(self, op_type: str, inputs: Sequence[str]) -> onnx.NodeProto:
        node = helper.make_node(op_type, inputs, [self.fresh(op_type)])
        self._label(node, node.output[0])
        return node

    def _label(self, node: onnx.NodeProto, name: str) -> None:
        """Exporters record a node's module in its metadata."""
        node.name = name
        if node.op_type != "Constant":
            node.metadata_props.extend(self._original.metadata_props)

    def _fit(self) -> None:
        target = signature(self._domain, self.node.op_type, self.opset)
        assert target
        for name in [attribute.name for attribute in self.node.attribute]:
            if name in target.attributes or name not in self.source.attributes:
                continue
            if (value := self.pop(name)) != self.source.attributes[name]:
                raise NoFormError(f"has {setting_text(name, value)}")
        if missing := target.required - {attribute.name for attribute in self.node.attribute}:
            raise NoFormError(f"lacks the attribute {min(missing)!r}")
        for names, formals in ((self.node.input, target.inputs), (self.node.output, target.outputs)):
            while names and not names[-1] and parameter_at(formals, len(names) - 1) is None:
                del names[-1]
        self._check(self.node, target)

    def _check(self, node: onnx.NodeProto, target: Signature) -> dict[str, str]:
        """Raises unless the arguments suit the parameters. Returns what each type variable stands for."""
        bound: dict[str, str] = {}
        for side, names, formals in (("input", node.input, target.inputs), ("output", node.output, target.outputs)):
            for slot, name in enumerate(names):
                formal = parameter_at(formals, slot)
                if formal is None and name:
                    raise NoFormError(f"has more than {len(formals)} {side}{'' if len(formals) == 1 else 's'}")
                if formal and (found := self._types.get(name)):
                    _bind(formal, found, bound)
        for slot, formal in enumerate(target.inputs):
            if not formal.optional and not formal.variadic and not any(node.input[slot : slot + 1]):
                raise NoFormError(f"lacks the input {formal.name!r}")
        return bound


def _bind(formal: Parameter, found: str, bound: dict[str, str]) -> None:
    if found not in formal.types:
        raise NoFormError(f"works on {found}")
    if formal.variable and bound.setdefault(formal.variable, found) != found:
        raise NoFormError(f"mixes {bound[formal.variable]} and {found}")


def _set_input(node: onnx.NodeProto, slot: int, name: str) -> None:
    node.input.extend([""] * (slot + 1 - len(node.input)))
    node.input[slot] = name
    while node.input and not node.input[-1]:
        del node.input[-1]


def setting_text(name: str, value: Any) -> str:
    if isinstance(value, bytes):
        return f"{name}={value.decode(errors='replace')}"
    return f"{name}={value}" if isinstance(value, int | float | list) else f"the attribute {name!r}"
