import ml_dtypes
import numpy as np
import onnx
import pytest

from onnxtools import load
from onnxtools.runtime.session import Runtime, Session


@pytest.fixture(scope="module")
def runtime():
    with Runtime() as runtime:
        yield runtime


@pytest.mark.parametrize("shape", [(), (0, 3), (3,), (2, 3)])
@pytest.mark.parametrize(
    "dtype",
    [bool, np.uint64, np.float16, object, ml_dtypes.bfloat16, ml_dtypes.float8_e5m2, ml_dtypes.int4, ml_dtypes.uint4],
)
def test_every_type_travels_both_ways(runtime, save, dtype, shape):
    numbers = np.arange(1, 1 + np.prod(shape, dtype=int), dtype=np.float32).reshape(shape[::-1]).T
    array = numbers.astype(str if dtype is object else dtype).astype(dtype)
    name = onnx.TensorProto.DataType.Name(onnx.helper.np_dtype_to_tensor_dtype(array.dtype)).lower()
    sizes = f"[{','.join(map(str, shape))}]" if shape else ""
    model = load(save(f"g ({name}{sizes} x) => ({name}{sizes} y) {{ y = Transpose(x) }}".replace(f"{sizes} y", "[] y")))
    if dtype is ml_dtypes.float8_e5m2:
        model = load(save(f"g ({name}{sizes} x) => ({name}[] y) {{ y = Identity(x) }}"))
    with Session(runtime, model) as session:
        found = session.run({"x": array})["y"]
    expected = array if dtype is ml_dtypes.float8_e5m2 else array.T
    assert (found.dtype, found.shape, found.tolist()) == (expected.dtype, expected.shape, expected.tolist())
    assert found.flags.writeable


def test_strings_sequences_and_maps_beside_a_type_that_numpy_lacks(runtime, save):
    text = """<ir_version: 8, opset_import: ["" : 17, "ai.onnx.ml" : 2]>
    g (float[1,2] x, string[2] words) => (seq(float[1,2]) twice, bfloat16[1,2] b,
                                        seq(map(int64, float)) m, string[2] w) {
        twice = SequenceConstruct(x, x)
        b = Cast <to = 16> (x)
        m = ai.onnx.ml.ZipMap <classlabels_int64s = [7, 8]> (x)
        w = Identity(words)
    }"""
    with Session(runtime, load(save(text))) as session:
        found = session.run({"x": np.float32([[1.5, -2]]), "words": np.array(["é", ""], object)})
    assert list(found) == ["twice", "b", "m", "w"]
    assert [each.tolist() for each in found["twice"]] == [[[1.5, -2]]] * 2
    assert (found["b"].dtype, found["b"].tolist()) == (ml_dtypes.bfloat16, [[1.5, -2]])
    assert found["m"] == [{7: 1.5, 8: -2}] and found["w"].tolist() == ["é", ""]
