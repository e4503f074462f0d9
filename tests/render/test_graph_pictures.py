import re
from xml.etree import ElementTree

import onnx
import pytest


def chain(count, name="n{}"):
    nodes = " ".join(f'["{name.format(step)}"] v{step + 1} = MatMul (v{step}, w)' for step in range(count))
    return f"g (float[N, 2] v0) => (float v{count}) <float[2, 2] w = {{1, 2, 3, 4}}> {{ {nodes} }}"


@pytest.fixture
def draw(run, save, tmp_path):
    def draw(model, suffix, *arguments):
        path = tmp_path / f"picture.{suffix}"
        outcome = run("inspect", save(model), *arguments, "--graph", path)
        assert (outcome.status, outcome.out) == (0, f"Saved {path}\n"), outcome.err
        return path.read_bytes() if suffix == "png" else path.read_text(encoding="utf-8")

    return draw


def arrows(mermaid):
    """Each arrow as the first lines of its two boxes and its label."""
    text = re.sub(r"#(\d+);", lambda match: chr(int(match[1])), mermaid)
    titles = dict(re.findall(r'^ *(n\d+)[(\[]+"(.*?)(?:<br>|")', text, re.MULTILINE))
    return sorted((titles[a], label, titles[b]) for a, label, b in re.findall(r'(n\d+) -->\|"(.*)"\| (n\d+)', text))


@pytest.mark.parametrize(
    ("name", "radius", "steps"), [("n5", 0, [5]), ("n5", 2, [3, 4, 5, 6, 7]), ("v5", 1, [4, 5]), ("v0", 2, [0, 1])]
)
def test_a_neighbourhood_reaches_its_radius(draw, name, radius, steps):
    picture = draw(chain(10), "mmd", name, "--radius", radius)
    assert sorted(map(int, re.findall(r"MatMul<br>n(\d+)", picture))) == steps
    assert {label for _, label, _ in arrows(picture)} == {"[N, 2]"}


def test_the_whole_model_folds_layers_and_hides_shape_arithmetic(draw):
    layers = " ".join(
        f"""["/layer.{n}/up/MatMul"] u{n} = MatMul (v{n}, w)
        ["/layer.{n}/Shape"] s{n} = Shape (u{n})
        ["/layer.{n}/Reshape"] v{n + 1} = Reshape (u{n}, s{n})"""
        for n in range(3)
    )
    picture = draw(f"g (float[3, 2] v0, float[2, 2] w) => (float v3) {{ {layers} }}", "mmd")
    assert '["layer.0-2, x3"]' in picture
    assert arrows(picture) == [
        ("Reshape", "[3, 2]", "v3"),
        ("up", "[3, 2]", "Reshape"),
        ("v0", "[3, 2]", "up"),
        ("w", "[2, 2]", "up"),
    ]


def test_branches_are_wired_to_outer_values_and_to_their_if(draw):
    model = """g (float[2] x, bool c) => (float y) {
        y = If (c) <then_branch = a () => (float t) { t = Relu (x) }, else_branch = b () => (float e) { e = Neg (x) }>
    }"""
    found = arrows(draw(model, "mmd"))
    assert ("x", "[2]", "If.then_branch") in found and ("If.else_branch", "[2]", "If") in found


def test_the_caches_of_folded_layers_share_a_box(draw):
    inputs = ", ".join(f"float[2] past_{n}" for n in range(8))
    layers = " ".join(f'["/h.{n}/Add"] v{n + 1} = Add (v{n}, past_{n})' for n in range(8))
    found = arrows(draw(f"g (float[2] v0, {inputs}) => (float v8) {{ {layers} }}", "mmd"))
    assert found == [("h.0-7, x8", "[2]", "v8"), ("past_*, x8", "[2]", "h.0-7, x8"), ("v0", "[2]", "h.0-7, x8")]


def layers(count=3):
    nodes = " ".join(
        f"""["/body/layer.{n}/up/MatMul"] u{n} = MatMul (v{n}, w)
        ["/body/layer.{n}/act/Relu"] r{n} = Relu (u{n})
        ["/body/layer.{n}/Add"] v{n + 1} = Add (r{n}, v{n})"""
        for n in range(count)
    )
    return f"""g (float[N, 2] x) => (float y) <float[2, 2] w = {{1, 2, 3, 4}}> {{
        ["/stem/Neg"] v0 = Neg (x) {nodes} ["/head/MatMul"] y = MatMul (v{count}, w)
    }}"""


@pytest.mark.parametrize(
    ("path", "first", "copies"),
    [("body/layer.1", 1, 1), ("body.layer.1", 1, 1), (" layer.1/ ", 1, 1), ("body/layer.0-2, x3", 0, 3)],
)
def test_a_module_is_drawn_alone_with_the_values_that_cross_its_edge(draw, path, first, copies):
    picture = draw(layers(), "mmd", "--module", path, "--dim", "N=5")
    ends = sorted((source, target) for source, _, target in arrows(picture))
    assert ends == [("Add", f"v{first + 1}"), ("act", "Add"), ("up", "act"), (f"v{first}", "Add"), (f"v{first}", "up")]
    assert f"{copies * 5 * 2 * 2} MACs #40;{copies * 25}.0#37;" in picture
    assert ("sums over 3 copies" in picture) == (copies == 3)


