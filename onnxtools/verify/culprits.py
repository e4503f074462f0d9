"""The node at which a result goes wrong on a target, and the node of the user's own file that it came from."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from onnxtools.formats.loader import load
from onnxtools.formats.saving import write_model
from onnxtools.graph.index import graph_index
from onnxtools.graph.links import Vertex
from onnxtools.graph.names import node_name
from onnxtools.model import Model
from onnxtools.rewrite.draft import Draft
from onnxtools.runtime.faults import extract_command, first_node, locate
from onnxtools.runtime.session import Session
from onnxtools.verify.differences import compare
from onnxtools.verify.model_pair import AS_WRITTEN, ModelPair
from onnxtools.verify.results import Culprit
from onnxtools.verify.target_check import TargetCheck
from onnxtools.worker import WorkerError


def find_failing_node(pair: ModelPair, check: TargetCheck) -> Vertex | None:
    """The node of the result that fails in this check, or is the first to give other values than it does as written."""
    feeds = pair.interface.result_feeds(check.feeds)

    def differs(prefix: Model) -> bool:
        try:
            with Session(pair.runtime, prefix, AS_WRITTEN) as session:
                expected = session.run(feeds)
            with Session(check.runtime, prefix, check.options) as session:
                got = session.run(feeds)
        except WorkerError:
            return False
        return any(compare(name, expected[name], got[name], check.tolerance).matches is False for name in expected)

    if not check.error and not check.optimized:
        return None
    pair.settings.progress("looking for the node at fault", 0, None)
    with _in_onnx_format(pair.result) as result:
        if not check.error:
            return first_node(result, differs)
        fault = locate(check.runtime, result, check.options, feeds)
        return fault.vertex if fault else None


@contextmanager
def _in_onnx_format(model: Model) -> Iterator[Model]:
    """An ORT file can't be cut."""
    if model.format == "onnx":
        yield model
        return
    with tempfile.TemporaryDirectory(prefix="onnxtools-") as folder:
        draft, path = Draft.of(model), Path(folder, "result.onnx")
        write_model(draft.proto, draft.skeleton, path, external=False)
        yield load(path)


def find_culprit(failing: Vertex, originals: Sequence[Model]) -> Culprit | None:
    """The node with the same name or output. For one that the edit added, that of the nearest node which reads it."""
    known: dict[tuple[str, str], tuple[Model, Vertex]] = {}
    for model in originals:
        for vertex in graph_index(model).vertices:
            known.update(dict.fromkeys(_keys(vertex), (model, vertex)))
    waiting, seen = [failing], {failing}
    for each in waiting:
        for key in _keys(each):
            if key in known:
                model, vertex = known[key]
                return Culprit(node_name(vertex.node), vertex.operator, extract_command(model, vertex))
        waiting += (reader for reader in each.consumers if reader not in seen)
        seen.update(waiting)
    return None


def _keys(vertex: Vertex) -> list[tuple[str, str]]:
    keys = [("node", vertex.node.name), *(("value", name) for name in vertex.node.outputs)]
    return [key for key in keys if key[1]]
