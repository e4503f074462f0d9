"""Question one ONNX Runtime wheel. `runtime_wheels.py` runs this with that wheel first on the path.

`registry` prints its kernels and operator schemas as JSON. `sessions` reads model paths from standard input, and
prints for each, as a line of JSON, the error of creating a session, or null. `runs` prints the error of one run on
inputs that are all 1, with 2 for each free dim.
"""

import json
import os
import resource
import signal
import sys
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime
from onnxruntime.capi import _pybind_state as state

CPU = "CPUExecutionProvider"
NUMPY_NAMES = {"float": "float32", "double": "float64", "string": "str"}
MOST_BYTES, MOST_SECONDS = 8 << 30, 120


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
            "attributes": {name: [rule.type.name, rule.required] for name, rule in sorted(each.attributes.items())},
            "types": {rule.type_param_str: rule.allowed_type_strs for rule in each.type_constraints},
        }
        for each in state.get_all_operator_schema()
    ]
    return {"version": onnxruntime.__version__, "kernels": kernels, "schemas": schemas}


def session_error(path: str, *, run: bool) -> str | None:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    try:
        session = onnxruntime.InferenceSession(path, options, providers=[CPU], enable_fallback=False)
        if run:
            session.run(None, {value.name: ones(value) for value in session.get_inputs()})
    except Exception as error:
        return str(error)
    return None


def ones(value: Any) -> Any:
    name = value.type.removeprefix("tensor(").removesuffix(")")
    return np.ones([dim if isinstance(dim, int) else 2 for dim in value.shape], NUMPY_NAMES.get(name, name))


def main() -> None:
    # The runtime prints to stdout when a session fails, so the answers get a descriptor of their own.
    with os.fdopen(os.dup(1), "w") as answers:
        os.dup2(2, 1)
        if sys.argv[1] == "registry":
            json.dump(registry(), answers)
            return
        # A damaged model can make the runtime allocate or loop without end.
        resource.setrlimit(resource.RLIMIT_AS, (MOST_BYTES, MOST_BYTES))
        for line in sys.stdin:
            signal.alarm(MOST_SECONDS)
            error = session_error(line.rstrip("\n"), run=sys.argv[1] == "runs")
            print(json.dumps(error), file=answers, flush=True)


if __name__ == "__main__":
    main()
