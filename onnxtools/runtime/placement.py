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


class Tags:
    """A copy of a model in which each node is named by a tag."""

    def __init__(self, model: Model) -> None:
        if model.format != "onnx":
            raise OnnxToolsError(
                f"{model.path}: placing its nodes needs ONNX format. Run `onnxtools convert` with -o FILE.onnx."
            )
        editor = Editor(Draft.of(model), model)
        self.draft = editor.draft
        self.vertices = [vertex for root in editor.index.roots for vertex in iter_in_order(editor.index, root)]
        """Those of the model, in graph order."""
        self.names = {vertex: f"__node{number}__" for number, vertex in enumerate(self.vertices)}
        for vertex, name in self.names.items():
            editor.node(vertex).name = name

    def find(self, text: str) -> list[Vertex]:
        """The nodes whose tags are in a name or a message."""
        numbers = map(int, _TAG.findall(text))
        return [self.vertices[number] for number in numbers if number < len(self.vertices)]

    def restore(self, text: str) -> str:
        """A message with the model's own names in place of the tags."""
        return _TAG.sub(lambda tag: "".join(vertex.label for vertex in self.find(tag[0])), text)


def place(runtime: Runtime, model: Model) -> Placement:
    """Raises `WorkerError` if the model doesn't load."""
    tags = Tags(model)
    try:
        partitions, log = _load(runtime, tags.draft, external=bool(model.external_files))
    except WorkerError as error:
        raise WorkerError(tags.restore(str(error))) from error
    logged, sole_provider = _read_placements(log)
    compiled = [each for each in partitions if each.provider != CPU]
    is_compiler = any(len(each.nodes) > 1 for each in compiled)
    # Where one provider has all nodes, the log lists none.
    everything = [(name, vertex.operator) for vertex, name in tags.names.items() if vertex.operator != "Constant"]
    if sole_provider == CPU:
        logged = list(partitions) or [Partition(CPU, everything)]
    elif sole_provider and not is_compiler:
        logged = [Partition(sole_provider, everything)]
    on_cpu = [node for each in logged if each.provider == CPU for node in each.nodes]
    on_provider = [node for each in (*compiled, *logged) if each.provider != CPU for node in each.nodes]
    fallback = {vertex for name, _ in on_cpu for vertex in tags.find(name)[:1]}
    taken = {vertex for name, _ in on_provider for vertex in tags.find(name)[:1]} - fallback

    reasons = {}
    for nodes, reason in _REFUSED.findall(log):
        reasons.update(dict.fromkeys(fallback.intersection(tags.find(nodes)), tags.restore(_first_sentence(reason))))
    return Placement(
        partitions=len(compiled) if is_compiler else _count_stretches(tags.vertices, taken, fallback),
        taken=tuple(vertex for vertex in tags.vertices if vertex in taken),
        fallback=tuple(vertex for vertex in tags.vertices if vertex in fallback),
        reasons=reasons,
        added=tuple(operator for name, operator in on_cpu if not tags.find(name)),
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
