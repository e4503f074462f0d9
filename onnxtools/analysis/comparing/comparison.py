"""`diff`: what differs between two models."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from onnxtools.analysis.comparing import gates, headers
from onnxtools.analysis.comparing.contents import Contents
from onnxtools.analysis.comparing.learned import Learned
from onnxtools.analysis.comparing.matching import Matching, match
from onnxtools.analysis.comparing.nodes import NodeComparer
from onnxtools.analysis.comparing.results import Change, ModelDiff, NodeComparison, WeightComparison
from onnxtools.analysis.comparing.totals import both_totals
from onnxtools.analysis.comparing.weights import WeightComparer, count_retyped
from onnxtools.analysis.summary import count_operators, total_file_bytes
from onnxtools.arguments import checked
from onnxtools.errors import OnnxToolsError, WeightsError
from onnxtools.formats.loader import ModelSource, as_model
from onnxtools.formats.onnx_records import has_annotations
from onnxtools.graph.index import GraphIndex, graph_index
from onnxtools.model import Graph, Model
from onnxtools.progress import Progress, no_progress
from onnxtools.sources.opening import open_source
from onnxtools.verify.results import InputSource, Verification


@checked
def diff(
    a: ModelSource,
    b: ModelSource,
    *,
    dims: Mapping[str, int] | None = None,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    weights: bool = True,
    run: bool = False,
    inputs: InputSource | None = None,
    atol: float | None = None,
    rtol: float | None = None,
    progress: Progress | None = None,
    layers: bool = False,
    fail_on: Sequence[str] = (),
    max_growth: float | Mapping[str, float] | None = None,
) -> ModelDiff:
    """Compare two models. `run` also compares their outputs in onnxruntime, with `inputs`, `atol` and `rtol`.

    `layers` runs both and compares their inner values, on the same options.
    `fail_on` and `max_growth` set the result's `gates`. A growth of 5% is 0.05; a mapping gives limits for any of
    "size", "parameters" and "macs". The null device as one of the two stands for a model that has nothing.
    """
    kinds, limits = gates.read_kinds(fail_on), gates.read_limits(max_growth)
    run = run or "outputs" in kinds
    if "weights" in kinds and not weights:
        raise OnnxToolsError("--fail-on weights needs the weights. Leave --no-weights out.")
    if not run and not layers and not (inputs is None and atol is None and rtol is None):
        raise OnnxToolsError("--inputs, --atol and --rtol are for comparing outputs. Add --run or --layers.")
    update = progress or no_progress
    models = _open(a, b)
    if layers and not all(model.file_size for model in models):
        raise OnnxToolsError(f"--layers needs two models, and one is {os.devnull}.")
    if run and layers and inputs is not None and not isinstance(inputs, Mapping):
        inputs = open_source(inputs)  # A pipe can be read only once.
    update("counting costs", 0, None)
    totals, modules, warnings = both_totals(models, dims or {}, input_shapes or {})
    verification = None
    if run:
        verification = _run(
            models, inputs=inputs, atol=atol, rtol=rtol, dims=dims, input_shapes=input_shapes, progress=update
        )

    update("matching nodes", 0, None)
    contents = Contents(weights)
    # The two sides need records of their own, also where a model is compared with itself.
    second = GraphIndex(models[1].graph, models[1].functions) if models[0] is models[1] else graph_index(models[1])
    matching = match(graph_index(models[0]), second, contents)
    node_comparer = NodeComparer(models, matching, contents)
    weight_comparer = WeightComparer(matching, contents, modules)
    nodes = node_comparer.compare()
    compared = weight_comparer.compare(update) if weights else None
    inner_values = None
    if layers:
        from onnxtools.analysis.comparing.layers.diagnosis import Findings, compare_layers
        from onnxtools.verify.settings import read_settings

        settings = read_settings(models, inputs, atol, rtol, dims, input_shapes, update)
        inner_values = compare_layers(Findings(models, matching, modules[0], nodes, compared), settings)
    opsets, calls = tuple(headers.opset_changes(*models)), tuple(headers.call_changes(*models))
    inner = (
        *headers.function_changes(*models, contents),
        *_boundaries(matching, node_comparer),
        *_annotations(models, matching, contents),
    )
    interface = opsets + calls + inner
    labels = tuple(headers.label_changes(*models))
    renamed = (*node_comparer.iter_renames(), *weight_comparer.iter_renames())
    changed_inputs = headers.port_changes(models[0].graph.inputs, models[1].graph.inputs)
    changed_outputs = headers.port_changes(models[0].graph.outputs, models[1].graph.outputs)

    ports = changed_inputs + changed_outputs
    equivalent = (
        not interface
        and all(one and other and one.type == other.type for one, other in ports)
        and _same_content(nodes, compared)
        # Where weights are skipped or shared differently, only their totals can show it.
        and totals[0].parameters == totals[1].parameters
        and (weights or totals[0].weight_bytes == totals[1].weight_bytes)
        and not (verification and verification.status == "mismatch")
        and not (inner_values and any(output.matches is False for output in inner_values.outputs))
    )
    left, right = (count_operators(model) for model in models)
    result = ModelDiff(
        paths=(models[0].path, models[1].path),
        identical=equivalent and not (labels or renamed or ports),
        equivalent=equivalent,
        properties=interface + labels,
        inputs=changed_inputs,
        outputs=changed_outputs,
        file_bytes=(total_file_bytes(models[0]), total_file_bytes(models[1])),
        node_counts=(left.total(), right.total()),
        totals=totals,
        operators=_differing_counts(left, right),
        nodes=nodes,
        renamed=renamed,
        weights=compared,
        verification=verification,
        warnings=tuple(dict.fromkeys([*warnings, *_unread(compared, contents), *_unknown_defaults(models, nodes)])),
        layers=inner_values,
    )
    if not kinds and not limits:
        return result
    keeper = gates.Gates(
        result,
        call_changes=calls,
        graph_changes=opsets + inner,
        learned=Learned(matching.a),
        unread=list(contents.problems),
    )
    return replace(result, gates=tuple(keeper.judge(kinds, limits)))


def _open(a: ModelSource, b: ModelSource) -> tuple[Model, Model]:
    """git gives the null device in the place of a file that was added or removed."""
    if _is_null(a):
        model = as_model(b)
        return _nothing(model), model
    model = as_model(a)
    return model, _nothing(model) if _is_null(b) else as_model(b)


def _is_null(source: ModelSource) -> bool:
    return isinstance(source, str | os.PathLike) and os.fspath(source) in (os.devnull, "/dev/null")


def _nothing(like: Model) -> Model:
    """With the other model's header, so that only the content is listed."""
    empty = Graph(like.graph.name, (), (), (), (), ())
    return replace(
        like, path=os.devnull, file_size=0, graph=empty, functions=(), external_files=(), warnings=(), _origin=None
    )


