"""What to say when the installed onnx may be older than the model, or than what is asked of it."""

import onnx

UPGRADE = "Run `pip install --upgrade onnx`"

_COMPLETE_FROM = (1, 24)
"""The first release with all that this package can use."""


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
