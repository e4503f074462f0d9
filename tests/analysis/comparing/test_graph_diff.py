import copy
import random

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper, numpy_helper

from onnxtools.analysis.comparing import matching
from onnxtools.analysis.comparing.comparison import diff

HEADER = '<ir_version: 10, opset_import: ["" : 21, "my" : 1]>'
BRANCHES = """
g (bool c, float[2] x) => (float[2] y) {
    r = Relu(x)
    s = Sigmoid(x)
    y = If <then_branch = t () => (float[2] p) { p = Sub(r, s) q = Abs(r) },
            else_branch = e () => (float[2] n) { n = my.Twice <k = 2> (s) }> (c)
}
<domain: "my", opset_import: ["" : 21]>
Twice <k, m: int = 1> (u) => (v) { w = Neg(u) v = Add(u, w) }
"""


@pytest.fixture
def compare(save):
    def compare(one, other, **options):
        one, other = (HEADER + each if isinstance(each, str) else each for each in (one, other))
        return diff(save(one, "a.onnx"), save(other, "b.onnx"), **options)

    return compare


def graph(body, initializers=""):
    return f"g (float[2] x) => (float[2] y) <{initializers}> {{ {body} }}"


def counts(result):
    return len(result.nodes.changed), len(result.nodes.added), len(result.nodes.removed)


def changes(result):
    return [(node.a.name, change.what) for node in result.nodes.changed for change in node.changes]


def scrambled(model, seed=0):
    """Nodes in another order, with their names and those of inner values dealt out anew."""
    model, chance = copy.deepcopy(model), random.Random(seed)
    main = model.graph
    values = [name for node in main.node for name in node.output if name != "y"] + [t.name for t in main.initializer]
    new = dict(zip(values, chance.sample(values, len(values)), strict=True))
    for node, name in zip(main.node, chance.sample([node.name for node in main.node], len(main.node)), strict=True):
        node.name = name
        node.input[:], node.output[:] = ([new.get(n, n) for n in names] for names in (node.input, node.output))
    for tensor in main.initializer:
        tensor.name = new[tensor.name]
    main.node.sort(key=lambda node: chance.random())
    return model


def network(layers, prefix=""):
    """`layers` has an operator and the positions of its inputs: 0 is x, and "w3" a weight with seed 3."""
    nodes, weights = [], {}
    for index, (operator, *sources) in enumerate(layers, 1):
        weights |= {
            each: np.random.default_rng(int(each[1:])).random(2, "f") for each in sources if isinstance(each, str)
        }
        inputs = [f"{prefix}{each}" if each else "x" for each in sources]
        output = "y" if index == len(layers) else f"{prefix}{index}"
        nodes.append(helper.make_node(operator, inputs, [output], f"{prefix}n{index}"))
    x, y = (helper.make_tensor_value_info(name, 1, [2]) for name in "xy")
    tensors = [numpy_helper.from_array(array, prefix + name) for name, array in weights.items()]
    return helper.make_model(
        helper.make_graph(nodes, "g", [x], [y], tensors), opset_imports=[helper.make_opsetid("", 21)]
    )


def chain(steps, prefix=""):
    return network([(step, i) if step[0] != "w" else ("Mul", i, step) for i, step in enumerate(steps)], prefix)


@st.composite
def layer_lists(draw):
    """A graph in which every node reaches the output."""
    layers = []
    for index in range(draw(st.integers(1, 14))):
        earlier = st.integers(0, index)
        operator = draw(st.sampled_from(["Relu", "Neg", "Sub", "Mul"]))
        second = {"Sub": [draw(earlier)], "Mul": [f"w{draw(st.integers(0, 3))}"]}.get(operator, [])
        layers.append((operator, draw(earlier), *second))
    used = {source for _, *sources in layers for source in sources}
    return [*layers, ("Sum", *(index for index in range(1, len(layers) + 1) if index not in used))]


