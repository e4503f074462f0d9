import onnx
import pytest

import onnxtools

GELU = "g (float[2, 3] x) => (float[2, 3] y) { y = Gelu(x) }"
RELU = GELU.replace("Gelu", "Relu")


def versions(model):
    return model.ir_version, {entry.domain: entry.version for entry in model.opset_import}


def test_versions_come_down_to_the_limits_and_no_further(parse, converted, compute, assert_same):
    model = parse(GELU, 21, imports=', "ai.onnx.ml" : 5')
    result = converted(model, runtime="1.16.3")
    assert versions(result) == (9, {"": 19})
    assert_same(compute(result), compute(model))
    newer = converted(model, runtime="1.17")
    assert versions(newer) == (9, {"": 20}) and newer.graph.node == model.graph.node


def test_a_model_that_loads_is_copied_as_it_is(parse, tmp_path):
    model = parse(RELU, 17, ir_version=8, imports=', "ai.onnx.ml" : 2')
    result = onnxtools.convert(model, tmp_path / "out.onnx", runtime="1.16")
    assert [step.summary for step in result.steps] == ["ONNX Runtime 1.16 already loads the model"]
    assert onnx.load(result.path) == model


def test_the_ml_opset_comes_down_too(parse, converted):
    model = parse(GELU.replace("Gelu", "ai.onnx.ml.Binarizer"), 17, imports=', "ai.onnx.ml" : 5')
    assert versions(converted(model, runtime="1.16")) == (9, {"": 17, "ai.onnx.ml": 3})


def test_an_operator_without_a_kernel_is_expanded_in_place(parse, converted, compute, assert_same):
    model = parse("g (bool[3, 3] x) => (bool[3, 3] y) { y = Trilu(x) }", 14, ir_version=8)
    assert not onnxtools.check(model, runtime="1.16").loads
    result = converted(model, runtime="1.16")
    assert versions(result) == (8, {"": 14})
    assert_same(compute(result), compute(model))


def test_the_nearest_opset_with_the_kernel_is_chosen(parse, converted):
    model = parse(GELU.replace("Gelu", "RandomNormalLike"), 23)
    assert versions(converted(model, runtime="1.23")) == (10, {"": 21})
    with pytest.raises(onnxtools.OnnxToolsError, match="no CPU kernel for RandomNormalLike-22"):
        converted(model, runtime="1.23", opset=22)


def test_an_opset_that_is_too_old_goes_up(parse, converted):
    model = parse("g (float[2] x) => (float[2] y) { y = Add(x, x) }", 6, ir_version=3)
    assert versions(converted(model, runtime="1.16")) == (3, {"": 7})


def test_a_model_from_before_opsets_were_imported(converted):
    model = onnx.parser.parse_model("<ir_version: 2> " + GELU.replace("Gelu", "LeakyRelu<alpha = 0.5>"))
    model.graph.node[0].attribute[0].ClearField("type")
    assert versions(converted(model, runtime="1.16")) == (3, {"": 6})


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("out.ort", {"runtime": "1.15"}, "ORT format versions up to 5, and the model has 6"),
        ("out.json", {"runtime": "1.16"}, "no text form"),
        ("out.onnx", {"runtime": "1.16", "opset": 20}, "stops at opset 19"),
        ("out.onnx", {"runtime": "1.16", "ir_version": 10}, "stops at IR version 9"),
        ("out.onnx", {"runtime": "9.9"}, "no ONNX Runtime release"),
    ],
)
def test_nothing_is_saved_that_the_release_would_not_load(parse, tmp_path, name, options, cause):
    with pytest.raises(onnxtools.OnnxToolsError, match=cause):
        onnxtools.convert(parse(RELU, 21), tmp_path / name, **options)
    assert not any(tmp_path.iterdir())


def test_a_release_without_a_kernel_table_is_said_to_be(parse, tmp_path):
    result = onnxtools.convert(parse(GELU, 21), tmp_path / "out.onnx", runtime="1.10", verify=False)
    assert versions(onnx.load(result.path)) == (8, {"": 15})
    assert "not its kernels" in result.warnings[0]


@pytest.mark.parametrize("length", ["5", "6", "7", "8", "n"])
@pytest.mark.parametrize("pads", ["[0, 0]", "[1, 1]"])
def test_an_average_that_the_release_gets_wrong_is_written_otherwise(
    length, pads, parse, converted, compute, assert_same
):
    settings = f"kernel_shape = [4], strides = [3], pads = {pads}, ceil_mode = 1, count_include_pad = 1"
    model = parse(f"g (float[1, 1, {length}] x) => (float[1, 1, m] y) {{ y = AveragePool<{settings}>(x) }}", 21)
    result = converted(model, runtime="1.16")
    assert not [finding for finding in onnxtools.check(result, runtime="1.16").findings if finding.severity == "error"]
    assert_same(compute(result, n=6), compute(model, n=6))


def test_a_last_window_in_the_padding_is_left_out_by_other_means(parse, converted, compute, assert_same):
    settings = "kernel_shape = [2, 2], strides = [2, 2], pads = [1, 1, 1, 1], ceil_mode = 1"
    model = parse(f"g (float[1, 1, 5, 6] x) => (float[1, 1, h, w] y) {{ y = MaxPool<{settings}>(x) }}", 19, 9)
    result = converted(model, runtime="1.16")
    assert "ceil_mode" not in [attribute.name for attribute in result.graph.node[0].attribute]
    assert_same(compute(result), compute(model))


def test_an_empty_list_is_dropped(parse, converted):
    model = parse("g (float[2, 3] x) => (float[1, 1] y) { y = ReduceMean(x) }", 17, 8)
    model.graph.node[0].attribute.add(name="axes", type=onnx.AttributeProto.INTS)
    assert not converted(model, runtime="1.16").graph.node[0].attribute


def test_a_nan_key_is_not_lost(parse, converted):
    encoder = "ai.onnx.ml.LabelEncoder<keys_floats = [1.0], values_floats = [2.0]>"
    model = parse(GELU.replace("Gelu", encoder), 19, imports=', "ai.onnx.ml" : 4')
    assert versions(converted(model, runtime="1.16"))[1]["ai.onnx.ml"] == 3
    model.graph.node[0].attribute[0].floats[0] = float("nan")
    with pytest.raises(onnxtools.OnnxToolsError, match="NaN key"):
        converted(model, runtime="1.16")
