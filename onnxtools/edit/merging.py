"""`merge`: one model that runs two, the second on the outputs of the first."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Unpack

from onnxtools.arguments import checked
from onnxtools.edit.converting import version_steps
from onnxtools.edit.merge.connections import find_connections
from onnxtools.edit.merge.step import Merge
from onnxtools.edit.pipeline import run_steps, target_name
from onnxtools.edit.results import EditResult
from onnxtools.formats.loader import ModelSource, as_model
from onnxtools.progress import Progress
from onnxtools.verify.settings import RunOptions, read_settings


@checked
def merge(
    a: ModelSource,
    b: ModelSource,
    output: str | os.PathLike[str] | None = None,
    *,
    connect: Mapping[str, str | Sequence[str]] | None = None,
    runtime: str | None = None,
    opset: int | None = None,
    ir_version: int | None = None,
    external_data: bool | None = None,
    output_dir: str | os.PathLike[str] = ".",
    verify: bool = True,
    atol: float | None = None,
    rtol: float | None = None,
    progress: Progress | None = None,
    **options: Unpack[RunOptions],
) -> EditResult:
    """Save a model that feeds the outputs of `a` into the inputs of `b`, by default as `<a's stem>.<b's stem>.onnx`.

    `connect` maps an output to the input that it feeds, or to several. Without it, equal names are connected, or else
    the only output to the only input. The other keywords are those of `convert`.
    """
    first, second = as_model(a), as_model(b)
    pairs = []
    for source, names in (connect or {}).items():
        pairs += [(source, name) for name in ([names] if isinstance(names, str) else names)]
    connections = find_connections(first, second, pairs)
    steps = [Merge(connections), *version_steps(runtime, opset, ir_version)]

    with_all_inputs = replace(first, graph=replace(first.graph, declared_inputs=tuple(connections.inputs)))
    settings = read_settings(
        [with_all_inputs], options=options, runtime=runtime, atol=atol, rtol=rtol, progress=progress
    )
    target = target_name(first, steps, output, output_dir)
    return run_steps(first, steps, target, settings, verify=verify, external_data=external_data)
