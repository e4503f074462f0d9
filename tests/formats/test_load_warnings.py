import pytest

from onnxtools.formats.loader import load


@pytest.mark.parametrize(("op_type", "opset"), [("SimplifiedLayerNormalization", 21), ("LayerNormalization", 14)])
def test_the_runtimes_own_operators_are_left_to_check(save, op_type, opset):
    graph = f"g (float[2] x) => (float[2] y) {{ y = {op_type}(x, x) }}"
    assert load(save(f'<ir_version: 8, opset_import: ["": {opset}]> {graph}')).warnings == ()
