"""The step of `merge`: bring two models to the same opsets, join them, and hold the result against their chain."""

from dataclasses import replace

from onnxtools.edit.merge.connections import Connections
from onnxtools.edit.merge.joining import join
from onnxtools.edit.opset.ir_versions import OLDEST_IR, stamp
from onnxtools.edit.opset.moving import move
from onnxtools.edit.results import EditResult
from onnxtools.edit.step import Job, Step
from onnxtools.errors import OnnxToolsError
from onnxtools.formats.saving import require_weights
from onnxtools.model import Model
from onnxtools.rewrite.draft import Draft
from onnxtools.verify.reference import Reference, Stage

_CONVERTIBLE = ("", "ai.onnx.ml")


class Merge(Step):
    name = "merge"
    _sources: dict[str, str]

    def __init__(self, connections: Connections) -> None:
        self._connections = connections
        self._first, self._second = connections.first, connections.second
        self.reads = [self._second]

    @property
    def tag(self) -> str:
        return self._second._source.stem

    def apply(self, job: Job) -> str:
        job.settings.progress("merging", 0, None)
        require_weights(self._second)
        opsets = _common_opsets(self._first, self._second)
        ir_version = max(self._first.ir_version, self._second.ir_version, OLDEST_IR)
        raised: list[str] = []
        job.draft = _raise_versions(job, job.draft, self._first, opsets, ir_version, raised)
        second = _raise_versions(job, Draft.of(self._second), self._second, opsets, ir_version, raised)
        self._sources = join(job.draft, second, self._connections)

        proto = job.draft.proto
        del proto.opset_import[:]
        for domain, version in opsets.items():
            proto.opset_import.add(domain=domain, version=version)
        self._add_metadata(job)
        job.warnings += self._connections.warnings
        inputs = {value.name for value in self._first.graph.inputs}
        links = [
            f"{source} (an input) -> {name}" if source in inputs else f"{source} -> {name}"
            for name, source in self._connections.sources.items()
        ]
        return "; ".join([f"Merged: {', '.join(links)}", *raised])

    def _add_metadata(self, job: Job) -> None:
        for key, value in self._second.metadata.items():
            if key not in self._first.metadata:
                job.draft.proto.metadata_props.add(key=key, value=value)
            elif value != self._first.metadata[key]:
                job.warnings.append(f"both models have metadata {key!r}. That of {self._second.path} was dropped")
        if Draft.of(self._second).proto.training_info:
            job.warnings.append(f"the training_info of {self._second.path} was dropped")

    def reference(self, job: Job, saved: Model) -> Reference:
        outputs = {source: self._sources[name] for name, source in self._connections.sources.items()}
        return Reference(saved, (Stage(self._first, outputs=outputs), Stage(self._second, inputs=self._sources)))

    def report(self, result: EditResult, job: Job, saved: Model) -> EditResult:
        """A connected output is gone, though one of the second model's may have its name."""
        staying = self._connections.first_ends
        return replace(result, changes=tuple(change for change in result.changes if change.name in staying))


def _common_opsets(first: Model, second: Model) -> dict[str, int]:
    """The higher of each. Other domains than ONNX's own can't be converted."""
    opsets = second.opsets | first.opsets
    for domain in first.opsets.keys() & second.opsets.keys():
        versions = first.opsets[domain], second.opsets[domain]
        opsets[domain] = max(versions)
        older = first if versions[0] < versions[1] else second
        if versions[0] != versions[1] and domain not in _CONVERTIBLE and _has_operators_of(older, domain):
            raise OnnxToolsError(
                f"{first.path} imports version {versions[0]} of {domain!r}, and {second.path} version {versions[1]}. "
                "Export both with the same one."
            )
    return opsets


def _has_operators_of(model: Model, domain: str) -> bool:
    """A call of one of the model's own functions means the same in any version."""
    functions = {function.name for function in model.functions if function.domain == domain}
    nodes = (node for graph in model.iter_graphs() for node in graph.nodes)
    return any(node.domain == domain and node.op_type not in functions for node in nodes)


def _raise_versions(
    job: Job, draft: Draft, model: Model, opsets: dict[str, int], ir_version: int, raised: list[str]
) -> Draft:
    for domain in _CONVERTIBLE:
        old = model.opsets.get(domain)
        if old is not None and old != opsets[domain]:
            moved = move(draft, opsets[domain], model.path, domain)
            draft = moved.draft
            job.warnings += moved.warnings(model.ir_version)
            raised.append(f"{model.path} went from {domain or 'opset'} {old} to {opsets[domain]}")
    stamp(draft, ir_version)
    return draft
