"""`load`: recognise a file by its content, then hand it to that format's reader."""

import gc
import os
import re

from onnxtools.arguments import checked
from onnxtools.errors import LoadError
from onnxtools.formats.limits import MAX_TEXT_BYTES, UnreadableError
from onnxtools.formats.load_warnings import iter_load_warnings
from onnxtools.model import Model
from onnxtools.records import replace
from onnxtools.sources.opening import Openable, open_source
from onnxtools.sources.source import Source

ModelSource = Model | Openable

HEAD_BYTES = 16 << 10
# `ir_version`, then a field of ModelProto. This comes first, since a producer named "ORTModule" spells ORTM at byte 4.
_USUAL_ONNX_START = re.compile(rb"\x08[\0-\x7f][\x12\x1a\x22\x28\x32\x3a\x42]")
_ANY_ONNX_START = re.compile(_USUAL_ONNX_START.pattern + rb"|\x08[\0-\x7f]?\Z|\x08.\x72|[\x12\x3a].+\x0a", re.DOTALL)


@checked
def load(path: Openable) -> Model:
    """Open an ONNX or ORT-format model, whatever its extension, and leave its weights on disk. "-" is standard input.

    Bytes, a binary file and an `onnx.ModelProto` do as well as a path.
    A model that is invalid, newer than this release or without its weight files still opens: see `Model.warnings`.
    Anything else raises `LoadError`.
    """
    return as_model(path)


def as_model(given: ModelSource) -> Model:
    """A model as it is, or else `load` without the check of its argument."""
    if isinstance(given, Model):
        return given
    source = open_source(given)
    name = source.label
    collecting = gc.isenabled()
    gc.disable()  # Records hold no cycles, and collecting while they are built doubles the time.
    try:
        if source.place and source.place.is_dir():
            raise UnreadableError(_about_folder(name))
        model = _read(source)
        return replace(model, warnings=(*model.warnings, *iter_load_warnings(model)))
    except UnreadableError as error:
        raise LoadError(f"{name}: {error}") from error
    except OSError as error:
        raise LoadError(f"{name}: {error.strerror or error}. Check the path and its permissions.") from error
    finally:
        if collecting:
            gc.enable()


def starts_like_a_model(head: bytes) -> bool:
    """Whether these are the first bytes of a binary model, as writers lay one out."""
    return bool(_USUAL_ONNX_START.match(head)) or head[4:8] == b"ORTM"


def is_text(source: Source) -> bool:
    from onnxtools.formats import onnx_text

    head = source.read_start(HEAD_BYTES)
    return not starts_like_a_model(head) and onnx_text.recognise(head) is not None


def may_have_weight_files(source: Source) -> bool:
    """A quick look at any file. It builds no records, and leaves the weights of a binary model unread."""
    from onnxtools.formats import wire

    if is_text(source):
        return source.size <= MAX_TEXT_BYTES and b"location" in source.read_start(source.size)
    if not _ANY_ONNX_START.match(source.read_start(HEAD_BYTES)):
        return False
    try:
        with source.open() as file:
            return b"location" in wire.cut_payloads(file, source.size)
    except UnreadableError:
        return False


def _read(source: Source) -> Model:
    if source.size == 0:
        raise UnreadableError("the file is empty. Download or export the model again.")
    head = source.read_start(HEAD_BYTES)
    usual = _USUAL_ONNX_START.match(head)
    if not usual:
        if head[4:8] == b"ORTM":
            from onnxtools.formats import ort

            return ort.read(source)

        from onnxtools.formats import onnx_text

        if form := onnx_text.recognise(head):
            return onnx_text.read(source, form)
        _refuse_foreign(head, source)
    try:
        return _read_protobuf(source)
    except UnreadableError as error:
        if usual:
            _refuse_foreign(head, source)
        elif not _ANY_ONNX_START.match(head):
            raise UnreadableError(_about_unknown(head)) from error
        raise


def _read_protobuf(source: Source) -> Model:
    from onnxtools.formats import onnx_records, wire

    with source.open() as file:
        skeleton = wire.cut_payloads(file, source.size)
    return onnx_records.read_model(source, skeleton)


def _refuse_foreign(head: bytes, source: Source) -> None:
    from onnxtools.formats import other_files

    if description := other_files.identify(head, source):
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