@pytest.fixture(scope="module")
def compare_models(tmp_path_factory):
    paths = [tmp_path_factory.mktemp("pair") / name for name in "ab"]

    def compare(*models, **options):
        for path, model in zip(paths, models, strict=True):
            path.write_bytes(model.SerializeToString())
        return diff(*paths, **options)

    return compare


@given(layer_lists(), st.integers(0, 99))
def test_any_renamed_and_reordered_copy_is_equivalent(compare_models, layers, seed):
    model = network(layers)
    assert compare_models(model, scrambled(model, seed)).equivalent
    assert compare_models(model, scrambled(network(layers, "other"), seed)).equivalent


@given(layer_lists(), st.data())
def test_graphs_that_compute_something_else_are_never_equivalent(compare_models, layers, data):
    index = data.draw(st.integers(0, len(layers) - 1))
    rewired = list(layers)
    rewired[index] = (layers[index][0], data.draw(st.integers(0, index)), *layers[index][2:])

    def expression(steps):
        terms = ["x"]
        for operator, *sources in steps:
            terms.append(hash((operator, *(each if isinstance(each, str) else terms[each] for each in sources))))
        return terms[-1]

    result = compare_models(network(layers), scrambled(network(rewired)))
    assert not result.equivalent or expression(layers) == expression(rewired)
    assert result.nodes.unchanged + len(result.nodes.changed) + len(result.nodes.removed) == len(layers)


def test_order_alone_is_no_difference_and_names_are_a_small_one(compare):
    one = graph("a = Relu(x) b = Neg(x) y = Sub(a, b)")
    assert compare(one, graph("b = Neg(x) a = Relu(x) y = Sub(a, b)")).identical
    result = compare(one, graph("k = Relu(x) b = Neg(x) [last] y = Sub(k, b)"))
    assert (result.identical, result.equivalent) == (False, True)
    assert [(each.kind, each.a, each.b) for each in result.renamed] == [("value", "a", "k"), ("node", "", "last")]


@pytest.mark.parametrize("weights", [True, False])
def test_insertions_and_replacements_in_a_renamed_chain(compare, weights):
    one = chain(["w1", "Relu", "w2", "Relu", "w3", "Relu", "w4", "Tanh"])
    other = chain(["Abs", "w1", "Relu", "w2", "Elu", "w3", "Relu", "Exp", "Log", "w4", "Tanh", "Neg"], "z")
    nodes = compare(one, other, weights=weights).nodes
    assert [node.operator for node in nodes.added] == ["Abs", "Exp", "Log", "Neg"]
    assert (nodes.removed, len(nodes.changed), nodes.replaced) == ((), 1, {("Relu", "Elu"): 1})


def test_a_layer_added_among_equal_layers_is_told_by_its_weights(compare):
    result = compare(
        chain(["w1", "Relu", "w2", "Relu", "w3"]), chain(["w1", "Relu", "w9", "Relu", "w2", "Relu", "w3"], "z")
    )
    assert (result.weights.changed, [each.name for each in result.weights.added]) == ((), ["zw9"])
    assert sorted(node.operator for node in result.nodes.added) == ["Mul", "Relu"]


def test_unused_nodes_match_too(compare):
    body = "y = Relu(x) {0} = Neg(x) {1} = Neg(y) {2} = Constant <value_int = 1> () {3} = Constant <value_int = 2> ()"
    assert compare(graph(body.format(*"abcd")), graph(body.format(*"hgfe"))).equivalent


