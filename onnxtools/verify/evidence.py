"""How much the outputs of some runs can show. One that is NaN, or the same whatever the inputs, shows little."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxtools.graph.index import graph_index
from onnxtools.graph.links import Vertex, Wire
from onnxtools.graph.reaching import reach
from onnxtools.model import Model
from onnxtools.operators.catalog import has_trait
from onnxtools.operators.registry import Trait
from onnxtools.verify.differences import SMALLEST_MAGNITUDE, Tolerance, compare
from onnxtools.verify.error import iter_tensors

Outputs = dict[str, Any]

_ENOUGH_LABELS = 64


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
    blank: bool
    """Whether each output that should follow the inputs has one value throughout, as when a threshold is never met."""
    live: tuple[str, ...]
    """The outputs that should follow the inputs."""
    empty: tuple[str, ...]
    """Those of them that never had an element."""
    near_zero: tuple[str, ...]
    """Those of floats that stayed near 0, whether they changed or not."""
    featureless: tuple[str, ...]
    """The constant ones that are empty, or repeat one value. A single count or label is not among them."""

    def join(self, other: "Evidence") -> "Evidence":
        """Of the runs of both. An output that one of the two shows is shown."""

        def weak(own: tuple[str, ...], others: tuple[str, ...]) -> tuple[str, ...]:
            only_own = (name for name in own if name in others or name not in other.live)
            return (*only_own, *(name for name in others if name not in self.live))

        constant = weak(self.constant, other.constant)
        faint = weak((*self.constant, *self.faint), (*other.constant, *other.faint))
        return Evidence(
            finite=max(self.finite, other.finite),
            has_numbers=self.has_numbers or other.has_numbers,
            constant=constant,
            faint=tuple(name for name in faint if name not in constant),
            changed=self.changed or other.changed,
            blank=self.blank and other.blank,
            live=tuple(dict.fromkeys((*self.live, *other.live))),
            empty=weak(self.empty, other.empty),
            near_zero=weak(self.near_zero, other.near_zero),
            featureless=weak(self.featureless, other.featureless),
        )

    @property
    def merit(self) -> tuple[float, int, int]:
        return self.finite, -len(self.constant), -len(self.faint)

    @property
    def complete(self) -> bool:
        return self.merit == (1, 0, 0)


def weigh(runs: Sequence[Outputs], live: Sequence[str]) -> Evidence:
    """`runs` had different inputs. `live` names the outputs that are expected to follow them."""
    tensors = list(iter_tensors([value for run in runs for value in run.values()]))
    shares = [_finite_share(tensor) for tensor in tensors if tensor.size]
    values = {name: [run[name] for run in runs] for name in live}
    constant = tuple(name for name in live if _is_constant(values[name]))
    faint = tuple(name for name in live if name not in constant and is_near_zero(values[name]))
    changed = len(constant) < len(live)
    return Evidence(
        finite=sum(shares) / len(shares) if shares else 1.0,
        has_numbers=any(shares),
        constant=constant,
        faint=faint,
        changed=changed,
        blank=bool(live) and not changed and all(map(_is_uniform, iter_tensors(list(values.values())))),
        live=tuple(live),
        empty=tuple(name for name in live if not any(tensor.size for tensor in iter_tensors(values[name]))),
        near_zero=tuple(name for name in live if is_near_zero(values[name])),
        featureless=tuple(name for name in constant if _is_featureless(values[name][0])),
    )


def _finite_share(tensor: NDArray[Any]) -> float:
    return float(np.isfinite(tensor).mean()) if tensor.dtype.kind == "f" else 1.0


def _is_uniform(tensor: NDArray[Any]) -> bool:
    return bool((tensor.ravel() == tensor.ravel()[:1]).all())


def _is_constant(values: Sequence[Any]) -> bool:
    first, *others = values
    if others:
        return all(compare("", first, other, Tolerance()).matches for other in others)
    # A single run can only show that all the elements are alike.
    return _is_featureless(first)


def _is_featureless(value: Any) -> bool:
    return all(tensor.size != 1 and _is_uniform(tensor) for tensor in iter_tensors(value))


def is_near_zero(values: Sequence[Any]) -> bool:
    tensors = list(iter_tensors(list(values)))
    return all(tensor.dtype.kind == "f" and not (np.abs(tensor) >= SMALLEST_MAGNITUDE).any() for tensor in tensors)


def is_coarse(outputs: Outputs, live: Sequence[str]) -> bool:
    """Whether a run gives only a few labels or flags, on which two different models may well agree."""
    tensors = list(iter_tensors([outputs[name] for name in live]))
    if not tensors or any(tensor.dtype.kind == "f" for tensor in tensors):
        return False
    return sum(tensor.size for tensor in tensors) < _ENOUGH_LABELS


def live_outputs(model: Model, inputs: Sequence[str]) -> list[str]:
    """The outputs that the elements of these inputs may reach."""
    reached = _live_wires(model, inputs)
    return list(dict.fromkeys(wire.name for wire in graph_index(model).main.outputs if wire in reached))


def live_conditions(model: Model, inputs: Sequence[str]) -> dict[str, Vertex]:
    """The If nodes of the main graph whose branch the elements of these inputs decide, by their condition's name."""
    branchings = [vertex for vertex in graph_index(model).main.vertices if vertex.operator == "If"]
    if not branchings:
        return {}
    reached = _live_wires(model, inputs)
    conditions = {wire.name: vertex for vertex in branchings for wire in vertex.inputs if wire and wire in reached}
    return dict(sorted(conditions.items()))


def _live_wires(model: Model, inputs: Sequence[str]) -> set[Wire]:
    main = graph_index(model).main
    return reach(filter(None, map(main.find, inputs)), _iter_computed_from)


def _iter_computed_from(wire: Wire) -> Iterator[Wire]:
    for vertex in wire.consumers:
        if not has_trait(vertex.node, Trait.READS_SHAPE):
            yield from filter(None, vertex.outputs)
