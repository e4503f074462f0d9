"""Verifying a piece: it must turn the values at its inputs in the whole model into those at its outputs."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxtools.arrays import element_type
from onnxtools.edit.extract.whole_runs import EndValues
from onnxtools.inputs.parts import Part
from onnxtools.inputs.samples import Samples
from onnxtools.model import Model
from onnxtools.runtime.feeds import feed_shapes
from onnxtools.runtime.session import Runtime, Session
from onnxtools.verify.differences import compare, worst
from onnxtools.verify.error import iter_tensors
from onnxtools.verify.interface import Interface
from onnxtools.verify.model_pair import AS_WRITTEN, Rows
from onnxtools.verify.reference import Reference
from onnxtools.verify.results import OutputDifference, Verification
from onnxtools.verify.settings import Settings
from onnxtools.verify.verification import verify_result
from onnxtools.wording import listing
from onnxtools.worker import WorkerError


def compare_with_whole(piece: Model, runs: EndValues, settings: Settings, *, values: bool = True) -> Verification:
    """With the optimizer off. Without `values`, the piece only has to run."""
    settings.progress("running the piece", 0, None)
    differences: dict[str, list[OutputDifference]] = defaultdict(list)
    least_sqnr_db: dict[str, float] = {}
    shapes = {tuple(feed_shapes(run.feeds).items()): None for run in runs}
    verdict = Verification("passed", None, runs=tuple(map(dict, shapes)), samples=len(settings.samples))
    try:
        with Runtime() as runtime, Session(runtime, piece, AS_WRITTEN) as session:
            for run in runs:
                answers = session.run(run.feeds)
                for name, expected in run.expected.items() if values else ():
                    difference = compare(name, expected, answers[name], settings.tolerance)
                    differences[name].append(difference)
                    if difference.sqnr_db is not None:
                        least_sqnr_db[run.source] = min(difference.sqnr_db, least_sqnr_db.get(run.source, math.inf))
    except WorkerError as error:
        return replace(verdict, status="mismatch", reason=f"the whole model runs, but the piece fails: {error}")
    outputs = tuple(worst(*pair) for pair in differences.items())
    worst_sample = min(least_sqnr_db, key=least_sqnr_db.__getitem__, default=next(iter(runs)).source)
    verdict = replace(verdict, outputs=outputs, worst_sample=worst_sample or None)
    if differing := [output.name for output in outputs if not output.matches]:
        return replace(verdict, status="mismatch", reason=f"the whole model has other values for {listing(differing)}")
    if not any(finite.any() for finite in iter_finite(runs)):
        reason = "the outputs are empty, NaN or infinite in the whole model too; give other inputs with --inputs"
        return replace(verdict, status="not_verified", reason=reason)
    return verdict


def try_on_targets(piece: Model, runs: EndValues, settings: Settings, verdict: Verification) -> Verification:
    """Adds the runs of every other edit. A fault of the optimizer leaves the piece "not verified", fit for a report."""
    parts = [
        Part(run.source or "generated inputs", frozenset(run.feeds), partial(runs.read, number))
        for number, run in zip(runs.files, runs, strict=True)
    ]
    samples = Samples([parts])
    settings = replace(settings, given=samples.first, samples=samples, dims={}, input_shapes={})
    found = verify_result(Reference(piece), piece, Rows({}), settings, Interface())
    verdict = replace(verdict, targets=found.targets, warnings=found.warnings)
    failed = next((target for target in found.targets if target.status != "passed"), None)
    if failed and verdict.status == "passed":
        return replace(verdict, status="not_verified", reason=found.reason)
    return verdict


def iter_finite(runs: EndValues) -> Iterator[NDArray[Any]]:
    """For each output tensor of each run, which of its elements are finite."""
    for run in runs:
        for tensor in iter_tensors(list(run.expected.values())):
            is_float = element_type(tensor.dtype).kind == "float"
            yield np.isfinite(tensor) if is_float else np.ones(tensor.shape, bool)
