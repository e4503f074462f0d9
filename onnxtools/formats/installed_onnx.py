"""How far the installed onnx goes, and what to say when it may be older than the model, or than what is asked of it."""

import onnx

UPGRADE = "Run `pip install --upgrade onnx`"

_COMPLETE_FROM = (1, 24)
"""The first release with all that this package can use."""


def newest_opset(domain: str = "") -> int:
    """0 for a domain that onnx doesn't define."""
    return onnx.defs.C.schema_version_map().get(domain, (0, 0))[1]


def upgrade_hint() -> str:
    """A sentence to append to an error that an older onnx can cause. It is empty if onnx is recent."""
    major, minor = onnx.__version__.split(".")[:2]
    if (int(major), int(minor)) >= _COMPLETE_FROM:
        return ""
    return f" It may need a newer onnx than {onnx.__version__}. {UPGRADE}."


def has_unknown_fields(proto: onnx.ModelProto) -> bool:
    """protobuf carries the fields that onnx doesn't know into a binary file, but into no text."""
    known = onnx.ModelProto()
    known.CopyFrom(proto)
    known.DiscardUnknownFields()
    return known.ByteSize() != proto.ByteSize()
