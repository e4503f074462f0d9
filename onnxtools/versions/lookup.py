"""From IR and opset versions, a model or a release's name to the releases that go with them."""

from dataclasses import dataclass, replace

from onnxtools.arguments import checked
from onnxtools.errors import OnnxToolsError
from onnxtools.formats.loader import ModelSource, as_model
from onnxtools.model import Model
from onnxtools.versions.onnx_releases import RELEASE_NAME, Release, ReleaseMap, release_map
from onnxtools.versions.runtime_releases import oldest_runtime

_ML = "ai.onnx.ml"


@dataclass(frozen=True, slots=True)
class VersionMatch:
    """The versions asked about, and their releases. A version is None if a model lacks it or a release is unknown."""

    ir_version: int | None
    opset: int | None
    ml_opset: int | None
    release: Release | None
    oldest_reader: Release | None
    """The oldest ONNX release that can read such a model, which may exist where `release` doesn't."""
    min_onnxruntime: str | None
    """The oldest ONNX Runtime release that accepts these versions. Its kernels are not looked at."""
    warnings: tuple[str, ...]


@checked
def map_version(
    model: ModelSource | None = None,
    *,
    ir_version: int | None = None,
    opset: int | None = None,
    release: str | None = None,
) -> VersionMatch:
    """Look up a model, or `ir_version` with `opset`, or the name of a `release`."""
    table = release_map()
    given = [each is not None for each in (model, ir_version, opset, release)]
    if model is not None and sum(given) == 1:
        return _of_model(table, as_model(model))
    if ir_version is not None and opset is not None and sum(given) == 2:
        return _of_versions(table, ir_version, opset, None)
    if release is not None and sum(given) == 1:
        return _of_name(table, release)
    raise OnnxToolsError("give a model, or an IR version with an opset, or a release, and only one of these.")


def of_release(table: ReleaseMap, release: Release) -> VersionMatch:
    return replace(_of_versions(table, release.ir_version, release.opset, release.ml_opset), release=release)


def _of_name(table: ReleaseMap, name: str) -> VersionMatch:
    number = name.strip().lower().removeprefix("v")
    if not RELEASE_NAME.fullmatch(number):
        raise OnnxToolsError(f"{name!r} is not a release number. Write it as 1.16 or 1.16.2.")
    found = table.find(number)
    return of_release(table, found) if found else VersionMatch(None, None, None, None, None, None, table.warnings)


def _of_model(table: ReleaseMap, model: Model) -> VersionMatch:
    opsets = model.opsets
    # An ORT file lists every domain that its writer knew, whether the model uses it or not.
    if model.format == "ort" and not any(node.domain == _ML for node in model.graph.iter_nodes()):
        opsets.pop(_ML, None)
    stated = model.ort_format_version or ""
    ort_format = int(stated) if stated.isdecimal() and len(stated) < 10 else 0
    found = _of_versions(table, model.ir_version, opsets.get(""), opsets.get(_ML), ort_format)
    return replace(found, warnings=(*model.warnings, *found.warnings))


def _of_versions(
    table: ReleaseMap, ir_version: int, opset: int | None, ml_opset: int | None, ort_format: int = 0
) -> VersionMatch:
    needed = 1 if opset is None else opset
    if min(ir_version, needed) < 1:
        return VersionMatch(ir_version, opset, ml_opset, None, None, None, table.warnings)
    runtime = oldest_runtime(ir_version, needed, ml_opset or 0, ort_format)
    return VersionMatch(
        ir_version,
        opset,
        ml_opset,
        table.match(ir_version, needed),
        table.oldest_reader(ir_version, needed, ml_opset or 0),
        runtime.release if runtime else None,
        table.warnings,
    )
