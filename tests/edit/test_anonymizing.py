import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from onnxtools import OnnxToolsError
from onnxtools.edit.extracting import extract
from onnxtools.formats.skeleton import iter_tensor_protos

RANDOM = np.random.default_rng(1)
W = RANDOM.normal(0, 0.05, (32, 32)).astype(np.float32)
X = RANDOM.normal(size=(2, 32)).astype(np.float32)


def network(body, ends="(float[N, 32] x) => (float[N, 32] y)", **constants):
    header = '<ir_version: 10, opset_import: ["" : 21, "ai.onnx.ml" : 3, "acme" : 1]>'
    model = onnx.parser.parse_model(f"{header} g {ends} {{ {body} }}")
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(v), name) for name, v in constants.items())
    return model


@pytest.fixture
def hide(save, tmp_path):
    def hide(model, name="out.onnx", **options):
        result = extract(save(model), tmp_path / name, anonymize=True, **options)
        assert result.path, result.verification
        return result

    return hide


def arrays(result):
    return [numpy_helper.to_array(tensor) for tensor in iter_tensor_protos(onnx.load(result.path))]


def report(result):
    return "\n".join(line for step in result.steps for line in step.details)


def write_everywhere(message):
    """Put the word into each field of free text that the schema has, at any depth."""
    for field, value in message.ListFields():
        if field.message_type:
            for inner in [value] if hasattr(value, "ListFields") else value:
                write_everywhere(inner)
    fields = message.DESCRIPTOR.fields_by_name
    for name in {"doc_string", "denotation", "producer_name", "producer_version"} & set(fields):
        setattr(message, name, "secret")
    if "metadata_props" in fields:
        message.metadata_props.add(key="secret", value="secret")


