import numpy as np
import onnx
import pytest

import onnxtools
from onnxtools import OnnxToolsError

POOL = "g (float[N,3,4,6] x) => (float[N,3,2,3] y) { y = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (x) }"
PICTURES = np.arange(144, dtype="f").reshape(2, 3, 4, 6)


@pytest.fixture
def convert(save, tmp_path):
    """The saved proto, which has passed verification and onnx's checker."""

    def convert(text, **options):
        result = onnxtools.convert(save(text), tmp_path / "out.onnx", **options)
        assert result.verification.status == "passed", result.verification
        onnx.checker.check_model(result.path, full_check=True)
        return onnx.load(result.path)

    return convert


def operators(proto):
    return [node.op_type for node in proto.graph.node]


def signature(proto):
    return [onnx.helper.printable_value_info(value) for value in (*proto.graph.input, *proto.graph.output)]


def test_two_inputs_swap_names(convert, outputs_of, tmp_path):
    convert("g (float[1] a, float[1] b) => (float[1] y) { y = Sub(a, b) }", rename={"a": "b", "b": "a"})
    assert outputs_of(tmp_path / "out.onnx", a=np.ones(1, "f"), b=np.full(1, 5, "f")) == [4]


def test_an_inner_name_in_a_branch_moves_aside(convert, outputs_of, tmp_path):
    text = """g (float[1] x, bool c) => (float[1] y) { y = If(c) <
        then_branch = t () => (float[1] a) { image = Neg(x) a = Mul(image, x) },
        else_branch = e () => (float[1] b) { b = Relu(x) }> }"""
    convert(text, rename={"x": "image"})
    assert outputs_of(tmp_path / "out.onnx", image=np.full(1, 3, "f"), c=np.array(True)) == [-9]


def test_a_dim_is_renamed_inside_formulas(convert):
    text = 'g (float[n] x) => (float["n + n"] y) { y = Concat <axis = 0> (x, x) }'
    proto = convert(text, rename={"n": "rows"})
    assert signature(proto) == ["%x[FLOAT, rows]", "%y[FLOAT, rows + rows]"]


def test_a_type_stands_for_every_end_that_has_it_unless_one_is_named(convert):
    text = "g (int64[2] a, int64[2] b) => (int64[2] y) { y = Add(a, b) }"
    proto = convert(text, input_types={"b": "int16", "INT64": "int32"}, output_types={"y": "double"})
    assert signature(proto) == ["%a[INT32, 2]", "%b[INT16, 2]", "%y[DOUBLE, 2]"]


def test_casts_that_become_needless_are_dropped(convert):
    text = "g (float[2] x) => (float[2] y) { h = Cast <to = 10> (x) n = Neg(h) y = Cast <to = 1> (n) }"
    proto = convert(text, input_types={"x": "fp16"}, output_types={"y": "half"})
    assert (operators(proto), signature(proto)) == (["Neg"], ["%x[FLOAT16, 2]", "%y[FLOAT16, 2]"])


def test_an_output_that_another_node_reads_keeps_its_old_type_inside(convert):
    text = "g (float[2] x) => (float[2] y, float[2] z) { y = Neg(x) z = Add(y, x) }"
    assert signature(convert(text, output_types={"y": "float16"}))[1:] == ["%y[FLOAT16, 2]", "%z[FLOAT, 2]"]


def test_a_camera_frame_goes_in_under_a_new_name(convert, outputs_of, save, tmp_path):
    convert(POOL, input_types={"frame": "uint8"}, channels_last=["x", "y"], rename={"x": "frame"})
    (expected,) = outputs_of(save(POOL), x=PICTURES)
    (found,) = outputs_of(tmp_path / "out.onnx", frame=PICTURES.transpose(0, 2, 3, 1).astype(np.uint8))
    assert np.array_equal(found, expected.transpose(0, 2, 3, 1))


def test_transposes_that_become_needless_are_dropped(convert):
    text = """g (float[1,3,4,6] x) => (float[1,3,4,6] y) {
        a = Transpose <perm = [0, 2, 3, 1]> (x) b = Softmax(a) y = Transpose <perm = [0, 3, 1, 2]> (b) }"""
    assert operators(convert(text, channels_last=["x", "y"])) == ["Softmax"]


def test_an_input_that_is_channels_last_already_stays(convert):
    text = "g (float[1,4,6,3] x) => (float[1,3,4,6] y) { a = Neg(x) y = Transpose <perm = [0, 3, 1, 2]> (a) }"
    assert signature(convert(text, channels_last="x"))[0] == "%x[FLOAT, 1x4x6x3]"


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (POOL, {"rename": {"x": "y"}}, "would both be named 'y'"),
        (POOL, {"rename": {"xx": "z"}}, "nearest name is 'x'"),
        (POOL, {"rename": {"N": "4"}}, "--dim N=4"),
        (POOL, {"input_types": {"x": "flaot16"}}, "nearest name is 'float16'"),
        (POOL, {"input_types": {"int64": "int32"}}, "no input is int64"),
        (POOL, {"output_types": {"y": "complex64"}}, "no Cast"),
        (POOL, {"output_types": {"y": "float4e2m1"}}, "--opset 23"),
        ("g (float[2] x) => (float[2] x) {}", {"input_types": {"x": "int8"}}, "both an input and an output"),
        ("g (float[2,3,4] x) => (float[2,3,4] y) { y = Neg(x) }", {"channels_last": "x"}, "takes 4 axes"),
        ("g (float[1,8,8,1] x) => (float[1,64] y) { y = Flatten(x) }", {"channels_last": "x"}, "already"),
    ],
)
def test_what_can_not_be_done_is_refused(convert, tmp_path, text, options, message):
    with pytest.raises(OnnxToolsError, match=message):
        convert(text, **options)
    assert not (tmp_path / "out.onnx").exists()


def test_metadata_is_taken_whole_and_an_empty_value_removes_it(run, save, tmp_path):
    first, second = tmp_path / "first.onnx", tmp_path / "second.onnx"
    assert run("convert", save(POOL), "--metadata", "note=a, b=c", "--metadata", "old=1", "-o", first).status == 0
    assert run("convert", first, "--metadata", "old=", "-o", second).status == 0
    assert onnxtools.load(second).metadata == {"note": "a, b=c"}


@pytest.mark.parametrize("pairs", ["x=image,y=scores", " x = image , y = scores ,"])
def test_pairs_are_read_as_people_type_them(run, save, tmp_path, pairs):
    assert run("convert", save(POOL), "--rename", pairs, "--no-verify", "-o", tmp_path / "out.onnx").status == 0
    graph = onnxtools.load(tmp_path / "out.onnx").graph
    assert [value.name for value in (*graph.inputs, *graph.outputs)] == ["image", "scores"]


@pytest.mark.parametrize(("names", "body_input"), [({"x": "image"}, "x"), ({"x": "step", "step": "x"}, "x_1")])
def test_a_loops_own_input_of_the_same_name_is_another_value(convert, names, body_input):
    text = """g (float[1] x, float[1] step) => (float[1] y) <int64 trips = {2}> { y = Loop(trips, , x) <
        body = b (int64 i, bool on, float[1] x) => (bool go, float[1] z) { go = Identity(on) z = Add(x, step) }> }"""
    proto = convert(text, rename=names)
    assert proto.graph.node[0].attribute[0].g.input[2].name == body_input
