"""Install releases of ONNX Runtime side by side in a scratch folder, and question them."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

DEFAULT_FOLDER = Path(tempfile.gettempdir()) / "onnxtools-wheels"
CRASHED = "the process crashed"
_FIRST_WITH_NUMPY_2 = (1, 19)


def install(requirement: str, target: Path) -> Path:
    if not target.exists():
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--no-deps"]
        subprocess.run([*pip, "--target", str(target), requirement], check=True)
    return target


def _probe(release: str, folder: Path, question: str, text: str = "") -> subprocess.CompletedProcess[str]:
    paths = [install(f"onnxruntime=={release}.*", folder / release)]
    if tuple(map(int, release.split("."))) < _FIRST_WITH_NUMPY_2:
        paths.append(install("numpy<2", folder / "numpy1"))
    command = [sys.executable, str(Path(__file__).with_name("runtime_probe.py")), question]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, paths))}
    return subprocess.run(command, input=text, env=environment, capture_output=True, text=True, errors="replace")


def registry(release: str, folder: Path) -> dict[str, Any]:
    """The CPU kernels and the operator schemas of the newest patch of a minor release."""
    done = _probe(release, folder, "registry")
    if done.returncode:
        raise SystemExit(f"onnxruntime {release} did not start:\n{done.stderr}")
    answer: dict[str, Any] = json.loads(done.stdout)
    return answer


def session_errors(release: str, folder: Path, models: Sequence[Path], *, run: bool = False) -> dict[Path, str | None]:
    """The error of creating a session for each model, and with `run` of its first run, or None.

    Answers are kept in the folder for the next time.
    """
    question = "runs" if run else "sessions"
    cache = folder / f"{question}-{release}.json"
    known = json.loads(cache.read_text(encoding="utf-8")) if cache.exists() else {}
    keys = {model: f"{model.absolute()}:{model.stat().st_mtime_ns}" for model in models}
    while waiting := [model for model in models if keys[model] not in known]:
        done = _probe(release, folder, question, "".join(f"{model}\n" for model in waiting))
        answers = [json.loads(line) for line in done.stdout.splitlines()]
        if done.returncode > 0:
            raise SystemExit(f"onnxruntime {release} did not start:\n{done.stderr}")
        if len(answers) < len(waiting):
            answers.append(CRASHED)
        known.update(zip((keys[model] for model in waiting), answers, strict=False))
        cache.write_text(json.dumps(known), encoding="utf-8")
    return {model: known[keys[model]] for model in models}
