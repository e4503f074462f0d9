import json
from pathlib import Path

import numpy as np
import onnx
import pytest

import onnxtools

DOUBLING = "g (float[N,3] x) => (float[N,3] y) { h = Add(x, x) y = Neg(h) }"
ML = '<ir_version: 10, opset_import: ["" : 21, "ai.onnx.ml" : 3]>'


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def outputs_of(outcome):
    (sample,) = json.loads(outcome.out)["samples"]
    return {output["name"]: output for output in sample["outputs"]}


def test_figures_leave_out_nan_and_inf(run, save):
    model = save("g (float[N] x) => (float[N] y) { y = Neg(x) }")
    y = outputs_of(run("run", model, "--inputs", "x=[1, 4, NaN, Infinity, -Infinity]", "--json"))["y"]
    expected = {"dtype": "float32", "shape": [5], "min": -4, "max": -1, "mean": -2.5, "nan": 1, "inf": 2}
    assert {key: y[key] for key in expected} == expected
    assert y["values"] == [-1, -4, "NaN", "-Infinity", "Infinity"]


def test_generated_inputs_are_said_to_be_so(run, save):
    outcome = run("run", save(DOUBLING), "--dim", "N=7")
    assert "generated" in outcome.out
    assert "[7, 3]" in outcome.out


def test_labels_name_the_top_classes(run, save):
    Path("labels.txt").write_text("cat\r\ndog\r\nfox\r\n\r\n", "utf-8-sig")
    lines = run("run", save(DOUBLING), "--inputs", "x=[[2, 1, 3]]", "--labels", "labels.txt").out.splitlines()
    assert [line.split() for line in lines[-3:]] == [["1", "dog", "-2"], ["0", "cat", "-4"], ["2", "fox", "-6"]]


def test_labels_of_another_length_are_refused(save):
    with pytest.raises(onnxtools.OnnxToolsError, match=r"4 names.*'y' has 3"):
        onnxtools.run(save(DOUBLING), labels=["background", "cat", "dog", "fox"])


def test_an_embedding_has_no_classes(save):
    (sample,) = onnxtools.run(save("g (float[1,8] x) => (float[1,8] embedding) { embedding = Neg(x) }")).samples
    assert sample.outputs[0].top == ()


def test_inner_values_are_shown_and_saved(run, save):
    model = save(DOUBLING)
    for _ in range(2):
        assert run("run", model, "--inputs", "x=[[1, 2, 3]]", "--show", "*", "--save", "out.npz").status == 0
    with np.load("out.npz") as saved:
        assert {name: saved[name].tolist() for name in saved} == {"h": [[2, 4, 6]], "y": [[-2, -4, -6]]}
    assert "no value or node 'hh'" in run("run", model, "--show", "hh").err


def test_maps_and_sequences(run, save):
    body = 'p = ai.onnx.ml.ZipMap <classlabels_strings = ["no", "yes"]> (x) rows = SplitToSequence(x)'
    model = save(f"{ML} g (float[N,2] x) => (seq(map(string, float)) p, seq(float[1,2]) rows) {{ {body} }}")
    arguments = "run", model, "--inputs", "x=[[0.25, 0.75], [1, 0]]"
    outputs = outputs_of(run(*arguments, "--json", "--save", "out.npz"))
    assert outputs["p"]["values"] == [{"no": 0.25, "yes": 0.75}, {"no": 1, "yes": 0}]
    assert [item["values"] for item in outputs["rows"]["items"]] == [[[0.25, 0.75]], [[1, 0]]]
    with np.load("out.npz") as saved:
        assert saved["p/keys"].tolist() == ["no", "yes"]
        assert saved["rows/1"].tolist() == [[1, 0]]
    assert "yes (0.75), no (0.25)" in run(*arguments).out


