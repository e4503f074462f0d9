import json
import platform

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

NETWORK = """g (float[N,T,8] x) => (float[N,T,2] y) {
    ["/body/M"] h = MatMul(x, a)  ["/body/Sin"] s = Sin(h)  ["/head/E"] y = Einsum<equation = "ntk,kj->ntj">(s, b) }"""
QUICK = ("--runs", 3, "--threads", 1)

# The child imports this as it starts. It gives the real runtime a provider that only pretends to run the MatMuls.
FAKE_PROVIDER = """
import os, re
import onnxruntime

NAME, MODE, Real = "FakeExecutionProvider", os.environ["FAKE_MODE"], onnxruntime.InferenceSession

class Session(Real):
    def __init__(self, path, options, providers, provider_options, enable_fallback=True):
        self.fake = NAME in providers
        if self.fake and MODE == "raises":
            if not enable_fallback:
                raise RuntimeError("no device was found")
            self.fake = False
        if self.fake and MODE == "compiles" and options.optimized_model_filepath:
            raise RuntimeError("Unable to serialize model as it contains compiled nodes")
        super().__init__(path, options, providers=["CPUExecutionProvider"])

    def get_providers(self):
        return ([NAME] if self.fake and MODE != "skipped" else []) + super().get_providers()

    def end_profiling(self):
        path = super().end_profiling()
        lines = open(path).readlines()
        with open(path, "w") as file:
            for line in lines:
                if self.fake and '"MatMul"' in line:
                    line = line.replace("CPUExecutionProvider", NAME)
                    if MODE == "compiles":
                        line = line.replace('"MatMul"', '"Blob_0"').replace("/body/M", "Fake_Blob_0")
                file.write(line)
        return path

onnxruntime.InferenceSession = Session
onnxruntime.get_available_providers = lambda: [NAME, "CPUExecutionProvider"]
"""


def network(text=NETWORK):
    model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["" : 21]>' + text)
    for name, shape in {"a": (8, 64), "b": (64, 2)}.items():
        model.graph.initializer.append(numpy_helper.from_array(np.ones(shape, np.float32), name))
    return model


@pytest.fixture
def fake(tmp_path, monkeypatch):
    def fake(mode):
        (tmp_path / "site").mkdir()
        (tmp_path / "site" / "sitecustomize.py").write_text(FAKE_PROVIDER)
        monkeypatch.syspath_prepend(tmp_path / "site")
        monkeypatch.setenv("FAKE_MODE", mode)

    return fake


def test_json_states_the_sample_sizes_and_the_runs(run, save):
    outcome = run("profile", save(network()), "--json", "--runs", 23, "--threads", 2, "--dim", "N=3")
    found = json.loads(outcome.out)
    (model,) = found["models"]
    assert (found["speedup"], model["runs"], model["threads"]) == (None, 23, 2)
    assert model["input_shapes"] == {"x": [3, 128, 8]}
    assert "taken as T=128." in outcome.err
    assert 0 < model["latency_ms"]["p10"] <= model["latency_ms"]["median"] <= model["latency_ms"]["p90"]
    assert model["session_ms"] > 0
    assert {row["name"]: row["macs"] for row in model["modules"]} == {"body": 384 * 512, "head": 384 * 128}
    assert {row["name"] for row in model["nodes"]} == {"/body/M", "/body/Sin", "/head/E"}


def test_the_peak_memory_is_not_the_callers(run, save):
    ballast = np.ones(400 << 20, np.uint8)
    (model,) = json.loads(run("profile", save(network()), "--json", *QUICK).out)["models"]
    assert model["peak_memory_bytes"] is None or 10 << 20 < model["peak_memory_bytes"] < ballast.nbytes


