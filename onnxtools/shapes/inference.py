"""The shape pass: the type and shape of every value, without running the model or reading its weights."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from onnxtools.formats.loader import ModelSource, as_model
from onnxtools.model import Model
from onnxtools.shapes.inputs import Inputs
from onnxtools.shapes.results import ModelShapes

if TYPE_CHECKING:
    from onnxtools.shapes.value_dims import ValueDims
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
    loaded = as_model(model)
    return infer_from(loaded, Inputs(loaded, dims or {}, input_shapes or {}), rewrite=_rewrite)


def infer_with_value_dims(
    model: Model, dims: Mapping[str, int] | None, input_shapes: Mapping[str, Sequence[int | str]] | None
) -> ModelShapes:
    """As `infer`, but `dims` may also bind value dims, and the result lists them.

    In `graph`, one that is not bound is unknown, as it is for `infer`. In `full_graph` it is a name.
    """
    inputs = Inputs(model, dims or {}, input_shapes or {}, deferring=True)
    known = None if inputs.other_dims else infer_from(model, inputs)
    if known and not known.depends_on_values:
        return known
    from onnxtools.shapes.value_dims import ValueDims

    lengths = ValueDims(model, inputs)
    full = infer_from(model, inputs, lengths=lengths)
    if lengths.bind(full.graph):
        full = infer_from(model, inputs, lengths=lengths)
    listed, bound = lengths.listed(full.graph), lengths.bound
    inputs.check_other_dims(lengths.spellings, [dim.name for dim in listed])
    all_bound = len(bound) == len(listed)
    if known is None:
        lengths.naming = False
        known = full if all_bound else infer_from(model, inputs, lengths=lengths)
    return replace(
        known,
        dims={**known.dims, **bound},
        warnings=(*inputs.warnings, *lengths.iter_warnings(full.graph)),
        value_dims=listed,
        full_graph=None if all_bound else full.graph,
    )


def infer_from(
    model: Model, inputs: Inputs, *, rewrite: Rewrite | None = None, lengths: ValueDims | None = None
) -> ModelShapes:
    """The pass, from inputs that are bound already."""
    from onnxtools.shapes.walker import Walker

    walker = Walker(model, inputs, rewrite, lengths, evaluating=False)
    graph = walker.run()
    if walker.wants_evaluation or walker.order.learned_late:
        floors = walker.order.floors
        # Importing onnx's reference operators takes longer than a second pass, and few models need them.
        walker = Walker(model, inputs, rewrite, lengths, evaluating=walker.wants_evaluation)
        # Exporters compute sizes ahead of the convolutions that show how small a dim can be.
        walker.order.floors = floors
        graph = walker.run()
    warnings = tuple(inputs.warnings)
    return ModelShapes(
        model, walker.index, inputs, graph, inputs.dims, inputs.free_dims, warnings, walker.depends_on_values
    )
