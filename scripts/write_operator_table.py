"""Write data/onnx-operators.json from the installed onnx: for each standard domain, each operator's first opset."""

import json
from pathlib import Path

from onnx import defs


def operator_table() -> dict[str, dict[str, int]]:
    table: dict[str, dict[str, int]] = {defs.ONNX_DOMAIN: {}, defs.ONNX_ML_DOMAIN: {}}
    for schema in sorted(defs.get_all_schemas_with_history(), key=lambda each: (each.name, each.since_version)):
        if schema.domain in table:
            table[schema.domain].setdefault(schema.name, schema.since_version)
    return table


if __name__ == "__main__":
    path = Path(__file__).resolve().parents[1] / "data" / "onnx-operators.json"
    path.write_text(json.dumps(operator_table(), indent=1) + "\n", encoding="utf-8")
