"""The second moments of the inputs that each weight is multiplied with, which tell `rounding` what errors cancel."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from onnxtools.edit.quantize.references import References
from onnxtools.edit.quantize.weights import Weight
from onnxtools.graph.links import Vertex
from onnxtools.rewrite.exposing import Exposer

Array = NDArray[Any]

_MOST_SAMPLES, _MOST_ROWS = 32, 1024
# What all the Hessians may take, and the multiplications of rounding with them. Further weights go without.
_MOST_BYTES, _MOST_WORK = 96 << 20, 1e11
_LEAST_DAMPING = 0.01


@dataclass(slots=True)
class _Moments:
    """The sum of `x.T @ x` over the rows `x` that a product has seen."""

    reader: Vertex
    total: Array
    rows: int = 0

    def add(self, rows: Array) -> None:
        self.total += rows.swapaxes(1, 2) @ rows
        self.rows += rows.shape[1]

    def damped(self) -> Array:
        """With few rows most correlations are chance, and fitting to them would harm other samples."""
        length = self.total.shape[1]
        diagonal = np.einsum("gii->gi", self.total)
        floor = _LEAST_DAMPING * diagonal.mean(1, keepdims=True)
        diagonal += diagonal * (length / self.rows) + np.where(floor > 0, floor, 1)
        return self.total


def measure_hessians(exposer: Exposer, weights: Sequence[Weight], references: References) -> dict[Weight, Array]:
    """For the weights that one MatMul, Gemm or Conv of the main graph reads."""
    moments = dict(_iter_affordable(weights))
    if not moments:
        return {}
    for each in moments.values():
        exposer.expose(each.reader.node.inputs[0])
    samples = references.fitting[:_MOST_SAMPLES]
    exposer.commit()
    with references.open(exposer.draft) as session:
        for sample in references.tracked("measuring the layers' inputs", samples):
            values = sample.feeds | session.run(sample.feeds)
            for weight, each in moments.items():
                with np.errstate(all="ignore"):
                    each.add(_input_rows(each.reader, weight, values[each.reader.node.inputs[0]]))
    return {weight: each.damped() for weight, each in moments.items() if each.rows and np.isfinite(each.total).all()}


def _iter_affordable(weights: Sequence[Weight]) -> Iterator[tuple[Weight, _Moments]]:
    nbytes = work = 0
    for weight in sorted(filter(_has_one_product, weights), key=lambda weight: weight.layout[1]):
        reader, length = weight.wire.readers[0], weight.layout[1]
        groups = reader.node.get("group", 1)
        nbytes += 4 * groups * length**2
        work += weight.tensor.size * length
        if nbytes > _MOST_BYTES or work > _MOST_WORK:
            return
        yield weight, _Moments(reader, np.zeros((groups, length, length), np.float32))


def _has_one_product(weight: Weight) -> bool:
    (reader, slot), *others = weight.wire.uses
    if others or slot != 1 or reader.scope.owner or reader.scope.function:
        return False
    return reader.operator == "Conv" or (reader.operator in ("MatMul", "Gemm") and len(weight.tensor.shape) == 2)


def _input_rows(reader: Vertex, weight: Weight, values: Array) -> Array:
    """`[groups, rows, length]`: some of the vectors that a channel of the weight is multiplied with."""
    length = weight.layout[1]
    if reader.operator == "Conv":
        rows = _patches(values, weight.tensor.shape[2:], reader.node.get("dilations"))
    else:
        rows = (values.T if reader.node.get("transA") else values).reshape(-1, length)
        rows = rows[_spread(len(rows))]
    return rows.astype(np.float32).reshape(len(rows), reader.node.get("group", 1), length).swapaxes(0, 1)


def _patches(image: Array, kernel: Sequence[int], dilations: Sequence[int] | None) -> Array:
    """Around any position: the node's own strides and padding hardly change how neighbours correlate."""
    dilations = dilations or [1] * len(kernel)
    spans = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations, strict=True)]
    padded = np.pad(image, [(0, 0), (0, 0), *((span // 2, span // 2) for span in spans)])
    windows = sliding_window_view(padded, spans, tuple(range(2, image.ndim)))
    windows = windows[tuple(slice(None, None, step) for step in [1] * image.ndim + list(dilations))]
    by_position = np.moveaxis(windows, 1, image.ndim - 1)
    positions = by_position.shape[: image.ndim - 1]
    patches: Array = by_position[np.unravel_index(_spread(math.prod(positions)), positions)]
    return patches


def _spread(count: int) -> Array:
    return np.random.default_rng(0).choice(count, min(count, _MOST_ROWS), replace=False)
