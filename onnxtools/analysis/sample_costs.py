"""`analyze --inputs`: the costs of a model on one of the user's samples.

The sample's shapes settle most models. Where its values matter too, the model runs once with the optimizer off, and is
counted as `profile` counts it.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import cast

from onnxtools.analysis.costs.analysis import Measurement, infer_or_refuse
from onnxtools.analysis.costs.results import Analysis
from onnxtools.analysis.profiling.input_sizes import choose_feeds, stated_shapes
from onnxtools.analysis.profiling.measured_costs import real_costs
from onnxtools.analysis.profiling.tracing import open_tracer
from onnxtools.errors import OnnxToolsError
from onnxtools.formats.saving import require_weights
from onnxtools.inputs.options import InputOptions
from onnxtools.model import Model
from onnxtools.runtime.child import Options
from onnxtools.runtime.session import require_runtime
from onnxtools.verify.settings import RunOptions, Settings, read_settings
from onnxtools.wording import listing


def sample_costs(
    model: Model, options: InputOptions, dims: Mapping[str, int], input_shapes: Mapping[str, Sequence[int | str]]
) -> Analysis:
    settings = read_settings([model], cast(RunOptions, options), dims=dims, input_shapes=_numbers(input_shapes))
    shapes = infer_or_refuse(model, dims, _sample_shapes(model, settings))
    analysis = Measurement(shapes).analysis()
    has_subgraphs = any(node.nested for node in shapes.graph.nodes)
    if analysis.value_dims or analysis.uncounted or has_subgraphs:
        analysis = _in_a_run(model, settings)
    warnings = [*analysis.warnings, *settings.samples.warnings]
    if len(settings.samples) > 1:
        first = settings.samples[0].source
        warnings.append(f"the figures are for the first of {len(settings.samples):,} samples, {first}.")
    return replace(analysis, warnings=tuple(warnings))


def _numbers(input_shapes: Mapping[str, Sequence[int | str]]) -> dict[str, list[int]]:
    numbers = {}
    for name, shape in input_shapes.items():
        numbers[name] = [size for size in shape if isinstance(size, int)]
        if len(numbers[name]) < len(shape):
            raise OnnxToolsError(f"with --inputs, the shape of {name!r} needs a number for each axis.")
    return numbers


def _sample_shapes(model: Model, settings: Settings) -> dict[str, list[int | str]]:
    stated = stated_shapes(model, settings)
    given = [name for name in stated if name in settings.given or name in settings.input_shapes]
    return {name: [size for size in stated[name] if isinstance(size, int)] for name in given}


def _in_a_run(model: Model, settings: Settings) -> Analysis:
    require_weights(model)
    require_runtime(settings.target, "analyze --inputs")
    with open_tracer(model, settings.target, Options(optimization="none")) as tracer:
        choice = choose_feeds(tracer.session, settings, {}, {})
        trace = tracer.finish(1)
    _, analysis = real_costs(model, choice.feeds, trace, settings.target)
    warnings = [choice.warning] if choice.warning else []
    if made_up := [name for name in choice.feeds if name not in settings.given]:
        warnings.append(f"the run had generated values for {listing(made_up)}. Give them too, if they affect its work.")
    return replace(analysis, warnings=(*analysis.warnings, *warnings))
