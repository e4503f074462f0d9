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
from onnx import helper

from onnxtools import dtypes
from onnxtools.versions.onnx_releases import release_key
from onnxtools.versions.runtime_releases import runtime_releases

TARGET = Path(__file__).parents[1] / "data" / "onnxruntime-kernels.json"
FIRST = (1, 16)
OPEN_ENDED = 2**31 - 1
# Other execution providers rewrite nodes into this domain. It repeats ONNX's schemas and has no CPU kernel.
INTERNAL_DOMAIN = "com.ms.internal.nhwc"
NAMES = {dtype.onnx_name.lower(): dtype.name for dtype in dtypes.BY_NAME.values()}

UNHEARD_OF = "unheard_of"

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


def schema_rows(schemas: list[dict[str, Any]], sets: TypeSets, lenient: set[str]) -> Iterator[Row]:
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
        attributes = attribute_words(schema, operator(schema) in lenient) if is_own(schema) else None
        yield operator(schema), "schemas", [schema["since"], *sides, types, attributes]


def attribute_words(schema: dict[str, Any], lenient: bool) -> str:
    words = ["*"] if lenient else []
    for name, (kind, required) in schema["attributes"].items():
        words.append(f"{name}:{kind.lower()}{'!' if required else ''}")
    return " ".join(words)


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


def is_own(schema: dict[str, Any]) -> bool:
    """Whether the runtime defines it, and ONNX doesn't or no longer does."""
    if schema["domain"] not in ("", "ai.onnx.ml"):
        return True
    key = schema["name"], schema["since"], schema["domain"]
    return not onnx.defs.has(*key) or onnx.defs.get_schema(*key).deprecated


def taking_any_attribute(schemas: list[dict[str, Any]], release: str, folder: Path) -> set[str]:
    """The registry doesn't tell which operators allow attributes that they don't list, so each is tried."""
    paths: dict[str, Path] = {}
    (folder / "attributes").mkdir(exist_ok=True)
    for schema in schemas:
        if schema["deprecated"] or not is_own(schema) or schema["domain"] == INTERNAL_DOMAIN:
            continue
        outputs = [f"y{index}" for index in range(len(schema["outputs"]))]
        node = helper.make_node(schema["name"], ["x"] * len(schema["inputs"]), outputs, domain=schema["domain"])
        node.attribute.append(helper.make_attribute(UNHEARD_OF, 1))
        graph = helper.make_graph([node], "g", [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, None)], [])
        imports = [helper.make_opsetid(schema["domain"], schema["since"])]
        paths[operator(schema)] = folder / "attributes" / f"{len(paths)}.onnx"
        onnx.save(helper.make_model(graph, ir_version=8, opset_imports=imports), paths[operator(schema)])
    errors = runtime_wheels.session_errors(release, folder, list(paths.values()))
    return {key for key, path in paths.items() if f"Unrecognized attribute: {UNHEARD_OF}" not in (errors[path] or "")}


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
        lenient = taking_any_attribute(registry["schemas"], release, folder)
        rows = [*schema_rows(registry["schemas"], sets, lenient), *kernel_rows(registry["kernels"], sets)]
        for key, section, row in rows:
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
