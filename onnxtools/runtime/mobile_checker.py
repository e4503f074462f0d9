"""An estimate of the nodes that NNAPI or CoreML takes, by the checker in the installed onnxruntime's wheel.

That checker looks each operator up in a table, and wants fixed shapes. It doesn't look at attributes or types. Like its
own command line, we give it the model after the basic optimizations.
"""

import tempfile
from collections.abc import Mapping
from pathlib import Path

import onnx

from onnxtools.errors import OnnxToolsError
from onnxtools.formats.loader import load
from onnxtools.formats.saving import write_model
from onnxtools.graph.links import Vertex
from onnxtools.model import Model
from onnxtools.runtime.child import Options
from onnxtools.runtime.placement import Placement, Tags
from onnxtools.runtime.session import Runtime, Session, require_runtime
from onnxtools.runtime.target import INSTALLED

_COREML_TABLES = {
    "NeuralNetwork": "coreml_supported_neuralnetwork_ops.md",
    "MLProgram": "coreml_supported_mlprogram_ops.md",
}


def estimate(model: Model, provider: str, options: Mapping[str, str]) -> Placement:
    """`provider` is "nnapi" or "coreml". Raises `WorkerError` if the model doesn't load, or the checker fails."""
    require_runtime(INSTALLED, "an estimate for --provider")
    table = _coreml_table(options) if provider == "coreml" else None
    tags = Tags(model)
    with Runtime() as runtime, tempfile.TemporaryDirectory(prefix="onnxtools-") as folder:
        path, optimized = Path(folder, "model.onnx"), Path(folder, "optimized.onnx")
        write_model(tags.draft.proto, tags.draft.skeleton, path, external=bool(model.external_files))
        with Session(runtime, load(path), Options("basic", save_as=optimized, weights_as="optimized.data")):
            pass
        partitions, verdicts = runtime.call(_check, str(optimized), table)

    taken: set[Vertex] = set()
    reasons: dict[Vertex, str] = {}
    for name, reason in verdicts:
        for vertex in tags.find(name)[:1]:
            if reason:
                reasons[vertex] = reason
            else:
                taken.add(vertex)
    return Placement(
        partitions=partitions,
        taken=tuple(vertex for vertex in tags.vertices if vertex in taken and vertex not in reasons),
        fallback=tuple(vertex for vertex in tags.vertices if vertex in reasons),
        reasons=reasons,
        added=(),
    )


def _coreml_table(options: Mapping[str, str]) -> str:
    chosen = options.get("ModelFormat", "NeuralNetwork")
    if chosen not in _COREML_TABLES:
        raise OnnxToolsError(f"CoreML has no ModelFormat {chosen!r}. Give {' or '.join(_COREML_TABLES)}.")
    return _COREML_TABLES[chosen]


def _check(path: str, coreml_table: str | None) -> tuple[int, list[tuple[str, str | None]]]:
    """In the child: the number of partitions, and each node's name with the reason why it is left out, if it is."""
    from onnxruntime.tools.mobile_helpers import usability_checker

    model = onnx.shape_inference.infer_shapes(onnx.load(path, load_external_data=False))
    # The checker refuses a graph without `value_info`.
    model.graph.value_info.extend(model.graph.output)
    nodes = _nodes(model.graph)
    for node in nodes:
        # It takes an omitted input for one of unknown shape, and reads the first attribute of every Transpose.
        node.input[:] = [name for name in node.input if name]
        if node.op_type == "Transpose" and not node.attribute:
            node.attribute.add(name="perm")
    if coreml_table:
        found = usability_checker.check_coreml_partitions(model, True, coreml_table)
    else:
        found = usability_checker.check_nnapi_partitions(model, True)
    supported = {id(node) for group in found.supported_groups for node in group}

    def reason(node: onnx.NodeProto) -> str | None:
        operator = f"{node.domain or 'ai.onnx'}:{node.op_type}"
        if id(node) in supported:
            return None
        if operator in found.unsupported_ops:
            return f"{node.op_type} is not in its table of operators"
        if operator in found.ops_with_unsupported_rank:
            return "an input has more axes than it takes"
        return "an input has no fixed shape"

    return found.num_partitions, [(node.name, reason(node)) for node in nodes]


def _nodes(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    nodes = list(graph.node)
    for node in nodes:
        nodes += (inner for attribute in node.attribute for inner in attribute.g.node)
    return nodes
