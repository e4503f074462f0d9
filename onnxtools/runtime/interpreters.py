"""Which Python has a target's onnxruntime: ours, the user's own, or one in the cache of releases."""

import functools
import os
import shutil
from pathlib import Path

from onnxtools.errors import OnnxToolsError
from onnxtools.runtime import providers, releases
from onnxtools.runtime.target import Target, TargetUnavailableError
from onnxtools.worker import Worker, WorkerError

_SECONDS_TO_IMPORT = 120
_IN_AN_ENVIRONMENT = ("bin/python", "bin/python3", "Scripts/python.exe", "python.exe", "python")


def find_interpreter(target: Target) -> tuple[str, ...]:
    """The command that starts it, which is empty for our own."""
    if target.python:
        return _users_own(target, target.python)
    if target.release is None or _is_installed(target):
        return ()
    python = releases.interpreter(target.release)
    # The user's PYTHONPATH and site folder must not put another onnxruntime in front.
    command = (str(python), "-I")
    try:
        _version(command)
    except (WorkerError, OSError) as error:
        cause = f"onnxruntime {target.release} doesn't start on this machine: {error}"
        raise TargetUnavailableError(f"{cause}. To fetch it again, delete {python.parent.parent}.") from error
    return command


def _is_installed(target: Target) -> bool:
    try:
        return target.fits(_version(()))
    except WorkerError:
        return False


def _users_own(target: Target, python: str) -> tuple[str, ...]:
    path = Path(python).expanduser()
    places = [str(path / name) for name in _IN_AN_ENVIRONMENT] if path.is_dir() else [str(path), python]
    executable = next(filter(None, map(shutil.which, places)), None)
    if executable is None:
        raise OnnxToolsError(f"--python: {python} is neither an interpreter nor the folder of an environment.")
    # Links stay as they are: that of a virtual environment leads out of it.
    command = (os.path.abspath(executable),)
    try:
        version = _version(command)
    except (WorkerError, OSError) as error:
        needs = "It must be Python 3.8 or later, with onnxruntime installed"
        raise OnnxToolsError(f"--python: {python} can't import onnxruntime: {error}. {needs}.") from error
    if not target.fits(version):
        raise OnnxToolsError(f"--python: {python} has onnxruntime {version}, but --runtime is {target.release}.")
    return command


@functools.cache
def _version(command: tuple[str, ...]) -> str:
    with Worker(_SECONDS_TO_IMPORT, interpreter=command) as worker:
        return worker.call(providers.runtime_version)
