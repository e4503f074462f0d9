import numpy as np
import onnx
import pytest

from onnxtools.errors import OnnxToolsError
from onnxtools.formats.loader import load

CHAIN = """g (float[N,n,4] x) => (float[N,width] y) <int64[2] t = {0,-1}, float[7,7,7] r>
    { r = Relu(x)  c = Concat<axis=1>(r, x)  y = Reshape(c, t) }"""


def stored(path):
    graphs = load(path).graph.iter_graphs()
    return {
        value.name: value.type.shape for graph in graphs for value in (*graph.inputs, *graph.value_info, *graph.outputs)
    }


def test_free_dims_give_formulas_in_place_of_stale_shapes(save, edit):
    result = edit(save(CHAIN), shape=True)
    assert stored(result.path) == {"x": ("N", "n", 4), "r": ("N", "n", 4), "c": ("N", "2*n", 4), "y": ("N", "width")}
    assert (result.shapes.tensors, result.shapes.resolved) == (3, 3)


@pytest.mark.parametrize("options", [{"dims": {"N": 2, "n": 3}}, {"input_shapes": {"x": (2, 3, 4)}}])
def test_bound_dims_become_part_of_the_model(options, save, edit):
    saved = edit(save(CHAIN), shape=True, **options).path
    assert stored(saved) == {"x": (2, 3, 4), "r": (2, 3, 4), "c": (2, 6, 4), "y": (2, 24)}
    onnx.checker.check_model(saved, full_check=True)


def test_without_shape_they_do_not(save, edit):
    result = edit(save(CHAIN), batch=2, dims={"n": 3})
    assert stored(result.path)["x"] == (2, "n", 4)
    assert "only with --shape" in result.warnings[0]


def test_an_input_shape_replaces_a_fixed_size_and_all_that_followed_from_it(save, edit, outputs_of):
    path = save("""g (float[1,4] x, bool c) => (float[1,4] y) { y = If(c) <
        then_branch = a () => (float[1,4] p) { n = Neg(x)  p = Abs(n) }, else_branch = b () => (float[1,4] q)
        { q = Neg(x) }> }""")
    saved = edit(path, shape=True, input_shapes={"x": (1, 9)}).path
    assert stored(saved) == {"c": (), **dict.fromkeys("xynpq", (1, 9))}
    assert outputs_of(saved, x=np.ones((1, 9), np.float32), c=np.array(True))[0].shape == (1, 9)


def test_a_shape_that_the_graph_cannot_take_names_the_node(save, edit):
    path = save("g (float[N,4] x) => (float[8] y) <int64[1] t = {8}> { [culprit] y = Reshape(x, t) }")
    with pytest.raises(OnnxToolsError, match="culprit"):
        edit(path, shape=True, dims={"N": 3})


def test_what_is_unknown_is_stored_as_unknown(save, edit):
    result = edit(save("g (float[4] x) => (int64[1,?] y) { i = NonZero(x)  y = Neg(i) }"), shape=True)
    assert stored(result.path)["i"] == (1, None)
    assert result.shapes.resolved == 0
    assert "NonZero" in result.warnings[0]
