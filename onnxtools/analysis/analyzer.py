"""`analyze`: where a model's compute and memory go, from its shapes or from a run on the user's sample."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Unpack

from onnxtools.analysis.costs.analysis import Measurement, infer_or_refuse
from onnxtools.analysis.costs.decoder_costs import decoder_cost
from onnxtools.analysis.costs.results import Analysis
from onnxtools.arguments import checked
from onnxtools.errors import OnnxToolsError
from onnxtools.formats.loader import ModelSource, as_model
from onnxtools.inputs.options import InputOptions
from onnxtools.model import Model
from onnxtools.shapes.decoders import find_decoder


@checked
def analyze(
    model: ModelSource,
    *,
    dims: Mapping[str, int] | None = None,
    input_shapes: Mapping[str, Sequence[int | str]] | None = None,
    context: int | None = None,
    **options: Unpack[InputOptions],
) -> Analysis:
    """Count MACs, parameters and memory. Without `inputs`, the model is not run and needs no weights.

    `dims` binds named dims and value dims, and `input_shapes` sets inputs. Raises `OnnxToolsError` for a name that the
    model lacks, and for sizes that its graph can't take.

    `inputs` gives the sizes by a sample. If values decide a length, a branch or a loop's trips, a run on it tells them.

    `context` adds `Analysis.decoder`: the costs of a decoder with a cache at that many tokens. Any other model is
    refused.
    """
    loaded = as_model(model)
    if all(value is None or value is False for value in options.values()):
        return _from_shapes(loaded, dims, input_shapes, context)

    from onnxtools.analysis.sample_costs import sample_costs

    if context is not None:
        raise OnnxToolsError("--context sets the lengths itself, so it doesn't combine with --inputs.")
    return sample_costs(loaded, options, dims or {}, input_shapes or {})


def _from_shapes(
    model: Model,
    dims: Mapping[str, int] | None,
    input_shapes: Mapping[str, Sequence[int | str]] | None,
    context: int | None,
) -> Analysis:
    shapes = infer_or_refuse(model, dims, input_shapes)
    if context is None:
        return Measurement(shapes).analysis()
    decoder = find_decoder(shapes)
    cost, warnings = decoder_cost(shapes, decoder, context, lambda run: Measurement(run, decoder).totals())
    analysis = Measurement(shapes, decoder).analysis()
    return replace(analysis, decoder=cost, warnings=(*analysis.warnings, *warnings))
