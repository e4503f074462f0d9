"""`inspect --graph`: which picture to draw."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from onnxtools.analysis.inspecting.inspection import shape_warnings
from onnxtools.analysis.inspecting.lookup import NameFinder
from onnxtools.analysis.inspecting.neighbourhood import neighbourhood
from onnxtools.analysis.inspecting.outline import outline
from onnxtools.analysis.inspecting.pictures import Picture, Scene
from onnxtools.model import Model
from onnxtools.shapes.inference import infer_with_value_dims


def draw(
    model: Model,
    *,
    names: Sequence[str],
    radius: int,
    dims: Mapping[str, int],
    input_shapes: Mapping[str, Sequence[int]],
) -> tuple[Picture, dict[str, tuple[str, ...]]]:
    """The neighbourhood of the names, or without any the whole model; and the nearest names to each that is missing."""
    shapes = infer_with_value_dims(model, dims, input_shapes)
    scene = Scene(shapes)
    found, missing = NameFinder(shapes.index).find_all(names)
    picture = neighbourhood(scene, found, radius) if names else outline(scene)
    picture.warnings[:0] = shape_warnings(shapes)
    return picture, missing
