"""No file of the user's is lost: the rule for outputs, as the commands apply it."""

import errno
import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from onnxtools import OnnxToolsError, edit_model, load
from onnxtools.formats.outputs import OutputFiles, write_text

COMMAND = [sys.executable, "-m", "onnxtools"]


def write(path, fill, data=None):
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> g (float[N,32] x) => (float[N,32] y) { y = MatMul(x, w) }'
    )
    model.graph.initializer.append(numpy_helper.from_array(np.full((32, 32), fill, "f"), "w"))
    model.producer_name = str(fill)
    onnx.save(model, path, save_as_external_data=bool(data), location=data, size_threshold=0)


def contents(folder):
    return {path.name: path.is_file() and path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("a.onnx", 0)
    write("b.onnx", 1, "b.data")
    write("v1.bin", 2, "model.onnx.data")
    write("text.textproto", 3, "text.data")
    Path("cut.onnx").write_bytes(Path("a.onnx").read_bytes()[:99])
    os.link("a.onnx", "alias")
    np.savez("in.npz", x=np.ones((2, 32), "f"))
    return tmp_path


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("analyze --html a.onnx b.onnx", "is a model"),
        ("analyze --html cut.onnx b.onnx", "is a model"),
        ("analyze --html v1.bin b.onnx", "is a model"),
        ("analyze --html text.textproto b.onnx", "is a model"),
        ("analyze --node_csv --html in.npz b.onnx", "is an .npz"),
        ("inspect b.onnx w --save a.onnx", "is a model"),
        ("inspect a.onnx w --save alias", "is the input"),
        ("inspect a.onnx w --save b.data", "weights of b.onnx"),
        ("inspect a.onnx w --save text.data", "weights of text.textproto"),
        ("analyze b.onnx --shape -o model.onnx", "weights of v1.bin"),
        ("analyze b.onnx --shape -o in.npz", "is an .npz"),
        ("analyze a.onnx --batch 2 --inputs in.npz -o in.npz", "an input of this call"),
        ("analyze a.onnx --shape -o new.onnx --html b.onnx", "is a model"),
        ("analyze a.onnx --shape -o new.onnx --html new.onnx", "in the same call"),
        ("analyze b.onnx --shape -o new.onnx --html new.onnx.data", "in the same call"),
        ("create model.onnx 17 --external-data --force", "weights of v1.bin"),
    ],
)
def test_a_slip_changes_nothing(line, cause, folder, run):
    before = contents(folder)
    outcome = run(*line.split())
    assert (outcome.status, contents(folder)) == (2, before)
    assert cause in outcome.err


@pytest.mark.parametrize("name", ["-", "/dev/stdin"])
def test_a_file_that_is_redirected_in_is_an_input(name, folder):
    before = contents(folder)
    with open("a.onnx") as model:
        done = subprocess.run([*COMMAND, "analyze", name, "--shape", "-o", "a.onnx"], stdin=model, capture_output=True)
    assert (done.returncode, contents(folder)) == (2, before)


def test_a_change_of_folder_does_not_hide_the_input(folder, monkeypatch):
    model = load("a.onnx")
    monkeypatch.chdir("..")
    with pytest.raises(OnnxToolsError, match="is the input"):
        edit_model(model, shape=True, output=folder / "a.onnx")


def test_a_second_run_replaces_its_own_files_and_keeps_their_modes(folder, run):
    line = ["analyze", "b.onnx", "--shape", "-o", "out.onnx", "--html", "out.html", "--node_csv"]
    names = ["out.onnx", "out.onnx.data", "out.html", "out.nodes.csv"]
    assert run(*line).status == 0
    for name in names:
        os.chmod(name, 0o600)
    assert run(*line).status == 0
    assert [os.stat(name).st_mode & 0o777 for name in names] == [0o600] * 4


@pytest.mark.parametrize("reader", ["top.onnx", "top.bin"])
def test_a_weight_file_gives_way_only_with_its_own_model(reader, folder, run):
    os.mkdir("weights")
    write(reader, 5, "weights/o.onnx.data")
    before = contents(folder / "weights")
    outcome = run("convert", "b.onnx", "-o", "weights/o.onnx")
    assert (outcome.status, contents(folder / "weights")) == (2, before)


def test_a_report_does_not_replace_the_weights_of_a_model_further_up(folder, run):
    os.mkdir("weights")
    write("top.onnx", 5, "weights/all")
    assert f"weights of {Path('../top.onnx')}" in run("analyze", "a.onnx", "--html", "weights/all").err


@pytest.mark.parametrize("shared", [False, True])
def test_the_weight_file_of_a_replaced_model_goes_with_it_unless_another_reads_it(shared, folder, run):
    assert run("convert", "b.onnx", "-o", "o.onnx").status == 0
    if shared:
        Path("copy.onnx").write_bytes(Path("o.onnx").read_bytes())
    assert run("convert", "a.onnx", "-o", "o.onnx").status == 0
    assert os.path.exists("o.onnx.data") == shared


