import onnx
import pytest

from onnxtools.edit.converting import convert

TEXT = """<ir_version: 11, opset_import: ["" : 21]> g (float[1,2] x) => (float[1,2] y) <float scale = {2}>
    { same = Identity(x)  y = Neg(same) }"""


def with_training(model):
    model.training_info.add().algorithm.name = "step"


def with_devices(model):
    model.configuration.add(name="pair", num_devices=2)
    model.graph.node[0].device_configurations.add(configuration_id="pair", pipeline_stage=1)


def with_annotation(model):
    note = model.graph.quantization_annotation.add(tensor_name="same")
    note.quant_parameter_tensor_names.add(key="SCALE_TENSOR", value="scale")


@pytest.mark.parametrize(
    ("add", "name", "options", "words"),
    [
        (with_training, "out.onnx", {"batch": 2}, "training_info was dropped"),
        (with_devices, "out.onnx", {"batch": 2}, "dropped from 1 of 1 nodes"),
        (with_devices, "out.onnx", {"simplify": True}, "dropped from 1 of 1 nodes"),
        (with_annotation, "out.onnx", {"simplify": True}, "1 of 1 quantization annotations were dropped"),
        (with_annotation, "out.ort", {}, "1 of 1 quantization annotations were dropped"),
        (with_annotation, "out.onnx", {"batch": 2}, None),
        (with_training, "out.onnx", {"shape": True}, None),
    ],
)
def test_an_edit_drops_what_it_outdates_and_says_so(add, name, options, words, save, tmp_path):
    model = onnx.parser.parse_model(TEXT)
    add(model)
    warnings = convert(save(model), tmp_path / name, verify=False, **options).warnings
    assert [words in warning for warning in warnings] == [True] if words else not warnings
