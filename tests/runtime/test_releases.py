"""uv is real, but offline: its only packages are stand-ins in a folder."""

import shutil
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import onnxruntime
import pytest

from onnxtools.errors import OnnxToolsError
from onnxtools.runtime import releases
from onnxtools.runtime.session import Runtime
from onnxtools.runtime.target import Target, TargetUnavailableError


def write_wheel(folder, name, version):
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        info = f"{name}-{version}.dist-info"
        wheel.writestr(f"{name}/__init__.py", f"__version__ = {version!r}")
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{info}/RECORD", "")


@pytest.fixture
def cache(tmp_path, monkeypatch):
    (wheels := tmp_path / "wheels").mkdir()
    for name, version in [("onnxruntime", "1.9.0"), ("onnxruntime", "1.9.2"), ("numpy", "1.0"), ("numpy", "2.0")]:
        write_wheel(wheels, name, version)
    settings = {"UV_OFFLINE": 1, "UV_NO_CONFIG": 1, "UV_FIND_LINKS": wheels, "UV_CACHE_DIR": tmp_path / "uv"}
    for name, value in {**settings, "ONNXTOOLS_CACHE_DIR": tmp_path / "cache", "ONNXTOOLS_OFFLINE": 0}.items():
        monkeypatch.setenv(name, str(value))
    return tmp_path / "cache"


def version_of(**target):
    with Runtime(Target(**target)) as runtime:
        return runtime.version


def test_a_release_is_fetched_once_and_then_works_offline(cache, capsys, monkeypatch):
    assert version_of(release="1.9") == "1.9.2"
    assert "Fetching onnxruntime==1.9.*" in capsys.readouterr().err
    assert [path.name for path in cache.rglob("numpy-*")] == ["numpy-1.0.dist-info"]
    monkeypatch.setenv("ONNXTOOLS_OFFLINE", "1")
    assert version_of(release="1.9") == "1.9.2" and not capsys.readouterr().err


def test_a_patch_is_taken_as_named(cache):
    assert version_of(release="1.9.0") == "1.9.0"


def test_the_installed_release_is_not_fetched(cache):
    assert version_of(release=onnxruntime.__version__.rpartition(".")[0]) == onnxruntime.__version__
    assert not cache.exists()


def test_offline_nothing_is_fetched(cache, monkeypatch):
    monkeypatch.setenv("ONNXTOOLS_OFFLINE", "1")
    with pytest.raises(TargetUnavailableError, match="ONNXTOOLS_OFFLINE"):
        version_of(release="1.9")
    assert not cache.exists()


def test_a_release_without_a_wheel_is_not_built(cache):
    with zipfile.ZipFile(cache.parent / "wheels" / "onnxruntime-1.8.0.zip", "w") as source:
        source.writestr("onnxruntime-1.8.0/setup.py", "raise SystemExit('built')")
    with pytest.raises(TargetUnavailableError, match="no wheel"):
        version_of(release="1.8")
    assert not list(cache.iterdir())


def test_two_fetches_at_once_leave_one_release(cache):
    with ThreadPoolExecutor() as pool:
        assert len(set(pool.map(releases.interpreter, ["1.9"] * 2))) == 1
    assert len(list(cache.iterdir())) == 1 and version_of(release="1.9") == "1.9.2"


def test_an_interrupted_fetch_leaves_nothing(cache, monkeypatch):
    run = subprocess.run

    def interrupted(command, **keywords):
        done = run(command, **keywords)
        if "numpy<2" in command:
            raise KeyboardInterrupt
        return done

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(subprocess, "run", interrupted)
        version_of(release="1.9")
    assert not list(cache.iterdir()) and version_of(release="1.9") == "1.9.2"


def test_a_release_whose_python_is_gone_is_fetched_again(cache):
    shutil.rmtree(releases.interpreter("1.9").parent)
    assert version_of(release="1.9") == "1.9.2"


def test_python_is_an_interpreter_or_an_environment(cache):
    python = releases.interpreter("1.9")
    assert version_of(python=str(python)) == version_of(python=str(python.parent.parent), release="1.9") == "1.9.2"
    with pytest.raises(OnnxToolsError, match=r"has onnxruntime 1\.9\.2, but --runtime is 1\.16"):
        version_of(python=str(python), release="1.16")


def test_a_wrong_python_is_named(tmp_path):
    with pytest.raises(OnnxToolsError, match="neither an interpreter nor"):
        version_of(python=str(tmp_path))
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path], check=True)
    with pytest.raises(OnnxToolsError, match="No module named 'onnxruntime'"):
        version_of(python=str(tmp_path))


def test_the_child_imports_nothing_from_the_current_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("onnxruntime.py").write_text("__version__ = 'planted'")
    assert version_of(python=sys.executable) == onnxruntime.__version__