def test_strings_and_narrow_types_are_saved_in_types_that_numpy_loads(save):
    model = save(
        "g (string[1] s, bfloat16[1] x) => (string[1] file, bfloat16[1] y) { file = Identity(s) y = Identity(x) }"
    )
    result = onnxtools.run(model, inputs={"s": [b"cat"], "x": [1.5]}, save="out.npz")
    assert result.samples[0].values["file"].tolist() == ["cat"]
    with np.load("out.npz") as saved:
        assert (saved["file"].tolist(), saved["y"].tolist()) == (["cat"], [1.5])


@pytest.fixture
def samples():
    Path("data").mkdir()
    for number in range(3):
        np.savez(f"data/{number}.npz", x=np.full((1, 3), number))
    return "data"


def test_several_samples_are_saved_in_a_folder(run, save, samples):
    assert "Give --save a folder" in run("run", save(DOUBLING), "--inputs", samples, "--save", "out.npz").err
    assert run("run", save(DOUBLING), "--inputs", samples, "--save", "out").status == 0
    assert [np.load(f"out/{number}.npz")["y"][0, 0] for number in range(3)] == [0, -2, -4]


@pytest.mark.parametrize("flags", ["--inputs data --save data", "--save data/0.npz"])
def test_no_sample_is_written_over(run, save, samples, flags):
    before = Path("data/0.npz").read_bytes()
    assert run("run", save(DOUBLING), *flags.split()).status == 2
    assert Path("data/0.npz").read_bytes() == before


def test_a_sample_that_does_not_fit_is_named_and_nothing_is_saved(run, save, samples):
    np.savez("data/2.npz", x=np.ones((1, 4)))
    outcome = run("run", save(DOUBLING), "--inputs", samples, "--save", "out")
    assert outcome.status == 2
    assert "2.npz" in outcome.err
    assert not Path("out").exists()


@pytest.mark.parametrize(("saved", "flags", "status"), [(-2, [], 0), (-2.1, [], 1), (-2.1, ["--atol", "0.2"], 0)])
def test_test_data_are_held_against_their_outputs(run, save, saved, flags, status):
    folder = Path("data/test_data_set_0")
    folder.mkdir(parents=True)
    for name, value in (("input_0.pb", 1), ("output_0.pb", saved)):
        onnx.save_tensor(onnx.numpy_helper.from_array(np.full((1, 3), value, np.float32)), folder / name)
    outcome = run("run", save(DOUBLING), "--inputs", "data", *flags)
    assert outcome.status == status
    assert ("differ" if status else "match") in outcome.out


def test_names_stay_text(run, save):
    model = onnx.load(save(DOUBLING))
    model.graph.output[0].name = model.graph.node[1].output[0] = "y\x1b[2J"
    Path("labels.txt").write_text("a\x1b[2J\nb\nc")
    outcome = run("run", save(model), "--labels", "labels.txt")
    assert outcome.status == 0
    assert "\x1b" not in outcome.out


def test_a_classifier_may_end_in_a_convolution(save):
    model = save("g (float[1,3,1,1] x) => (float[1,3,1,1] y) { y = Neg(x) }")
    (sample,) = onnxtools.run(model, inputs={"x": [[[[2]], [[1]], [[3]]]]}, labels=["cat", "dog", "fox"]).samples
    assert [each.label for each in sample.outputs[0].top[0].classes] == ["dog", "cat", "fox"]


def test_a_dim_that_contradicts_the_arrays_is_refused(save):
    with pytest.raises(onnxtools.OnnxToolsError, match=r"'x' is \[1, 3\]"):
        onnxtools.run(save(DOUBLING), inputs="x=[[1, 2, 3]]", dims={"N": 4})


def test_each_sample_keeps_its_own_values_beside_generated_ones(save):
    model = save("g (float[N] x, float[N] other) => (float[N] y, float[N] z) { y = Neg(x) z = Add(x, other) }")
    samples = onnxtools.run(model, inputs=["x=[1]", "x=[2]", "x=[3, 4]"]).samples
    assert [sample.values["y"].tolist() for sample in samples] == [[-1], [-2], [-3, -4]]
    assert {sample.generated for sample in samples} == {("other",)}