def test_a_module_without_submodules_shows_its_nodes(draw):
    assert arrows(draw(layers(), "mmd", "--module", "head")) == [("MatMul", "[N, 2]", "y"), ("v3", "[N, 2]", "MatMul")]


def test_a_module_that_only_computes_shapes_is_drawn_too(draw):
    model = """g (float[2] x) => (float y) {
        ["/size/Shape"] s = Shape (x) ["/size/Abs"] a = Abs (s) ["/use/Reshape"] y = Reshape (x, a)
    }"""
    assert ("Shape", "[1]", "Abs") in arrows(draw(model, "mmd", "--module", "size"))


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        (layers(), ["--module", "haed"], "The nearest: 'head'"),
        (layers(), ["--module", ""], "no module ''"),
        (layers(), ["y", "--module", "head"], "doesn't combine with a NAME"),
        (chain(2), ["--module", "head"], "name no modules. Leave out --module"),
    ],
    ids=["misspelt", "empty", "with a name", "no modules"],
)
def test_a_wrong_module_is_refused(run, save, tmp_path, model, arguments, message):
    outcome = run("inspect", save(model), *arguments, "--graph", tmp_path / "g.dot")
    assert outcome.status == 2 and message in outcome.err and not (tmp_path / "g.dot").exists()


def test_macs_are_numbers_at_the_stated_sizes(draw):
    picture = draw(layers(), "dot", "--module", "head")
    size = int(re.search(r"The MACs are for N=(\d+)", picture)[1])
    assert f">{size * 2 * 2} MACs (25.0%)<" in picture


def test_shapes_too_long_to_read_become_numbers(draw):
    name = "a_dim_with_a_long_name" * 4
    picture = draw(chain(2).replace("[N,", f"[{name},"), "mmd")
    assert "The shapes and MACs are for" in picture
    assert all(re.fullmatch(r"\[\d+, 2\]", label) for _, label, _ in arrows(picture))


def test_a_large_graph_gives_a_bounded_picture(draw):
    assert 10 < draw(chain(2000), "dot").count("fillcolor") < 120
    assert draw(chain(2000), "dot", "w").count("<b>MatMul</b>") == 200


def test_a_dense_graph_keeps_its_short_arrows_and_says_so(draw):
    nodes = " ".join(
        f'["/m{n}x/Sum"] v{n + 1} = Sum ({", ".join(f"v{before}" for before in range(n + 1))})' for n in range(30)
    )
    picture = draw(f"g (float[2] v0) => (float v30) {{ {nodes} }}", "mmd")
    found = arrows(picture)
    assert all((f"m{n}x", "[2]", f"m{n + 1}x") in found for n in range(29))
    assert len(found) < 250
    assert f"the {30 * 31 // 2 + 1 - len(found)} longest arrows" in picture


NAMES = ['"]; x -> y [label="', "<b>a</b> &amp; \\N \\", "`a` **b** #35; %% end", "two\nlines 卷积 \uffff"]


def awkward():
    model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["" : 21]>' + chain(len(NAMES)))
    for node, name in zip(model.graph.node, NAMES, strict=True):
        node.name = name
    return model


def test_names_stay_text_in_graphviz(draw, each_graphviz):
    picture = ElementTree.fromstring(draw(awkward(), "svg", "v2"))
    texts = {each.text.replace("\xa0", " ") for each in picture.iter("{http://www.w3.org/2000/svg}text")}
    assert {*NAMES[:3], "two\\nlines 卷积 \\uffff"} <= texts


def test_names_stay_text_in_mermaid(draw):
    labels = re.findall(r'"(.*)"', draw(awkward(), "mmd", "v2"))
    assert all(re.fullmatch(r"(?:[\w .,/+=?-]|#\d+;|<br>)+", label) for label in labels)
    assert any("#34;#93;#59; x -#62; y" in label for label in labels)


def test_png(draw, each_graphviz):
    assert draw(chain(3, "/layer.{}/MatMul"), "png").startswith(b"\x89PNG")


def test_without_graphviz_the_error_says_what_to_do(run, save, tmp_path, no_graphviz):
    outcome = run("inspect", save(chain(1)), "--graph", tmp_path / "g.svg")
    assert outcome.status == 2 and "pip install pygraphviz" in outcome.err and not (tmp_path / "g.svg").exists()


def test_an_unknown_name_writes_nothing(run, save, tmp_path):
    assert run("inspect", save(chain(1)), "n9", "--graph", tmp_path / "g.dot").status == 1
    assert not (tmp_path / "g.dot").exists()
