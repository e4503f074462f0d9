import json
import re
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from onnxtools import analyze, describe, diff
from onnxtools.model import Attribute, Node
from onnxtools.operators.axes import matrix_product
from onnxtools.operators.catalog import USUAL_OPERATORS, all_operators
from onnxtools.operators.registry import OPERATORS, Codes, define


def test_every_operator_that_has_macs_has_a_shape_rule():
    """Where onnx defines the operator, its own rule may serve. Only the file knows what a compiled network gives."""
    found = {key for key, operator in all_operators().items() if operator.macs and not operator.shapes}
    assert {name for domain, name in found if not onnx.defs.has(name, domain)} == {"EPContext", "Snpe"}


def test_no_product_is_defined_without_its_macs():
    products = re.compile("MatMul|Gemm(?!a)|Conv|Attention|LSTM|GRU|RNN|MoE")
    free = {name for (_, name), operator in all_operators().items() if products.search(name) and not operator.macs}
    assert free == {"ConvStateReplay", "LinearAttentionGate", "MoEGroupRouter"}


def test_an_operator_is_defined_once():
    assert ("", "MatMul") in all_operators()
    with pytest.raises(ValueError, match="MatMul"):
        define("MatMul")


@pytest.fixture
def two_bit_matmul():
    """All that it takes to add a quantized MatMul: here the scales come before the codes."""

    def codes(node):
        yield Codes(2, 1, axis=1, block_size=16, packing="nbits", bits=2, shape=(node.get("N"), node.get("K")))

    def macs(call):
        return call.output.size * call.count("K")

    @define("ScalesFirstMatMul", "vendor", macs=macs, plain="MatMul", operands=(0, 2), quantized=codes, transposed=True)
    def shapes(call):
        return matrix_product(call.shape(0), (call.integer("K"), call.integer("N")))

    yield
    del OPERATORS["vendor", "ScalesFirstMatMul"]


def one_node(text, **tensors):
    header = '<ir_version: 10, opset_import: ["" : 21, "vendor" : 1, "com.microsoft" : 1]>'
    model = onnx.parser.parse_model(f"{header} g (float[3,16] x) => (y) {{ {text} }}")
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in tensors.items())
    return model


def test_one_definition_gives_shapes_macs_parameters_and_decoded_weights(save, two_bit_matmul):
    random = np.random.default_rng(0)
    codes, scales = random.integers(0, 4, (16, 16)), random.uniform(1, 2, 16).astype("f")
    packed = (codes.reshape(16, 4, 4) << [0, 2, 4, 6]).sum(axis=2).astype(np.uint8)
    # Square, so that only the registry can tell that it is stored transposed.
    weight = ((codes - 2) * scales[:, None]).T.astype("f")
    weight[3, 5] += 0.25
    plain = save(one_node("y = MatMul(x, w)", w=weight), "plain.onnx")
    quantized = save(one_node("y = vendor.ScalesFirstMatMul<K=16, N=16>(x, s, q)", s=scales, q=packed))

    analysis = analyze(quantized)
    assert (analysis.outputs[0].type.shape, analysis.totals.macs) == ((3, 16), 3 * 16 * 16)
    assert describe(quantized).parameters == analysis.totals.parameters == 16 * 16 + 16
    (change,) = diff(plain, quantized).weights.changed
    assert (change.a.name, change.b.name, change.b.type) == ("w", "q", "uint2 in blocks of 16")
    assert change.max_abs_error == pytest.approx(0.25)


def test_describe_knows_every_packed_operator_without_the_shape_pass(save):
    path = save(one_node("y = com.microsoft.MatMulNBits<K=16, N=2>(x, q)", q=np.zeros((2, 1, 8), np.uint8)))
    code = """if True:
        import json, sys, onnxtools
        parameters = onnxtools.describe(sys.argv[1]).parameters
        print(json.dumps([parameters, list(sys.modules), list(sys.modules["onnxtools.operators.registry"].OPERATORS)]))
    """
    parameters, modules, known = json.loads(subprocess.check_output([sys.executable, "-c", code, path]))
    assert parameters == 32
    assert not {"numpy", "onnx", "rich", "onnxtools.operators.call", "onnxtools.graph.index"} & set(modules)
    sizes = {name: Attribute(name, "int", 32) for name in "KN"}
    for (domain, name), operator in all_operators().items():
        node = Node(name, domain, "", (), (), sizes, {})
        if operator.encodes or (operator.quantized and any(codes.packing for codes in operator.quantized(node))):
            assert [domain, name] in known, "define it in families/packed.py"


def test_each_usual_operator_is_listed_under_its_family():
    code = """if True:
        import importlib, json, sys
        from onnxtools.operators import registry
        found = {}
        def define(names, *domains, original=registry.define, **keywords):
            if "" in (domains or ("",)):
                found.update(dict.fromkeys(names.split(), sys._getframe(1).f_globals["__name__"].split(".")[-1]))
            return original(names, *domains, **keywords)
        registry.define = define
        importlib.import_module("onnxtools.operators.catalog").all_operators()
        print(json.dumps(found))
    """
    defined_in = json.loads(subprocess.check_output([sys.executable, "-c", code]))
    listed = {name: family for family, names in USUAL_OPERATORS.items() for name in names.split()}
    assert listed == {name: defined_in[name] for name in listed}


def test_two_nodes_need_neither_numpy_nor_other_families(save):
    path = save(one_node("a = MatMul(x, w) y = Relu(a)", w=np.zeros((16, 2), "f")))
    code = "import sys, onnxtools.cli; onnxtools.cli.main(['analyze', sys.argv[1]]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code, path], text=True).splitlines()[-1].split()
    assert {name.rpartition(".")[2] for name in modules if ".families." in name} == {"elementwise", "products"}
    assert "numpy" not in modules
