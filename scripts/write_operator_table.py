"""Write data/onnx-operators.json from the installed onnx: for each standard domain, each operator's first opset.

The key "onnxruntime" has those that the kernel table defines in the default domain, if ONNX does so later or never.
"""

import json
import math
from pathlib import Path

from onnx import defs

from onnxtools.versions import kernels


def operator_table() -> dict[str, dict[str, int]]:
    table: dict[str, dict[str, int]] = {defs.ONNX_DOMAIN: {}, defs.ONNX_ML_DOMAIN: {}}
    for schema in sorted(defs.get_all_schemas_with_history(), key=lambda each: (each.name, each.since_version)):
        if schema.domain in table:
            table[schema.domain].setdefault(schema.name, schema.since_version)
    table["onnxruntime"] = {}
    for name, first in kernels.first_opsets(defs.ONNX_DOMAIN).items():
        if first < table[defs.ONNX_DOMAIN].get(name, math.inf):
            table["onnxruntime"][name] = first
    return table


if __name__ == "__main__":
    path = Path(__file__).resolve().parents[1] / "data" / "onnx-operators.json"
    path.write_text(json.dumps(operator_table(), indent=1) + "\n", encoding="utf-8")
