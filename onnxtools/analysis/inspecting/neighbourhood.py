"""A picture of the nodes around given nodes and values."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import islice

from onnxtools.analysis.inspecting.lookup import Found
from onnxtools.analysis.inspecting.pictures import Box, Picture, Scene
from onnxtools.analysis.inspecting.wiring import Definition
from onnxtools.model import Node

MAX_NODES = 200
_MAX_VALUES = 200


def neighbourhood(scene: Scene, found: Sequence[Found], radius: int) -> Picture:
    """The nodes up to `radius` steps upstream or downstream. A value is one step from its producer and consumers."""
    picture = Picture(scene.sample_dims)
    near = _near(scene, found, radius)
    if len(near) > MAX_NODES:
        picture.warnings.append(
            f"only the nearest {MAX_NODES} nodes are drawn. Give fewer names or a smaller --radius."
        )
    focus = set(found[:_MAX_VALUES])
    boxes = {node: picture.add(scene.node_box(node)) for node in islice(near, MAX_NODES)}
    for node, box in boxes.items():
        box.focus = node in focus
    values = [each for each in found[:_MAX_VALUES] if isinstance(each, Definition)]
    values += scene.sources(boxes)
    values += (each for node in boxes for each in scene.wiring.makes[node])
    for definition in dict.fromkeys(values):
        _draw_value(scene, picture, boxes, definition, definition in focus)
    return picture


def _near(scene: Scene, found: Sequence[Found], radius: int) -> dict[Node, int]:
    """Nodes with their distances, the nearest first."""

    def producers(each: Found) -> Iterable[Node]:
        definitions = [each] if isinstance(each, Definition) else scene.sources([each])
        return (definition.producer for definition in definitions if definition.producer)

    def consumers(each: Found) -> Iterable[Node]:
        definitions = [each] if isinstance(each, Definition) else scene.wiring.makes[each]
        return (node for definition in definitions for node in (*definition.consumers, *definition.returned_to))

    distances = {each: 0 for each in found if isinstance(each, Node)}
    for direction in (producers, consumers):
        for node, distance in _walk(found, direction, radius).items():
            distances[node] = min(distance, distances.get(node, distance))
    return dict(sorted(distances.items(), key=lambda item: item[1]))


def _walk(start: Sequence[Found], step: Callable[[Found], Iterable[Node]], radius: int) -> dict[Node, int]:
    reached: dict[Node, int] = {}
    frontier = start
    for distance in range(1, radius + 1):
        new = {node: distance for each in frontier for node in step(each) if node not in reached}
        reached |= new
        frontier = list(new)
        if not new or len(reached) > MAX_NODES:
            break
    return reached


def _draw_value(scene: Scene, picture: Picture, boxes: dict[Node, Box], definition: Definition, focus: bool) -> None:
    value = scene.value(definition)
    source = boxes.get(definition.producer) if definition.producer else None
    readers = (*definition.consumers, *definition.returned_to)
    targets = [boxes[node] for node in readers if node in boxes]
    is_output = definition.is_output and definition.graph not in scene.wiring.owners
    if source is None:
        start = Box("weight" if definition.tensor else "stub" if definition.producer else "input", value=value)
        source = picture.add(start)
        source.focus = focus
    elif focus:
        # The value that was asked for gets a box between its producer and its consumers.
        middle = picture.add(Box("output" if is_output else "stub", value=value, focus=True))
        picture.connect(source, middle, value)
        source = middle
    elif is_output or (readers and not targets):
        targets.append(picture.add(Box("output" if is_output else "stub", value=value)))
    for target in targets:
        picture.connect(source, target, value)
