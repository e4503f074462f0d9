"""Write data/onnxruntime-kernels.json from the wheel of each ONNX Runtime release since 1.16.

Run it on x86-64 Linux after adding a release to data/onnxruntime-releases.csv. The layout is described in
onnxtools/versions/kernels.py.
"""

import argparse
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

import onnx
import runtime_wheels

from onnxtools import dtypes
from onnxtools.versions.onnx_releases import release_key
from onnxtools.versions.runtime_releases import runtime_releases

TARGET = Path(__file__).parents[1] / "data" / "onnxruntime-kernels.json"
FIRST = (1, 16)
OPEN_ENDED = 2**31 - 1
# Other execution providers rewrite nodes into this domain. It repeats ONNX's schemas and has no CPU kernel.
INTERNAL_DOMAIN = "com.ms.internal.nhwc"
NAMES = {dtype.onnx_name.lower(): dtype.name for dtype in dtypes.BY_NAME.values()}

_RECURRENT = "(float[1,1,1] x, float[1,{0},1] w) => (float[1,1,1,1] y) {{ y = {1}<hidden_size=1>(x, w, w) }}"
_PACKED = (
    "(float[1,32] x, uint8[1,1,{0}] w, float[1] s) => (float[1,1] y)"
    "{{ y = com.microsoft.MatMulNBits<K=32, N=1, block_size=32, bits=4>(x, w, s) }}"
)
_SPECTRUM = "(float[1,3,2] x) => (float[1,a,b] y) { y = DFT(x) }"
# The registry can't tell which attribute values a kernel refuses, so each of these graphs is tried with and without.
SETTINGS: tuple[tuple[str, dict[str, int]], ...] = (
    (_RECURRENT.format(1, "RNN"), {"layout": 1}),
    (_RECURRENT.format(3, "GRU"), {"layout": 1}),
    (_RECURRENT.format(4, "LSTM"), {"layout": 1}),
    (_PACKED.format("n"), {"bits": 2}),
    (_PACKED.format("n"), {"bits": 8}),
    (_SPECTRUM, {"inverse": 1, "onesided": 1}),
)

Row = tuple[str, str, list[Any]]
"""An operator, a section of its entry, and a row of that section."""


class TypeSets:
    """Numbers each distinct set of types, since a few sets make up most of the registry."""

    def __init__(self) -> None:
        self.numbers: dict[str, int] = {}

    def number(self, types: Iterable[str]) -> int:
        return self.numbers.setdefault(" ".join(sorted(set(map(short_type, types)))), len(self.numbers))


def short_type(text: str) -> str:
    """From "seq(tensor(float))" to "seq(float32)"."""
    bare = re.sub(r"\btensor\((\w+)\)", r"\1", text.replace(" ", ""))
    return re.sub(r"\w+", lambda word: NAMES.get(word[0], word[0]), bare)


def operator(entry: dict[str, Any]) -> str:
    return f"{entry['domain']}:{entry['name']}"


def schema_rows(schemas: list[dict[str, Any]], sets: TypeSets) -> Iterator[Row]:
    for schema in sorted(schemas, key=lambda each: (operator(each), each["since"])):
        if schema["domain"] == INTERNAL_DOMAIN:
            continue
        if schema["deprecated"]:
            yield operator(schema), "schemas", [schema["since"]]
            continue
        types = {name: sets.number(allowed) for name, allowed in sorted(schema["types"].items())}
        sides = []
        for formals in (schema["inputs"], schema["outputs"]):
            labels = []
            for name, kind, option in formals:
                # A parameter of one fixed type has no type variable, and kernels then refer to it by its name.
                label = kind if kind in schema["types"] else name
                if label not in types:
                    types[label] = sets.number([kind])
                labels.append(label + {"Single": "", "Optional": "?", "Variadic": "*"}[option])
            sides.append(" ".join(labels))
        # onnx's checker knows the attributes of the standard operators.
        attributes = None if schema["domain"] in ("", "ai.onnx.ml") else " ".join(schema["attributes"])
        yield operator(schema), "schemas", [schema["since"], *sides, types, attributes]


def kernel_rows(kernels: list[dict[str, Any]], sets: TypeSets) -> Iterator[Row]:
    """Kernels that differ only in the types of their first variable share a row."""
    merged: dict[tuple[str, int, int, str, str], set[str]] = defaultdict(set)
    for kernel in kernels:
        first, last = kernel["versions"]
        (name, types), *others = sorted(kernel["types"].items()) or [("", [])]
        rest = json.dumps({other: sorted(allowed) for other, allowed in others})
        # An open-ended kernel serves only the version of the operator that it was written for.
        merged[operator(kernel), first, first if last == OPEN_ENDED else last, name, rest].update(types)
    for (key, first, last, name, rest), types in sorted(merged.items()):
        constraints = {name: types, **json.loads(rest)} if name else {}
        yield key, "kernels", [first, last, {each: sets.number(allowed) for each, allowed in constraints.items()}]


def refusal_rows(release: str, folder: Path) -> Iterator[Row]:
    for graph, setting in SETTINGS:
        model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17, "com.microsoft": 1]> g {graph}')
        node, plain, changed = model.graph.node[0], folder / "plain.onnx", folder / "changed.onnx"
        onnx.save(model, plain)
        kept = [each for each in node.attribute if each.name not in setting]
        del node.attribute[:]
        node.attribute.extend([*kept, *(onnx.helper.make_attribute(*each) for each in setting.items())])
        onnx.save(model, changed)
        errors = runtime_wheels.session_errors(release, folder, [plain, changed])
        if errors[changed] and not errors[plain]:
            yield f"{node.domain}:{node.op_type}", "refuses", [setting]


def runs(indices: list[int]) -> Iterator[tuple[int, int]]:
    for _, run in groupby(enumerate(indices), lambda pair: pair[1] - pair[0]):
        members = [index for _, index in run]
        yield members[0], members[-1]


def table_text(releases: list[str], folder: Path) -> str:
    sets, wheels = TypeSets(), []
    seen: dict[tuple[str, str, str], list[int]] = defaultdict(list)
    for index, release in enumerate(releases):
        registry = runtime_wheels.registry(release, folder)
        wheels.append(registry["version"])
        rows = [*schema_rows(registry["schemas"], sets), *kernel_rows(registry["kernels"], sets)]
        for key, section, row in [*rows, *refusal_rows(release, folder)]:
            seen[key, section, json.dumps(row)].append(index)
    entries: dict[str, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
    for (key, section, text), indices in seen.items():
        entries[key][section] += [[*run, *json.loads(text)] for run in runs(indices)]
    type_lines = ",\n".join(map(json.dumps, sets.numbers))
    lines = ",\n".join(f'"{key}":{json.dumps(entries[key], separators=(",", ":"))}' for key in sorted(entries))
    return f'{{"wheels":{json.dumps(wheels)},\n"types":[\n{type_lines}\n],\n"operators":{{\n{lines}\n}}}}\n'


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wheels", type=Path, default=runtime_wheels.DEFAULT_FOLDER, help="a scratch folder")
    folder = parser.parse_args().wheels
    releases = [each.release for each in runtime_releases() if release_key(each.release) >= FIRST]
    TARGET.write_text(table_text(releases, folder), encoding="utf-8")
    print(f"wrote {TARGET}: {len(releases)} releases, {TARGET.stat().st_size:,} bytes")


if __name__ == "__main__":
    main()