def test_a_model_that_refuses_the_sample_sizes_runs_at_others(run, save):
    """Only a run shows that the table has no row 127."""
    path = save("""g (float[1,T] x) => (float[T] y) <float[8] table = {1,2,3,4,5,6,7,8}, int64 last = {1}> {
        ones = Equal(x, x)  counts = Cast<to = 7>(ones)  total = CumSum<exclusive = 1>(counts, last)
        rows = Squeeze(total)  y = Gather(table, rows) }""")
    outcome = run("profile", path, "--json", *QUICK)
    assert json.loads(outcome.out)["models"][0]["input_shapes"]["x"][1] <= 8
    assert "does not run at the sample sizes" in outcome.err
    refused = run("profile", path, "--dim", "T=9")
    assert refused.status == 2
    assert f"{path}: onnxruntime can't run it" in refused.err


@pytest.mark.parametrize("order", [1, -1])
def test_a_free_dim_takes_the_other_models_size(run, save, order):
    paths = [save(network()), save(network(NETWORK.replace("N,T", "2,7")), "fixed.onnx")][::order]
    outcome = run("profile", *paths, "--json", *QUICK)
    found = json.loads(outcome.out)
    assert [model["input_shapes"] for model in found["models"]] == [{"x": [2, 7, 8]}] * 2
    assert found["comparison"]["rounds"] == 3
    assert "shapes" not in outcome.err


def test_models_of_different_shapes_are_compared_with_a_warning(run, save):
    paths = [save(network(NETWORK.replace("N,T", sizes)), f"{sizes}.onnx") for sizes in ("1,7", "2,7")]
    outcome = run("profile", *paths, *QUICK)
    assert "inputs of different shapes" in outcome.err
    for words in ("inputs of B     x [2, 7, 8]", "3 alternating rounds", "Difference by operator"):
        assert words in outcome.out


@pytest.mark.parametrize("twice", [False, True])
def test_names_stay_text_and_tables_fit_100_columns(run, save, twice):
    model = network()
    model.graph.node[0].name = '/\x1b[31m"\\\n' + "long/" * 60 + "end"
    model.graph.node[1].name = "/" + "宽" * 90 + "/Sin"
    path = save(model, "m" * 120 + ".onnx")
    outcome = run("profile", path, *[path] * twice, *QUICK)
    assert "\x1b" not in outcome.out
    assert max(len(line) + line.count("宽") for line in outcome.out.splitlines()) <= 100
    assert "long/end" in outcome.out
    assert "100.0% of the time" in outcome.out


def test_external_weights_are_read_and_nothing_is_left_behind(run, tmp_path, monkeypatch):
    folder, scratch = tmp_path / "models", tmp_path / "scratch"
    folder.mkdir()
    scratch.mkdir()
    onnx.save(network(), folder / "m.onnx", save_as_external_data=True, location="m.data")
    monkeypatch.chdir(folder)
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    before = folder.stat().st_mtime_ns
    assert run("profile", "m.onnx", *QUICK).status == 0
    assert (folder.stat().st_mtime_ns, list(scratch.iterdir())) == (before, [])
    (folder / "m.data").unlink()
    outcome = run("profile", "m.onnx")
    assert outcome.status == 2
    assert "m.data" in outcome.err


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--provider", "nowhere"], "has no provider 'nowhere'. Installed are "),
        (["--runs", "0"], "runs is 0"),
        (["--threads", "-1"], "threads is -1"),
        (["--seconds", "nan"], "seconds is nan"),
        (["--top", "0"], "--top is 0"),
        (["--dim", "Z=1"], "no input has a dim named 'Z'"),
        (["--input-shape", "z=1"], "no input is named 'z'"),
        (["--inputs", "x.npz", "--dim", "T=9"], "'T' is given as 9"),
        (["--inputs", "x.npz", "--input-shape", "x=1,9,8"], "the array for 'x' is [1, 3, 8]"),
        (["--html", "model.onnx"], "model.onnx"),
    ],
)
def test_bad_usage_names_its_cause(run, save, tmp_path, monkeypatch, flags, words):
    monkeypatch.chdir(tmp_path)
    np.savez("x.npz", x=np.ones((1, 3, 8)))
    outcome = run("profile", save(network()), *flags)
    assert (outcome.status, outcome.out) == (2, "")
    assert words in outcome.err