@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [
        ("y = Elu <alpha = 2.0> (x)", "y = Elu(x)", [("y", "attribute alpha")]),
        ("y = Elu <alpha = 1.0> (x)", "y = Elu(x)", []),
        ("y = Elu <alpha = nan> (x)", "y = Elu <alpha = nan> (x)", []),
        ("y = my.Op <k = 0> (x)", "y = my.Op(x)", [("y", "attribute k")]),
        ("y = my.Op <t = float[2] {1, 2}> (x)", "y = my.Op <t = float[2] {1, 3}> (x)", [("y", "attribute t")]),
        (
            "y = Constant <value = int32[2] {1, 2}> ()",
            "y = Constant <value_ints = [1, 2]> ()",
            [("y", "attribute value")],
        ),
        ("y = Relu(x)", "y = Tanh(x)", [("y", "operator")]),
        ("y = Relu(x)", "y = my.Relu(x)", [("y", "operator")]),
        ("a = Neg(x) y = Sub(a, x)", "a = Neg(x) y = Sub(x, a)", [("y", "input 0"), ("y", "input 1")]),
        ("a, b = my.Two(x) y = Neg(a)", "b, a = my.Two(x) y = Neg(a)", [("y", "input 0")]),
        ('y = Clip(x, "", x)', "y = Clip(x, x)", [("y", "input 1"), ("y", "input 2")]),
        ("y = Dropout(x)", "y, mask = Dropout(x)", [("y", "output 1")]),
        ("y = Add(x, lost)", "y = Add(x, lost)", []),
        ("a = Neg(y) y = Add(x, a)", "a = Neg(y) y = Add(x, a)", []),
        (
            "s = Constant <value_ints = [2]> () y = Reshape(x, s)",
            "s = Constant <value = int64[1] {2}> () y = Reshape(x, s)",
            [],
        ),
        (
            "s = Constant <value_ints = [2]> () y = Reshape(x, s)",
            "s = Constant <value_ints = [-1]> () y = Reshape(x, s)",
            [("s", "attribute value")],
        ),
    ],
)
def test_what_changed_in_a_node(compare, one, other, expected):
    result = compare(graph(one), graph(other))
    assert (changes(result), result.identical) == (expected, not expected)


def test_a_constant_that_became_an_initializer(compare):
    one = graph("s = Constant <value_ints = [2]> () y = Reshape(x, s)")
    result = compare(one, graph("y = Reshape(x, t)", "int64[1] t = {2}"))
    assert (counts(result), result.weights.added) == ((0, 0, 1), ())
    assert changes(compare(one, graph("y = Reshape(x, t)", "int64[1] t = {-1}"), weights=False)) == [("y", "input 1")]


@pytest.mark.parametrize(
    ("old", "new", "expected", "properties"),
    [
        ("Sub(r, s)", "Sub(s, r)", [("p", "input 0"), ("p", "input 1")], []),
        ("(float[2] p)", "(float[2] q)", [("y", "source of then_branch output p")], []),
        ("<k = 2>", "<k = 3>", [("n", "attribute k")], []),
        ("Neg(u)", "Abs(u)", [("w", "operator")], []),
        ("m: int = 1", "m: int = 2", [], ["function my.Twice attribute m"]),
        ("(u) => (v)", "(u) => (w)", [], ["source of my.Twice output v"]),
        ("(bool c, float[2] x)", "(float[2] x, bool c)", [], ["order of inputs"]),
    ],
)
def test_subgraphs_and_functions(compare, old, new, expected, properties):
    result = compare(BRANCHES, BRANCHES.replace(old, new))
    assert (changes(result), [each.what for each in result.properties]) == (expected, properties)
    assert not result.equivalent


def test_renamed_subgraphs_match_and_swapped_branches_do_not(compare):
    renamed = BRANCHES.replace("r =", "k =").replace("(r", "(k").replace(" p)", " z)").replace("p =", "z =")
    assert compare(BRANCHES, renamed.replace(" y", " out")).equivalent
    assert not compare(
        BRANCHES, BRANCHES.replace("then_", "@").replace("else_", "then_").replace("@", "else_")
    ).equivalent


def test_swapped_outputs(compare):
    text = "g (float[2] x) => (float[2] y, float[2] z) {{ [a] {} = Relu(x) [b] {} = Neg(x) }}"
    result = compare(text.format("y", "z"), text.format("z", "y"))
    assert not result.equivalent and result.properties[0].what == "source of output y"


