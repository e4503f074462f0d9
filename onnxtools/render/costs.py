"""The figures of an analysis as text, for tables, pictures and the report."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import islice

from onnxtools.analysis.costs.results import Analysis, Cost, ModuleCost, NodeCost, Uncounted, ValueCost
from onnxtools.model import Node
from onnxtools.render.text import byte_size, escape, shape_text

MOST_DIMS = 8
_MOST_TIES, _NOTABLE_TIE = 3, 0.01


def macs_text(cost: Cost) -> str:
    """A number, a formula, or either after "at least"."""
    if cost.macs is not None:
        return f"{cost.macs:,}"
    if formula := cost.macs_formula or cost.macs_full_formula:
        return escape(formula)
    return f"at least {amount_text(cost.macs_at_least)}"


def macs_cell(cost: Cost) -> str:
    return "unknown" if cost.macs_at_least == 0 and not cost.macs_full_formula else macs_text(cost)


def amount_text(amount: int | str | None) -> str:
    if amount is None:
        return "?"
    return f"{amount:,}" if isinstance(amount, int) else escape(amount)


def compact(count: int, *, round_down: bool = False) -> str:
    """As in "812" and "1.43 G"."""
    if count < 1000:
        return str(count)
    digits = str(count if round_down else count + 5 * 10 ** (len(str(count)) - 4))
    power, whole = divmod(len(digits) - 1, 3)
    if power > 6:
        return f"{digits[0]}.{digits[1:3]}e{len(digits) - 1}"
    return f"{digits[: whole + 1]}.{digits[whole + 1 : 3]}".rstrip(".") + f" {' kMGTPE'[power]}"


def dims_text(dims: Mapping[str, int]) -> str:
    return escape(", ".join(f"{name}={size}" for name, size in dims.items()))


def few_dims_text(dims: Mapping[str, int]) -> str:
    more = f" and {len(dims) - MOST_DIMS:,} more" if len(dims) > MOST_DIMS else ""
    return dims_text(dict(islice(dims.items(), MOST_DIMS))) + more


def repeated(name: str, repeats: int) -> str:
    return name if repeats == 1 else f"{name}, x{repeats}"


def module_name(module: ModuleCost) -> str:
    return repeated(module.name, module.repeats)


def value_shape(value: ValueCost) -> str:
    return shape_text(value.type.shape) if value.type and value.type.kind in ("tensor", "sparse_tensor") else "-"


def bytes_text(count: int) -> str:
    return f"{count:,} ({byte_size(count)})" if count >= 1024 else f"{count:,}"


def costliest(nodes: Sequence[NodeCost], count: int) -> list[NodeCost]:
    """By MACs, then by parameters."""
    return sorted(nodes, key=lambda each: (-(each.share or 0), each.macs == 0, -each.parameters))[:count]


def by_cause(uncounted: Sequence[Uncounted]) -> dict[str, list[Node]]:
    causes: dict[str, list[Node]] = {}
    for each in uncounted:
        causes.setdefault(each.reason, []).append(each.node)
    return causes


def tied_weight_notes(analysis: Analysis, depth: int) -> list[str]:
    """Explains the modules that show few parameters because a large weight of theirs is counted for another.

    Modules are taken at the `depth` of the table, so weights that are shared within one of its rows get no note.
    """
    ties: Counter[tuple[str, str]] = Counter()
    for positions, parameters in analysis._shared_weights.items():
        reader, owner = ("/".join(analysis.nodes[at].module[: depth + 1]) for at in positions)
        if reader and owner and reader != owner:
            # A module may read one weight with several nodes.
            ties[reader, owner] = max(ties[reader, owner], parameters)
    notes = []
    for (reader, owner), parameters in ties.most_common(_MOST_TIES):
        if parameters >= _NOTABLE_TIE * analysis.totals.parameters:
            notes.append(f"{reader} shares {parameters:,} parameters with {owner}, where they are counted.")
    return notes
