"""Measure `onnxtools quantize` beside `onnxruntime.quantization`, and print Markdown tables.

    python scripts/quantize_benchmark.py --model minilm.onnx samples/minilm --model ocr.onnx samples/ocr

A folder of samples holds `calibrate/` and `test/`, each with one .npz file for each sample. Only `calibrate/` is given
to a quantizer. The first model should be a transformer: it also serves for `--method dynamic` and for the costs.
Heavy packages are imported on use, after the costs: on Linux, a child's peak memory starts from its parent's.
"""

import argparse
import multiprocessing
import os
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmark import cost, header, in_turn, row, run_once

RUN_SAMPLES = """import sys, pathlib, numpy, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1])
for path in pathlib.Path(sys.argv[2]).glob("*.npz"): session.run(None, dict(numpy.load(path)))"""
DYNAMIC = "import sys, onnxruntime.quantization as q; q.quantize_dynamic(sys.argv[1], sys.argv[3])"
STATIC = """import sys, pathlib, numpy, onnx, onnxruntime.quantization as q
model, samples, result = sys.argv[1:]
onnx.save(onnx.version_converter.convert_version(onnx.load(model), 13), result)
q.quant_pre_process(result, result, skip_symbolic_shape=True)
class Reader:
    feeds = (dict(numpy.load(path)) for path in pathlib.Path(samples).glob("*.npz"))
    def get_next(self): return next(self.feeds, None)
q.quantize_static(result, result, Reader(), per_channel=True)"""
PEERS = {"`quantize_dynamic`": DYNAMIC, "`quantize_static`, by channel, pre-processed": STATIC}

TIMED_ROUNDS = 7
LARGE_LAYERS, LARGE_WIDTH = 64, 2048


@dataclass(frozen=True)
class Case:
    model: Path
    samples: Path

    def quantize(self, result: Path, *flags: str) -> list[str]:
        inputs = self.samples / "calibrate"
        return ["onnxtools", "quantize", str(self.model), "--inputs", str(inputs), "-o", str(result), *flags]

    def script(self, text: str, result: Path) -> list[str]:
        return [sys.executable, "-c", text, str(self.model), str(self.samples / "calibrate"), str(result)]


def show_costs(case: Case, folder: Path, runs: int) -> None:
    result = folder / "result.onnx"
    header("Work", "onnxtools", "Against", "Its figures", "Time", "Memory")
    commands = [case.quantize(result, "--max-error", budget) for budget in ("5%", "2%")]
    *searches, once = in_turn(list(map(shlex.join, [*commands, case.script(RUN_SAMPLES, result)])), runs)
    for budget, search in zip(("5%", "2%"), searches, strict=True):
        ratios = cost(search.seconds / once.seconds, 40), cost(search.mebibytes / once.mebibytes, 0)
        row(f"{case.model.stem} at {budget}", search, "running the samples once", once, *ratios)

    many = Case(case.model, folder / "many")
    _apart(write_more_samples, case.samples / "calibrate", many.samples / "calibrate")
    usage, few = run_once(shlex.join(many.quantize(result))), searches[0]
    ratios = cost(usage.seconds / few.seconds, 0), cost(usage.mebibytes / few.mebibytes, 1.1)
    row("The same at 5%, with 10 times the samples", usage, "the first row", few, *ratios)

    large = Case(folder / "large.onnx", folder / "large")
    _apart(write_large_model, large.model, large.samples / "calibrate")
    usage = run_once(shlex.join(large.quantize(folder / "large.quantized.onnx")))
    size = Path(f"{large.model}.data").stat().st_size / (1 << 20)
    row("1 GB, external weights", usage, "its size", f"{size:,.0f} MiB", "", cost(usage.mebibytes / size, 4))


def _apart(function: Any, *arguments: Path) -> None:
    process = multiprocessing.get_context("spawn").Process(target=function, args=arguments)
    process.start()
    process.join()
    if process.exitcode:
        sys.exit(f"{function.__name__} failed")


def write_more_samples(source: Path, target: Path) -> None:
    """Ten of each sample. `quantize` drops copies, so each is rotated along its last axis by another distance."""
    import numpy as np

    shutil.copytree(source, target)
    for path in source.glob("*.npz"):
        for shift in range(1, 10):
            arrays: dict[str, Any] = {name: np.roll(array, shift, -1) for name, array in np.load(path).items()}
            np.savez(target / f"{path.stem}-{shift}.npz", **arrays)


