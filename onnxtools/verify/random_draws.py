"""Giving two models the same random draws, so that their outputs can be compared.

A seed won't do: a node's draws move on with every run, and the two models run on other batches. So in a copy of each
model, every random node gives one value of its own throughout. Two nodes that an edit merged then show as a difference.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import cycle
from pathlib import Path
from statistics import NormalDist
from typing import Any

import numpy as np
import onnx
from onnx import helper

from onnxtools.formats.loader import load
from onnxtools.formats.saving import write_model
from onnxtools.graph.index import graph_index
from onnxtools.graph.links import Vertex
from onnxtools.model import Model
from onnxtools.operators.catalog import has_trait
from onnxtools.operators.registry import Trait
from onnxtools.rewrite.draft import Draft
from onnxtools.rewrite.editor import After, Before, Editor

_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2
# C++ wants a normal distribution's deviation above 0.
_NO_DEVIATION = 1e-30
_TRAINING_MODE = 2


def random_nodes(model: Model) -> list[Vertex]:
    return [vertex for vertex in graph_index(model).vertices if _is_random(vertex)]


def fixed_copy(model: Model, path: Path, like: Sequence[Model] = (), start: int = 0) -> Model:
    """The model after `fix_draws`, saved as `path`. One without random nodes is returned as it is."""
    draft = Draft.of(model)
    if not fix_draws(draft, like, start):
        return model
    write_model(draft.proto, draft.skeleton, path, external=bool(model.external_files))
    return load(path)


def fix_draws(draft: Draft, like: Sequence[Model] = (), start: int = 0) -> bool:
    """Returns whether the draft has a random node. Each gets the draw of its counterpart in the models of `like`.

    Without those, the nodes get the draws from number `start` on.
    """
    editor = Editor(draft)
    vertices = random_nodes(editor.model)
    originals = [vertex for model in like for vertex in random_nodes(model)]
    numbers = _counterparts(vertices, originals) if originals else range(start, start + len(vertices))
    for vertex, number in zip(vertices, numbers, strict=True):
        _fix(editor, vertex, 0.1 + 0.8 * ((number + 1) * _GOLDEN_RATIO % 1))
    editor.commit()
    return bool(vertices)


def _is_random(vertex: Vertex) -> bool:
    if vertex.operator != "Dropout":
        return has_trait(vertex.node, Trait.RANDOM) and vertex.output() is not None
    mode = vertex.input(_TRAINING_MODE)
    return mode is not None and (mode.constant is None or bool(mode.constant.numpy().any()))


def _counterparts(vertices: Sequence[Vertex], originals: Sequence[Vertex]) -> list[int]:
    """The position of each among the originals: by the node's name, else by its output's, else in order."""
    found: dict[Vertex, int] = {}
    keys: tuple[Callable[[Vertex], str], ...] = (lambda each: each.node.name, lambda each: each.node.outputs[0])
    for key in keys:
        counts = Counter(map(key, originals))
        positions = {key(each): number for number, each in enumerate(originals) if counts[key(each)] == 1}
        for vertex in vertices:
            if key(vertex) and key(vertex) in positions:
                found.setdefault(vertex, positions[key(vertex)])
    # Inlining a function makes several nodes of one.
    others = cycle(sorted(set(range(len(originals))) - set(found.values())) or range(len(originals)))
    return [found[vertex] if vertex in found else next(others) for vertex in vertices]


def _fix(editor: Editor, vertex: Vertex, quantile: float) -> None:
    node = editor.node(vertex)
    if any(attribute.ref_attr_name for attribute in node.attribute):
        return
    given = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    if vertex.operator.startswith("RandomNormal"):
        value = given.get("mean", 0.0) + given.get("scale", 1.0) * NormalDist().inv_cdf(quantile)
        _set_attributes(node, mean=value, scale=_NO_DEVIATION)
    elif vertex.operator.startswith("RandomUniform"):
        value = given.get("low", 0.0) * (1 - quantile) + given.get("high", 1.0) * quantile
        _set_attributes(node, low=value, high=value)
    elif vertex.operator == "Bernoulli":
        _fix_bernoulli(editor, vertex, quantile, given.get("dtype"))
    elif vertex.operator == "Multinomial":
        _fix_multinomial(editor, vertex, given.get("sample_size", 1), given.get("dtype", onnx.TensorProto.INT32))
    elif vertex.operator == "Dropout":
        _fix_dropout(editor, vertex)


def _set_attributes(node: onnx.NodeProto, **values: Any) -> None:
    kept = [attribute for attribute in node.attribute if attribute.name not in values]
    del node.attribute[:]
    node.attribute.extend([*kept, *(helper.make_attribute(name, value) for name, value in values.items())])


def _fix_bernoulli(editor: Editor, vertex: Vertex, quantile: float, dtype: int | None) -> None:
    """As in the operator's function body, which is what onnxruntime runs."""
    place, chances, output = Before(vertex), vertex.node.inputs[0], vertex.node.outputs[0]
    draws = editor.insert(place, "RandomUniformLike", [chances], low=quantile, high=quantile)
    hits = editor.insert(place, "Greater", [draws, chances])
    if dtype is None:
        editor.insert(place, "CastLike", [hits, chances], output)
    else:
        editor.insert(place, "Cast", [hits], output, to=dtype)
    editor.replace(vertex)


def _fix_multinomial(editor: Editor, vertex: Vertex, samples: int, dtype: int) -> None:
    """Every sample is the likeliest class."""
    place = Before(vertex)
    likeliest = editor.insert(place, "ArgMax", [vertex.node.inputs[0]], axis=1)
    repeats = editor.constant("repeats", np.array([1, samples], np.int64), vertex.scope)
    editor.insert(place, "Cast", [editor.insert(place, "Tile", [likeliest, repeats])], vertex.node.outputs[0], to=dtype)
    editor.replace(vertex)


def _fix_dropout(editor: Editor, vertex: Vertex) -> None:
    """In training mode every element is kept and doubled, so a lost mode shows."""
    node, place = editor.node(vertex), After(vertex)
    mode, output = node.input.pop(_TRAINING_MODE), node.output[0]
    kept = node.output[0] = editor.names.fresh(f"{output}_kept")
    editor.insert(place, "Where", [mode, editor.insert(place, "Add", [kept, kept]), kept], output)
