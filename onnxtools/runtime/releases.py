"""The cache of onnxruntime's releases. Each is a virtual environment with the official wheel and numpy, made by uv.

An environment is built in a temporary folder and renamed when it is whole. So an interrupted fetch leaves nothing that
looks like a release, and of two commands that fetch at once, the first to finish wins.
"""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from onnxtools.runtime.target import TargetUnavailableError

_OLDEST_RELEASE = (1, 6)
"""Older ones lack the session settings that we use."""
_FIRST_WITH_NUMPY_2 = (1, 19)
_OLDEST_PYTHON, _NEWER_PYTHONS = 8, 4
_SECONDS = 900
_PYTHON = "Scripts/python.exe" if os.name == "nt" else "bin/python"
_WHEELS_ONLY = ("--only-binary", ":all:", "--no-deps")

_failures: dict[Path, str] = {}
"""A command may ask for a release many times, and must not wait for the network each time."""


def interpreter(release: str) -> Path:
    """The Python of a release such as "1.16" or "1.16.3", fetched if need be. Raises `TargetUnavailableError`."""
    folder = _cache() / f"onnxruntime-{release}-{sysconfig.get_platform()}"
    if (folder / _PYTHON).exists():
        return folder / _PYTHON
    if os.environ.get("ONNXTOOLS_OFFLINE", "").strip().lower() not in ("", "0", "false", "no", "off"):
        raise TargetUnavailableError(
            f"onnxruntime {release} is not at hand, and ONNXTOOLS_OFFLINE forbids fetching it."
        )
    if folder not in _failures:
        try:
            _fetch(release, folder)
            return folder / _PYTHON
        except (_FetchError, OSError) as error:
            _failures[folder] = f"onnxruntime {release} could not be fetched: {str(error).rstrip('.')}."
    raise TargetUnavailableError(_failures[folder])


class _FetchError(Exception):
    """The message is the reason."""


def _cache() -> Path:
    import platformdirs

    chosen = os.environ.get("ONNXTOOLS_CACHE_DIR")
    return Path(chosen).expanduser().absolute() if chosen else platformdirs.user_cache_path("onnxtools", False)


def _fetch(release: str, folder: Path) -> None:
    numbers = tuple(map(int, release.split(".")))
    if numbers < _OLDEST_RELEASE:
        raise _FetchError("onnxtools runs releases from 1.6 on")
    wheel = f"onnxruntime=={release}" if len(numbers) == 3 else f"onnxruntime=={release}.*"
    numpy = "numpy<2" if numbers < _FIRST_WITH_NUMPY_2 else "numpy"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="fetching-", dir=folder.parent) as name:
        staging = Path(name)
        print(f"Fetching {wheel} and {numpy} into {folder}", file=sys.stderr)
        python = _python_with_wheel(wheel, staging)
        try:
            _uv(staging, "venv", "--no-project", "--python", python, "new")
        except _FetchError:
            # uv gives up at a Python on the PATH that doesn't start, as pyenv's inactive ones don't.
            _uv(staging, "venv", "--no-project", "--python", python, "--managed-python", "new")
        _uv(staging, "pip", "install", "--python", staging / "new" / _PYTHON, *_WHEELS_ONLY, wheel, numpy)
        if folder.exists() and not (folder / _PYTHON).exists():
            # The Python that it was made from has been removed.
            shutil.rmtree(folder, ignore_errors=True)
        try:
            (staging / "new").rename(folder)
        except OSError:
            if not (folder / _PYTHON).exists():
                raise


def _python_with_wheel(wheel: str, staging: Path) -> str:
    """Our own interpreter if that has one, or else the nearest version, which uv finds or downloads."""
    ours = sys.version_info.minor
    dry_run = ("pip", "install", "--dry-run", "--target", "none", "--python", sys.executable, *_WHEELS_ONLY, wheel)
    for minor in (*range(ours, _OLDEST_PYTHON - 1, -1), *range(ours + 1, ours + 1 + _NEWER_PYTHONS)):
        try:
            _uv(staging, *dry_run, "--python-version", f"3.{minor}")
        except _FetchError as error:
            if "No solution found" not in str(error):
                raise
            continue
        if minor == ours:
            return sys.executable
        print(f"It needs Python 3.{minor}, which is fetched too if this machine lacks it", file=sys.stderr)
        return f"3.{minor}"
    raise _FetchError("the package index has no wheel of it for this system")


def _uv(folder: Path, *arguments: str | Path) -> None:
    """It runs in `folder`, since a uv.toml in the current one, which may be a stranger's, could name another index."""
    try:
        from uv import find_uv_bin

        program: str | None = find_uv_bin()
    except (ImportError, FileNotFoundError):
        program = shutil.which("uv")
    if program is None:
        raise _FetchError("that needs uv. Run `pip install uv`")
    command = [program, "--color", "never", *arguments]
    try:
        done = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, timeout=_SECONDS)
    except subprocess.TimeoutExpired as error:
        raise _FetchError(f"uv gave no answer in {_SECONDS} s") from error
    if done.returncode:
        text = done.stderr.decode(errors="replace")
        raise _FetchError(" ".join(f"\n{text}".rpartition("\nerror: ")[2].split())[:400])