def test_versions_metadata_inputs_and_outputs(compare):
    one = onnx.parser.parse_model(HEADER + "g (float[N] x, float[1] gone) => (float[N] y) { y = Relu(x) }")
    other = copy.deepcopy(one)
    helper.set_model_props(other, {"author": "me"})
    result = compare(one, other)
    assert (result.identical, result.equivalent) == (False, True)
    other.opset_import[0].version = 20
    other.graph.input.pop()
    other.graph.output[0].type.tensor_type.shape.dim[0].dim_value = 4
    result = compare(one, other)
    assert [(c.what, c.a, c.b) for c in result.properties] == [
        ("opset ai.onnx", 21, 20),
        ("metadata author", None, "me"),
    ]
    assert [(a.name, b) for a, b in result.inputs] == [("gone", None)]
    assert [(a.type.shape, b.type.shape) for a, b in result.outputs] == [(("N",), (4,))]


@pytest.mark.parametrize("shape", ["chain", "fan", "unlike"])
def test_the_work_of_matching_grows_linearly(compare, monkeypatch, shape):
    looks = []
    monkeypatch.setattr(matching, "plain_form", lambda vertex: looks.append(1) or vertex.operator)
    monkeypatch.setattr(matching, "same_form", lambda a, b: looks.append(1) or a.operator == b.operator)

    def work(size):
        if shape == "fan":
            layers = [("Relu", 0)] * size + [("Sum", *range(1, size + 1))]
            one, other = network(layers), network([*layers[:-1], ("Max", *range(2, size + 1))], "z")
        else:
            one = chain(["Relu", "Neg"] * size)
            other = chain(["Relu", "Abs", "Neg"] * size if shape == "chain" else ["Exp"] * size, "z")
        looks.clear()
        compare(one, other)
        return len(looks)

    assert work(1200) < 12 * work(120)


@given(layer_lists(), st.integers(0, 99))
def test_a_renamed_copy_with_an_adapter_on_every_value_keeps_its_nodes(compare_models, layers, seed):
    padded = []
    for operator, *sources in layers:
        padded += [(operator, *(each if isinstance(each, str) else 3 * each for each in sources))]
        padded += [("Identity", len(padded)), ("Identity", len(padded) + 1)]
    result = compare_models(network(layers), scrambled(network(padded, "z"), seed))
    assert (counts(result), result.weights.changed) == ((0, 2 * len(layers), 0), ())


@given(layer_lists())
def test_swapped_operands_are_no_change(compare_models, layers):
    swapped = network(layers)
    for node in swapped.graph.node:
        if node.op_type in ("Mul", "Sum"):
            node.input.reverse()
    assert compare_models(network(layers), swapped).identical


def test_swapped_operands_under_new_names(compare):
    one = graph("a = Neg(x) b = Abs(x) c = Add(a, b) y = Mul(c, w)", "float[2] w = {1, 2}")
    other = "p = Neg(x) q = Abs(x) r = Add(q, {}) y = Mul(v, r)"
    assert compare(one, graph(other.format("p"), "float[2] v = {1, 2}")).equivalent
    assert not compare(one, graph(other.format("q"), "float[2] v = {1, 2}")).equivalent
    (change,) = compare(one, graph(other.format("p"), "float[2] v = {1, 3}")).weights.changed
    assert (change.a.name, change.b.name) == ("w", "v")


@pytest.mark.parametrize(
    ("target", "idle"),
    [("Constant <value_ints = [1, -1]> ()", True), ("Constant <value_ints = [0]> ()", False), ("Shape(x)", False)],
)
def test_allowzero_counts_only_where_the_target_may_hold_a_zero(compare, target, idle):
    one, other = (graph(f"s = {target} y = Reshape {attribute} (x, s)") for attribute in ("", "<allowzero = 1>"))
    assert compare(one, other).identical == idle
