"""The options of a call that runs models, read and checked. Importing this module doesn't import numpy."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from onnxtools.errors import OnnxToolsError
from onnxtools.inputs.samples import NO_SAMPLES, InputOptions, Samples, read_samples
from onnxtools.model import Model
from onnxtools.progress import Progress, no_progress
from onnxtools.runtime.target import INSTALLED, Target, TargetOptions
from onnxtools.sources.source import Source

if TYPE_CHECKING:
    from onnxtools.runtime.feeds import Feeds
    from onnxtools.verify.differences import Tolerance


class RunOptions(InputOptions, TargetOptions, total=False):
    """The keywords that say on what, and where, a public function runs a model."""


@dataclass(frozen=True, slots=True)
class Settings:
    given: Feeds
    """The user's arrays for one run: at first, those of the first sample."""
    tolerance: Tolerance
    dims: Mapping[str, int]
    input_shapes: Mapping[str, Sequence[int]]
    progress: Progress
    samples: Samples = NO_SAMPLES
    target: Target = INSTALLED

    @property
    def files(self) -> tuple[Source, ...]:
        """Those that the samples come from, which no output may replace."""
        return self.samples.files


def read_settings(
    models: Sequence[Model],
    options: RunOptions | None = None,
    *,
    runtime: str | None = None,
    atol: float | None = None,
    rtol: float | None = None,
    dims: Mapping[str, int] | None = None,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    progress: Progress | None = None,
) -> Settings:
    from onnxtools.verify.differences import Tolerance

    for name, value in (("atol", atol), ("rtol", rtol)):
        if value is not None and not 0 <= value < math.inf:
            raise OnnxToolsError(f"{name} is {value}. Give a finite number that is 0 or more.")
    options = options or {}
    samples = read_samples(models, options, dims, input_shapes)
    return Settings(
        given=samples.first,
        tolerance=Tolerance(atol, rtol),
        dims=dims or {},
        input_shapes=input_shapes or {},
        progress=progress or no_progress,
        samples=samples,
        target=Target.of(runtime, options),
    )
