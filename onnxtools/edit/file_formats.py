"""The two ends of an edit: starting from an ORT file, and saving in the format that the target's extension names."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

import onnx

from onnxtools import extras
from onnxtools.analysis.comparing.comparison import diff
from onnxtools.edit.annotations import drop_outdated
from onnxtools.edit.step import Job, Step
from onnxtools.errors import LoadError, OnnxToolsError
from onnxtools.formats import limits, onnx_text
from onnxtools.formats.installed_onnx import UPGRADE, has_unknown_fields, upgrade_hint
from onnxtools.formats.load_warnings import is_runtime_operator
from onnxtools.formats.loader import load
from onnxtools.formats.outputs import data_path, is_stream
from onnxtools.formats.overwriting import is_weight_file_of
from onnxtools.formats.saving import LARGEST_FILE, stored_bytes, write_model
from onnxtools.formats.skeleton import iter_graphs
from onnxtools.model import Model, Node
from onnxtools.runtime.child import Options
from onnxtools.runtime.session import UPGRADE_RUNTIME, Runtime, Session
from onnxtools.versions import kernels
from onnxtools.versions.runtime_releases import OLDEST_SUPPORTED_OPSET, RuntimeRelease, runtime_releases
from onnxtools.worker import WorkerError

_BINARY, _ORT = "binary ONNX", "ORT format"
_SMALL_MODEL_BYTES = 100 << 20

ExternalData = bool | Literal["if-large"] | None
"""Whether the weights go beside the model. None keeps a weight file, and "if-large" does so only past 100 MiB."""


class FromOrt(Step):
    """The draft of an ORT file is ONNX from the start. This says so, and has the result verified."""

    name, tag = "from-ort", ""

    def apply(self, job: Job) -> str:
        model = job.original
        summary = f"Read ORT format {model.ort_format_version} as ONNX"
        private = sorted({node.operator for node in model.graph.iter_nodes() if _is_the_runtimes_own(node, model)})
        if private:
            job.warnings.append(f"it holds operators that only ONNX Runtime knows: {', '.join(private)}")
            return f"{summary}, for ONNX Runtime only"
        return summary


def _is_the_runtimes_own(node: Node, model: Model) -> bool:
    """Some are in the default domain, as LayerNormalization is before opset 17."""
    if not node.domain:
        return is_runtime_operator(node.domain, node.op_type, model.opsets.get("", 0))
    if node.domain.startswith(("com.ms.", "com.microsoft")):
        return True
    return not node.domain.startswith("ai.onnx") and kernels.has_operator(node.domain, node.op_type)


class Saver:
    """Writes the draft for one target."""

    def __init__(self, originals: Sequence[Model], target: str, external: ExternalData) -> None:
        suffix = Path(target).suffix.lower()
        self._format = _ORT if suffix == ".ort" else onnx_text.FORM_OF_SUFFIX.get(suffix, _BINARY)
        self._target, self._asked = target, None if external == "if-large" else external
        if self._format == _ORT:
            if self._asked:
                raise OnnxToolsError(f"{target}: an ORT file holds its weights itself. Leave out --external-data.")
            extras.require("onnxruntime", f"{target}: writing ORT format")
        has_weight_file = any(model.external_files for model in originals)
        keeps_weight_file = has_weight_file and not is_stream(target) and self._format != _ORT
        self._only_if_large = keeps_weight_file and external == "if-large"
        self.external = keeps_weight_file if external is None else external is True

    @property
    def rewrites_nodes(self) -> bool:
        """onnxruntime expands functions and inserts casts as it writes."""
        return self._format == _ORT

    def save(self, job: Job, path: Path) -> Model:
        drop_outdated(job.draft, job.original)
        if self._only_if_large:
            fits = stored_bytes(job.draft.proto, job.draft.skeleton) <= _SMALL_MODEL_BYTES
            self.external = not fits or self._format != _BINARY
        saved = self._write(job, path)
        weights = data_path(self._target)
        if saved.external_files:
            job.outputs.stage_weights(self._target)
        elif is_weight_file_of(weights, self._target):
            with suppress(OnnxToolsError):  # It stays if another model reads it too.
                job.outputs.remove(weights)
        job.outputs.refuse_foreign_weights()
        return saved

    def _write(self, job: Job, path: Path) -> Model:
        def write(place: Path) -> None:
            write_model(job.draft.proto, job.draft.skeleton, place, external=self.external, on_bytes=on_bytes)

        def on_bytes(done: int, total: int) -> None:
            job.settings.progress("saving", done, total)

        self._refuse_too_large(job)
        if self._format == _ORT:
            write(source := job.scratch / "for-ort.onnx")
            job.settings.progress("writing ORT format", 0, None)
            write_ort(load(source), written := job.scratch / "written.ort", self._target)
            os.replace(written, path)
            return load(path)
        write(path)
        return load(path) if self._format == _BINARY else self._as_text(job, path)

    def summary(self, saved: Model) -> str | None:
        """None for binary ONNX, with the weights left where they were."""
        if self._format == _ORT:
            return f"Format: ORT format {saved.ort_format_version}, without graph optimizations"
        if self._format == _BINARY and self._asked is None:
            return None
        weights = f"in {data_path(self._target).name}" if saved.external_files else "inside"
        return f"Format: {self._format}, with the weights {weights}"

    def _refuse_too_large(self, job: Job) -> None:
        if self.external or (self._format == _BINARY and self._asked is None):
            return
        size = stored_bytes(job.draft.proto, job.draft.skeleton)
        if self._format not in (_BINARY, _ORT):
            self._refuse_long_text(size)
        elif size > LARGEST_FILE:
            raise OnnxToolsError(
                f"{self._target}: the model takes {size:,} bytes, and one file of {self._format} holds under 2 GiB. "
                "Save it as .onnx with --external-data."
            )

    def _refuse_long_text(self, size: int) -> None:
        if size > limits.MAX_TEXT_BYTES:
            remedy = "Save it as .onnx" if self.external else "Add --external-data, or save it as .onnx"
            raise OnnxToolsError(
                f"{self._target}: as {self._format} it would be past the limit of {limits.MAX_TEXT_BYTES:,} bytes. "
                f"{remedy}."
            )

    def _as_text(self, job: Job, path: Path) -> Model:
        """Replace the binary model at `path`. Its weight file serves the text too."""
        job.settings.progress(f"writing {self._format}", 0, None)
        binary = path.with_name(f"{path.name}.binary")
        os.replace(path, binary)
        proto = onnx.load_model(binary, "protobuf", load_external_data=False)
        if has_unknown_fields(proto):
            raise OnnxToolsError(
                f"{self._target}: the model has fields that onnx {onnx.__version__} doesn't know, and {self._format} "
                f"would lose them. {UPGRADE}, or save it as .onnx."
            )
        text = onnx_text.serialize(proto, self._format)
        self._refuse_long_text(len(text))
        path.write_bytes(text)
        if self._format != onnx_text.SYNTAX:
            return load(path)
        # onnx's printer skips what the syntax has no words for, and says nothing.
        try:
            saved = load(path)
            whole = diff(binary, saved).equivalent
        except LoadError:
            whole = False
        if not whole:
            raise OnnxToolsError(
                f"{self._target}: ONNX text can't hold all of this model. It lacks sparse, complex and packed tensors, "
                f"among others. Save it as .textproto or .json.{upgrade_hint()}"
            )
        if any(node.metadata_props for graph in iter_graphs(job.draft.proto.graph) for node in graph.node):
            job.warnings.append("ONNX text has no place for the nodes' metadata, which .textproto and .json keep")
        return saved


def installed_release() -> RuntimeRelease | None:
    """The release of the installed onnxruntime, if there is one and the table has it."""
    try:
        version = extras.require("onnxruntime", "running a model").__version__
    except extras.MissingExtraError:
        return None
    return next((release for release in runtime_releases() if version.startswith(f"{release.release}.")), None)


def write_ort(model: Model, path: Path, label: str) -> None:
    """Have onnxruntime save a model as `path`, which must end in .ort. `label` names the file in an error."""
    onnxruntime = extras.require("onnxruntime", f"{label}: writing ORT format")
    try:
        # Optimizing would tie the file to this machine's processor, and to this release's own operators.
        with Runtime() as runtime, Session(runtime, model, Options(optimization="none", save_as=path)):
            pass
    except WorkerError as error:
        raise OnnxToolsError(f"{label}: onnxruntime {onnxruntime.__version__} {_refusal(model, error)}") from error


def _refusal(model: Model, error: WorkerError) -> str:
    opset, known = model.opsets.get("", OLDEST_SUPPORTED_OPSET), installed_release()
    if known and not (OLDEST_SUPPORTED_OPSET <= opset <= known.max_opset and model.ir_version <= known.max_ir):
        remedy = f" {UPGRADE_RUNTIME}." if opset >= OLDEST_SUPPORTED_OPSET else ""
        return (
            f"can't load opset {opset} with IR version {model.ir_version}. "
            f"It takes opsets {OLDEST_SUPPORTED_OPSET} to {known.max_opset}, and IR up to {known.max_ir}.{remedy}"
        )
    return f"can't load the model ({error}). Choose another opset, or write an .onnx file."
