"""Which releases refuse what `scripts/refusal_examples.py` names, as `scripts/write_refusal_table.py` measured it.

The table has, for each name, runs of releases: the first, the last, and what goes wrong: the "load", the "run", or the
"values" of its outputs.
"""

import json
from functools import cache
from typing import Literal

from onnxtools import bundled
from onnxtools.versions.onnx_releases import release_key

Stage = Literal["load", "run", "values"]


@cache
def _table() -> dict[str, list[tuple[str, str, Stage]]]:
    table: dict[str, list[tuple[str, str, Stage]]] = json.loads(bundled.read_text("onnxruntime-refusals.json"))
    return table


def failing_stage(name: str, release: str) -> Stage | None:
    """None if the release runs such a model, or has no such operator."""
    for first, last, stage in _table()[name]:
        if release_key(first) <= release_key(release) <= release_key(last):
            return stage
    return None
