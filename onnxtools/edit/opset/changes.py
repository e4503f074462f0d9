"""What each new version of an operator changed, where its schema can't tell. Keys are the operator and that version.

A version needs no entry if it has the form of the one before it, and either has the same description too or is no newer
than `REVIEWED`. It then only changes types, which are checked for every node. Any other version without an entry is
refused. For a new onnx, tests/edit/opset/test_changes.py names the versions that are waiting for one.
"""

from collections.abc import Callable
from functools import cache

from onnxtools.edit.opset.node_rewrite import NodeRewrite, NoFormError, setting_text
from onnxtools.edit.opset.schemas import Signature, same_form, same_words

Adapter = Callable[[NodeRewrite], None]

REVIEWED = {"": 29, "ai.onnx.ml": 5}
"""Up to these opsets, each description was compared with the one before it, and a change of meaning has an entry."""

LOWEST_TARGET = 11
"""Opset 11 gave most operators negative axes and indices, which no entry takes back."""

UP: dict[tuple[str, int], Adapter] = {}
DOWN: dict[tuple[str, int], Adapter] = {}
_REPLACEMENTS: dict[str, Adapter] = {}
"""An operator in terms of older ones, where onnx defines it by no function or by one that won't do."""

_ADDITIONS = {
    3: "GRU TreeEnsembleClassifier TreeEnsembleRegressor",
    7: "AveragePool",
    8: "MaxPool",
    10: "AveragePool MaxPool",
    11: "Constant DepthToSpace Gemm TopK",
    12: "ArgMax ArgMin Constant GatherND",
    13: "DequantizeLinear QuantizeLinear",
    14: "GRU LSTM RNN Reshape",
    15: "Shape",
    16: "ScatterElements ScatterND",
    18: "LpPool OptionalHasElement Pad Resize",
    19: "AveragePool Cast CastLike QuantizeLinear",
    21: "DequantizeLinear QuantizeLinear",
    23: "DequantizeLinear QuantizeLinear",
    25: "Attention",
    27: "Range",
    28: "SpaceToDepth",
    29: "CausalConvWithState LinearAttention MeanVarianceNormalization",
}
ADDITIONS = frozenset((name, version) for version, names in _ADDITIONS.items() for name in names.split())
"""Versions that add attributes, inputs or outputs, and mean what the last one did as long as a node uses none."""

_NEW_VALUES = {
    ("ScatterElements", 18): ("reduction", (b"max", b"min")),
    ("ScatterND", 18): ("reduction", (b"max", b"min")),
    ("Resize", 19): ("coordinate_transformation_mode", (b"half_pixel_symmetric",)),
    ("ScatterElements", 29): ("reduction", (b"mean",)),
    ("ScatterND", 29): ("reduction", (b"mean",)),
}
"""Versions that give an attribute more choices."""


def raises(version: int, operators: str) -> Callable[[Adapter], Adapter]:
    """Marks the adapter that brings these operators up to a version."""
    return _entry(UP, version, operators)


def lowers(version: int, operators: str) -> Callable[[Adapter], Adapter]:
    """Marks the adapter that takes these operators from a version down to the one before it."""
    return _entry(DOWN, version, operators)


def replaces(operators: str) -> Callable[[Adapter], Adapter]:
    def register(adapter: Adapter) -> Adapter:
        _REPLACEMENTS.update(dict.fromkeys(operators.split(), adapter))
        return adapter

    return register


def _entry(table: dict[tuple[str, int], Adapter], version: int, operators: str) -> Callable[[Adapter], Adapter]:
    def register(adapter: Adapter) -> Adapter:
        for name in operators.split():
            assert (name, version) not in table
            table[name, version] = adapter
        return adapter

    return register


def adapter_between(source: Signature, target: Signature) -> Adapter | None:
    key = source.op_type, max(source.since, target.since)
    return (UP if source.since < target.since else DOWN).get(key)


@cache
def is_handled(source: Signature, target: Signature) -> bool:
    """Whether it is known how to get from one version of an operator to the next, or to the one before."""
    version = max(source.since, target.since)
    if adapter_between(source, target) or (source.op_type, version) in ADDITIONS:
        return True
    return same_form(source, target) and (version <= REVIEWED[source.schema.domain] or same_words(source, target))


def replacement(rewrite: NodeRewrite) -> Adapter | None:
    """Ours are written for the operators as they were reviewed."""
    if max(rewrite.source.since, rewrite.opset) > REVIEWED[""]:
        return None
    return _REPLACEMENTS.get(rewrite.source.op_type)


def adapt(rewrite: NodeRewrite, target: Signature) -> None:
    source = rewrite.source
    if not is_handled(source, target):
        version = max(source.since, target.since)
        raise NoFormError(f"changed in opset {version}, in a way that this onnxtools can't convert")
    if target.since < source.since and (added := _NEW_VALUES.get((source.op_type, source.since))):
        name, values = added
        if rewrite.get(name) in values:
            raise NoFormError(f"has {setting_text(name, rewrite.get(name))}")
    if adapter := adapter_between(source, target):
        adapter(rewrite)
