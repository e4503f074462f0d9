"""How much the outputs of some runs can show. One that is NaN, or the same whatever the inputs, shows little."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxtools.graph.index import graph_index
from onnxtools.graph.links import Wire
from onnxtools.model import Model
from onnxtools.runtime.differences import SMALLEST_MAGNITUDE, Tolerance, compare, iter_tensors

Outputs = dict[str, Any]

RANDOM_OPERATORS = frozenset(
    {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
)


@dataclass(frozen=True, slots=True)
class Evidence:
    finite: float
    """The share of the elements that are numbers, as a mean over the tensors."""
    has_numbers: bool
    """Whether there is any element that is not NaN or infinite."""
    constant: tuple[str, ...]
    """The outputs that are computed from the inputs' elements, but were the same in every run."""
    faint: tuple[str, ...]
    """Those that changed, but stayed near 0."""
    changed: bool
    """Whether any output changed."""

    @property
    def merit(self) -> tuple[float, int, int]:
        return self.finite, -len(self.constant), -len(self.faint)

    @property
    def complete(self) -> bool:
        return self.merit == (1, 0, 0)


def weigh(runs: Sequence[Outputs], live: Sequence[str]) -> Evidence:
    """`runs` had different inputs. `live` names the outputs that are expected to follow them."""
    tensors = list(iter_tensors([value for run in runs for value in run.values()]))
    masks = [np.isfinite(tensor) if tensor.dtype.kind == "f" else np.ones(tensor.shape, bool) for tensor in tensors]
    shares = [float(mask.mean()) for mask in masks if mask.size]
    constant = tuple(name for name in live if _is_constant([run[name] for run in runs]))
    faint = tuple(name for name in live if name not in constant and _is_faint([run[name] for run in runs]))
    finite = sum(shares) / len(shares) if shares else 1.0
    return Evidence(finite, any(shares), constant, faint, len(constant) < len(live))


def _is_constant(values: Sequence[Any]) -> bool:
    first, *others = values
    if others:
        return all(compare("", first, other, Tolerance()).matches for other in others)
    # A single run can only show that all the elements are alike.
    tensors = list(iter_tensors(first))
    return all(tensor.size != 1 and (tensor == tensor.ravel()[:1]).all() for tensor in tensors)


def _is_faint(values: Sequence[Any]) -> bool:
    tensors = list(iter_tensors(list(values)))
    return all(tensor.dtype.kind == "f" and not (np.abs(tensor) >= SMALLEST_MAGNITUDE).any() for tensor in tensors)


def live_outputs(model: Model, inputs: Sequence[str]) -> list[str]:
    """The outputs that the elements of these inputs may reach."""
    main = graph_index(model).main
    reached: set[Wire | None] = {main.find(name) for name in inputs}
    pending = list(filter(None, reached))
    while pending:
        for vertex in pending.pop().consumers:
            if vertex.operator in ("Shape", "Size"):
                continue
            outputs = [output for output in vertex.outputs if output and output not in reached]
            reached.update(outputs)
            pending += outputs
    return list(dict.fromkeys(wire.name for wire in main.outputs if wire in reached))