@pytest.mark.parametrize(("mode", "words"), [("skipped", "did not start"), ("raises", "no device was found")])
def test_a_provider_that_does_not_start_is_never_replaced_by_the_cpu(run, save, fake, mode, words):
    fake(mode)
    outcome = run("profile", save(network()), "--provider", "fake")
    assert (outcome.status, outcome.out) == (2, "")
    assert words in outcome.err


@pytest.mark.parametrize("mode", ["runs", "compiles"])
def test_the_nodes_that_fell_back_are_named_with_their_share_of_the_macs(run, save, fake, mode):
    fake(mode)
    (model,) = json.loads(run("profile", save(network()), "--provider", "fake", "--json", *QUICK).out)["models"]
    device, cpu = model["providers"]
    assert (device["name"], device["mac_share"], cpu["mac_share"]) == ("FakeExecutionProvider", 0.8, 0.2)
    assert cpu["nodes"] == ["/body/Sin", "/head/E"]
    assert model["attributed"] == pytest.approx(1 if mode == "runs" else cpu["time_share"])


def test_a_provider_that_takes_no_node_is_a_warning(run, save, fake):
    fake("runs")
    outcome = run("profile", save("g (float[2] x) => (float[2] y) { y = Sin(x) }"), "--provider", "fake", *QUICK)
    assert "FakeExecutionProvider took none of its nodes" in outcome.err
    assert "Fell back to the CPU: 1 Sin." in outcome.out


def test_every_sample_is_timed_and_the_slowest_is_looked_at(run, save, tmp_path):
    model = save("g (float[N,64] x) => (float[N,N] y) { t = Transpose(x)  y = MatMul(x, t) }")
    (tmp_path / "data").mkdir()
    for name, rows in {"a": 1, "b": 1000, "c": 0}.items():
        np.savez(tmp_path / "data" / name, x=np.ones((rows, 64), np.float32))
    found = json.loads(run("profile", model, "--inputs", tmp_path / "data", *QUICK, "--json").out)
    (measured,) = found["models"]
    assert [sample["source"][-5:] for sample in measured["samples"]] == ["a.npz", "b.npz", "c.npz"]
    assert found["slowest_sample"].endswith("b.npz") and measured["macs"] == 1000 * 1000 * 64


@pytest.mark.parametrize("rows", [0, 5])
def test_empty_tensors(run, save, tmp_path, rows):
    text = """g (float[N,6] x) => (float[n,2] y) <float[6,2] w = {1,1,1,1,1,1,1,1,1,1,1,1}, int64[1] last = {1}> {
        s = ReduceSum <keepdims = 0> (x, last)  k = Cast <to = 9> (s)  found = Compress <axis = 0> (x, k)
        y = MatMul(found, w)
    }"""
    np.savez(tmp_path / "x.npz", x=np.zeros((rows, 6), np.float32))
    outcome = run("profile", save(text), save(text), "--inputs", tmp_path / "x.npz", *QUICK, "--json")
    assert [model["macs"] for model in json.loads(outcome.out)["models"]] == [0, 0]


def test_a_model_that_does_not_load_has_its_node_named(run, save):
    outcome = run("profile", save("g (int16[2] x) => (int16[2] y) { a = Neg(x)  b = Tanh(a)  y = Neg(b) }"))
    assert outcome.status == 2 and "--from a --to b` cuts out" in outcome.err


def test_the_times_of_an_emulator_are_called_that(run, save):
    pytest.importorskip("onnxruntime_qnn")
    outcome = run("profile", save("g (float[1,8] x) => (float[1,8] y) { y = Relu(x) }"), "--provider", "qnn", *QUICK)
    assert ("emulator" in outcome.out) == ("emulator" in outcome.err) == (platform.machine() in ("x86_64", "AMD64"))
