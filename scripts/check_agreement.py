"""Compare the verdict of `onnxtools check` with real session creation in several ONNX Runtime releases.

It installs the releases and ONNX's test models in a scratch folder. Exits 1 if a version verdict is wrong, if fewer
than 99% of the operator test models agree, or if one of them or a real model gets a false alarm. A false alarm is the
verdict that a model doesn't load where it does, or any error in a model that also runs.
"""

import argparse
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import mutants
import onnx
import runtime_wheels

from onnxtools.analysis.checking.checker import check
from onnxtools.versions import kernels

TEST_MODELS = "onnx==1.22.0"
GOAL = 0.99
VERSION_CODES = {"ir-version", "opset-version", "ort-format"}
VERSION_ERROR = re.compile(r"Unsupported model IR version|Current official support for domain|domain_version of")
RETYPED = (onnx.TensorProto.FLOAT16, onnx.TensorProto.DOUBLE, onnx.TensorProto.BFLOAT16, onnx.TensorProto.INT32)


@dataclass
class Tally:
    wrong_versions: list[str] = field(default_factory=list)
    accepted: int = 0
    refused: int = 0
    false_alarms: list[str] = field(default_factory=list)
    misses: list[str] = field(default_factory=list)

    @property
    def agreeing(self) -> int:
        return self.accepted - len(self.false_alarms) - len(self.misses)


def install_test_models(folder: Path) -> Path:
    """The folder of ONNX's test models and their recorded inputs and outputs."""
    return runtime_wheels.install(TEST_MODELS, folder / "onnx") / "onnx" / "backend" / "test" / "data"


def compare(release: str, models: Sequence[Path], folder: Path) -> Tally:
    tally = Tally()
    failing_to_run: dict[Path, str] = {}
    for model, error in runtime_wheels.session_errors(release, folder, models).items():
        name = model.parent.name if model.name == "model.onnx" else model.name
        result = check(model, runtime=release)
        alarms = [each for each in result.findings if each.severity == "error"]
        too_new = error is not None and is_version_error(model, error)
        if too_new != any(each.code in VERSION_CODES for each in alarms):
            tally.wrong_versions.append(f"{name}: {error}")
        if too_new:
            continue
        tally.accepted += 1
        tally.refused += error is not None
        if error is None and not result.loads:
            tally.false_alarms.append(f"{name}: {alarms[0].message}")
        elif error is None and alarms:
            failing_to_run[model] = f"{name}: {alarms[0].message}"
        elif error is not None and result.loads:
            tally.misses.append(f"{name}: {' '.join(error.split())[-200:]}")
    for model, error in runtime_wheels.session_errors(release, folder, list(failing_to_run), run=True).items():
        if error is None:
            tally.false_alarms.append(failing_to_run[model])
    return tally


def is_version_error(model: Path, error: str) -> bool:
    """For ORT format, the runtime reports an opset that is too new as a missing operator."""
    found = VERSION_ERROR.search(error)
    return found is not None and (model.suffix == ".ort" or found[0] != "domain_version of")


def iter_retyped(models: Sequence[Path], folder: Path) -> Iterator[Path]:
    """Each single-node test model with float32 replaced by other types, where that leaves a valid model."""
    folder.mkdir(exist_ok=True)
    for path in models:
        for dtype in RETYPED:
            target = folder / f"{path.parent.name}.{onnx.TensorProto.DataType.Name(dtype).lower()}.onnx"
            if target.exists() or retype(path, dtype, target):
                yield target


def retype(path: Path, dtype: int, target: Path) -> bool:
    model = onnx.load(path)
    types = [value.type.tensor_type for value in (*model.graph.input, *model.graph.output)]
    floats = [each for each in types if each.elem_type == onnx.TensorProto.FLOAT]
    if len(model.graph.node) > 1 or not floats:
        return False
    for each in floats:
        each.elem_type = dtype
    # The oldest opset and IR that define the node in the same way let more releases judge it.
    node = model.graph.node[0]
    for opset in model.opset_import:
        if opset.domain == node.domain == "":
            schema = onnx.defs.get_schema(node.op_type, opset.version)
            opset.version = min(opset.version, max(schema.since_version, 18))
    model.ir_version = min(model.ir_version, 9)
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return False
    onnx.save(model, target)
    return True


def provide_locale(folder: Path) -> None:
    """StringNormalizer loads only where en_US.UTF-8 is installed. Lend glibc's own UTF-8 locale under that name."""
    own, link = Path("/usr/lib/locale/C.utf8"), folder / "locales" / "en_US.UTF-8"
    if own.is_dir():
        link.parent.mkdir(exist_ok=True)
        if not link.exists():
            link.symlink_to(own)
        os.environ["LOCPATH"] = str(link.parent)


def report(name: str, release: str, count: int, tally: Tally) -> None:
    share = f"{tally.agreeing / tally.accepted:.2%}" if tally.accepted else "none"
    print(
        f"{name}, {release}: {count - len(tally.wrong_versions)} of {count} version verdicts right; "
        f"{tally.agreeing} of {tally.accepted} agree ({share}), of which the runtime refuses {tally.refused}; "
        f"{len(tally.false_alarms)} false alarms, {len(tally.misses)} misses",
        flush=True,
    )
    for label, lines in (
        ("version", tally.wrong_versions),
        ("false alarm", tally.false_alarms),
        ("miss", tally.misses),
    ):
        for line in lines:
            print(f"  {label}: {line}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, metavar="MODEL", help="real models, with their weights")
    parser.add_argument("--releases", nargs="+", default=["1.16", "1.20", kernels.measured_releases()[-1]])
    parser.add_argument("--retyped", action="store_true", help="also try the test models with other element types")
    parser.add_argument("--mutants", type=int, metavar="N", help="try N changed copies of each suite in its place")
    parser.add_argument("--seed", type=int, default=0, help="of the mutants; a new one gives models that are new")
    parser.add_argument("--wheels", type=Path, default=runtime_wheels.DEFAULT_FOLDER, help="a scratch folder")
    args = parser.parse_args()
    data = install_test_models(args.wheels)
    provide_locale(args.wheels)
    suites = {"operator tests": sorted(data.glob("node/*/model.onnx")), "real models": args.models}
    if args.retyped:
        suites["retyped"] = list(iter_retyped(suites["operator tests"], args.wheels / "retyped"))
    if args.mutants:
        suites = {
            f"mutants of {name}": mutants.write_mutants(models, args.mutants, args.seed, args.wheels / name / "mutants")
            for name, models in suites.items()
            if models
        }
    failed = False
    for name, models in suites.items():
        for release in args.releases if models else ():
            tally = compare(release, models, args.wheels)
            report(name, release, len(models), tally)
            failed |= bool(tally.wrong_versions)
            failed |= name == "operator tests" and tally.agreeing < GOAL * tally.accepted
            failed |= name in ("operator tests", "real models") and bool(tally.false_alarms)
    return int(failed)


if __name__ == "__main__":
    raise SystemExit(main())
