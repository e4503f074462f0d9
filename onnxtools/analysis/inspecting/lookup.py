"""Finding nodes and values by name or glob."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Iterable

from onnxtools.graph.index import GraphIndex
from onnxtools.graph.links import Vertex, Wire
from onnxtools.spelling import nearest_names

Found = Vertex | Wire


class NameFinder:
    def __init__(self, index: GraphIndex) -> None:
        self._named: dict[str, list[Found]] = {}
        for scope in index.scopes.values():
            for vertex in scope.vertices:
                self._named.setdefault(vertex.node.name, []).append(vertex)
        for wire in index.wires:
            self._named.setdefault(wire.name, []).append(wire)
        self._named.pop("", None)

    def find_all(self, names: Iterable[str]) -> tuple[list[Found], dict[str, tuple[str, ...]]]:
        """What the names stand for, each once, and the nearest names to those that stand for nothing."""
        matches = {name: self._find(name) for name in names}
        found = dict.fromkeys(each for group in matches.values() for each in group)
        return list(found), {name: self._nearest(name) for name, group in matches.items() if not group}

    def _find(self, name: str) -> list[Found]:
        # A name may itself start with "%" or hold "*" and "[", so the literal readings come first.
        spellings = name, name.removeprefix("%")
        for spelling in spellings:
            if spelling in self._named:
                return self._named[spelling]
        glob = re.compile("|".join(map(fnmatch.translate, spellings)))
        return [each for known, group in self._named.items() if glob.match(known) for each in group]

    def _nearest(self, name: str) -> tuple[str, ...]:
        return nearest_names(name.removeprefix("%").strip("*"), self._named)