def secretive():
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 21, "secret.domain" : 1], domain: "secret", model_version: 1936024434>
        secret_graph (float[secret_n, 32] secret_x, bool secret_c) => (float[secret_n, 32] secret_y, string secret_s)
        <float[secret_n, 32] secret_h> {
            [secret_node] secret_h = secret.domain.SecretLayer<secret_slope = 0.25>(secret_x, secret_w)
            secret_s = Constant<value = string secret_tensor {"secret text"}>()
            secret_y = If(secret_c) <
                then_branch = secret_then () => (float[secret_n, 32] secret_p) { secret_p = Neg(secret_h) },
                else_branch = secret_else () => (float["secret_n + 0", 32] secret_q) { secret_q = Abs(secret_h) }
            >
        }
        <domain: "secret.domain", opset_import: ["" : 21]>
        SecretLayer <secret_slope, secret_note: string = "secret"> (secret_a, secret_b) => (secret_o) {
            secret_m = MatMul(secret_a, secret_b)
            secret_o = LeakyRelu<alpha: float = @secret_slope>(secret_m)
        }
    """)
    model.graph.initializer.append(numpy_helper.from_array(W, "secret_w"))
    model.graph.initializer.append(numpy_helper.from_array(W[0], "secret_unused"))
    model.graph.quantization_annotation.add(tensor_name="secret_h")
    model.training_info.add().algorithm.name = "secret"
    model.functions[0].overload = model.graph.node[0].overload = "secret"
    write_everywhere(model)
    model.graph.node[0].MergeFromString(b"\xfa\x07\x06secret")  # Field 127, which ONNX doesn't have.
    return model


@pytest.mark.parametrize(
    "options",
    [{}, {"to_values": ["secret_h"]}, {"external_data": True}, {"name": "out.ort"}, {"name": "out.textproto"}],
    ids=str,
)
def test_no_text_and_no_weight_is_left_in_any_file(hide, tmp_path, options):
    result = hide(secretive(), test_data=tmp_path / "data", **options)
    assert result.verification.status == "passed"
    written = [path for path in tmp_path.rglob("*.*") if path.name != "model.onnx"]
    assert len(written) >= 3
    for path in written:
        data = path.read_bytes()
        assert b"secret" not in data.lower()
        assert b"1936024434" not in data
        assert not any(pair.tobytes() in data for pair in W.reshape(-1, 2))


def test_the_default_file_name_is_neutral(save, tmp_path):
    result = extract(save(secretive(), "secret.onnx"), anonymize=True, external_data=True, output_dir=tmp_path)
    assert result.path.name == "anonymized.onnx"
    assert b"secret" not in result.path.read_bytes()
    onnx.checker.check_model(result.path, full_check=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.float64, np.int8, np.uint8, np.int64])
def test_new_weights_have_the_type_and_scale_and_nothing_else(hide, dtype):
    weight = (W * 400 + (128 if dtype is np.uint8 else 0)).astype(dtype)
    (new,) = arrays(hide(network("f = Cast<to = 1>(w) y = MatMul(x, f)", w=weight)))
    assert (new.dtype, new.shape) == (weight.dtype, weight.shape)
    assert 0.5 < new.astype(float).std() / weight.astype(float).std() < 2.5
    assert abs(np.corrcoef(new.ravel(), weight.ravel())[0, 1]) < 0.15


def test_models_that_differ_in_their_training_alone_give_the_same_bytes(hide):
    """So not even someone who replays the random numbers can work back to a value."""

    def trained(weight, gain, token):
        body = "h = MatMul(x, w) g = Mul(h, gain) t = Cast<to = 1>(token) y = Add(g, t)"
        return hide(network(body, w=weight, gain=np.float32(gain), token=np.array(token))).path.read_bytes()

    assert trained(W, 1.2718347, 50_257) == trained(-W.T * 1.001, 1.7654321, 41_903)


def test_weights_in_attributes_sparse_tensors_and_stale_fields_go_too(hide):
    secret = W[0]
    model = network("a = Add(x, c) b = Add(a, s) d = Add(b, t) y = Add(d, ones)", ones=np.ones(32, np.float32))
    model.graph.initializer[0].float_data.extend(secret)
    model.graph.node.insert(0, helper.make_node("Constant", [], ["c"], value_floats=secret.tolist()))
    model.graph.node.insert(0, helper.make_node("Constant", [], ["t"], value=helper.make_tensor("", 1, [32], secret)))
    parts = numpy_helper.from_array(secret[:4], "s"), numpy_helper.from_array(np.array([3, 5, 17, 30]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [32]))
    data = hide(model, verify=False).path.read_bytes()
    assert not any(number.tobytes() in data for number in secret)
    assert parts[1].raw_data not in data


def test_a_classifier_loses_its_coefficients_and_labels(hide, outputs_of):
    model = network("", "(float[N, 32] x) => (string[N] label, float[N, 2] y)")
    settings = {"coefficients": W[:2].ravel().tolist(), "intercepts": W[2, :2].tolist(), "post_transform": "SOFTMAX"}
    settings["classlabels_strings"] = ["healthy", "ill"]
    model.graph.node.append(
        helper.make_node("LinearClassifier", ["x"], ["label", "y"], domain="ai.onnx.ml", **settings)
    )
    result = hide(model)
    data = result.path.read_bytes()
    assert b"healthy" not in data
    assert not any(number.tobytes() in data for number in W[:3].ravel())
    np.testing.assert_allclose(outputs_of(result.path, input0=X)[1].sum(axis=1), 1, rtol=1e-5)


def test_a_private_operator_loses_its_name_and_attributes(hide):
    result = hide(network('y = acme.Sauce<recipe = "ginger", heat = 0.7318264>(x)'))
    data = result.path.read_bytes()
    assert not any(part in data for part in (b"acme", b"Sauce", b"recipe", b"ginger", np.float32(0.7318264).tobytes()))
    assert "Sauce is now Custom0" in report(result)
    assert result.verification.status == "not_verified"


def test_an_operator_of_the_runtime_keeps_its_settings(hide):
    model = network("y = com.microsoft.QuickGelu<alpha = 1.5>(x)")
    model.opset_import.add(domain="com.microsoft", version=1)
    (node,) = onnx.load(hide(model).path).graph.node
    assert (node.op_type, node.attribute) == ("QuickGelu", model.graph.node[0].attribute)


def test_what_steers_shapes_stays_and_the_report_says_so(hide, outputs_of):
    body = 'h = MatMul(x, w) r = Reshape(h, shape) big = Resize(r, "", scales) y = Mul(big, half)'
    steering = {"shape": np.array([-1, 1, 4, 8]), "scales": np.array([1, 1, 1.7531, 2], np.float32)}
    model = network(body, "(float[N, 32] x) => (float[N, 1, 7, 16] y)", w=W, half=np.float32(0.5), **steering)
    result = hide(model)
    assert outputs_of(result.path, input0=X)[0].shape == (2, 1, 7, 16)
    assert "kept: 2 constants that shapes or indices depend on, of at most 4 elements" in report(result)
    assert "kept: constants of one round number: 0.5" in report(result)


def test_weights_ahead_of_a_size_that_the_data_decide_are_replaced(hide):
    body = "h = MatMul(x, w) s = Add(h, bias) on = Greater(s, limit) y = NonZero(on)"
    trained = {"w": W[:, :4], "bias": W[5, :4], "limit": np.float32(0.01372947)}
    data = hide(network(body, "(float[N, 32] x) => (int64[2, M] y)", **trained)).path.read_bytes()
    assert not any(number.tobytes() in data for array in trained.values() for number in array.ravel())


def test_variances_stay_positive_and_indices_valid(hide, outputs_of):
    body = "n = BatchNormalization(x, v, m, m, v) y = Gather<axis = 1>(n, order)"
    order = RANDOM.permutation(32)
    result = hide(network(body, v=np.abs(W[0]) + np.float32(1e-3), m=W[1], order=order))
    assert order.tobytes() not in result.path.read_bytes()
    assert np.isfinite(outputs_of(result.path, input0=X)[0]).all()


def test_a_causal_mask_stays_and_a_pruning_mask_goes(hide):
    causal, pruning = np.tril(np.ones((32, 32), np.float32)), (W > 0).astype(np.float32)
    result = hide(network("h = MatMul(x, causal) y = MatMul(h, pruning)", causal=causal, pruning=pruning))
    first, second = arrays(result)
    np.testing.assert_array_equal(first, causal)
    assert abs(np.corrcoef(second.ravel(), pruning.ravel())[0, 1]) < 0.15
    assert "band masks: 'causal'" in report(result)


def test_it_needs_no_weight_file(tmp_path, outputs_of):
    path = tmp_path / "model.onnx"
    onnx.save(network("y = MatMul(x, w)", w=W), path, save_as_external_data=True, location="secret.bin")
    (tmp_path / "secret.bin").unlink()
    result = extract(path, tmp_path / "out.onnx", anonymize=True)
    assert result.verification.status == "passed"
    assert "the scale is a guess" in report(result)
    assert b"secret" not in result.path.read_bytes()
    assert outputs_of(result.path, input0=X)[0].std() > 0


def test_test_data_hold_nothing_of_the_real_weights_or_inputs(hide, tmp_path, outputs_of):
    model = network("h = MatMul(x, w) y = MatMul(h, w)", w=W)
    result = hide(model, from_values=["h"], inputs={"x": X}, test_data=tmp_path / "data")
    fed, expected = (numpy_helper.to_array(onnx.load_tensor(path)) for path in sorted(tmp_path.rglob("*.pb")))
    assert abs(np.corrcoef(fed[:2].ravel(), (X @ W).ravel())[0, 1]) < 0.5
    np.testing.assert_allclose(outputs_of(result.path, input0=fed)[0], expected, atol=1e-6)
    hide(model, from_values=["h"], inputs={"x": -X}, test_data=tmp_path / "data")
    np.testing.assert_array_equal(numpy_helper.to_array(onnx.load_tensor(min(tmp_path.rglob("*.pb")))), fed)


def test_a_model_that_random_weights_break_is_not_saved(save, tmp_path):
    model = network("d = Sub(a, b) root = Sqrt(d) y = Add(x, root)", a=W[0] + np.float32(1e-3), b=W[0])
    result = extract(save(model), tmp_path / "out.onnx", anonymize=True)
    assert (result.path, result.verification.status) == (None, "mismatch")


def test_four_bit_weights_stay_packed(hide):
    codes = RANDOM.integers(0, 256, 512, np.uint8).tobytes()
    model = network("f = DequantizeLinear(q, scale) y = MatMul(x, f)", scale=np.float32(0.01372947))
    model.graph.initializer.append(helper.make_tensor("q", TensorProto.INT4, [32, 32], codes, raw=True))
    result = hide(model)
    new = onnx.load(result.path).graph.initializer[1]
    assert (new.data_type, len(new.raw_data), result.verification.status) == (TensorProto.INT4, 512, "passed")
    assert new.raw_data[:16] != codes[:16]


def one_node(ends, operator, domain="ai.onnx.ml", **attributes):
    model = network("", ends)
    outputs = [value.name for value in model.graph.output]
    model.graph.node.append(helper.make_node(operator, ["x"], outputs, domain=domain, **attributes))
    return model


def shuffled(random, values):
    return random.permutation(values).tolist()


def label_table(random):
    keys, values = shuffled(random, 500), shuffled(random, np.arange(500) % 7)
    return one_node("(int64[N] x) => (int64[N] y)", "LabelEncoder", keys_int64s=keys, values_int64s=values)


def word_table(random):
    keys, values = shuffled(random, list("abcdefghi")), shuffled(random, list("xxxyyyzzz"))
    return one_node("(string[N] x) => (string[N] y)", "LabelEncoder", keys_strings=keys, values_strings=values)


def ngrams(random):
    pool = [*shuffled(random, 4), *np.ravel(shuffled(random, [[0, 1], [1, 2], [3, 0]])).tolist()]
    sizes = {"min_gram_length": 1, "max_gram_length": 2, "max_skip_count": 0, "ngram_counts": [0, 4]}
    learned = {"pool_int64s": pool, "ngram_indexes": shuffled(random, 7)}
    return one_node("(int64[9] x) => (float[7] y)", "TfIdfVectorizer", "", mode="TF", **sizes, **learned)


def svm(random):
    fitted = {"kernel_params": [random.uniform(0.13, 0.24), 0.0, 3.0], "rho": [random.choice([5.0, 6.0, 7.0])]}
    fitted |= {"coefficients": shuffled(random, [0.3, -0.7]), "support_vectors": shuffled(random, [0.1, 0.9, 1.3, 0.2])}
    return one_node("(float[N, 2] x) => (float[N, 1] y)", "SVMRegressor", kernel_type="POLY", n_supports=2, **fitted)


def slope(random):
    return one_node("(float[N] x) => (float[N] y)", "LeakyRelu", "", alpha=random.uniform(0.13, 0.24))


def zero_point(random):
    constants = {"scale": np.float32(0.5), "zero": np.uint8(random.integers(65, 100))}
    return network("q = QuantizeLinear(x, scale, zero) y = DequantizeLinear(q, scale, zero)", **constants)


def edges(random, count=2000):
    body = """last = ReduceMax(target) count = Add(last, one) zeros = ConstantOfShape(count) sent = Gather(x, target)
        y = ScatterElements<reduction = "add">(zeros, target, sent)"""
    return network(body, "(float[300] x) => (float[300] y)", target=random.permutation(count) % 300, one=[1])


def few_edges(random):
    model = edges(random)
    model.graph.initializer[0].CopyFrom(numpy_helper.from_array(random.permutation([3, 8, 50, 120, 299]), "target"))
    return model


def selected_features(random):
    mask = random.permutation(32) < 5
    return network("y = Compress<axis = 1>(x, mask)", "(float[N, 32] x) => (float[N, 5] y)", mask=mask)


def tree(random):
    """Its second branch is on either side of the root."""
    inner = int(random.integers(1, 3))
    leaves = [3 - inner, 3, 4]
    children = {"nodes_truenodeids": [1, 0, 0, 0, 0], "nodes_falsenodeids": [2, 0, 0, 0, 0]}
    children["nodes_truenodeids"][inner], children["nodes_falsenodeids"][inner] = 3, 4
    modes = ["LEAF" if number in leaves else "BRANCH_LEQ" for number in range(5)]
    nodes = {"nodes_treeids": [0] * 5, "nodes_nodeids": range(5), "nodes_featureids": [0] * 5, "nodes_modes": modes}
    targets = {"target_treeids": [0] * 3, "target_nodeids": leaves, "target_ids": [0] * 3}
    numbers = {"nodes_values": shuffled(random, W[0, :5]), "target_weights": shuffled(random, W[1, :3])}
    ends = "(float[N, 2] x) => (float[N, 1] y)"
    return one_node(ends, "TreeEnsembleRegressor", n_targets=1, **children, **nodes, **targets, **numbers)


def linked_tree(random):
    inner, outer = shuffled(random, ["true", "false"])
    links = {f"nodes_{inner}nodeids": [1, 1], f"nodes_{inner}leafs": [0, 1]}
    links |= {f"nodes_{outer}nodeids": [0, 2], f"nodes_{outer}leafs": [1, 1]}
    tensors = {"nodes_splits": W[0, :2], "leaf_weights": W[1, :3], "nodes_modes": np.uint8([0, 1])}
    tensors = {name: numpy_helper.from_array(random.permutation(array)) for name, array in tensors.items()}
    others = {"n_targets": 1, "tree_roots": [0], "nodes_featureids": [0, 0], "leaf_targetids": [0] * 3}
    model = one_node("(float[N, 2] x) => (float[N, 1] y)", "TreeEnsemble", **links, **tensors, **others)
    model.opset_import[1].version = 5
    return model


@pytest.mark.parametrize(
    "train",
    [label_table, word_table, ngrams, svm, slope, zero_point, edges, few_edges, selected_features, tree, linked_tree],
)
def test_no_trace_of_the_training_is_left(train, hide):
    models = [train(np.random.default_rng(seed)) for seed in range(5)]
    assert len({model.SerializeToString() for model in models}) > 1
    assert len({hide(model, verify=False).path.read_bytes() for model in models}) == 1
    assert hide(models[0]).verification.status == "passed"


def test_a_dropout_in_training_mode_runs(hide):
    result = hide(network("y = Dropout(x, ratio, on)", ratio=np.float32(0.5), on=True))
    assert result.verification.status == "passed"


def test_nothing_real_stays_of_the_piece_that_it_replaces(save, tmp_path):
    path, bug = save(network("h = MatMul(x, w) y = Relu(h)", w=W)), tmp_path / "bug"
    extract(path, bug / "model.onnx", to_values=["h"], external_data=True, test_data=bug, inputs=[{"x": X}, {"x": -X}])
    with pytest.raises(OnnxToolsError, match="is not anonymized"):
        extract(path, bug / "model.onnx", anonymize=True)
    extract(path, bug / "model.onnx", anonymize=True, test_data=bug)
    files = sorted(file.relative_to(bug).as_posix() for file in bug.rglob("*.*"))
    assert files == ["model.onnx", "test_data_set_0/input_0.pb", "test_data_set_0/output_0.pb"]
    assert extract(path, bug / "model.onnx", anonymize=True).path
