import pytest

from onnxtools import load
from onnxtools.inputs.batch_axes import find_batch


@pytest.mark.parametrize("order", [1, -1])
def test_a_recurrent_input_is_traced_within_its_own_branch(save, order):
    branches = [
        "then_branch = a () => (t) { v = Identity(x) t = RNN<hidden_size=3>(v, w, w) }",
        "else_branch = b () => (t) { v = Transpose<perm=[1,0,2]>(x) t = Neg(v) }",
    ][::order]
    path = save(f"g (bool c, float[7,2,3] x) => (y) {{ y = If(c) <{', '.join(branches)}> }}")
    assert find_batch(load(path)).likeliest == {"x": 1}
