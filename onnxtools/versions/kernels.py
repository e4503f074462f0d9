"""The operators and CPU kernels of ONNX Runtime's releases, as `scripts/write_kernel_table.py` measured them.

The table lists its `wheels`, numbered sets of `types`, and `operators` by "domain:name". Each row of an operator starts
with the indices of the first and last wheel that it holds for, and goes on, by section, with:

- `schemas`: the version, the inputs, the outputs, each type variable's set, and the attributes (null for ONNX's own
  operators). A deprecated version has only its number. "?" marks an optional parameter and "*" a variadic one. An
  attribute is "name:kind", with "!" if it is required, and a lone "*" allows any other.
- `kernels`: the first and last version served, and each type variable's set.

A type is spelled "float32", "seq(float32)", "map(int64,float32)", "optional(float32)" or "sparse_tensor(float32)".
"""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

from onnxtools import bundled

TypeSets = Mapping[str, frozenset[str]]


@dataclass(frozen=True, slots=True)
class Attributes:
    """The attributes that an operator's schema allows."""

    kinds: Mapping[str, str]
    """By name, as `Attribute.kind` spells them."""
    required: tuple[str, ...]
    allows_others: bool


@dataclass(frozen=True, slots=True)
class Schema:
    """One version of an operator as a release defines it, with its kernels."""

    since: int
    inputs: tuple[str, ...]
    """The type variable of each parameter, with its "?" or "*"."""
    outputs: tuple[str, ...]
    types: TypeSets
    attributes: Attributes | None
    """None for ONNX's own operators."""
    kernels: tuple[TypeSets, ...]


@cache
def _table() -> dict[str, Any]:
    table: dict[str, Any] = json.loads(bundled.read_text("onnxruntime-kernels.json"))
    table["types"] = [frozenset(names.split()) for names in table["types"]]
    return table


@cache
def measured_releases() -> tuple[str, ...]:
    """The minor releases that the table covers, oldest first."""
    return tuple(".".join(wheel.split(".")[:2]) for wheel in _table()["wheels"])


@cache
def domains() -> frozenset[str]:
    return frozenset(key.partition(":")[0] for key in _table()["operators"])


def has_operator(domain: str, op_type: str) -> bool:
    """Whether any release defines any version of the operator."""
    return f"{domain}:{op_type}" in _table()["operators"]


def first_opsets(domain: str) -> dict[str, int]:
    """The operators of a domain, each with the first opset in which any release defines it."""
    found = {}
    for key, entry in _table()["operators"].items():
        if key.startswith(f"{domain}:") and "schemas" in entry:
            found[key.partition(":")[2]] = min(since for _, _, since, *_ in entry["schemas"])
    return found


def newest_schema(domain: str, op_type: str, opset: int) -> Schema | None:
    """As `schema`, in the newest measured release."""
    return schema(measured_releases()[-1], domain, op_type, opset)


@lru_cache(maxsize=16384)
def schema(release: str, domain: str, op_type: str, opset: int) -> Schema | None:
    """The version of an operator that an opset selects, or None if the release has none or calls it deprecated."""
    entry, wheel = _table()["operators"].get(f"{domain}:{op_type}", {}), measured_releases().index(release)

    def rows(section: str) -> Iterator[list[Any]]:
        return (row for first, last, *row in entry.get(section, ()) if first <= wheel <= last)

    newest = max((row for row in rows("schemas") if row[0] <= opset), key=lambda row: row[0], default=[])
    if len(newest) <= 1:
        return None
    since, inputs, outputs, types, attributes = newest
    return Schema(
        since,
        tuple(inputs.split()),
        tuple(outputs.split()),
        _type_sets(types),
        None if attributes is None else _attributes(attributes.split()),
        tuple(_type_sets(served) for first, last, served in rows("kernels") if first <= since <= last),
    )


def _attributes(words: list[str]) -> Attributes:
    kinds = dict(word.removesuffix("!").split(":") for word in words if word != "*")
    required = tuple(word.partition(":")[0] for word in words if word.endswith("!"))
    return Attributes(kinds, required, "*" in words)


def _type_sets(numbers: Mapping[str, int]) -> TypeSets:
    return {variable: _table()["types"][number] for variable, number in numbers.items()}
