"""What onnx's schemas tell about the versions of an operator."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import onnx
from onnx import defs, helper

from onnxtools.errors import OnnxToolsError
from onnxtools.formats.installed_onnx import UPGRADE, newest_opset
from onnxtools.operators.facts import Fact

_Option = defs.OpSchema.FormalParameterOption


@dataclass(frozen=True, slots=True)
class Parameter:
    """A formal input or output of an operator's schema."""

    name: str
    variable: str
    """Its type variable. Empty for a variadic parameter whose arguments may differ in type."""
    types: frozenset[str]
    optional: bool
    variadic: bool


@dataclass(frozen=True, slots=True, eq=False)
class Signature:
    """One version of an operator. onnx's own schema is slow to read from Python, and is kept as `schema`."""

    op_type: str
    since: int
    deprecated: bool
    inputs: tuple[Parameter, ...]
    outputs: tuple[Parameter, ...]
    attributes: Mapping[str, Any]
    """The default of each, or None."""
    required: frozenset[str]
    schema: Any

    def slot(self, name: str) -> int | None:
        """The position of the input of this name."""
        return next((slot for slot, parameter in enumerate(self.inputs) if parameter.name == name), None)


def require_opset(opset: int, domain: str = "") -> None:
    """Raise unless the installed onnx defines it."""
    newest = newest_opset(domain)
    known = f"onnx {onnx.__version__} has opsets 1 to {newest}"
    if opset < 1:
        raise OnnxToolsError(f"opset {opset} is not valid: {known}.")
    if opset > newest:
        raise OnnxToolsError(f"opset {opset} needs a newer onnx: {known}. {UPGRADE}.")


@cache
def signature(domain: str, op_type: str, opset: int) -> Signature | None:
    """The version that an opset selects. Opsets that select the same one get the same object."""
    if not defs.has(op_type, opset, domain):
        return None
    schema = defs.get_schema(op_type, opset, domain)
    if schema.since_version != opset:
        return signature(domain, op_type, schema.since_version)
    defaults = {}
    for name, attribute in schema.attributes.items():
        defaults[name] = helper.get_attribute_value(attribute.default_value) if attribute.default_value.name else None
    return Signature(
        op_type,
        opset,
        schema.deprecated,
        tuple(map(_parameter, schema.inputs)),
        tuple(map(_parameter, schema.outputs)),
        defaults,
        frozenset(name for name, attribute in schema.attributes.items() if attribute.required),
        schema,
    )


def _parameter(formal: Any) -> Parameter:
    variadic = formal.option == _Option.Variadic
    variable = "" if variadic and not formal.is_homogeneous else formal.type_str
    return Parameter(formal.name, variable, frozenset(formal.types), formal.option == _Option.Optional, variadic)


def parameter_at(parameters: Sequence[Parameter], slot: int) -> Parameter | None:
    if slot < len(parameters):
        return parameters[slot]
    return parameters[-1] if parameters and parameters[-1].variadic else None


def same_form(old: Signature, new: Signature) -> bool:
    """Whether two versions differ at most in their types and their descriptions."""
    return _form(old) == _form(new)


def _form(version: Signature) -> object:
    sides = [[(formal.optional, formal.variadic) for formal in side] for side in (version.inputs, version.outputs)]
    kinds = {name: attribute.type for name, attribute in version.schema.attributes.items()}
    return sides, kinds, version.attributes, version.required


def same_words(old: Signature, new: Signature) -> bool:
    """Whether the specification describes two versions alike. A change of meaning may show nowhere else."""
    return _words(old.schema) == _words(new.schema)


def _words(schema: Any) -> list[str]:
    described = [*schema.inputs, *schema.outputs, *(attribute for _, attribute in sorted(schema.attributes.items()))]
    return " ".join([schema.doc or "", *(part.description for part in described)]).split()


def type_name(fact: Fact | None) -> str | None:
    """A type as the schemas spell it, such as "tensor(float)". None if it is unknown, and for maps."""
    if fact is None:
        return None
    if fact.kind in ("tensor", "sparse_tensor") and fact.dtype and fact.dtype.number:
        return f"{fact.kind}({fact.dtype.onnx_name.lower()})"
    if fact.kind in ("sequence", "optional") and (element := type_name(fact.element)):
        return f"{'seq' if fact.kind == 'sequence' else 'optional'}({element})"
    return None
