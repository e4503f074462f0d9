"""Take onnx's generated operator tests to other opsets, with `convert` and with `onnx.version_converter`.

    convert_accuracy.py [--source 20 23] [--target 17 13] [--list]

A converted test is run in onnxruntime, or in onnx's reference evaluator if that can't run it, and compared with the
test's own outputs. One that the same runner gets wrong before conversion too is counted as not run.
"""

import argparse
import os
import tempfile
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper, version_converter
from onnx.backend.test.case.node import collect_testcases
from onnx.reference import ReferenceEvaluator

import onnxtools

Runner = Callable[[onnx.ModelProto, dict[str, Any]], Sequence[Any]]
VERDICTS = ("right", "wrong", "invalid", "not run", "refused")
RANDOM = ("Bernoulli", "RandomUniformLike", "RandomNormalLike", "Multinomial")


def with_onnxtools(model: onnx.ModelProto, opset: int) -> onnx.ModelProto | None:
    with tempfile.TemporaryDirectory() as folder:
        try:
            onnxtools.convert(model, path := Path(folder, "model.onnx"), opset=opset, verify=False)
        except onnxtools.OnnxToolsError:
            return None
        return onnx.load(path)


def with_onnx(model: onnx.ModelProto, opset: int) -> onnx.ModelProto | None:
    try:
        return version_converter.convert_version(model, opset)
    except Exception:
        return None


def in_onnxruntime(model: onnx.ModelProto, feeds: dict[str, Any]) -> Sequence[Any]:
    onnxruntime.set_default_logger_severity(4)
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, enable_fallback=False)
    return list(session.run(None, feeds))


def in_reference(model: onnx.ModelProto, feeds: dict[str, Any]) -> Sequence[Any]:
    return list(ReferenceEvaluator(model).run(None, feeds))


def plain(value: Any) -> Any:
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return value if value is None or isinstance(value, list) else np.asarray(value)


def agree(found: Any, wanted: Any) -> bool:
    if isinstance(wanted, list):
        return isinstance(found, list) and len(found) == len(wanted) and all(map(agree, found, map(plain, wanted)))
    if wanted is None or found is None:
        return wanted is found
    found = np.asarray(found)
    if found.shape != wanted.shape:
        return False
    if wanted.dtype.kind in "OUSbiuc":
        return bool(np.all(found == wanted))
    tolerance = 1e-2 if wanted.dtype.itemsize == 2 else 1e-3
    return np.allclose(found.astype(float), wanted.astype(float), tolerance, tolerance / 100, equal_nan=True)


def passes(runner: Runner, model: onnx.ModelProto, case: Any) -> bool | None:
    """None if it doesn't run."""
    inputs, outputs = case.data_sets[0]
    feeds = {value.name: plain(data) for value, data in zip(case.model.graph.input, inputs, strict=False)}
    try:
        found = runner(model, feeds)
    except Exception:
        return None
    return agree(list(found), list(outputs))


def judge(case: Any, model: onnx.ModelProto | None) -> str:
    if model is None:
        return "refused"
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return "invalid"
    for runner in (in_onnxruntime, in_reference):
        result = passes(runner, model, case)
        if result:
            return "right"
        if result is False and passes(runner, case.model, case) is not False:
            return "wrong"
    return "not run"


def opset_of(model: onnx.ModelProto) -> int:
    return next((entry.version for entry in model.opset_import if not entry.domain), 0)


def is_repeatable(case: Any) -> bool:
    return not any(node.op_type in RANDOM for node in case.model.graph.node) and "training_dropout" not in case.name


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--source", type=int, nargs=2, default=(1, 1000), help="take the tests of these opsets only")
    parser.add_argument("--target", type=int, nargs="+", default=(17, 13), help="the opsets to convert to")
    parser.add_argument("--list", action="store_true", help="name each test that onnxtools doesn't get right")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    cases = [case for case in collect_testcases() if "_expanded" not in case.name and is_repeatable(case)]
    cases = [case for case in cases if case.model and args.source[0] <= opset_of(case.model) <= args.source[1]]

    print(f"| Target | Converter | Tests | {' | '.join(verdict.capitalize() for verdict in VERDICTS)} |")
    print("|---" * (3 + len(VERDICTS)) + "|")
    faults = 0
    for target in args.target:
        chosen = [case for case in cases if case.model and opset_of(case.model) != target]
        for name, converter in (("onnxtools", with_onnxtools), ("onnx.version_converter", with_onnx)):
            verdicts = {case.name: judge(case, converter(case.model, target)) for case in chosen if case.model}
            counts = Counter(verdicts.values())
            print(f"| {target} | {name} | {len(chosen)} | {' | '.join(str(counts[kind]) for kind in VERDICTS)} |")
            if converter is with_onnxtools:
                faults += counts["wrong"] + counts["invalid"]
                for test, verdict in verdicts.items():
                    if verdict in ("wrong", "invalid") or (args.list and verdict != "right"):
                        print(f"  {verdict}: {test}")
    return 1 if faults else 0


if __name__ == "__main__":
    raise SystemExit(main())
