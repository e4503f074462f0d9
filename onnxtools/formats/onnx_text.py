"""The three text forms of a ModelProto: ONNX's own syntax, protobuf text and protobuf JSON."""

import re
from collections.abc import Callable
from typing import Any

from onnxtools.formats import limits
from onnxtools.formats.encoding import decode_text, text
from onnxtools.model import Model
from onnxtools.sources.source import Source

SYNTAX, _TEXT, _JSON = "ONNX text", "protobuf text", "protobuf JSON"
FORM_OF_SUFFIX = {
    **dict.fromkeys((".onnxtxt", ".onnxtext"), SYNTAX),
    **dict.fromkeys((".textproto", ".txtpb", ".prototxt", ".pbtxt"), _TEXT),
    **dict.fromkeys((".json", ".onnxjson"), _JSON),
}
"""The extensions by which `onnx.load` picks a parser."""

_FIELDS = (
    "ir_?version|opset_?import|producer_?name|producer_?version|domain|model_?version|doc_?string|graph|"
    "metadata_?props|functions"
)
_COMMENTS = r"(?:\s|#[^\n]*+)*+"
_STARTS = {
    _JSON: rf'\s*\{{\s*"(?:{_FIELDS})"\s*:',
    SYNTAX: rf"{_COMMENTS}(?:<{_COMMENTS}(?:{_FIELDS})\s*:|[a-z_][\w.]*+\s*\([^=]*+=>)",
    _TEXT: rf"{_COMMENTS}(?:(?:ir_version|model_version)\s*:\s*\d|(?:producer_name|domain)\s*:\s*\"|"
    r"(?:graph|opset_import)\s*:?\s*[{<\[])",
}


def recognise(head: bytes) -> str | None:
    """The name of the text form that starts so."""
    start = decode_text(head, "replace")
    return next((form for form, pattern in _STARTS.items() if re.match(pattern, start, re.IGNORECASE)), None)


def read(source: Source, form: str) -> Model:
    from google.protobuf import json_format, text_format
    from google.protobuf.message import DecodeError
    from onnx import parser

    from onnxtools.formats import onnx_records

    if source.size > limits.MAX_TEXT_BYTES:
        raise limits.UnreadableError(
            f"{form} of {source.size:,} bytes is past the limit of {limits.MAX_TEXT_BYTES:,}. Save it as binary ONNX."
        )
    with source.open() as file:
        data = file.read()
    try:
        content = decode_text(data)
        _check_brackets(content, form)
        if form == SYNTAX:
            proto, warnings = parser.parse_model(content), tuple[str, ...]()
        elif form == _TEXT:
            proto, warnings = _parse(text_format.Parse, content, "allow_unknown_field", text_format.ParseError)
        else:
            proto, warnings = _parse(json_format.Parse, content, "ignore_unknown_fields", json_format.ParseError)
    except (
        *(parser.ParseError, text_format.ParseError, json_format.ParseError, DecodeError),
        *(ValueError, IndexError, TypeError, RuntimeError),  # What the C++ parser's own exceptions become.
    ) as error:
        raise limits.UnreadableError(f"it is not valid {form}: {_cause(error)}") from error
    return onnx_records.read_model(source, proto.SerializeToString(), warnings)


def serialize(proto: Any, form: str) -> bytes:
    """An `onnx.ModelProto` in one of the three forms."""
    from google.protobuf import json_format, text_format
    from onnx import printer

    if form == SYNTAX:
        content = printer.to_text(proto)
    elif form == _TEXT:
        content = text_format.MessageToString(proto)
    else:
        content = json_format.MessageToJson(proto, preserving_proto_field_name=True)
    return f"{content.rstrip()}\n".encode()


def _parse(
    parse: Callable[..., Any], content: str, leniency: str, failure: type[Exception]
) -> tuple[Any, tuple[str, ...]]:
    from onnx import ModelProto

    try:
        return parse(content, ModelProto()), ()
    except failure as error:
        if "no field named" not in str(error):
            raise
        warning = f"fields that the installed onnx does not know were skipped: {_cause(error)}"
        return parse(content, ModelProto(), **{leniency: True}), (warning,)


def _cause(error: Exception) -> str:
    from onnxtools.formats.installed_onnx import upgrade_hint

    message = " ".join((text(error.args[0]) if error.args and isinstance(error.args[0], bytes) else str(error)).split())
    if len(message) > 240:
        message = f"{message[:120]} ... {message[-120:]}"
    hint = upgrade_hint()
    return f"{message.rstrip('.')}.{hint}" if hint else message


def _check_brackets(content: str, form: str) -> None:
    """The parsers recurse, and ONNX's is C++, where too deep a nesting ends the process."""
    depth = 0
    for token in re.finditer(r""""(?:[^"\\]++|\\.)*+"?|#[^\n]*+|[{}()]""", content, re.DOTALL):
        first = content[token.start()]
        depth = max(depth + (first in "{(") - (first in "})"), 0)
        if depth > limits.MAX_MESSAGE_DEPTH:
            raise limits.past_limit("the nesting of brackets", limits.MAX_MESSAGE_DEPTH)
    if depth:
        raise limits.truncated(f"its {form} ends with a bracket still open")
