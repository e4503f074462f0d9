"""Finding the layers that are the same node of a repeated module."""

import re
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence

from onnxtools.analysis.comparing.layers.pairing import Layer
from onnxtools.analysis.comparing.modules import Modules

# The 3 of "layer.3" and of "block_3" counts repeats. That of "fc3" tells two different things apart.
_INDEX = re.compile(r"(?<![A-Za-z0-9])[0-9]+")
_ALIKE_DB = 12


class Repeats:
    def __init__(self, layers: Sequence[Layer], modules: Modules) -> None:
        self._roles: dict[Layer, Hashable] = {}
        seen: Counter[tuple[str, str]] = Counter()
        for layer in layers:
            module, operator = modules.of_node(layer.node), layer.node.operator
            pattern = _INDEX.sub("*", module)
            self._roles[layer] = layer if pattern == module else (pattern, operator, seen[module, operator])
            seen[module, operator] += 1

    def group(self, ratios: Mapping[Layer, float]) -> list[list[Layer]]:
        """Worst first, within a group too. A repeat that is far worse than the others stands apart from them."""
        groups: list[list[Layer]] = []
        latest: dict[Hashable, list[Layer]] = {}
        for layer in sorted(ratios, key=ratios.__getitem__):
            group = latest.get(self._roles[layer])
            if group is None or ratios[layer] > ratios[group[0]] + _ALIKE_DB:
                group = latest[self._roles[layer]] = []
                groups.append(group)
            group.append(layer)
        return groups
