"""Convert models with `--runtime`, run them in that release's real wheel, and compare with the installed onnxruntime.

convert_for_runtime.py 1.16 [--float16] MODEL...      Each MODEL.onnx needs its inputs beside it, as MODEL.npz.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import runtime_wheels

import onnxtools

TOLERANCE, FLOAT16_TOLERANCE = 1e-3, 2e-2
"""Of an output's largest magnitude."""

RUN = """
import sys, numpy, onnxruntime
model, inputs, outputs = sys.argv[1:]
session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
numpy.savez(outputs, *session.run(None, dict(numpy.load(inputs))))
"""


def outputs_of(model: Path, inputs: Path, wheels: list[Path]) -> list[np.ndarray] | str:
    """Or the last line of the error."""
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, wheels)), "ORT_DISABLE_TELEMETRY": "1"}
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-c", RUN, str(model), str(inputs), f"{folder}/outputs.npz"]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, errors="replace")
        if done.returncode:
            return done.stderr.strip().rpartition("\n")[2] or runtime_wheels.CRASHED
        return list(np.load(command[-1]).values())


def fault(model: Path, converted: Path, wheels: list[Path], tolerance: float) -> str | None:
    wanted = outputs_of(model, model.with_suffix(".npz"), [])
    found = outputs_of(converted, model.with_suffix(".npz"), wheels)
    if isinstance(wanted, str):
        return f"the original fails: {wanted}"
    if isinstance(found, str):
        return found
    for old, new in zip(wanted, found, strict=True):
        limit = tolerance * max(np.abs(old.astype(float)).max(initial=0), 1e-6)
        if old.shape != new.shape or not np.allclose(old.astype(float), new, rtol=0, atol=limit):
            return "an output differs"
    return None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("release")
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--float16", action="store_true")
    args = parser.parse_args()
    cache = runtime_wheels.DEFAULT_FOLDER
    wheels = [runtime_wheels.install(f"onnxruntime=={args.release}.*", cache / args.release)]
    wheels.append(runtime_wheels.install("numpy<2", cache / "numpy1"))
    tolerance = FLOAT16_TOLERANCE if args.float16 else TOLERANCE
    right = wrong = 0
    for model in args.models:
        with tempfile.TemporaryDirectory() as folder:
            try:
                result = onnxtools.convert(model, output_dir=folder, runtime=args.release, float16=args.float16)
            except onnxtools.OnnxToolsError as error:
                print(f"{model.name}: refused: {error}")
                continue
            if result.path is None:
                print(f"{model.name}: not saved: {result.verification.reason}")
                continue
            problem = fault(model, result.path, wheels, tolerance)
        print(f"{model.name}: {result.verification.status}, {problem or 'same outputs'}. {result.steps[0].summary}")
        right += problem is None
        wrong += problem is not None
    print(f"Of {len(args.models)}, {right} are saved and right in onnxruntime {args.release}, and {wrong} wrong.")
    return 1 if wrong else 0


if __name__ == "__main__":
    raise SystemExit(main())
