"""Operators that keep their input's shape, or the batch's axis of it, but compute across some of its axes."""

from collections.abc import Callable, Iterable

from onnxtools.edit.batch.visit import Visit

_Axes = Callable[[Visit, int, int], Iterable[object]]
"""From the visit, the input's rank and the opset: the axes that the node computes across. They may be negative."""


def _along(default: int) -> _Axes:
    return lambda visit, rank, opset: [visit.node.get("axis", default)]


def _from(default: int) -> _Axes:
    return lambda visit, rank, opset: range(visit.axis(default, rank) or 0, rank)


def _softmax(visit: Visit, rank: int, opset: int) -> Iterable[object]:
    return (_along(-1) if opset >= 13 else _from(1))(visit, rank, opset)


def _all_but_first(visit: Visit, rank: int, opset: int) -> Iterable[object]:
    return range(1, rank)


def _every(visit: Visit, rank: int, opset: int) -> Iterable[object]:
    return range(rank)


def _batch_normalization(visit: Visit, rank: int, opset: int) -> Iterable[object]:
    return range(rank) if visit.node.get("training_mode") or any(visit.node.outputs[1:]) else [1]


def _cumulative(visit: Visit, rank: int, opset: int) -> Iterable[object]:
    axis = visit.fact(1)
    return [axis.scalar] if axis else []


def _listed(visit: Visit, rank: int, opset: int) -> Iterable[object]:
    axes = visit.node.get("axes", (0, 2, 3))
    return axes if isinstance(axes, tuple) else ()


_TABLE: dict[str, _Axes] = {
    "Softmax LogSoftmax Hardmax": _softmax,
    "LpNormalization TopK": _along(-1),
    "LayerNormalization RMSNormalization SimplifiedLayerNormalization": _from(-1),
    "Conv ConvTranspose ConvInteger QLinearConv FusedConv AveragePool MaxPool LpPool LRN": _all_but_first,
    "InstanceNormalization GroupNormalization DepthToSpace SpaceToDepth STFT": _all_but_first,
    "BatchNormalization": _batch_normalization,
    "MeanVarianceNormalization": _listed,
    "CumSum CumProd": _cumulative,
    "Trilu": lambda visit, rank, opset: (-2, -1),
    "DynamicQuantizeLinear DynamicQuantizeMatMul DynamicQuantizeLSTM": _every,
}
_ACROSS = {name: axes for names, axes in _TABLE.items() for name in names.split()}


def computes_across_rows(visit: Visit, opset: int) -> bool:
    place, axes = visit.places.get(0), _ACROSS.get(visit.node.op_type)
    if place is None or axes is None:
        return False
    rank = len(visit.shape(0))
    return any(axis in (place.axis, place.axis - rank) for axis in axes(visit, rank, opset))
