"""Two models' speeds, and the operators and modules that make the difference."""

import math
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise

from onnxtools.analysis.costs.modules import OTHER
from onnxtools.analysis.profiling.breakdown import OUTSIDE_MODULES
from onnxtools.analysis.profiling.latency import Timing, spread
from onnxtools.analysis.profiling.results import ModelProfile, OperatorTime, SpeedComparison, Spread, TimeChange
from onnxtools.operators.catalog import plain_op_type

_SMALLEST_DIFFERENCE = 0.03
"""Two processes differ by about this much on the same model, however long they are timed."""
_WORTH_OPENING = 0.15
"""A module that holds this much of all change is shown by its submodules."""
_LIST_INDEX = re.compile(r"(?<=\.)\d+(?=\.|$)")

_Path = tuple[str, ...]


def compare(a: ModelProfile, b: ModelProfile, a_timing: Timing, b_timing: Timing) -> SpeedComparison:
    rounds = zip(a_timing.turns, b_timing.turns, strict=True)
    ratios = [statistics.median(a_turn) / statistics.median(b_turn) for a_turn, b_turn in rounds]
    ratio = spread(ratios)
    clear = _is_clear(a.latency_ms.median / b.latency_ms.median, ratio, len(ratios))
    return SpeedComparison(ratio, len(ratios), clear, _operators(a, b), _modules(a, b))


def _is_clear(speedup: float, ratio: Spread, rounds: int) -> bool:
    """Both estimates must pass about four standard errors of a median, which is 0.5 * (p90 - p10) / sqrt(rounds)."""
    if rounds < 3:
        return False
    margin = _SMALLEST_DIFFERENCE + 2 * math.log(ratio.p90 / ratio.p10) / math.sqrt(rounds - 2)
    gaps = math.log(speedup), math.log(ratio.median)
    return min(gaps) > margin or max(gaps) < -margin


def _largest_first(changes: Iterable[TimeChange]) -> tuple[TimeChange, ...]:
    return tuple(sorted(changes, key=lambda change: -abs(change.b_ms - change.a_ms)))


def _operators(a: ModelProfile, b: ModelProfile) -> tuple[TimeChange, ...]:
    ours, theirs = _by_plain_form(a), _by_plain_form(b)
    changes = []
    for name in ours | theirs:
        a_ms, a_kernels = _added_up(ours.get(name, []))
        b_ms, b_kernels = _added_up(theirs.get(name, []))
        changes.append(TimeChange(name, a_ms, b_ms, a_kernels, b_kernels))
    return _largest_first(changes)


def _added_up(rows: Sequence[OperatorTime]) -> tuple[float, dict[str, int]]:
    """Their time and their kernels."""
    kernels: Counter[str] = Counter()
    for row in rows:
        kernels.update(row.kernels)
    return sum(row.ms for row in rows), dict(kernels)


def _by_plain_form(profile: ModelProfile) -> dict[str, list[OperatorTime]]:
    """So that MatMulInteger stands beside MatMul."""
    examples = {node.operator: node for graph in profile.analysis.model.iter_graphs() for node in graph.nodes}
    groups: dict[str, list[OperatorTime]] = defaultdict(list)
    for row in profile.operators:
        name = row.name if row.kind in ("node", "fused") else f"{row.name} ({row.kind})"
        if node := examples.get(name):
            name = plain_op_type(node)
        groups[name].append(row)
    return groups


def _modules(a: ModelProfile, b: ModelProfile) -> tuple[TimeChange, ...]:
    """Starting from the whole model, each module that changed much gives way to its submodules."""
    ours, theirs = _by_path(a), _by_path(b)
    paths = list(ours | theirs)
    whole = sum(abs(theirs[path] - ours[path]) for path in paths)
    changes = []
    pending: list[tuple[_Path, list[_Path]]] = [((), paths)]
    for module, members in pending:
        children: dict[_Path, list[_Path]] = defaultdict(list)
        for path in members:
            children[path[: len(module) + 1]].append(path)
        a_ms, b_ms = sum(ours[path] for path in members), sum(theirs[path] for path in members)
        if module not in children and (not module or abs(b_ms - a_ms) >= _WORTH_OPENING * whole):
            pending += children.items()
        elif a_ms or b_ms:
            shown = module[:-1] if len(module) > 1 and _is_leaf(module, paths) else module
            changes.append(TimeChange("/".join(shown), a_ms, b_ms, {}, {}))
    return _largest_first(changes)


def _is_leaf(module: _Path, paths: Iterable[_Path]) -> bool:
    """Whether it is the "(other)" of a module that has no submodules."""
    parent = module[:-1]
    return module[-1] == OTHER and all(path == module for path in paths if path[: len(parent)] == parent)


def _folded(module: _Path) -> _Path:
    """One of PyTorch's exporters has "blocks.0/blocks.0.1" where the other has just "blocks.0.1"."""
    names = [name for name, inner in pairwise((*module, OTHER)) if not inner.startswith(f"{name}.")]
    return (*(_LIST_INDEX.sub("*", name) for name in names), OTHER)


def _by_path(profile: ModelProfile) -> dict[_Path, float]:
    """The two trees may fold different layers, so here every list folds, as "layer.*". Each path ends in "(other)"."""
    times: dict[_Path, float] = defaultdict(float)
    for cost, ms in zip(profile.analysis.nodes, profile.node_ms, strict=True):
        if ms:
            times[_folded(cost.module)] += ms
    for row in profile.operators:
        if row.kind in OUTSIDE_MODULES:
            times[OUTSIDE_MODULES[row.kind],] += row.ms
    return times