def write_large_model(path: Path, samples: Path) -> None:
    """Residual MatMul layers with random weights."""
    import numpy as np
    import onnx
    from onnx import helper, numpy_helper

    random = np.random.default_rng(0)
    nodes, weights = [], []
    for layer in range(LARGE_LAYERS):
        values = random.standard_normal((LARGE_WIDTH, LARGE_WIDTH), np.float32) / np.float32(4 * LARGE_WIDTH**0.5)
        weights.append(numpy_helper.from_array(values, f"w{layer}"))
        nodes.append(helper.make_node("MatMul", [f"x{layer}", f"w{layer}"], [f"h{layer}"]))
        nodes.append(helper.make_node("Add", [f"x{layer}", f"h{layer}"], [f"x{layer + 1}"]))
    x, y = (helper.make_tensor_value_info(f"x{n}", onnx.TensorProto.FLOAT, [4, LARGE_WIDTH]) for n in (0, LARGE_LAYERS))
    graph = helper.make_graph(nodes, "large", [x], [y], weights)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    onnx.save(model, path, save_as_external_data=True, location=f"{path.name}.data")
    samples.mkdir(parents=True)
    for number in range(16):
        np.savez(samples / f"{number}.npz", x0=random.standard_normal((4, LARGE_WIDTH), np.float32))


def show_results(cases: list[Case], folder: Path) -> None:
    result = folder / "result.onnx"
    header("Model", "Quantizer", "Size", "Error, all test samples", "Error, worst one", "Latency against float")
    for case in cases:
        for name, command in _iter_quantizers(case, result, dynamic=case is cases[0]):
            if subprocess.run(command, capture_output=True, check=False).returncode:
                row(case.model.stem, name, "fails", "", "", "")
            else:
                row(case.model.stem, name, *compare(case, result))


def _iter_quantizers(case: Case, result: Path, *, dynamic: bool) -> Iterator[tuple[str, list[str]]]:
    choices = ["--max-error 5%", "--max-error 2%"]
    if dynamic:
        choices.append("--method dynamic --max-error 20%")
    for flags in choices:
        yield f"`{flags}`", case.quantize(result, *flags.split())
    for name, text in PEERS.items():
        yield name, case.script(text, result)


def compare(case: Case, result: Path) -> tuple[str, ...]:
    """In plain sessions with one thread, which take turns on all the test samples."""
    import numpy as np
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    sessions = [onnxruntime.InferenceSession(str(path), options) for path in (case.model, result)]
    samples = [dict(np.load(path)) for path in sorted((case.samples / "test").glob("*.npz"))]
    signals, noises = [], []
    for sample in samples:
        want, got = (session.run(None, sample)[0].astype(np.float64) for session in sessions)
        signals.append(np.linalg.norm(want))
        noises.append(np.linalg.norm(got - want))
    ratios = []
    for _ in range(TIMED_ROUNDS):
        before, after = (_seconds(session, samples) for session in sessions)
        ratios.append(after / before)
    return (
        f"{result.stat().st_size / case.model.stat().st_size:.1%}",
        f"{np.linalg.norm(noises) / np.linalg.norm(signals):.1%}",
        f"{np.divide(noises, signals).max():.1%}",
        f"{statistics.median(ratios):.2f}x",
    )


def _seconds(session: Any, samples: list[dict[str, Any]]) -> float:
    start = time.thread_time()
    for sample in samples:
        session.run(None, sample)
    return time.thread_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", nargs=2, type=Path, action="append", required=True, metavar=("FILE", "SAMPLES"))
    parser.add_argument("--runs", type=int, default=3, help="timed runs of each search (default: 3)")
    parser.add_argument("--only", choices=("costs", "results"), help="print only this table")
    args = parser.parse_args()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    cases = [Case(*pair) for pair in args.model]
    with tempfile.TemporaryDirectory(prefix="quantize-benchmark-") as folder:
        if args.only != "results":
            show_costs(cases[0], Path(folder), args.runs)
        if args.only != "costs":
            show_results(cases, Path(folder))


if __name__ == "__main__":
    main()
