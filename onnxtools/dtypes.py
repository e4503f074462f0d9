"""Element types, numbered as in ONNX's `TensorProto.DataType`. Numbers that are newer than this table are kept."""

from typing import Literal

from onnxtools.records import record


@record()
class DType:
    """An element type. `name` is the lower-case name that we print ("float32"), `onnx_name` the enum's ("FLOAT")."""

    number: int
    name: str
    onnx_name: str
    bits: int | None
    kind: Literal["float", "int", "uint", "bool", "complex", "string", "unknown"]

    def __str__(self) -> str:
        return self.name

    def nbytes(self, elements: int) -> int | None:
        """The packed size of so many elements, or None for strings and unknown types."""
        return None if self.bits is None else (elements * self.bits + 7) // 8


_KNOWN = (
    DType(0, "undefined", "UNDEFINED", None, "unknown"),
    DType(1, "float32", "FLOAT", 32, "float"),
    DType(2, "uint8", "UINT8", 8, "uint"),
    DType(3, "int8", "INT8", 8, "int"),
    DType(4, "uint16", "UINT16", 16, "uint"),
    DType(5, "int16", "INT16", 16, "int"),
    DType(6, "int32", "INT32", 32, "int"),
    DType(7, "int64", "INT64", 64, "int"),
    DType(8, "string", "STRING", None, "string"),
    DType(9, "bool", "BOOL", 8, "bool"),
    DType(10, "float16", "FLOAT16", 16, "float"),
    DType(11, "float64", "DOUBLE", 64, "float"),
    DType(12, "uint32", "UINT32", 32, "uint"),
    DType(13, "uint64", "UINT64", 64, "uint"),
    DType(14, "complex64", "COMPLEX64", 64, "complex"),
    DType(15, "complex128", "COMPLEX128", 128, "complex"),
    DType(16, "bfloat16", "BFLOAT16", 16, "float"),
    DType(17, "float8e4m3fn", "FLOAT8E4M3FN", 8, "float"),
    DType(18, "float8e4m3fnuz", "FLOAT8E4M3FNUZ", 8, "float"),
    DType(19, "float8e5m2", "FLOAT8E5M2", 8, "float"),
    DType(20, "float8e5m2fnuz", "FLOAT8E5M2FNUZ", 8, "float"),
    DType(21, "uint4", "UINT4", 4, "uint"),
    DType(22, "int4", "INT4", 4, "int"),
    DType(23, "float4e2m1", "FLOAT4E2M1", 4, "float"),
    DType(24, "float8e8m0", "FLOAT8E8M0", 8, "float"),
    DType(25, "uint2", "UINT2", 2, "uint"),
    DType(26, "int2", "INT2", 2, "int"),
    DType(27, "float6e2m3", "FLOAT6E2M3", 6, "float"),
    DType(28, "float6e3m2", "FLOAT6E3M2", 6, "float"),
)
BY_NAME = {each.name: each for each in _KNOWN}


def from_number(number: int) -> DType:
    if 0 <= number < len(_KNOWN):
        return _KNOWN[number]
    return DType(number, f"unknown({number})", f"UNKNOWN({number})", None, "unknown")
