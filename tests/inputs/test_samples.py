"""The forms that `--inputs` takes, alone and combined."""

import io
import json
import pickle
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest

import onnxtools
from onnxtools.commands.input_options import for_argparse
from onnxtools.inputs.samples import read_samples

ONE = "float[N,2] x"
TWO = "float[N,2] x, int64 rate"


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def read(save):
    def read(signature, *inputs):
        model = onnxtools.load(save(f"g ({signature}) => (float y) {{ y = Constant <value_float = 1.0> () }}"))
        return read_samples([model], {"inputs": list(inputs)})

    return read


def save_tensor(path, array, name=""):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    onnx.save_tensor(onnx.numpy_helper.from_array(array, name), path)


def lists(samples):
    return [{name: array.tolist() for name, array in sample.feeds.items()} for sample in samples]


@pytest.mark.parametrize(
    "given",
    [
        *("a.npz", "a.npy", "a.json", "bare.json", "a.pb", "x=a.npy", "x=a.pb", "x=bare.json", "x=other.npz"),
        *("x=[[1, 2.5]]", "x = [(1., 2.5),]", "folder", "tests", "tests/test_data_set_0", "no_suffix", "x=1.npz"),
        Path("a.npy"),
        {"x": [[1, 2.5]]},
        {"x": np.array([[1, 2.5]], ml_dtypes.bfloat16)},
        {"x": np.array([[1, 2.5]], ">f4")},
    ],
)
def test_every_form_gives_the_same_array(read, given):
    x = np.array([[1, 2.5]])
    Path("folder").mkdir()
    for name in ("a.npz", "folder/a.npz", "x=1.npz"):
        np.savez(name, x=x)
    Path("no_suffix").write_bytes(Path("a.npz").read_bytes())
    np.savez("other.npz", x)
    np.save("a.npy", x)
    Path("a.json").write_text(json.dumps({"x": x.tolist()}), "utf-16")
    Path("bare.json").write_text(json.dumps(x.tolist()), "utf-8-sig")
    save_tensor("a.pb", x)
    save_tensor("tests/test_data_set_0/input_0.pb", x)
    (sample,) = read(ONE, given)
    assert sample.feeds["x"].dtype == np.float32
    assert sample.feeds["x"].tolist() == [[1, 2.5]]


def test_bytes_and_open_files(read):
    file = io.BytesIO()
    np.savez(file, x=[[1, 2]])
    file.seek(0)
    assert lists(read(ONE, file.getvalue(), file)) == [{"x": [[1, 2]]}] * 2


def test_a_folder_is_read_in_counting_order_without_its_hidden_files(read):
    Path("data").mkdir()
    for number in (10, 2):
        np.savez(f"data/{number}.npz", x=[[number, 0]])
    for name in ("._2.npz", ".DS_Store", "Thumbs.db", "README.md"):
        Path("data", name).write_text("no sample")
    samples = read(TWO, "data", "rate=8000")
    assert lists(samples) == [{"x": [[2, 0]], "rate": 8000}, {"x": [[10, 0]], "rate": 8000}]
    assert [Path(sample.source).name for sample in samples] == ["2.npz", "10.npz"]
    assert samples.warnings == ["data: skipped what is no sample: 'README.md'"]
    assert len(samples.files) == 2
    assert lists(samples[1:]) == lists(samples)[1:]


def test_series_for_different_inputs_pair_up(read):
    given = "x=[[1, 1]]", "x=[[2, 2]]", "rate=1", "rate=2"
    assert lists(read(TWO, *given)) == [{"x": [[1, 1]], "rate": 1}, {"x": [[2, 2]], "rate": 2}]
    with pytest.raises(onnxtools.OnnxToolsError, match="2 samples for 'x', and 3 for 'rate'"):
        read(TWO, *given, "rate=3")


def test_an_input_that_is_given_twice_is_refused(read):
    np.savez("a.npz", x=[[1, 2]], rate=1)
    with pytest.raises(onnxtools.OnnxToolsError, match=r"'rate' is given by both a\.npz and rate=2"):
        read(TWO, "a.npz", "rate=2")


def test_an_array_without_a_name_goes_to_the_one_input_that_fits(read):
    for name in ("a.npy", "mask.npy"):
        np.save(name, [[1, 0]])
    assert lists(read(TWO, "a.npy")) == [{"x": [[1, 0]]}]
    alike = "int64[1,2] ids, int64[1,2] mask"
    assert lists(read(alike, "mask.npy")) == [{"mask": [[1, 0]]}]
    assert lists(read(alike, "a.npy", "mask=[[1, 1]]")) == [{"ids": [[1, 0]], "mask": [[1, 1]]}]
    with pytest.raises(onnxtools.OnnxToolsError, match="fits the inputs 'ids', 'mask'"):
        read(alike, "a.npy")