def _run(models: tuple[Model, Model], **options: Any) -> Verification:
    from onnxtools.verify.verification import verify

    if not all(model.file_size for model in models):
        return Verification("not_verified", "there is only one model")
    try:
        return verify(*models, renamed=headers.renamed_ports(*models), **options)
    except WeightsError as error:
        return Verification("not_verified", str(error).rstrip("."))


def _unknown_defaults(models: tuple[Model, Model], nodes: NodeComparison) -> Iterator[str]:
    """An attribute that one side leaves out is compared with onnx's default, which an older onnx may lack."""
    operators = [node.a.operator for node in nodes.changed if any(map(_is_one_sided_attribute, node.changes))]
    if not operators:
        return

    from onnxtools.analysis.checking.installed import is_newer
    from onnxtools.formats.installed_onnx import UPGRADE

    opset = max(model.opsets.get("", 0) for model in models)
    for operator in operators:
        if is_newer("", operator, opset):
            yield (
                f"{operator} in opset {opset} is newer than the installed onnx, so an attribute that only "
                f"one model states may be at its default. {UPGRADE}"
            )


def _is_one_sided_attribute(change: Change) -> bool:
    return change.what.startswith("attribute ") and (change.a is None or change.b is None)


def _boundaries(matching: Matching, comparer: NodeComparer) -> Iterator[Change]:
    """Those of the main graph and the functions. A subgraph's belong to its node."""
    for one, other in matching.scopes.items():
        if one.owner is None:
            yield from comparer.boundary_changes(one, other)


def _annotations(models: tuple[Model, Model], matching: Matching, contents: Contents) -> Iterator[Change]:
    if any(map(has_annotations, models)):
        from onnxtools.analysis.comparing.annotations import annotation_changes

        yield from annotation_changes(models, matching, contents)


def _same_content(nodes: NodeComparison, weights: WeightComparison | None) -> bool:
    if nodes.changed or nodes.added or nodes.removed:
        return False
    if weights is None:
        return True
    return not (weights.changed or weights.added or weights.removed or count_retyped(weights))


def _differing_counts(left: Counter[str], right: Counter[str]) -> dict[str, tuple[int, int]]:
    """The largest change first."""
    names = sorted(left | right, key=lambda name: (-abs(left[name] - right[name]), name))
    return {name: (left[name], right[name]) for name in names if left[name] != right[name]}


def _unread(weights: WeightComparison | None, contents: Contents) -> Iterator[str]:
    if weights and weights.unread:
        yield f"{len(weights.unread):,} of the weights can't be compared. The first: {weights.unread[0].note}"
    elif contents.problems:
        yield f"some constants can't be compared. The first: {next(iter(contents.problems))}"