@pytest.mark.parametrize("data", [None, "m.data"])
@pytest.mark.parametrize("line", ["convert m.onnx", "analyze m.onnx --shape -o ./", "extract m.onnx --to y"])
def test_a_default_name_replaces_only_the_same_bytes(line, data, folder, run):
    """With a weight file, the two models differ in that file alone."""

    def train(fill):
        Path("m.data").unlink(missing_ok=True)
        model = onnx.load("a.onnx")
        model.graph.initializer[0].CopyFrom(numpy_helper.from_array(np.full((32, 32), fill, "f"), "w"))
        onnx.save(model, "m.onnx", save_as_external_data=bool(data), location=data)

    train(4)
    assert [run(*line.split()).status for _ in range(2)] == [0, 0]
    train(5)
    before = contents(folder)
    outcome = run(*line.split())
    assert (outcome.status, contents(folder)) == (2, before)
    assert "with -o" in outcome.err


def test_a_link_is_written_through(folder, run):
    os.mkdir("store")
    write("store/real.onnx", 5)
    os.symlink("store/real.onnx", "link.onnx")
    assert run("analyze", "a.onnx", "--shape", "-o", "link.onnx").status == 0
    assert (os.path.islink("link.onnx"), load("store/real.onnx").producer_name) == (True, "0")
    assert "different folders" in run("analyze", "b.onnx", "--shape", "-o", "link.onnx").err


def test_a_name_that_ends_with_a_slash_is_a_folder(folder, run):
    assert run("analyze", "a.onnx", "--shape", "-o", "out/", "--html", "out/").status == 0
    assert sorted(os.listdir("out")) == ["a.shape.html", "a.shape.onnx"]


@pytest.mark.parametrize("name", ["-", "/dev/stdout"])
def test_standard_output_gets_the_files_bytes_alone(name, folder):
    done = subprocess.run([*COMMAND, "analyze", "b.onnx", "--shape", "-o", name, "--json"], capture_output=True)
    assert load(done.stdout).graph.initializers[0].numpy().sum() == 32 * 32
    assert json.loads(done.stderr)["totals"]["parameters"] == 32 * 32
    with open("log", "ab") as log:
        log.write(b"first\n")
        log.flush()
        subprocess.run([*COMMAND, "inspect", "a.onnx", "--graph", name], stdout=log, stderr=subprocess.DEVNULL)
    text = Path("log").read_text()
    assert text.startswith("first\ndigraph") and text.rstrip().endswith("}")


def test_a_fifo_is_opened_once(folder, run):
    os.mkfifo("pipe")
    received = []
    reader = threading.Thread(target=lambda: received.append(Path("pipe").read_bytes()), daemon=True)
    reader.start()
    outcome = run("analyze", "a.onnx", "--shape", "-o", "pipe", "--op")
    reader.join()
    assert "MatMul" in outcome.out
    assert load(received[0]).producer_name == "0"


@pytest.mark.parametrize(
    ("failure", "raised"), [(OSError(errno.ENOSPC, "full"), OnnxToolsError), (KeyboardInterrupt(), KeyboardInterrupt)]
)
def test_a_failure_leaves_the_old_file_alone(tmp_path, failure, raised):
    write_text(tmp_path / "out", "old")
    with pytest.raises(raised), OutputFiles() as outputs:
        outputs.write_text(tmp_path / "out", "half")
        raise failure
    assert contents(tmp_path) == {"out": b"old"}


def test_two_edits_to_one_name_never_pair_a_graph_with_other_weights(folder, monkeypatch):
    """The second edit starts when the first has moved its weights in, and gets every chance to overtake it."""
    write("c.onnx", 7, "c.data")
    second = threading.Thread(target=edit_model, args=["c.onnx"], kwargs={"shape": True, "output": "out.onnx"})
    replace = os.replace

    def slow(source, target):
        replace(source, target)
        if target == folder / "out.onnx.data" and not second.ident:
            second.start()
            second.join(0.5)

    monkeypatch.setattr(os, "replace", slow)
    edit_model("b.onnx", shape=True, output="out.onnx")
    second.join()
    result = load("out.onnx")
    assert float(result.producer_name) == result.graph.initializers[0].numpy()[0, 0] == 7


def test_onnxsim_leaves_the_current_folder_alone(folder, monkeypatch):
    from onnxtools.worker import Worker

    folders, call = [], Worker.call
    monkeypatch.setattr(Worker, "call", lambda self, *args: folders.append(call(self, os.getcwd)) or call(self, *args))
    edit_model("b.onnx", simplify=True, verify=False)
    assert [Path(each).name for each in folders] == ["scratch"]
