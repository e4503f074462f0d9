"""The options of a call that runs models, read and checked."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from onnxtools.errors import OnnxToolsError
from onnxtools.inputs.generated import read_inputs
from onnxtools.model import Model
from onnxtools.progress import Progress, no_progress
from onnxtools.runtime.feeds import Feeds
from onnxtools.sources.opening import open_source
from onnxtools.sources.source import Source
from onnxtools.verify.differences import Tolerance
from onnxtools.verify.results import InputSource


@dataclass(frozen=True, slots=True)
class Settings:
    given: Feeds
    tolerance: Tolerance
    dims: Mapping[str, int]
    input_shapes: Mapping[str, Sequence[int]]
    progress: Progress
    files: tuple[Source, ...] = ()
    """The archive that `given` came from, which no output may replace."""


def read_settings(
    models: Sequence[Model],
    inputs: InputSource | None = None,
    atol: float | None = None,
    rtol: float | None = None,
    dims: Mapping[str, int] | None = None,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    progress: Progress | None = None,
) -> Settings:
    for name, value in (("atol", atol), ("rtol", rtol)):
        if value is not None and not 0 <= value < math.inf:
            raise OnnxToolsError(f"{name} is {value}. Give a finite number that is 0 or more.")
    arrays = inputs if inputs is None or isinstance(inputs, Mapping) else open_source(inputs)
    return Settings(
        given=read_inputs(arrays, models),
        tolerance=Tolerance(atol, rtol),
        dims=dims or {},
        input_shapes=input_shapes or {},
        progress=progress or no_progress,
        files=(arrays,) if isinstance(arrays, Source) else (),
    )
