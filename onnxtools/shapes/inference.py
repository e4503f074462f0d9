"""The shape pass: the type and shape of every value, without running the model or reading its weights."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from onnxtools.formats.loader import ModelSource, as_model
from onnxtools.shapes.inputs import Inputs
from onnxtools.shapes.results import ModelShapes

if TYPE_CHECKING:
    from onnxtools.shapes.walker import Rewrite


def infer(
    model: ModelSource,
    *,
    dims: Mapping[str, int] | None = None,
    input_shapes: Mapping[str, Sequence[int | str]] | None = None,
    _rewrite: Rewrite | None = None,
) -> ModelShapes:
    """Infer every value's shape, as numbers or as formulas in the dims that stay free.

    `dims` binds named dims. `input_shapes` sets whole inputs, with a name for an axis that is to be free, and binds the
    named dims that it covers. Raises `ShapeError` if they don't fit the inputs. What the graph itself can't take is
    returned as `conflicts`.

    `_rewrite` may replace a node's input facts just before its rule, each time that the node is visited. It is
    called with the graph, the node and the facts.
    """
    from onnxtools.shapes.walker import Walker

    loaded = as_model(model)
    inputs = Inputs(loaded, dims or {}, input_shapes or {})
    walker = Walker(loaded, inputs, _rewrite, evaluating=False)
    graph = walker.run()
    if walker.wants_evaluation or walker.order.learned_late:
        # Importing onnx's reference operators takes longer than a second pass, and few models need them.
        second = Walker(loaded, inputs, _rewrite, evaluating=walker.wants_evaluation)
        # Exporters compute sizes ahead of the convolutions that show how small a dim can be.
        second.order.floors = walker.order.floors
        graph = second.run()
    return ModelShapes(loaded, walker.index, graph, inputs.dims, inputs.free_dims, tuple(inputs.warnings))
