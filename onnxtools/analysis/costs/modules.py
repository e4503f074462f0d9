"""The tree of modules, with repeated layers folded."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from onnxtools.analysis.costs.module_names import ModulePath
from onnxtools.analysis.costs.results import ModuleCost
from onnxtools.analysis.costs.tally import Ledger, Tally

OTHER = "(other)"
"""The child that holds the nodes of a module that are in none of its submodules."""
UNUSED = "(unused weights)"


@dataclass(frozen=True, slots=True)
class _Sibling:
    """A submodule, with what decides whether it folds with its siblings."""

    name: str
    number: str
    """The digits that end the name."""
    indices: list[int]
    tally: Tally
    private_parameters: int
    submodules: frozenset[str]


def module_tree(paths: Sequence[ModulePath], ledger: Ledger, unused_parameters: int) -> tuple[ModuleCost, ...]:
    """`paths` gives each node's module, by position."""
    tree = _Tree(paths, ledger)
    everything = list(range(len(paths)))
    modules = tree.children(everything, 0) or ((tree.leaf(OTHER, everything),) if paths else ())
    if unused_parameters:
        modules += (ModuleCost(*ledger.fields(unused_parameters, 0, True), UNUSED, 1, (), ()),)
    return modules


class _Tree:
    """Builds the `ModuleCost` of a group of nodes, level by level."""

    def __init__(self, paths: Sequence[ModulePath], ledger: Ledger) -> None:
        self._paths, self._ledger = paths, ledger

    def leaf(self, name: str, indices: list[int]) -> ModuleCost:
        return self._cost(indices, name, 1, ())

    def _cost(self, indices: list[int], name: str, repeats: int, children: tuple[ModuleCost, ...]) -> ModuleCost:
        fields, formula = self._ledger.group_fields(indices), self._ledger.full_formula(indices)
        own = () if children else tuple(indices)
        return ModuleCost(*fields, name, repeats, children, own, macs_full_formula=formula)

    def children(self, indices: list[int], depth: int) -> tuple[ModuleCost, ...]:
        own: list[int] = []
        groups: dict[str, list[int]] = {}
        for index in indices:
            path = self._paths[index]
            (groups.setdefault(path[depth], []) if depth < len(path) else own).append(index)
        runs = sorted(_runs([self._sibling(name, members, depth) for name, members in groups.items()]), key=_position)
        children = tuple(self._module(run, depth) for run in runs)
        return (*children, self.leaf(OTHER, own)) if children and own else children

    def _sibling(self, name: str, indices: list[int], depth: int) -> _Sibling:
        deeper = (self._paths[index] for index in indices if self._ledger.has_macs(index))
        submodules = frozenset(path[depth + 1] for path in deeper if len(path) > depth + 1)
        number = name[len(name.rstrip("0123456789")) :][-9:]
        return _Sibling(name, number, indices, self._ledger.tally(indices), self._ledger.private(indices), submodules)

    def _module(self, run: list[_Sibling], depth: int) -> ModuleCost:
        indices = sorted(index for each in run for index in each.indices)
        return self._cost(indices, _folded_name(run), len(run), self.children(indices, depth + 1))


def _position(run: list[_Sibling]) -> int:
    """Constants are often gathered at the start of a graph, so a module's last node says best where it runs."""
    return min(each.indices[-1] for each in run)


def _runs(siblings: list[_Sibling]) -> Iterator[list[_Sibling]]:
    """Siblings fold if their names differ only in the number, and their MACs, submodules and parameters agree."""
    families: dict[object, list[_Sibling]] = {}
    for each in siblings:
        stem = each.name.removesuffix(each.number), bool(each.number)
        families.setdefault((stem, each.tally.macs, each.tally.complete, each.submodules), []).append(each)
    for family in families.values():
        runs: list[list[_Sibling]] = []
        for each in sorted(family, key=lambda sibling: sibling.private_parameters):
            # Within 1%, since exporters merge or drop small constants, such as a bias of zeros.
            if not runs or 99 * each.private_parameters > 100 * runs[-1][0].private_parameters:
                runs.append([])
            runs[-1].append(each)
        for run in runs:
            run.sort(key=lambda sibling: int(sibling.number or 0))
            yield from ([each] for each in run) if len(run) == 2 and not _repeats(*run) else [run]


def _repeats(one: _Sibling, other: _Sibling) -> bool:
    """Whether two modules are neighbours in a list of blocks. Others, as "fc1" and "fc2", cost the same by chance."""
    listed = one.name.endswith(f".{one.number}") or bool(one.submodules)
    return listed and int(other.number) == int(one.number) + 1


def _folded_name(run: list[_Sibling]) -> str:
    """As in "layer.0-5" and "flows.0,2,4"."""
    name = run[0].name
    steps = [int(after.number) - int(before.number) for before, after in pairwise(run)]
    for position, step in enumerate(steps, 1):
        if step != 1:
            name += f",{run[position].number}"
        elif position == len(steps) or steps[position] != 1:
            name += f"-{run[position].number}"
    return name
