"""Which nodes an execution provider takes, and which fall back to the CPU.

The runtime reports nodes as they are after its own rewrites, and many have no name. So it loads a copy in which each
node is named by a tag. A node that is fused, duplicated or given another layout keeps that tag within its new name.

Its log lists every node that is left in the graph, in all releases. Nodes that a provider has compiled into one are
listed only by `get_provider_graph_assignment_info`.
"""

import re
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from onnxtools.errors import OnnxToolsError
from onnxtools.formats.loader import load
from onnxtools.formats.saving import write_model
from onnxtools.graph.links import Vertex
from onnxtools.model import Model
from onnxtools.rewrite.cutting import iter_in_order
from onnxtools.rewrite.draft import Draft
from onnxtools.rewrite.editor import Editor
from onnxtools.runtime.child import CPU, Options, Partition
from onnxtools.runtime.session import Runtime, Session
from onnxtools.worker import WorkerError

_TAG = re.compile(r"__node(\d+)__")
_PLACED = re.compile(
    r"VerifyEachNodeIsAssignedToAnEp\] +(?:(All nodes|Node\(s\)) placed on \[(\w+)\]|(\S+) \((.*)\)$)", re.M
)
_REFUSED = re.compile(r"((?:\tOperator type: .*\n)+)\tREASON : (.*)")
"""How QNN's log tells why it left some nodes."""


@dataclass(frozen=True, slots=True)
class Placement:
    """A node that the runtime folded, dropped or fused into another is no fallback, and may not count as taken."""

    partitions: int
    """The stretches of the graph that the provider runs, with the CPU in between."""
    taken: tuple[Vertex, ...]
    fallback: tuple[Vertex, ...]
    """The nodes on the CPU, in graph order."""
    reasons: Mapping[Vertex, str]
    """The provider's own words, where it gives any."""
    added: tuple[str, ...]
    """The operators of nodes on the CPU that the runtime made, such as a Transpose between two layouts."""


def place(runtime: Runtime, model: Model) -> Placement:
    """Raises `WorkerError` if the model doesn't load."""
    if model.format != "onnx":
        raise OnnxToolsError(
            f"{model.path}: placing its nodes needs ONNX format. Run `onnxtools convert` with -o FILE.onnx."
        )
    editor = Editor(Draft.of(model), model)
    vertices = [vertex for root in editor.index.roots for vertex in iter_in_order(editor.index, root)]
    for number, vertex in enumerate(vertices):
        editor.node(vertex).name = f"__node{number}__"

    def tagged(text: str) -> list[Vertex]:
        return [vertices[int(number)] for number in _TAG.findall(text) if int(number) < len(vertices)]

    def untagged(text: str) -> str:
        return _TAG.sub(lambda tag: "".join(vertex.label for vertex in tagged(tag[0])), text)

    try:
        partitions, log = _load(runtime, editor.draft, external=bool(model.external_files))
    except WorkerError as error:
        raise WorkerError(untagged(str(error))) from error
    logged, sole_provider = _read_placements(log)
    compiled = [each for each in partitions if each.provider != CPU]
    is_compiler = any(len(each.nodes) > 1 for each in compiled)
    # Where one provider has all nodes, the log lists none.
    everything = [
        (f"__node{number}__", vertex.operator)
        for number, vertex in enumerate(vertices)
        if vertex.operator != "Constant"
    ]
    if sole_provider == CPU:
        logged = list(partitions) or [Partition(CPU, everything)]
    elif sole_provider and not is_compiler:
        logged = [Partition(sole_provider, everything)]
    on_cpu = [node for each in logged if each.provider == CPU for node in each.nodes]
    on_provider = [node for each in (*compiled, *logged) if each.provider != CPU for node in each.nodes]
    fallback = {vertex for name, _ in on_cpu for vertex in tagged(name)[:1]}
    taken = {vertex for name, _ in on_provider for vertex in tagged(name)[:1]} - fallback
    reasons = {
        vertex: untagged(_first_sentence(why)) for nodes, why in _REFUSED.findall(log) for vertex in tagged(nodes)
    }
    return Placement(
        partitions=len(compiled) if is_compiler else _count_stretches(vertices, taken, fallback),
        taken=tuple(vertex for vertex in vertices if vertex in taken),
        fallback=tuple(vertex for vertex in vertices if vertex in fallback),
        reasons={vertex: reason for vertex, reason in reasons.items() if vertex in fallback},
        added=tuple(operator for name, operator in on_cpu if not tagged(name)),
    )


def _load(runtime: Runtime, draft: Draft, external: bool) -> tuple[Sequence[Partition], str]:
    with tempfile.TemporaryDirectory(prefix="onnxtools-") as folder:
        path, log = Path(folder, "model.onnx"), Path(folder, "log.txt")
        write_model(draft.proto, draft.skeleton, path, external=external)
        # Nodes are placed ahead of the higher levels, whose fusions would only hide some of them.
        with Session(runtime, load(path), Options("basic", log_to=log)) as session:
            return session.partitions, log.read_text(encoding="utf-8", errors="replace")


def _read_placements(log: str) -> tuple[list[Partition], str | None]:
    """The nodes of each provider, or else the one provider that has them all."""
    found: list[Partition] = []
    for which, provider, operator, name in _PLACED.findall(log):
        if which == "All nodes":
            return [], provider
        if provider:
            found.append(Partition(provider, []))
        elif found:
            found[-1].nodes.append((name, operator))
    return found, None


def _first_sentence(text: str) -> str:
    return re.split(r"\.(?=[A-Z ]|$)", text.strip())[0]


def _count_stretches(order: Sequence[Vertex], taken: set[Vertex], fallback: set[Vertex]) -> int:
    """For a provider that runs node by node: the most times that data enters it on one path through the graph."""
    # A node's stage counts the crossings ahead of it. It is odd on the provider, and even on the CPU.
    stages: dict[Vertex, int] = {}
    for vertex in order:
        stage = max((stages.get(wire.producer, 0) for wire in vertex.needs if wire.producer), default=0)
        crosses = vertex in (fallback if stage % 2 else taken)
        stages[vertex] = stage + crosses
    return (max(stages.values(), default=0) + 1) // 2
