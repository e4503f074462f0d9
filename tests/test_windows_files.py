"""Windows removes or replaces no file that is open or mapped, and no folder that is a process's current one.

Linux allows all that, so here the calls are made to refuse what /proc shows this process or a child to hold.
"""

import gc
import io
import mmap
import os
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
import pytest

from onnxtools.runtime.session import Session

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")

SIDE = 256


def iter_our_processes():
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            parent = (folder / "stat").read_text().rpartition(")")[2].split()[1]
            if str(os.getpid()) in (folder.name, parent):
                yield folder


def held_paths():
    held = set()
    for process in iter_our_processes():
        with suppress(OSError):
            held.add(os.readlink(process / "cwd"))
            held.update(line.split(maxsplit=5)[-1] for line in (process / "maps").read_text().splitlines())
            for link in (process / "fd").iterdir():
                with suppress(OSError):
                    if link.is_file():  # rmtree opens folders, but not on Windows.
                        held.add(os.readlink(link))
    return held


@pytest.fixture
def refused(tmp_path, monkeypatch):
    """The paths that Windows would have refused, also where the caller swallowed the error."""
    paths = []

    def guarded(call):
        def guard(*names, **options):
            folder = f"/proc/self/fd/{options['dir_fd']}" if options.get("dir_fd") is not None else ""
            held = held_paths()
            for name in names:
                path = os.path.realpath(os.path.join(folder, name))
                if path in held:
                    paths.append(path)
                    raise OSError(f"{path} is being used by another process")
            return call(*names, **options)

        return guard

    for name in ("unlink", "remove", "replace", "rename", "rmdir"):
        monkeypatch.setattr(os, name, guarded(getattr(os, name)))
    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    monkeypatch.chdir(tmp_path)
    return paths


def write_model(name, seed=0, index=0, **options):
    """The runtime maps a weight file of this size. With an `index` past the end, the model loads and then fails."""
    model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["" : 17]>
        g (float[N, {SIDE}] x) => (float[N, 1] y) {{
            product = MatMul(x, w)
            same = Identity(product)
            index = Constant<value_ints = [{index}]>()
            y = Gather<axis = 1>(same, index)
        }}""")
    weight = np.random.default_rng(seed).normal(size=(SIDE, SIDE)).astype(np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    onnx.save(model, name, **options)


@pytest.fixture
def finishes(refused, run, monkeypatch, tmp_path):
    """Run a command with `model.onnx` on standard input. Nothing may be refused, or left behind."""
    write_model("model.onnx", save_as_external_data=True, location="model.data")
    write_model("other.onnx", seed=1)
    write_model("failing.onnx", index=SIDE, save_as_external_data=True, location="failing.data")

    def finishes(line, status=0, piped="model.onnx"):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(Path(piped).read_bytes())))
        outcome = run(*line.split())
        gc.collect()
        assert refused == []
        assert outcome.status == status, outcome.err
        assert [*tmp_path.glob("temporary/onnxtools-*"), *tmp_path.rglob(".onnxtools-*")] == []

    return finishes


def test_the_emulation_refuses_what_windows_does(refused):
    Path("file").write_text("text")
    Path("folder").mkdir()
    with open("file", "rb") as file, pytest.raises(OSError, match="being used"):
        os.replace("file", file.name + ".moved")
    with open("file", "rb") as file:
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    with mapped, pytest.raises(OSError, match="being used"):
        Path("file").unlink()
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, cwd="folder"), pytest.raises(OSError, match="being used"):
        os.rmdir("folder")
    os.unlink("file")
    os.rmdir("folder")
    assert len(refused) == 3


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("convert - --opset 13 --batch 2 --simplify --float16 -o out.onnx", 0),
        ("convert - -o out.textproto", 0),
        ("extract - --to same --test-data data -o out.onnx", 0),
        ("extract model.onnx --anonymize -o out.onnx", 0),
        ("profile - --runs 1", 0),
        ("diff - other.onnx --layers", 1),
        ("check - --run", 0),
        ("convert failing.onnx --opset 13 -o out.onnx", 0),
        ("profile failing.onnx --runs 1", 2),
        ("diff model.onnx failing.onnx --layers", 2),
    ],
)
def test_commands_let_go_before_they_remove(finishes, line, status):
    finishes(line, status)


def test_a_result_replaces_an_earlier_one(finishes):
    finishes("convert model.onnx -o out.onnx")
    finishes("convert model.onnx --opset 13 -o out.onnx")


def test_ort_format_in_and_out(finishes):
    finishes("create out.ort 17")
    finishes("convert - -o out.ort")
    finishes("convert - -o back.onnx", piped="out.ort")
    finishes("profile out.ort --runs 1")


@pytest.mark.parametrize("line", ["convert - --opset 13 -o out.onnx", "profile -", "diff - other.onnx --layers"])
def test_ctrl_c_while_the_model_is_open(finishes, monkeypatch, line):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(Session, "run", interrupt)
    monkeypatch.setattr(Session, "time_runs", interrupt)
    finishes(line, 130)
