"""A picture of the nodes around given nodes and values."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from typing import Literal

from onnxtools.analysis.inspecting.lookup import Found
from onnxtools.analysis.inspecting.pictures import Box, Picture, Scene, data_sources
from onnxtools.graph.links import Vertex, Wire

MAX_NODES = 200
_MAX_VALUES = 200


def neighbourhood(scene: Scene, found: Sequence[Found], radius: int) -> Picture:
    """The nodes up to `radius` steps upstream or downstream. A value is one step from its producer and consumers."""
    picture = scene.blank_picture()
    near = _near(found, radius)
    if len(near) > MAX_NODES:
        picture.warnings.append(
            f"only the nearest {MAX_NODES} nodes are drawn. Give fewer names or a smaller --radius."
        )
    focus = set(found[:_MAX_VALUES])
    boxes = {vertex: picture.add(scene.node_box(vertex.node)) for vertex in near[:MAX_NODES]}
    for vertex, box in boxes.items():
        box.focus = vertex in focus
    wires = [item for item in found[:_MAX_VALUES] if isinstance(item, Wire)]
    wires += (wire for vertex in boxes for wire in data_sources(vertex))
    wires += (wire for vertex in boxes for wire in vertex.outputs if wire)
    for wire in dict.fromkeys(wires):
        _draw_value(scene, picture, boxes, wire, wire in focus)
    return picture


def _near(found: Sequence[Found], radius: int) -> list[Vertex]:
    """The nearest first."""
    distances = {item: 0 for item in found if isinstance(item, Vertex)}
    for direction in (_producers, attrgetter("consumers")):
        for vertex, distance in _walk(found, direction, radius).items():
            distances[vertex] = min(distance, distances.get(vertex, distance))
    return sorted(distances, key=distances.__getitem__)


def _producers(item: Found) -> list[Vertex]:
    wires = [item] if isinstance(item, Wire) else data_sources(item)
    return [wire.producer for wire in wires if wire.producer]


def _walk(start: Sequence[Found], step: Callable[[Found], Iterable[Vertex]], radius: int) -> dict[Vertex, int]:
    reached: dict[Vertex, int] = {}
    frontier = start
    for distance in range(1, radius + 1):
        new = {vertex: distance for item in frontier for vertex in step(item) if vertex not in reached}
        reached |= new
        frontier = list(new)
        if not new or len(reached) > MAX_NODES:
            break
    return reached


def _draw_value(scene: Scene, picture: Picture, boxes: dict[Vertex, Box], wire: Wire, focus: bool) -> None:
    value = scene.value(wire)
    source = boxes.get(wire.producer) if wire.producer else None
    readers = wire.consumers
    targets = [boxes[vertex] for vertex in readers if vertex in boxes]
    is_output = any(scope.owner is None for scope in wire.returned_by)
    if source is None:
        kind: Literal["stub", "input"] = "stub" if wire.producer else "input"
        source = picture.add(Box("weight" if wire.constant else kind, value=value, focus=focus))
    elif focus:
        # The value that was asked for gets a box between its producer and its consumers.
        middle = picture.add(Box("output" if is_output else "stub", value=value, focus=True))
        picture.connect(source, middle, value)
        source = middle
    elif is_output or (readers and not targets):
        targets.append(picture.add(Box("output" if is_output else "stub", value=value)))
    for target in targets:
        picture.connect(source, target, value)
