"""A data set that was saved as one batch, cut into samples so that some can be held out."""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxtools.inputs.batch_axes import find_batch
from onnxtools.inputs.samples import Sample
from onnxtools.model import Model
from onnxtools.runtime.session import Session
from onnxtools.verify.error import iter_tensors, measure
from onnxtools.worker import WorkerError

_MOST_SAMPLES = 48
_ROUNDING = 1e-3


def split_batch(sample: Sample, model: Model, session: Session) -> list[Sample]:
    """The sample stays whole unless a run shows that its rows are independent: the axis may be a sequence."""
    batch = find_batch(model)
    if batch is None or (isinstance(batch.dim, int) and batch.dim > 0):
        return [sample]
    axes = batch.likeliest
    arrays = {name: array for name, array in sample.feeds.items() if name in axes and axes[name] < np.ndim(array)}
    sizes = {array.shape[axes[name]] for name, array in arrays.items()}
    if len(sizes) != 1 or (rows := sizes.pop()) < 2:
        return [sample]

    def part(start: int, stop: int) -> Sample:
        feeds = {name: np.take(array, range(start, stop), axes[name]) for name, array in arrays.items()}
        return Sample(f"{sample.source}[{start}:{stop}]", {**sample.feeds, **feeds})

    count = min(rows, _MOST_SAMPLES)
    bounds = [number * rows // count for number in range(count + 1)]
    parts = [part(start, stop) for start, stop in pairwise(bounds)]
    try:
        together = session.run(part(0, bounds[2]).feeds)
        first, second = session.run(parts[0].feeds), session.run(parts[1].feeds)
    except WorkerError:
        return [sample]
    errors = (measure(_floats(together[name]), _floats([first[name], second[name]])).error for name in together)
    return parts if all(error <= _ROUNDING for error in errors) else [sample]


def _floats(output: Any) -> NDArray[Any]:
    flat = [tensor.ravel() for tensor in iter_tensors(output) if tensor.dtype.kind == "f"]
    return np.concatenate([np.empty(0), *flat])
