"""The small pieces that every text output shares."""

import re
from collections.abc import Iterable, Sequence

from onnxtools.model import Dim, ValueType

# C0 and C1 controls, the line and paragraph separators, and the marks that reorder text.
_CONTROL = "[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]"


def argument_text(argument: str) -> str:
    """In an ASCII locale, Python hands over each byte of a UTF-8 argument or file name as a lone surrogate."""
    try:
        return argument.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")
    except UnicodeEncodeError:
        return argument


def escape(text: str) -> str:
    """Make a name from a model safe to print on one line of a terminal."""
    if text.isprintable():
        return text
    return re.sub(_CONTROL, lambda match: match[0].encode("unicode_escape").decode(), argument_text(text))


def escape_in_json(text: str) -> str:
    """The same for JSON, whose own rules let the controls above ASCII through."""
    return re.sub(_CONTROL, lambda match: f"\\u{ord(match[0]):04x}", text)


def shorten(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."


def shorten_start(name: str, width: int) -> str:
    """The names of a model's nodes and values differ at their ends."""
    return name if len(name) <= width else "..." + name[3 - width :]


def separated(sections: Iterable[Iterable[str]]) -> list[str]:
    """The lines of the sections that have any, with a blank line between two."""
    lines = []
    for section in map(list, sections):
        if section:
            lines += ["", *section]
    return lines[1:]


def byte_size(count: int) -> str:
    """As in "812 B" and "86.1 MiB"."""
    power = min(max(count.bit_length() - 1, 0) // 10, 5)
    if power == 0:
        return f"{count} B"
    whole, tenth = divmod((count * 10 + (1 << 10 * power - 1)) >> 10 * power, 10)
    return f"{whole}.{tenth} {'KMGTP'[power - 1]}iB"


def shape_text(shape: Sequence[Dim] | None) -> str:
    """As in "[batch, 3, ?]". A scalar is "[]"."""
    if shape is None:
        return "[unknown rank]"
    return f"[{', '.join('?' if dim is None else escape(str(dim)) for dim in shape)}]"


def type_name(value_type: ValueType | None) -> str:
    """A type without its shape, as in "float32" and "sequence<map<int64, float32>>"."""
    if value_type is None:
        return "unknown"
    match value_type.kind:
        case "tensor":
            return str(value_type.dtype)
        case "sparse_tensor":
            return f"sparse<{value_type.dtype}>"
        case "map":
            return f"map<{value_type.dtype}, {type_name(value_type.element)}>"
        case "opaque":
            return f"opaque<{value_type.name}>"
    return f"{value_type.kind}<{type_name(value_type.element)}>"


def type_text(value_type: ValueType | None) -> str:
    """A type with a tensor's shape, safe to print, as in "float32 [batch, 3]"."""
    name = escape(type_name(value_type))
    if value_type is None or value_type.kind not in ("tensor", "sparse_tensor"):
        return name
    return f"{name} {shape_text(value_type.shape)}"
