"""The nodes of the modules that `--module` names, by the paths that `analyze --modules` prints."""

import re
from collections.abc import Callable, Iterable, Sequence
from difflib import get_close_matches

from onnxtools.analysis.costs.module_names import ModulePath, module_paths
from onnxtools.analysis.costs.modules import OTHER
from onnxtools.errors import OnnxToolsError
from onnxtools.model import Node
from onnxtools.shapes.results import ModelShapes
from onnxtools.wording import listing

_FOLDED = re.compile(r"(.*?)([0-9]{1,9}(?:[-,][0-9]{1,9})+)")
"""Repeated layers, as in "layer.0-5" and "flows.0,2,4"."""
_REPEATS = re.compile(r", x[0-9]+$")
_LISTED = 5


def module_nodes(shapes: ModelShapes, names: Iterable[str]) -> set[Node]:
    label, paths = shapes.model.path, module_paths(shapes.graph)
    if not any(paths.values()):
        raise OnnxToolsError(f"{label}: its nodes name no modules. Cut it with --from and --to.")
    # A module's own nodes are listed as its child "(other)".
    places = {node: (*path, OTHER) for node, path in paths.items()}
    known = {place[:depth]: None for place in places.values() for depth in range(1, len(place) + 1)}
    wanted = {module for name in names for module in _find(name, list(known), label)}
    depths = {len(module) for module in wanted}
    return {node for node, place in places.items() if any(place[:depth] in wanted for depth in depths)}


def _find(name: str, known: Sequence[ModulePath], label: str) -> list[ModulePath]:
    """A whole path wins. Its end alone will do if only one module has it."""
    parts = [_REPEATS.sub("", part.strip()) for part in name.split("/") if part.strip()]
    by_parent = _matches(parts, known, _spells) or _matches(parts, known, _lists)
    if () in by_parent:
        return by_parent[()]
    if len(by_parent) == 1:
        return next(iter(by_parent.values()))
    if by_parent:
        choices = _listing([modules[0] for modules in by_parent.values()])
        raise OnnxToolsError(f"{label}: {name!r} is the end of several modules' paths. Give one of {choices}.")
    raise OnnxToolsError(
        f"{label}: it has no module {name!r}. The nearest: {_listing(_nearest(parts, known))}. "
        "`onnxtools analyze --modules` lists them all."
    )


def _matches(
    parts: Sequence[str], known: Sequence[ModulePath], fits: Callable[[Sequence[str], ModulePath], bool]
) -> dict[ModulePath, list[ModulePath]]:
    """The modules whose path has an end that fits, by the rest of that path."""
    if not parts:
        return {}
    by_parent: dict[ModulePath, list[ModulePath]] = {}
    for module in known:
        for start in range(len(module)):
            if fits(parts, module[start:]):
                by_parent.setdefault(module[:start], []).append(module)
    return by_parent


def _lists(parts: Sequence[str], module: ModulePath) -> bool:
    """A list of layers is no module of its own in the tree: "blocks" stands for "blocks.0", "blocks.1" and so on."""
    return ".".join(module).startswith(".".join(parts) + ".")


def _spells(parts: Sequence[str], module: ModulePath) -> bool:
    """With slashes as in the tree, or with dots as in PyTorch."""
    if len(parts) == len(module) and all(map(_covers, parts, module)):
        return True
    return ".".join(parts) == ".".join(module)


def _covers(part: str, name: str) -> bool:
    if part == name:
        return True
    folded = _FOLDED.fullmatch(part[:1000])
    if not folded or not name.startswith(folded[1]):
        return False
    number = name.removeprefix(folded[1])
    if not re.fullmatch("[0-9]{1,9}", number):
        return False
    spans = (span.split("-") for span in folded[2].split(","))
    return any(int(span[0]) <= int(number) <= int(span[-1]) for span in spans)


def _nearest(parts: Sequence[str], known: Sequence[ModulePath]) -> list[ModulePath]:
    by_name = {"/".join(module): module for module in known if module[-1] != OTHER}
    close = get_close_matches("/".join(parts)[:200], by_name, _LISTED, cutoff=0.4)
    return [by_name[name] for name in close] or sorted(by_name.values(), key=len)[:_LISTED]


def _listing(modules: Sequence[ModulePath]) -> str:
    return listing(map("/".join, modules), _LISTED)
