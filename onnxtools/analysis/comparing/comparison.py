"""`diff`: what differs between two models, or between two places where one model runs."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Unpack

from onnxtools.analysis.comparing import gates
from onnxtools.analysis.comparing.copies import are_copies
from onnxtools.analysis.comparing.results import ModelDiff
from onnxtools.analysis.comparing.structure import compare_structure, structure_of_copies
from onnxtools.arguments import checked
from onnxtools.errors import OnnxToolsError
from onnxtools.formats.loader import ModelSource, as_model
from onnxtools.model import Graph, Model
from onnxtools.progress import Progress, no_progress
from onnxtools.runtime.target import INSTALLED, Target
from onnxtools.verify.results import Verification
from onnxtools.verify.settings import RunOptions, read_settings


@checked
def diff(
    a: ModelSource,
    b: ModelSource | None,
    *,
    dims: Mapping[str, int] | None = None,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    weights: bool = True,
    run: bool = False,
    atol: float | None = None,
    rtol: float | None = None,
    progress: Progress | None = None,
    layers: bool = False,
    fail_on: Sequence[str] = (),
    max_growth: float | Mapping[str, float] | None = None,
    max_error: float | None = None,
    min_top1: float | None = None,
    runtime: str | None = None,
    **options: Unpack[RunOptions],
) -> ModelDiff:
    """Compare two models. `run` also compares their outputs in onnxruntime, and `layers` their inner values.

    A runs in the installed onnxruntime on the CPU, and B on the target that `runtime` and `options` name. If `b` is
    None, the model with the optimizer off is compared with itself on that target with the optimizer on.

    `fail_on`, `max_growth`, `max_error` and `min_top1` set the result's `gates`. 5% is 0.05. `max_growth` may map any
    of "size", "parameters" and "macs" to a limit. The null device stands for a model that has nothing.
    """
    kinds, limits = gates.read_kinds(fail_on), gates.read_limits(max_growth)
    gates.check_shares(max_error, min_top1)
    if "weights" in kinds and not weights:
        raise OnnxToolsError("--fail-on weights needs the weights. Leave --no-weights out.")
    measures = max_error is not None or min_top1 is not None
    has_target = Target.of(runtime, options) != INSTALLED
    run = run or "outputs" in kinds or (has_target and not layers and not measures)
    runs_models = run or layers or measures
    if not runs_models and b is None:
        raise OnnxToolsError(
            "give a second model, or compare one with itself by --run, --layers, --runtime or --provider."
        )
    if not runs_models and (atol is not None or rtol is not None or any(options.values())):
        raise OnnxToolsError(
            "--inputs, its options and the tolerances are for comparing outputs. Add --run or --layers."
        )
    if b is None and not measures:
        # The files can't differ, so only the outputs can decide.
        kinds = gates.read_kinds([*kinds, "outputs"])

    update, dims, input_shapes = progress or no_progress, dims or {}, input_shapes or {}
    models = _open(a, b)
    if weights and not layers and are_copies(*models):
        structure = structure_of_copies(models, dims, input_shapes, update)
    else:
        structure = compare_structure(models, dims, input_shapes, update, weights=weights)
    result = structure.result

    if runs_models and not all(model.file_size for model in models):
        if layers or measures:
            raise OnnxToolsError(f"--layers, --max-error and --min-top1 need two models, and one is {os.devnull}.")
        result = replace(result, verification=Verification("not_verified", "there is only one model"))
    elif runs_models:
        from onnxtools.analysis.comparing.running import add_runs

        settings = read_settings(
            models,
            options=options,
            runtime=runtime,
            atol=atol,
            rtol=rtol,
            dims=dims,
            input_shapes=input_shapes,
            progress=update,
        )
        result = add_runs(models, structure, settings, itself=b is None, verifies=run, measures=measures, layers=layers)

    judged = tuple(gates.Gates(result, structure).judge(kinds, limits))
    if result.accuracy:
        judged += tuple(gates.iter_accuracy_gates(result.accuracy, max_error, min_top1))
    return replace(result, gates=judged, one_model=b is None)


def _open(a: ModelSource, b: ModelSource | None) -> tuple[Model, Model]:
    """git gives the null device in the place of a file that was added or removed."""
    if b is not None and _is_null(a):
        model = as_model(b)
        return _nothing(model), model
    model = as_model(a)
    if b is None:
        return model, model
    return model, _nothing(model) if _is_null(b) else as_model(b)


def _is_null(source: ModelSource) -> bool:
    return isinstance(source, str | os.PathLike) and os.fspath(source) in (os.devnull, "/dev/null")


def _nothing(like: Model) -> Model:
    """With the other model's header, so that only the content is listed."""
    empty = Graph(like.graph.name, (), (), (), (), ())
    return replace(
        like, path=os.devnull, file_size=0, graph=empty, functions=(), external_files=(), warnings=(), _origin=None
    )
