"""`load`: recognise a file by its content, then hand it to that format's reader."""

import gc
import os
import re
from dataclasses import replace

from onnxtools.errors import LoadError
from onnxtools.formats.doubts import iter_doubts
from onnxtools.formats.limits import UnreadableError
from onnxtools.model import Model
from onnxtools.sources.source import Source, open_source

ModelSource = Model | str | os.PathLike[str]

_HEAD = 16 << 10
# `ir_version`, then a field of ModelProto. This comes first, since a producer named "ORTModule" spells ORTM at byte 4.
_USUAL_ONNX_START = re.compile(rb"\x08[\0-\x7f][\x12\x1a\x22\x28\x32\x3a\x42]")


def load(path: str | os.PathLike[str]) -> Model:
    """Open an ONNX or ORT-format model, whatever its extension, and leave its weights on disk. "-" is standard input.

    A model that is invalid, newer than this release or without its weight files still opens: see `Model.warnings`.
    Anything else raises `LoadError`.
    """
    name = os.fspath(path)
    collecting = gc.isenabled()
    gc.disable()  # Records hold no cycles, and collecting while they are built doubles the time.
    try:
        if name != "-" and os.path.isdir(name):
            raise UnreadableError(_about_folder(name))
        model = _read(name, open_source(name))
        return replace(model, warnings=(*model.warnings, *iter_doubts(model)))
    except UnreadableError as error:
        raise LoadError(f"{name}: {error}") from error
    except OSError as error:
        raise LoadError(f"{name}: {error.strerror or error}. Check the path and its permissions.") from error
    finally:
        if collecting:
            gc.enable()


def as_model(source: ModelSource) -> Model:
    return source if isinstance(source, Model) else load(source)


def _read(name: str, source: Source) -> Model:
    if source.size == 0:
        raise UnreadableError("the file is empty. Download or export the model again.")
    with source.open() as file:
        head = file.read(_HEAD)
    usual = _USUAL_ONNX_START.match(head)
    if not usual:
        if head[4:8] == b"ORTM":
            from onnxtools.formats import ort

            return ort.read(name, source)

        from onnxtools.formats import onnx_text

        if form := onnx_text.recognise(head):
            return onnx_text.read(name, source, form)
        _refuse_foreign(head, source)
    try:
        return _read_protobuf(name, source)
    except UnreadableError as error:
        if usual:
            _refuse_foreign(head, source)
        elif not re.match(rb"\x08[\0-\x7f]?\Z|\x08.\x72|[\x12\x3a].+\x0a", head, re.DOTALL):
            raise UnreadableError(_about_unknown(head)) from error
        raise


def _read_protobuf(name: str, source: Source) -> Model:
    from onnxtools.formats import onnx_records, wire

    with source.open() as file:
        skeleton = wire.cut_payloads(file, source.size)
    return onnx_records.read_model(name, source, skeleton)


def _refuse_foreign(head: bytes, source: Source) -> None:
    from onnxtools.formats import foreign

    if description := foreign.identify(head, source):
        raise UnreadableError(f"it is {description}")


def _about_folder(folder: str) -> str:
    inside = sorted(name for name in os.listdir(folder) if name.lower().endswith((".onnx", ".ort")))
    example = f", such as {os.path.join(folder, inside[0])}" if inside else ""
    return f"it is a folder. Give the model file itself{example}."


def _about_unknown(head: bytes) -> str:
    start = head[:60].decode("utf-8", "replace")
    if "\ufffd" not in start[:-1] and "".join(start.split()).isprintable():
        return f"it is text that starts {start.strip()!r}, not an ONNX or ORT model. Give the model file."
    return "it is not an ONNX or ORT model. If it is a file of weights, give the model that refers to it."
