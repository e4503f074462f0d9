"""Question one ONNX Runtime wheel. `runtime_wheels.py` runs this with that wheel first on the path.

`registry` prints its kernels and operator schemas as JSON. `sessions` reads model paths from standard input, and
prints for each, as a line of JSON, the error of creating a session, or null.
"""

import json
import os
import sys
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime
from onnxruntime.capi import _pybind_state as state

CPU = "CPUExecutionProvider"


def registry() -> dict[str, Any]:
    kernels = [
        {"domain": each.domain, "name": each.op_name, "versions": each.version_range, "types": each.type_constraints}
        for each in state.get_all_opkernel_def()
        if each.provider == CPU
    ]
    schemas = [
        {
            "domain": each.domain,
            "name": each.name,
            "since": each.since_version,
            "deprecated": each.deprecated,
            "inputs": [[formal.name, formal.typeStr, formal.option.name] for formal in each.inputs],
            "outputs": [[formal.name, formal.typeStr, formal.option.name] for formal in each.outputs],
            "attributes": sorted(each.attributes),
            "types": {rule.type_param_str: rule.allowed_type_strs for rule in each.type_constraints},
        }
        for each in state.get_all_operator_schema()
    ]
    return {"version": onnxruntime.__version__, "kernels": kernels, "schemas": schemas}


def session_error(path: str) -> str | None:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    try:
        onnxruntime.InferenceSession(path, options, providers=[CPU], enable_fallback=False)
    except Exception as error:
        return str(error)
    return None


def main() -> None:
    # The runtime prints to stdout when a session fails, so the answers get a descriptor of their own.
    with os.fdopen(os.dup(1), "w") as answers:
        os.dup2(2, 1)
        if sys.argv[1] == "registry":
            json.dump(registry(), answers)
            return
        for line in sys.stdin:
            print(json.dumps(session_error(line.rstrip("\n"))), file=answers, flush=True)


if __name__ == "__main__":
    main()