def test_samples_are_read_when_they_are_asked_for(read):
    for name in ("a.npz", "b.npz"):
        np.savez(name, x=[[1, 2]])
    samples = read(ONE, "a.npz", "b.npz")
    Path("b.npz").unlink()
    with pytest.raises(onnxtools.OnnxToolsError, match=r"b\.npz"):
        samples[1]


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        ("uint8", np.array([300])),
        ("uint8", np.array([-1])),
        ("uint64", np.array([-1])),
        ("int64", np.array([2**63], np.uint64)),
        ("int64", np.array([2.0**63])),
        ("int32", np.array([1.5])),
        ("int32", np.array([1, np.nan])),
        ("int4", np.array([8])),
        ("bool", np.array([2])),
        ("float16", np.array([1e5])),
        ("float", np.array([1e300])),
        ("float", [10**400]),
        ("float", np.array([1j])),
        ("float", np.array(["1"])),
        ("float", np.zeros(1, "V2")),
        ("float", [None]),
        ("string", np.array([1])),
        ("string", np.array([b"\xff"])),
    ],
)
def test_a_value_that_the_type_cannot_hold_is_refused(read, kind, values):
    with pytest.raises(onnxtools.OnnxToolsError, match="'pixels'"):
        read(f"{kind}[N] pixels", {"pixels": values})


@pytest.mark.parametrize(
    ("kind", "given", "expected"),
    [
        ("int64[N]", "[9007199254740993, 2.0]", [9007199254740993, 2]),
        ("uint64[N]", "[18446744073709551615, 0]", [2**64 - 1, 0]),
        ("int64[1]", "16000", [16000]),
        ("int8[N]", "-128,127", [-128, 127]),
        ("bool", "true", True),
        ("bool[N]", "[False, 1]", [False, True]),
        ("float16[N]", "[-Infinity, 65504]", [-np.inf, 65504]),
        ("string[N]", "two words", ["two words"]),
        ("string[N]", '["a", "b"]', ["a", "b"]),
    ],
)
def test_values_in_place(read, kind, given, expected):
    assert lists(read(f"{kind} x", f"x={given}")) == [{"x": expected}]


def test_byte_strings_are_text(read):
    np.savez("a.npz", x=np.array(["café".encode()]))
    assert lists(read("string[N] x", "a.npz")) == [{"x": ["café"]}]


def test_a_saved_bfloat16_array_feeds_a_bfloat16_input(read):
    np.savez("a.npz", x=np.array([1.5, -2], ml_dtypes.bfloat16))
    assert read("bfloat16[N] x", "a.npz").first["x"].astype(float).tolist() == [1.5, -2]


def test_an_empty_list_is_an_empty_cache(read):
    Path("a.json").write_text('{"ids": [[1], [2]], "past": []}')
    assert read("int64[B,T] ids, float[B,4,P,8] past", "a.json").first["past"].shape == (2, 4, 0, 8)


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


@pytest.mark.parametrize("name", ["a.npz", "a.npy", "plain.npy"])
def test_no_pickle_is_loaded(read, name):
    np.savez("a.npz", x=np.array([Trap()]))
    np.save("a.npy", np.array([Trap()]))
    Path("plain.npy").write_bytes(pickle.dumps(Trap()))
    with pytest.raises(onnxtools.OnnxToolsError, match=name):
        read(ONE, name)
    assert not Path("unpickled").exists()


@pytest.mark.parametrize("name", ["b.npz", "b.npy", "b.json", "b.pb"])
@pytest.mark.parametrize("content", [b"", b"PK\x03\x04 cut", b"\x93NUMPY\x01\x00\x04\x00{'de", b'{"x": [[1], []]}'])
def test_a_damaged_sample_is_named(read, name, content):
    np.savez("a.npz", x=[[1, 2]])
    Path(name).write_bytes(content)
    with pytest.raises(onnxtools.OnnxToolsError, match=name):
        list(read(ONE, "a.npz", name))


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("z=1", "no input 'z'"),
        ("x=gone.npy", "No such file"),
        ("x=[[1, 2]", "no values"),
        ("x=[[1, 2], [3]]", "rows differ"),
        ("x=[1, 2]", "has 1 axes"),
        (".", "no samples"),
    ],
)
def test_mistakes_are_named(read, given, cause):
    with pytest.raises(onnxtools.OnnxToolsError, match=cause):
        read(ONE, given)


def test_test_data_go_by_name_or_else_by_number(read):
    save_tensor("data/test_data_set_0/input_0.pb", np.array(5), "rate")
    save_tensor("data/test_data_set_0/input_1.pb", np.ones((1, 2)), "x")
    save_tensor("data/test_data_set_1/input_0.pb", np.zeros((1, 2)))
    save_tensor("data/test_data_set_1/input_1.pb", np.array(6))
    save_tensor("data/test_data_set_1/output_0.pb", np.array(7.0))
    samples = read(TWO, "data")
    assert lists(samples) == [{"x": [[1, 1]], "rate": 5}, {"x": [[0, 0]], "rate": 6}]
    assert [sample.expected for sample in samples] == [{}, {"y": 7}]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("--inputs a.png b.jpg x=1 m.onnx", "--inputs a.png --inputs b.jpg --inputs x=1 m.onnx"),
        ("--inputs a.npz model.pb", "--inputs a.npz model.pb"),
        ("--inputs a.pb b.pb --dim N=1", "--inputs a.pb --inputs b.pb --dim N=1"),
        ("--normalize -1..1", "--normalize=-1..1"),
    ],
)
def test_several_files_follow_one_flag(typed, meant):
    assert for_argparse(typed.split()) == meant.split()
