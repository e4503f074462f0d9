"""Count the operators for which `create --op` writes a model, and try each model on its test data.

create_coverage.py [OPSET...]      The default is 13, 17 and the newest.
"""

import sys
import warnings
from types import SimpleNamespace
from typing import Any

import onnx
from convert_accuracy import RANDOM, judge
from onnx import defs, numpy_helper

from onnxtools.edit.opset.schemas import signature
from onnxtools.errors import OnnxToolsError
from onnxtools.example.network import checked_ir_version
from onnxtools.example.operator_case import Case, Datum, choose, generate_cases
from onnxtools.formats.installed_onnx import newest_opset


def content(datum: Datum) -> Any:
    if isinstance(datum, onnx.SequenceProto):
        return numpy_helper.to_list(datum)
    return numpy_helper.to_optional(datum) if isinstance(datum, onnx.OptionalProto) else numpy_helper.to_array(datum)


def verdict(case: Case, opset: int) -> str:
    case.model.ir_version = checked_ir_version(opset, None)
    data = list(map(content, case.inputs)), list(map(content, case.outputs))
    return judge(SimpleNamespace(model=case.model, data_sets=[data]), case.model)


def main() -> int:
    warnings.simplefilter("ignore")
    cases = generate_cases()
    names = sorted({schema.name for schema in defs.get_all_schemas() if not schema.domain})
    faults = 0
    for opset in list(map(int, sys.argv[1:])) or (13, 17, newest_opset()):
        defined = [name for name in names if (version := signature("", name, opset)) and not version.deprecated]
        missing, unconfirmed = [], []
        for name in defined:
            try:
                found = verdict(choose(cases, name, opset), opset)
            except OnnxToolsError:
                missing.append(name)
                continue
            if found != "right":
                unconfirmed.append(f"{name} ({'random' if name in RANDOM else found})")
                faults += found == "invalid"
        print(f"Opset {opset}: {len(defined) - len(missing)} of {len(defined)} operators")
        print(f"  without a model: {', '.join(missing)}")
        print(f"  outputs not confirmed by a run: {', '.join(unconfirmed) or 'none'}")
    return 1 if faults else 0


if __name__ == "__main__":
    raise SystemExit(main())
