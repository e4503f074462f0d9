"""Tensors and attributes as short text and as JSON."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from onnxtools.errors import WeightsError
from onnxtools.model import Attribute, Tensor
from onnxtools.render.text import escape, shape_text, shorten, type_text

SHOWN_ELEMENTS = 32
"""A longer tensor or list is abbreviated."""
_FIRST_ELEMENTS = 6
_LARGEST_SETTING = 1024
_LONGEST_STRING = 200


def tensor_text(tensor: Tensor) -> str:
    """The elements as numpy prints them, on one line. A large tensor gives its first few, and only those are read."""
    if tensor.sparse:
        return f"<sparse, {tensor.sparse[0].size:,} of {tensor.size:,} elements stored>"
    try:
        # numpy prints a row for each index of an empty tensor's other dims.
        if tensor.size <= SHOWN_ELEMENTS:
            return array_text(tensor.numpy()) if tensor.size else "[]"
        first = next(tensor.iter_chunks(_FIRST_ELEMENTS))
    except WeightsError:
        return "<unreadable>" if tensor.location is None else f"<in {escape(tensor.location)}>"
    return f"{array_text(first)[:-1]} ...] {_extent(tensor)}"


def _extent(tensor: Tensor) -> str:
    return f"({tensor.size:,} elements, shape {shape_text(tensor.shape)})"


def array_text(array: Any) -> str:
    if array.dtype == object:
        array = array.copy()
        array.flat = [shorten(item, _LONGEST_STRING) for item in array.flat]
        if array.ndim == 0:
            return repr(array.item())
    return escape(" ".join(line.strip() for line in str(array).split("\n") if line))


def attribute_text(attribute: Attribute) -> str:
    """The value on one line: strings as Python bytes, and a tensor as its type and elements."""
    return _one_line(attribute, _item_text)


def attribute_prose(attribute: Attribute) -> str:
    """`attribute_text` with strings in quotes, and not as Python bytes."""
    return _one_line(attribute, _item_prose)


def _one_line(attribute: Attribute, item_text: Callable[[str, Any], str]) -> str:
    if attribute.reference:
        return f"@{escape(attribute.reference)}"
    kind, value = attribute.kind.removesuffix("s"), attribute.value
    if not attribute.kind.endswith("s"):
        return item_text(kind, value)
    if len(value) > SHOWN_ELEMENTS:
        first = ", ".join(item_text(kind, item) for item in value[:_FIRST_ELEMENTS])
        return f"[{first}, ...] ({len(value):,} elements)"
    return f"[{', '.join(item_text(kind, item) for item in value)}]"


def attribute_block(attribute: Attribute) -> str:
    """`attribute_text` for `dump`: a small tensor keeps numpy's line breaks, and a weight is not read at all."""
    tensor = attribute.value
    if attribute.kind == "tensor" and tensor and tensor.size > _LARGEST_SETTING:
        return f"{tensor.dtype.onnx_name}, [...] {_extent(tensor)}"
    if attribute.kind == "tensor" and tensor and 0 < tensor.size <= SHOWN_ELEMENTS and tensor.dtype.bits:
        with suppress(WeightsError):
            return f"{tensor.dtype.onnx_name}, {tensor.numpy()!s}"
    return attribute_text(attribute)


def _item_text(kind: str, item: Any) -> str:
    match kind:
        case "int" | "float":
            return repr(item)
        case "string":
            return (
                repr(item) if len(item) <= _LONGEST_STRING else f"{item[:_LONGEST_STRING]!r}... ({len(item):,} bytes)"
            )
        case "tensor" | "sparse_tensor":
            return f"{item.dtype.onnx_name}, {tensor_text(item)}"
        case "graph":
            return f'graph "{escape(item.name)}"'
        case "type_proto":
            return type_text(item)
    return "<undefined>"


def _item_prose(kind: str, item: Any) -> str:
    if kind != "string":
        return _item_text(kind, item)
    return f'"{escape(shorten(_item_json(kind, item), _LONGEST_STRING))}"'


def attribute_json(attribute: Attribute) -> Any:
    """Numbers and strings as they are; a tensor as its type and shape, with its elements if they are few."""
    if attribute.reference:
        return {"reference": attribute.reference}
    kind = attribute.kind.removesuffix("s")
    if attribute.kind.endswith("s"):
        return [_item_json(kind, item) for item in attribute.value]
    return _item_json(kind, attribute.value)


def _item_json(kind: str, item: Any) -> Any:
    match kind:
        case "string":
            return item.decode("utf-8", "backslashreplace")
        case "tensor" | "sparse_tensor":
            return {"type": item.dtype.name, "shape": list(item.shape), "values": _few_elements(item)}
        case "graph":
            return {"graph": item.name, "nodes": len(item.nodes)}
        case "type_proto":
            return type_text(item)
    return item


def _few_elements(tensor: Tensor) -> list[Any] | None:
    if tensor.size > SHOWN_ELEMENTS:
        return None
    try:
        items: list[Any] = tensor.numpy().ravel().tolist()
    except WeightsError:
        return None
    return [[item.real, item.imag] for item in items] if tensor.dtype.kind == "complex" else items
