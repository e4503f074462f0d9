"""Naming a file that is not a model, with the remedy."""

import re

from onnxtools.formats.encoding import decode_text
from onnxtools.sources.source import Source

_PYTORCH = "a PyTorch checkpoint, not an ONNX model. Export it with `torch.onnx.export`."
_UNPACK = "Unpack it and give the model inside."
_SIGNATURES = (
    (rb"version https://(git-lfs|hawser)", "a Git LFS pointer, not the model itself. Run `git lfs pull` to fetch it."),
    (rb".{4}ODTC", "an ORT training checkpoint, not a model. Give the training or eval model that goes with it."),
    (rb".{4}TFL3", "a TFLite model, not an ONNX model. Convert it with tf2onnx."),
    (rb".{4}ET\d\d", "an ExecuTorch program, not an ONNX model. Export its source with `torch.onnx.export`."),
    (rb"GGUF", "a GGUF model, not an ONNX model. Export the original model to ONNX, for example with Optimum."),
    (rb"\x89HDF\r\n\x1a\n", "an HDF5 file, such as a Keras model, not an ONNX model. Convert it with tf2onnx."),
    (rb"\x1f\x8b", "gzip-compressed. Unpack it with `gunzip`, or with `tar xf` if it is an archive."),
    (rb"BZh[1-9]1AY", f"bzip2-compressed. {_UNPACK}"),
    (rb"\xfd7zXZ\0", f"xz-compressed. {_UNPACK}"),
    (rb"\x28\xb5\x2f\xfd", f"zstd-compressed. {_UNPACK}"),
    (rb"7z\xbc\xaf\x27\x1c", f"a 7z archive. {_UNPACK}"),
    (rb".{257}ustar", f"a tar archive. {_UNPACK}"),
    (rb"\x80[\x02-\x05](\x95.{8})?\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19", _PYTORCH),
    (rb"\x80[\x02-\x05]", "a Python pickle, such as a PyTorch checkpoint or a scikit-learn model. Export it to ONNX."),
    (rb"\x93NUMPY", "a NumPy array, not a model."),
)
_SAFETENSORS = "a safetensors file: weights without a graph. Export the model to ONNX, for example with Optimum."


def identify(head: bytes, source: Source) -> str | None:
    """Complete the sentence "it is ...", if the file is of a known kind."""
    if re.match(rb'.{4}\0{4}\{\s*["}]', head, re.DOTALL):
        return _SAFETENSORS
    if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return _identify_zip(head, source)
    for signature, description in _SIGNATURES:
        if re.match(signature, head, re.DOTALL):
            return description
    if _is_tensor_proto(head):
        return "a lone TensorProto, such as a test input, not a model. Read it with `onnx.load_tensor`."
    start = decode_text(head, "replace").lstrip().lower()
    if start.startswith("<") and re.search(r"<(!doctype html|html|head|body|script|meta)\b", start):
        return "an HTML page, not a model. Download the raw file, not the page that shows it; you may need to log in."
    if start.startswith("version https://git-lfs"):
        return _SIGNATURES[0][1]
    if not any(head):
        return "filled with zeros, like a download that never began. Download it again."
    return None


def _is_tensor_proto(head: bytes) -> bool:
    """It starts with `dims`, plain or packed, then `data_type` as field 2, where a model has a string."""
    dims = head[1] + 2 if head[0] == 0x0A and len(head) > 1 else 0
    return bool(re.match(rb'(\x08[\x80-\xff]*+[\0-\x7f])*+\x10[\x01-\x3f](["*2:BJRZj]|\Z)', head[dims:]))


def _identify_zip(head: bytes, source: Source) -> str:
    # A zip names its members both at the front of each and in a directory at the end.
    with source.open() as file:
        file.seek(max(source.size - (1 << 20), 0))
        names = head + file.read()
    if re.search(rb"(data|constants)\.pkl", names):
        return _PYTORCH
    if b"model.weights.h5" in names:
        return "a zip that holds a Keras model, not an ONNX model. Export it with `model.export(format='onnx')`."
    return f"a zip archive. {_UNPACK}"
