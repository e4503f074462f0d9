import argparse
import json

import pytest

from onnxtools.commands import shape_options

ONE = "g (float[n, 2] x) => (float[n, 2] y) <float[2, 2] w = {1, 2, 3, 4}> { y = MatMul (x, w) }"


def parse(*arguments):
    parser = argparse.ArgumentParser()
    shape_options.add_arguments(parser)
    return parser.parse_args(arguments)


@pytest.mark.parametrize("text", ["a=1,b=2", "a=1, b=2", "a = 1 , b = 2", "a=1 b=2", "a=1;b=2", "a:1,b:2", "a=1,b=2,"])
def test_several_dims_in_one_option(text):
    assert parse("--dim", text).dims == {"a": 1, "b": 2}


@pytest.mark.parametrize("name", ["past + seq", "max(1, n)", "dim 1 x", "a=b", "input:0", "7", "p2o.Dyn.0"])
def test_an_odd_name_stays_whole(name):
    assert parse("--dim", f"{name}=4").dims == {name: 4}


@pytest.mark.parametrize(
    ("text", "shapes"),
    [
        ("a:1x3,x:1x4", {"a": (1, 3), "x": (1, 4)}),
        ("a=1,3,b=1,4", {"a": (1, 3), "b": (1, 4)}),
        ("a:1,3 b:1,4", {"a": (1, 3), "b": (1, 4)}),
        ("a=[1, 3], 7=[4]", {"a": (1, 3), "7": (4,)}),
        ("input:0=1,3", {"input:0": (1, 3)}),
        ("input:0:1,3", {"input:0": (1, 3)}),
        ("scalar=", {"scalar": ()}),
    ],
)
def test_input_shapes_as_other_tools_spell_them(text, shapes):
    assert parse("--input-shape", text).input_shapes == shapes


@pytest.mark.parametrize("command", ["analyze", "inspect", "diff"])
def test_a_shape_alone_is_that_of_the_only_input(run, save, command):
    line = command, *[save(ONE)] * (2 if command == "diff" else 1), "--json", "--input-shape"
    alone = run(*line, "7,2")
    assert alone == run(*line, "x=7,2") and alone.out != run(*line, "x=8,2").out


@pytest.mark.parametrize("line", ["check --run", "profile --runs 1", "convert -o out.onnx", "extract --anonymize"])
def test_the_commands_that_run_a_model_take_a_shape_alone(run, save, line, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run(*line.split(), save(ONE), "--input-shape", "7,2").status == 0
    assert run(*line.split(), save(ONE), "--input-shape", "7,2,1").status == 2


def test_a_shape_alone_is_not_guessed_for_a_folder(run, save):
    outcome = run("check", save(ONE).parent, "--run", "--input-shape", "7,2")
    assert outcome.status == 2 and "for a folder, name the input" in outcome.err


def test_an_input_with_an_initializer_does_not_count(run, save):
    path = save(ONE.replace("float[n, 2] x", "float[n, 2] x, float[2, 2] w"))
    assert json.loads(run("analyze", "-j", path, "--input-shape", "7,2").out)["totals"]["macs"] == 7 * 2 * 2


@pytest.mark.parametrize(
    ("model", "flags", "words"),
    [
        ("g (float[n] a, float[n] b) => (float[n] y) { y = Add (a, b) }", [], "Name one, as in --input-shape a=7,2"),
        ("g () => (float y) { y = Constant <value_float = 1.0> () }", [], "has no inputs"),
        (ONE, ["--input-shape", "x=8,2"], "'x' is given twice"),
        (ONE, ["--input-shape", "8,2"], "a shape is given twice"),
        (None, [], "for a piped model, name the input"),
    ],
)
def test_a_shape_alone_is_never_guessed(run, save, model, flags, words):
    outcome = run("analyze", save(model) if model else "-", "--input-shape", "7,2", *flags)
    assert outcome.status == 2 and words in outcome.err


@pytest.mark.parametrize(
    ("text", "shapes"),
    [
        ("x=1,3,H,W", {"x": (1, 3, "H", "W")}),
        ("x:1x3xHxW", {"x": (1, 3, "H", "W")}),
        ("x:0=[1, max_len]", {"x:0": (1, "max_len")}),
        ("ids=N,seq, mask=N,seq", {"ids": ("N", "seq"), "mask": ("N", "seq")}),
        ("1,3,H,W", {"": (1, 3, "H", "W")}),
        ("x=1x8", {"x": (1, 8)}),
    ],
)
def test_convert_takes_names_for_sizes(text, shapes):
    parser = argparse.ArgumentParser()
    shape_options.add_arguments(parser, frees=True)
    assert parser.parse_args(["--input-shape", text]).input_shapes == shapes
