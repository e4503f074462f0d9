import re
import shutil
from xml.etree import ElementTree

import onnx
import pytest

needs_graphviz = pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz's dot is not on PATH")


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


def test_a_large_graph_gives_a_bounded_picture(draw):
    assert 10 < draw(chain(2000), "dot").count("fillcolor") < 120
    assert draw(chain(2000), "dot", "w").count("<b>MatMul</b>") == 200


NAMES = ['"]; x -> y [label="', "<b>a</b> &amp; \\N \\", "`a` **b** #35; %% end", "two\nlines 卷积 \uffff"]


def awkward():
    model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["" : 21]>' + chain(len(NAMES)))
    for node, name in zip(model.graph.node, NAMES, strict=True):
        node.name = name
    return model


@needs_graphviz
def test_names_stay_text_in_graphviz(draw):
    picture = ElementTree.fromstring(draw(awkward(), "svg", "v2"))
    texts = {each.text.replace("\xa0", " ") for each in picture.iter("{http://www.w3.org/2000/svg}text")}
    assert {*NAMES[:3], "two\\nlines 卷积 \\uffff"} <= texts


def test_names_stay_text_in_mermaid(draw):
    labels = re.findall(r'"(.*)"', draw(awkward(), "mmd", "v2"))
    assert all(re.fullmatch(r"(?:[\w .,/+=?-]|#\d+;|<br>)+", label) for label in labels)
    assert any("#34;#93;#59; x -#62; y" in label for label in labels)


@needs_graphviz
def test_png(draw):
    assert draw(chain(3, "/layer.{}/MatMul"), "png").startswith(b"\x89PNG")


def test_without_graphviz_the_error_says_what_to_do(run, save, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    outcome = run("inspect", save(chain(1)), "--graph", tmp_path / "g.svg")
    assert outcome.status == 2 and "Graphviz" in outcome.err and not (tmp_path / "g.svg").exists()


def test_an_unknown_name_writes_nothing(run, save, tmp_path):
    assert run("inspect", save(chain(1)), "n9", "--graph", tmp_path / "g.dot").status == 1
    assert not (tmp_path / "g.dot").exists()
