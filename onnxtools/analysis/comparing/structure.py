"""What differs between two model files, found without a run: headers, nodes, weights and costs."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from onnxtools.analysis.comparing import headers
from onnxtools.analysis.comparing.contents import Contents
from onnxtools.analysis.comparing.copies import count_weights
from onnxtools.analysis.comparing.matching import Matching, match
from onnxtools.analysis.comparing.modules import Modules
from onnxtools.analysis.comparing.nodes import NodeComparer
from onnxtools.analysis.comparing.results import Change, ModelDiff, NodeComparison, WeightComparison
from onnxtools.analysis.comparing.totals import Dims, InputShapes, both_totals
from onnxtools.analysis.comparing.weights import WeightComparer, count_retyped
from onnxtools.analysis.summary import count_operators, total_file_bytes
from onnxtools.formats.onnx_records import has_annotations
from onnxtools.graph.index import GraphIndex, graph_index
from onnxtools.model import Model
from onnxtools.progress import Progress


@dataclass(frozen=True, slots=True)
class Structure:
    """A comparison of two files, with what the gates and `--layers` need besides."""

    result: ModelDiff
    modules: Modules
    """Those of A."""
    matching: Matching | None = None
    """None for two copies of one model."""
    call_changes: tuple[Change, ...] = ()
    graph_changes: tuple[Change, ...] = ()
    """These two are the changes of `result.properties`, by kind."""
    unread: tuple[str, ...] = ()
    """Why constants were not compared."""


def compare_structure(
    models: tuple[Model, Model], dims: Dims, shapes: InputShapes, progress: Progress, *, weights: bool
) -> Structure:
    progress("counting costs", 0, None)
    totals, modules, warnings = both_totals(models, dims, shapes)
    progress("matching nodes", 0, None)
    contents = Contents(weights)
    # The two sides need records of their own, also where a model is compared with itself.
    second = GraphIndex(models[1].graph, models[1].functions) if models[0] is models[1] else graph_index(models[1])
    matching = match(graph_index(models[0]), second, contents)
    node_comparer = NodeComparer(models, matching, contents)
    weight_comparer = WeightComparer(matching, contents, modules)
    nodes = node_comparer.compare()
    compared = weight_comparer.compare(progress) if weights else None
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
        verification=None,
        warnings=tuple(dict.fromkeys([*warnings, *_unread(compared, contents), *_unknown_defaults(models, nodes)])),
    )
    return Structure(result, modules[0], matching, calls, opsets + inner, tuple(contents.problems))


def structure_of_copies(models: tuple[Model, Model], dims: Dims, shapes: InputShapes, progress: Progress) -> Structure:
    """What `compare_structure` would find for two models that `are_copies`."""
    progress("counting costs", 0, None)
    model = models[0]
    totals, modules, warnings = both_totals((model, model), dims, shapes)
    nodes = count_operators(model).total()
    result = ModelDiff(
        paths=(models[0].path, models[1].path),
        identical=True,
        equivalent=True,
        properties=(),
        inputs=(),
        outputs=(),
        file_bytes=(total_file_bytes(models[0]), total_file_bytes(models[1])),
        node_counts=(nodes, nodes),
        totals=totals,
        operators={},
        nodes=NodeComparison(nodes, (), (), (), {}),
        renamed=(),
        weights=WeightComparison(count_weights(model), (), (), (), ()),
        verification=None,
        warnings=tuple(dict.fromkeys(warnings)),
    )
    return Structure(result, modules[0])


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
